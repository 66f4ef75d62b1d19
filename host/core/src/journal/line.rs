//! A line is `{"seq":…,"prev":"…","at":…,"event":{…},"sum":"…"}`, and a segment's first has `format` too.
//!
//! `sum` is the start of the SHA-256 of the line's bytes before `,"sum"`, and `prev` is the `sum` of the
//! line before. So a line can be checked alone, and a missing line is noticed.

use std::io::Write;

use serde::Deserialize;

use crate::model::{
    Checksum, Format,
    event::{Event, Mark},
};

const SUM_OPENS: &[u8] = b",\"sum\":\"";
const SUM_CLOSES: &[u8] = b"\"}";

/// Appends the line that follows `previous`, with its line end. `out` is left as it was on an error.
pub fn encode(previous: Mark, at: i64, event: &Event, out: &mut Vec<u8>) -> std::io::Result<Mark> {
    let (start, line) = (out.len(), previous.line + 1);
    out.push(b'{');
    if line == 1 {
        write!(out, "\"format\":\"{}\",", Format::JOURNAL)?;
    }
    write!(out, "\"seq\":{line},\"prev\":\"{}\",\"at\":{at},\"event\":", previous.sum)?;
    serde_json::to_writer(&mut *out, event).inspect_err(|_| out.truncate(start))?;
    let sum = Checksum::of(&out[start..]);
    for part in [SUM_OPENS, &sum.digits(), SUM_CLOSES, b"\n"] {
        out.extend_from_slice(part);
    }
    Ok(Mark { line, sum })
}

pub struct Line {
    pub mark: Mark,
    pub previous: Checksum,
    pub at: i64,
    pub event: Event,
}

/// The content of a line without its line end, if it is intact.
pub fn decode(bytes: &[u8]) -> Option<Line> {
    #[derive(Deserialize)]
    struct Fields {
        seq: u64,
        prev: Checksum,
        at: i64,
        event: Event,
    }
    let (rest, digits) = bytes.strip_suffix(SUM_CLOSES)?.split_last_chunk::<16>()?;
    let sum = Checksum::of(rest.strip_suffix(SUM_OPENS)?);
    if *digits != sum.digits() {
        return None;
    }
    let Fields { seq, prev, at, event } = serde_json::from_str(str::from_utf8(bytes).ok()?).ok()?;
    Some(Line { mark: Mark { line: seq, sum }, previous: prev, at, event })
}

/// The format that a segment's first line names. A later format may have other checksums, so none is checked.
pub fn format_of(bytes: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Marked {
        format: String,
    }
    serde_json::from_slice::<Marked>(bytes).ok().map(|marked| marked.format)
}
