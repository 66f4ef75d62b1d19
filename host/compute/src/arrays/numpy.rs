//! NumPy's formats: NPY, and NPZ, which is a zip archive of NPY files.

use std::{
    io::{self, BufReader, Read},
    path::Path,
    sync::Arc,
};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};
use zip::{CompressionMethod, ZipArchive};

use super::{
    Array, Cause, Element,
    array::Storage,
    describe,
    element::Encoding,
    part::{Content, Part},
    plain::Plain,
    source::{Packing, Source},
};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses longer headers.
const HEADER_LIMIT: u64 = 10_000;
const TEXT_LIMIT: u64 = 1 << 12;
const MEMBER_LIMIT: usize = 10_000;

/// What an archive's directory says of a member.
#[derive(Clone, Copy)]
pub struct Listed {
    length: u64,
    checksum: u32,
}

pub fn members(path: &Arc<Path>, source: &Source) -> Result<Vec<Part>, Cause> {
    let broken = |error| Cause::Content(format!("it is a truncated or damaged NPZ archive: {error}"));
    let mut archive = ZipArchive::new(BufReader::new(source.file())).map_err(broken)?;
    let count = archive.len();
    if count > MEMBER_LIMIT {
        return Err(Cause::Content(format!("it has {count} members; the most is {MEMBER_LIMIT}")));
    }
    let member = |index| {
        let entry = archive.by_index_raw(index).map_err(broken)?;
        let name = String::from_utf8_lossy(entry.name_raw());
        let packing = match entry.compression() {
            CompressionMethod::STORE => Some(Packing::Stored),
            CompressionMethod::DEFLATE => Some(Packing::Deflate),
            _ => None,
        };
        let content = match packing.zip(entry.data_start()) {
            _ if !name.ends_with(".npy") => Ok(Content::Other("not an NPY file".to_owned())),
            Some((packing, start)) if !entry.encrypted() => {
                let listed = Listed { length: entry.size(), checksum: entry.crc32() };
                array(path, source.stretch(start, entry.compressed_size(), packing), Some(listed))
            }
            _ => Ok(Content::Other("encrypted, or compressed in a way that NumPy does not write".to_owned())),
        };
        Ok(Part::new(name.strip_suffix(".npy").unwrap_or(&name), content))
    };
    (0..count).map(member).collect()
}

pub fn array(path: &Arc<Path>, source: Source, listed: Option<Listed>) -> Result<Content, Cause> {
    let mut stream = source.stream(0);
    let header =
        NpyHeader::from_reader(stream.by_ref().take(HEADER_LIMIT)).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Cause::Truncated("it ends within its NPY header".to_owned()),
            _ => Cause::Content(format!("its NPY header is not valid: {error}")),
        })?;
    let offset = stream.position;
    drop(stream);

    let DType::Plain(kind) = header.dtype() else {
        return Ok(Content::Other("a structured array; save its fields as plain arrays".to_owned()));
    };
    let (element, stored, width) = match layout(&kind) {
        Ok(layout) => layout,
        Err(what) => return Ok(Content::Other(what)),
    };
    let plain = Plain {
        source: source.clone(),
        offset,
        encoding: Encoding::plain(stored, kind.endianness() == Endianness::Big),
        width,
        column_major: header.order() == Order::Fortran,
        checksum: listed.map(|listed| listed.checksum),
    };
    let array = Array::new(path, header.shape().to_vec(), element, Storage::Plain(plain))?;
    let needed = offset + array.all().end * (width * stored.size()) as u64;
    // One byte further, so that a gzip stream reaches its checksum.
    let present = listed.map_or_else(|| source.available(needed + 1), |listed| Ok(listed.length))?;
    if present < needed {
        let shape = describe(array.shape());
        return Err(Cause::Truncated(format!(
            "{shape} of {element} needs {needed} bytes, and it has {present}"
        )));
    }
    Ok(Content::Array(array.into()))
}

/// The element, the type of its stored values and their number; or else what this kind of array is.
fn layout(kind: &TypeStr) -> Result<(Element, Element, usize), String> {
    let number = match (kind.type_char(), kind.size_field()) {
        (TypeChar::UnicodeStr, width @ 1..=TEXT_LIMIT) => {
            return Ok((Element::Text, Element::U32, width as usize));
        }
        (TypeChar::ByteStr, width @ 1..=TEXT_LIMIT) => {
            return Ok((Element::Text, Element::U8, width as usize));
        }
        (TypeChar::Bool, _) => Element::Bool,
        (TypeChar::Int, 1) => Element::I8,
        (TypeChar::Int, 2) => Element::I16,
        (TypeChar::Int, 4) => Element::I32,
        (TypeChar::Int, 8) => Element::I64,
        (TypeChar::Uint, 1) => Element::U8,
        (TypeChar::Uint, 2) => Element::U16,
        (TypeChar::Uint, 4) => Element::U32,
        (TypeChar::Uint, 8) => Element::U64,
        (TypeChar::Float, 2) => Element::F16,
        (TypeChar::Float, 4) => Element::F32,
        (TypeChar::Float, 8) => Element::F64,
        (TypeChar::Object, _) => return Err("pickled Python objects, which are never loaded".to_owned()),
        (TypeChar::Complex, _) => {
            return Err("an array of complex numbers, which is not supported".to_owned());
        }
        _ => return Err(format!("an array of dtype '{kind}', which is not supported")),
    };
    Ok((number, number, 1))
}

/// The header of a little-endian, row-major NPY file whose elements have `width` stored values each.
pub fn header(shape: &[u64], element: Element, width: usize) -> Vec<u8> {
    let kind = match element {
        Element::Text => format!("<U{width}"),
        Element::Bool => "|b1".to_owned(),
        // The initials of int, uint and float are NumPy's codes for them.
        _ => format!("<{:.1}{}", element.to_string(), element.size()),
    };
    // The first axis has room to grow, so that rows can be appended.
    let spare = 20 - shape.first().map_or(0, |rows| rows.to_string().len());
    let shape: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let fields = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    let length = (before + fields.len() + spare + 1).next_multiple_of(64) - before;
    let text = format!("{fields:padded$}\n", padded = length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}
