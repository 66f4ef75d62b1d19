//! FITS: finds the HDUs of a file, and makes the headers of new ones.
//!
//! cfitsio only decodes tiles, from memory. It never sees a file's name, parts of which it would take as
//! instructions, and a plain image is decoded straight into its destination without it.

mod checksum;
mod decoder;
mod header;
mod tiles;
mod uncompressed;

use std::{io::Read, path::Path, sync::Arc};

pub use checksum::Checksums;
pub use header::BLOCK;
use header::Header;
pub use header::inherit;
pub use tiles::Tiles;

use super::{
    Array, Cause, Element,
    array::Storage,
    count, describe,
    element::{Encoding, Scaling},
    part::{Content, Part},
    plain::Plain,
    source::Source,
};

pub const MAGIC: &[u8] = b"SIMPLE  =";
const HDU_LIMIT: usize = 10_000;

pub fn hdus(path: &Arc<Path>, source: &Source) -> Result<Vec<Part>, Cause> {
    let (mut parts, mut position) = (Vec::new(), 0);
    while parts.len() < HDU_LIMIT {
        match hdu(path, source, position, &parts) {
            Ok(Some((part, end))) => {
                parts.push(part);
                position = end.next_multiple_of(BLOCK as u64);
            }
            Ok(None) => break,
            // A gzip stream's checksum covers all HDUs, so its failure casts doubt on the earlier ones too.
            Err(cause @ Cause::Io(_)) => return Err(cause),
            Err(cause) => {
                parts.push(Part::new("", Err(cause)));
                break;
            }
        }
    }
    Ok(parts)
}

/// The HDU at `position` and where its data ends, unless only padding or rubbish is left.
fn hdu(
    path: &Arc<Path>,
    source: &Source,
    position: u64,
    earlier: &[Part],
) -> Result<Option<(Part, u64)>, Cause> {
    let (mut stream, mut first) = (source.stream(position), Vec::new());
    stream.by_ref().take(8).read_to_end(&mut first)?;
    if position > 0 && first != b"XTENSION" {
        return Ok(None);
    }
    let header = Header::read(&mut first.chain(&mut stream))?;
    let offset = stream.position;
    drop(stream);

    let end = offset + data_length(&header)?;
    let present = source.available(end)?;
    if present < end {
        let shape = describe(&header.shape(if header.is_true("ZIMAGE") { "ZNAXIS" } else { "NAXIS" })?);
        return Err(Cause::Truncated(format!("its {shape} values need {end} bytes, and it has {present}")));
    }
    let name =
        header.text("EXTNAME").unwrap_or_else(|| if position == 0 { "PRIMARY" } else { "" }.to_owned());
    let mut part = Part::new(name, content(path, source, &header, offset..end));
    if let Content::Array(array) = &mut part.content {
        array.checksums = Checksums::new(earlier.len(), source, &header, position..offset, end);
    }
    // Many cameras leave the card out. A primary HDU without data can be there only for its extensions.
    part.inherits = earlier.first().is_some_and(|primary| match header.text("INHERIT") {
        Some(said) => said == "T",
        None => primary.array().is_none(),
    });
    part.header = header.0.into_iter().filter(|card| !header::is_structural(card)).collect();
    Ok(Some((part, end)))
}

fn data_length(header: &Header) -> Result<u64, Cause> {
    let mut shape = header.shape("NAXIS")?;
    if shape.is_empty() {
        return Ok(0);
    }
    if header.is_true("GROUPS") {
        shape.pop_if(|fastest| *fastest == 0);
    }
    let (heap, groups) = (header.size("PCOUNT")?.unwrap_or(0), header.size("GCOUNT")?.unwrap_or(1));
    let size = stored_type(header, "BITPIX")?.size() as u64;
    let length = count(&shape).and_then(|values| count(&[values.checked_add(heap)?, groups.max(1), size]));
    length
        .filter(|&length| length < 1 << 56)
        .ok_or_else(|| Cause::Content(format!("{} is too large", describe(&shape))))
}

