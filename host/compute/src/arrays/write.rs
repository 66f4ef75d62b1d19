//! Writes arrays, a block at a time, from wherever their values already are.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
};

use half::f16;
use npyz::NpyHeader;

use zip::{CompressionMethod, ZipWriter, result::ZipError, write::SimpleFileOptions};

use super::{Element, WriteError, count, describe, element::Encoding, fits, numpy};

/// Values are converted this many at a time, so that their bytes stay in cache until they are written.
const BLOCK: usize = 1 << 15;
/// As many as NumPy 1 allows.
const AXIS_LIMIT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Fits,
    Npy,
    Npz,
}

impl Format {
    /// The format that a file's name asks for.
    pub fn of(name: &str) -> Result<Self, WriteError> {
        match name.rsplit_once('.').map(|(_, suffix)| suffix.to_ascii_lowercase()).as_deref() {
            Some("fits" | "fit" | "fts") => Ok(Self::Fits),
            Some("npy") => Ok(Self::Npy),
            Some("npz") => Ok(Self::Npz),
            _ => Err(WriteError::Invalid(format!("{name:?} must end in .fits, .npy or .npz"))),
        }
    }
}

/// In row-major order.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    U8(&'a [u8]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    F16(&'a [f16]),
    F32(&'a [f32]),
    F64(&'a [f64]),
    Texts(&'a [String]),
}

macro_rules! values_of {
    ($($type:ty => $kind:ident),*) => {$(
        impl<'a> From<&'a [$type]> for Values<'a> {
            fn from(values: &'a [$type]) -> Self {
                Self::$kind(values)
            }
        }
    )*};
}

values_of!(u8 => U8, i32 => I32, i64 => I64, f16 => F16, f32 => F32, f64 => F64);

#[derive(Clone, Copy)]
pub struct NewArray<'a> {
    /// `EXTNAME`, or the member's name. Only NPZ needs one.
    pub name: &'a str,
    pub shape: &'a [u64],
    /// What the values are stored as. Floats are rounded to the nearest integer, and NaN to 0 or false.
    pub element: Element,
    pub values: Values<'a>,
    /// FITS cards. Those that describe storage are left out, and NumPy's formats have no place for any.
    pub header: &'a [String],
}

pub struct Writer<W: Write + Seek> {
    sink: Sink<W>,
    written: usize,
}

enum Sink<W: Write + Seek> {
    Fits(W),
    Npy(W),
    Npz(Box<ZipWriter<W>>),
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(out: W, format: Format) -> Self {
        let sink = match format {
            Format::Fits => Sink::Fits(out),
            Format::Npy => Sink::Npy(out),
            Format::Npz => Sink::Npz(Box::new(ZipWriter::new(out))),
        };
        Self { sink, written: 0 }
    }

    pub fn push(&mut self, array: NewArray) -> Result<(), WriteError> {
        array.check()?;
        let first = self.written == 0;
        self.written += 1;
        match &mut self.sink {
            Sink::Fits(out) => array.write_fits(out, first),
            Sink::Npy(out) if first => Ok(array.write_npy(out)?),
            Sink::Npy(_) => Err(invalid("an NPY file holds one array; use .npz or .fits for several")),
            Sink::Npz(_) if array.name.is_empty() => Err(invalid("every array in an NPZ file needs a name")),
            Sink::Npz(zip) => {
                let options = SimpleFileOptions::default().compression_method(CompressionMethod::STORE);
                zip.start_file(format!("{}.npy", array.name), options.large_file(true)).map_err(from_zip)?;
                Ok(array.write_npy(zip)?)
            }
        }
    }

    pub fn finish(self) -> Result<(), WriteError> {
        let mut out = match self.sink {
            _ if self.written == 0 => return Err(invalid("a file needs at least one array")),
            Sink::Fits(out) | Sink::Npy(out) => out,
            Sink::Npz(zip) => zip.finish().map_err(from_zip)?,
        };
        Ok(out.flush()?)
    }
}

