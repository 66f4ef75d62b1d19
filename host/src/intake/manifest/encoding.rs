//! Turns a file's bytes into UTF-8 whose lines end in `\n`.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::SpooledTempFile;

use super::{ENTRY_LIMIT, FILE_LIMIT, Fault, spool, spool_error};

const SAVE_AS_UTF8: &str = "save it as UTF-8 (\"CSV UTF-8\" in a spreadsheet)";
/// How many lines that are not ASCII the detector is shown.
const SAMPLE: usize = 1000;

/// What people pass by mistake, by its first bytes.
const NOT_TEXT: [(&[u8], &str, &str); 9] = [
    (
        b"PK\x03\x04",
        "a spreadsheet or another ZIP archive",
        "give a file that ends in .xlsx, or save the sheet as CSV",
    ),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet", "save it as .xlsx or as CSV"),
    (b"\x1f\x8b", "compressed with gzip", "pipe it through zcat, and give - as the manifest"),
    (b"PAR1\x15", "a Parquet table", "give the whole file by its name, and not through a pipe"),
    (b"SIMPLE  =", "a FITS file", "a manifest lists files; for one item a file, use --glob"),
    (b"\x93NUMPY", "an NPY file", "a manifest lists files; for one item a file, use --glob"),
    (b"{\\rtf", "rich text", "save it as plain text"),
    (b"\xff\xfe\0\0", "UTF-32", SAVE_AS_UTF8),
    (b"\0\0\xfe\xff", "UTF-32", SAVE_AS_UTF8),
];

pub struct Text {
    pub reader: BufReader<SpooledTempFile>,
    /// Its start, which is enough to hold any one entry.
    pub head: String,
    pub note: Option<String>,
}

pub fn decode(input: impl Read) -> anyhow::Result<Text> {
    let mut bytes = spool();
    if io::copy(&mut input.take(FILE_LIMIT + 1), &mut bytes).map_err(spool_error)? > FILE_LIMIT {
        return Err(too_large().into());
    }
    bytes.rewind()?;
    let (encoding, note) = name_encoding(BufReader::new(&mut bytes))?;
    bytes.rewind()?;
    let legacy = Some(encoding).filter(|&encoding| encoding != UTF_8);
    let decoded =
        DecodeReaderBytesBuilder::new().encoding(legacy).utf8_passthru(true).strip_bom(true).build(bytes);

    let (mut text, mut head, mut number) = (BufWriter::new(spool()), String::new(), 0u32);
    for piece in BufReader::new(decoded).split(b'\n') {
        let piece = piece?;
        for line in piece.strip_suffix(b"\r").unwrap_or(&piece).split(|&byte| byte == b'\r') {
            number = number.saturating_add(1);
            let line = check_line(line, number)?;
            if head.len() <= ENTRY_LIMIT {
                head.extend([&line[..line.floor_char_boundary(2 * ENTRY_LIMIT)], "\n"]);
            }
            writeln!(text, "{line}").map_err(spool_error)?;
        }
    }
    let mut text = text.into_inner().map_err(|error| spool_error(error.into_error()))?;
    text.rewind()?;
    Ok(Text { reader: BufReader::new(text), head, note })
}

pub fn too_large() -> Fault {
    Fault::whole("it is over the limit of 2 GiB").hint("split it into several runs")
}

/// With a note, if it is a guess.
fn name_encoding(mut bytes: impl BufRead) -> anyhow::Result<(&'static Encoding, Option<String>)> {
    let start = bytes.fill_buf()?;
    if let Some((_, what, hint)) = NOT_TEXT.iter().find(|(magic, ..)| start.starts_with(magic)) {
        return Err(Fault::whole(format!("it is {what}, which tallyho does not read here"))
            .hint(*hint)
            .into());
    }
    if let Some((encoding, _)) = Encoding::for_bom(start) {
        return Ok((encoding, None));
    }
    let lines = (1u32..).zip(bytes.split(b'\n').map_while(Result::ok)).filter(|(_, line)| !line.is_ascii());
    let (mut detector, mut utf8, mut other) = (EncodingDetector::new(Iso2022JpDetection::Deny), None, None);
    for (number, line) in lines.take(SAMPLE) {
        detector.feed(&line, false);
        detector.feed(b"\n", false);
        (if str::from_utf8(&line).is_ok() { &mut utf8 } else { &mut other }).get_or_insert(number);
    }
    // Without a Western domain as its hint, it takes a short table with `5 µm` for Big5.
    let encoding = detector.guess(Some(b"uk"), Utf8Detection::Allow);
    if let (Some(utf8), Some(other)) = (utf8, other) {
        let cause = format!("it is not UTF-8, though line {utf8} is, so its encoding is unclear");
        return Err(Fault::at(other, cause).hint(SAVE_AS_UTF8).into());
    }
    Ok((
        encoding,
        other.map(|line| format!("line {line} is not UTF-8, so the file was read as {}", encoding.name())),
    ))
}

fn check_line(line: &[u8], number: u32) -> Result<&str, Fault> {
    match str::from_utf8(line) {
        _ if line.contains(&0) => Err(Fault::at(number, "it has a NUL character, so it is not text").hint(
            "save UTF-16 with a byte-order mark; in place of `find -print0`, use plain `find` or --glob",
        )),
        Ok(line) if number == 1 && line.starts_with("```") => {
            Err(Fault::at(1, "it is a Markdown code fence")
                .hint("remove the ``` lines at the start and the end"))
        }
        Ok(line) => Ok(line),
        Err(_) => Err(Fault::at(number, "it is not UTF-8, though the lines above it are").hint(SAVE_AS_UTF8)),
    }
}