fn content(
    path: &Arc<Path>,
    source: &Source,
    header: &Header,
    data: std::ops::Range<u64>,
) -> Result<Content, Cause> {
    let tiled = match header.text("XTENSION").as_deref() {
        None if header.is_true("GROUPS") => return Ok(Content::Other("random groups".to_owned())),
        None | Some("IMAGE" | "IUEIMAGE") => false,
        Some("BINTABLE") if header.is_true("ZIMAGE") => true,
        Some("BINTABLE" | "TABLE" | "A3DTABLE") => return Ok(Content::Other("a table".to_owned())),
        Some(other) => return Ok(Content::Other(format!("an extension of type {other}"))),
    };
    let shape = header.shape(if tiled { "ZNAXIS" } else { "NAXIS" })?;
    if shape.is_empty() || shape.contains(&0) {
        return Ok(Content::Empty);
    }
    let (element, encoding) =
        encoding(header, stored_type(header, if tiled { "ZBITPIX" } else { "BITPIX" })?)?;
    let source = source.clone();
    let storage = if tiled {
        Storage::Tiles(Tiles::new(source, data, header, encoding)?)
    } else {
        Storage::Plain(Plain {
            source,
            offset: data.start,
            encoding,
            width: 1,
            column_major: false,
            checksum: None,
        })
    };
    Ok(Content::Array(Array::new(path, shape, element, storage)?.into()))
}

/// The type that this value of `BZERO` turns stored integers into.
type Shifted = (Element, i128);

/// Each `BITPIX`, with the type that it stores.
const TYPES: [(i8, Element, Option<Shifted>); 6] = [
    (8, Element::U8, Some((Element::I8, -128))),
    (16, Element::I16, Some((Element::U16, 1 << 15))),
    (32, Element::I32, Some((Element::U32, 1 << 31))),
    (64, Element::I64, Some((Element::U64, 1 << 63))),
    (-32, Element::F32, None),
    (-64, Element::F64, None),
];

fn stored_type(header: &Header, key: &str) -> Result<Element, Cause> {
    let known = |value: &str| TYPES.iter().find(|(bits, ..)| value.parse() == Ok(*bits)).map(|row| row.1);
    header.parsed(key, "a FITS data type", known)?.ok_or_else(|| header::missing(key))
}

/// What the values are once scaled, and how to decode them.
fn encoding(header: &Header, stored: Element) -> Result<(Element, Encoding), Cause> {
    let (scale, zero) = (header.real("BSCALE")?.unwrap_or(1.0), header.real("BZERO")?.unwrap_or(0.0));
    let offset = TYPES.iter().find(|row| row.1 == stored).and_then(|row| row.2);
    let single = matches!(stored, Element::U8 | Element::I16 | Element::F32);
    let float = if single { Element::F32 } else { Element::F64 };

    let mut encoding = Encoding::plain(stored, true);
    // Real files carry a meaningless BLANK on float data, or one that is no integer.
    encoding.blank = offset.and(header.text("BLANK")).and_then(|value| value.parse().ok());
    let element = match offset {
        _ if scale == 1.0 && zero == 0.0 => stored,
        Some((shifted, offset)) if scale == 1.0 && zero == offset as f64 => {
            encoding.flipped = true;
            shifted
        }
        _ => {
            encoding.scaling = Some(Scaling { scale, zero, single });
            float
        }
    };
    Ok((element, encoding))
}

/// The header of a new image, and how its values must be stored. `None` if FITS has no such type.
pub fn image_header(
    primary: bool,
    name: &str,
    shape: &[u64],
    element: Element,
    cards: &[String],
) -> Option<(Vec<u8>, Encoding)> {
    let wanted = if element == Element::Bool { Element::U8 } else { element };
    let (bits, offset) = TYPES.iter().find_map(|&(bits, stored, shifted)| match shifted {
        Some((shifted, offset)) if shifted == wanted => Some((bits, Some(offset))),
        _ => (stored == wanted).then_some((bits, None)),
    })?;
    let mut header = Header::default();
    if primary {
        header.push("SIMPLE", "T");
    } else {
        header.push("XTENSION", header::quoted("IMAGE"));
    }
    header.push("BITPIX", bits);
    header.push("NAXIS", shape.len());
    for (axis, length) in (1..).zip(shape.iter().rev()) {
        header.push(&format!("NAXIS{axis}"), length);
    }
    if primary {
        header.push("EXTEND", "T");
    } else {
        header.push("PCOUNT", 0);
        header.push("GCOUNT", 1);
    }
    if let Some(offset) = offset {
        header.push("BSCALE", 1);
        header.push("BZERO", offset);
    }
    if !name.is_empty() {
        header.push("EXTNAME", header::quoted(name));
    }
    let cards = cards.iter().map(|card| header::clean(card.chars()));
    header.0.extend(cards.filter(|card| !header::is_structural(card)));
    header.remove(&["EXTVER"]);
    Some((header.to_bytes(), Encoding { flipped: offset.is_some(), ..Encoding::plain(element, true) }))
}