/// Adds `rows` to the first axis of the NPY `file`, which is empty or was written here. It is whole after each call.
pub fn append_rows(mut file: &File, rows: NewArray) -> Result<(), WriteError> {
    rows.check()?;
    let Some((&added, row)) = rows.shape.split_first().filter(|_| rows.element != Element::Text) else {
        return Err(invalid("only rows of numbers can be appended"));
    };
    let header = |count: u64| numpy::header(&[&[count], row].concat(), rows.element, 1);
    let mut present = 0;
    if file.metadata()?.len() > 0 {
        let found = NpyHeader::from_reader(file).map_err(|_| invalid("it is there, and is no NPY file"))?;
        present = found.shape().first().copied().unwrap_or(0);
        let mut stored = header(present);
        if file.read_exact_at(&mut stored, 0).is_err() || stored != header(present) {
            let (kind, shape, piece) = (found.dtype().descr(), describe(found.shape()), describe(rows.shape));
            return Err(invalid(format!(
                "{piece} of {} does not continue its {shape} of {kind}",
                rows.element
            )));
        }
    }
    file.write_all_at(&header(present.saturating_add(added)), 0)?;
    file.seek(SeekFrom::End(0))?;
    Ok(rows.write_numbers(&mut file, Encoding::plain(rows.element, false)).map(drop)?)
}

impl NewArray<'_> {
    fn check(&self) -> Result<(), WriteError> {
        let given = match self.values {
            Values::U8(values) => values.len(),
            Values::I32(values) => values.len(),
            Values::I64(values) => values.len(),
            Values::F16(values) => values.len(),
            Values::F32(values) => values.len(),
            Values::F64(values) => values.len(),

            Values::Texts(values) => values.len(),
        };
        if self.shape.len() > AXIS_LIMIT {
            Err(invalid(format!("an array has at most {AXIS_LIMIT} axes")))
        } else if count(self.shape) != Some(given as u64) {
            Err(invalid(format!("{given} values do not make {}", describe(self.shape))))
        } else if matches!(self.values, Values::Texts(_)) != (self.element == Element::Text) {
            Err(invalid("text and numbers cannot be stored as each other"))
        } else {
            Ok(())
        }
    }

    fn write_fits(&self, out: &mut impl Write, primary: bool) -> Result<(), WriteError> {
        let shape = if self.shape.is_empty() { &[1] } else { self.shape };
        let (header, encoding) = fits::image_header(primary, self.name, shape, self.element, self.header)
            .ok_or_else(|| invalid(format!("a FITS image cannot hold {}", self.element)))?;
        out.write_all(&header)?;
        let length = self.write_numbers(out, encoding)?;
        Ok(out.write_all(&vec![0; length.next_multiple_of(fits::BLOCK) - length])?)
    }

    fn write_npy(&self, out: &mut impl Write) -> io::Result<()> {
        let Values::Texts(texts) = self.values else {
            out.write_all(&numpy::header(self.shape, self.element, 1))?;
            return self.write_numbers(out, Encoding::plain(self.element, false)).map(drop);
        };
        let width = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
        let mut out = io::BufWriter::new(out);
        out.write_all(&numpy::header(self.shape, self.element, width))?;
        for text in texts {
            for character in text.chars().chain(std::iter::repeat('\0')).take(width) {
                out.write_all(&u32::from(character).to_le_bytes())?;
            }
        }
        out.flush()
    }

    /// Returns the number of bytes.
    fn write_numbers(&self, out: &mut impl Write, encoding: Encoding) -> io::Result<usize> {
        match self.values {
            Values::U8(values) => convert(out, encoding, values, f64::from, i64::from),
            Values::I32(values) => convert(out, encoding, values, f64::from, i64::from),
            Values::I64(values) => convert(out, encoding, values, |value| value as f64, i64::from),
            Values::F16(values) => convert(out, encoding, values, f64::from, nearest_integer),
            Values::F32(values) => convert(out, encoding, values, f64::from, nearest_integer),
            Values::F64(values) => convert(out, encoding, values, f64::from, nearest_integer),
            Values::Texts(_) => Ok(0),
        }
    }
}

fn nearest_integer(value: impl Into<f64>) -> i64 {
    value.into().round() as i64
}

fn convert<T: Copy>(
    out: &mut impl Write,
    encoding: Encoding,
    values: &[T],
    float: impl Fn(T) -> f64,
    integer: impl Fn(T) -> i64,
) -> io::Result<usize> {
    let size = encoding.element.size();
    let mut bytes = vec![0; values.len().min(BLOCK) * size];
    for block in values.chunks(BLOCK) {
        let bytes = &mut bytes[..block.len() * size];
        encoding.encode(block, bytes, &float, &integer);
        out.write_all(bytes)?;
    }
    Ok(values.len() * size)
}

fn invalid(message: impl Into<String>) -> WriteError {
    WriteError::Invalid(message.into())
}

fn from_zip(error: ZipError) -> WriteError {
    match error {
        ZipError::Io(error) => error.into(),
        other => invalid(other.to_string()),
    }
}
