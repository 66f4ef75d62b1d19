//! Tile-compressed images, which cfitsio decodes.

use std::{io::Read, ops::Range};

use super::{
    BLOCK,
    decoder::{Decoder, no_memory},
    header::Header,
    uncompressed,
};
use crate::arrays::{
    Cause, Element, count, describe,
    element::{Encoding, Sample},
    source::Source,
};

/// About this many pixels are decoded at a time.
const BAND: u64 = 1 << 16;
/// cfitsio counts a tile's bytes in an `int`.
const TILE_LIMIT: u64 = (1 << 28) - 1;

pub struct Tiles {
    source: Source,
    /// The table of tiles and its heap.
    data: Range<u64>,
    header: Header,
    /// A tile's lengths, slowest axis first.
    tile: Vec<u64>,
    encoding: Encoding,
    route: Route,
}

/// What cfitsio's doubles are.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// Values, with NaN for blanks. Unless it is told so, cfitsio passes blanks off as ordinary numbers.
    Checked,
    /// Floats as they were stored. Looking for blanks would turn infinities into NaN.
    Lossless,
    /// The bits of 64-bit integers, which cfitsio garbles unless they are disguised as doubles.
    Bits,
}

impl Route {
    /// Also edits `header` into the one that cfitsio is to see.
    fn choose(header: &mut Header, encoding: Encoding) -> Result<Self, Cause> {
        let codec = header.text("ZCMPTYPE").unwrap_or_default();
        let column = |number| header.text(&format!("TTYPE{number}"));
        let quantised = (1..).map_while(column).any(|name| name.eq_ignore_ascii_case("ZSCALE"));
        let route = match encoding.element {
            Element::I64 if codec.starts_with("GZIP") || codec == "NOCOMPRESS" => Self::Bits,
            Element::I64 => return Err(Cause::Content(format!("{codec} tiles of int64 are not supported"))),
            Element::F32 | Element::F64 if !quantised && header.text("ZSCALE").is_none() => Self::Lossless,
            _ => Self::Checked,
        };
        // Scaling is left to us, so that it rounds as it does for a plain image.
        if encoding.scaling.is_some() || route == Self::Bits {
            header.remove(&["BSCALE", "BZERO"]);
        }
        if route == Self::Bits {
            header.replace("ZBITPIX", -64);
        }
        Ok(route)
    }
}

impl Tiles {
    /// Refuses the values that cfitsio would divide by or allocate without looking.
    pub(super) fn new(
        source: Source,
        data: Range<u64>,
        header: &Header,
        encoding: Encoding,
    ) -> Result<Self, Cause> {
        let shape = header.shape("ZNAXIS")?;
        let length = |(axis, &whole): (usize, &u64)| {
            Ok(header.size(&format!("ZTILE{}", axis + 1))?.unwrap_or(if axis == 0 { whole } else { 1 }))
        };
        let tile: Vec<u64> =
            shape.iter().rev().enumerate().rev().map(length).collect::<Result<_, Cause>>()?;
        if !matches!(count(&tile), Some(1..=TILE_LIMIT)) {
            return Err(Cause::Content("its compressed tiles are empty or too large".to_owned()));
        }
        let across: Vec<u64> = shape.iter().zip(&tile).map(|(whole, tile)| whole.div_ceil(*tile)).collect();
        if count(&across) != header.size("NAXIS2")? {
            let shape = describe(&shape);
            return Err(Cause::Content(format!(
                "it is damaged: its compressed tiles do not add up to {shape}"
            )));
        }
        let rice = header.text("ZCMPTYPE").is_some_and(|codec| codec.starts_with("RICE"));
        if rice && !matches!(header.size("ZVAL1")?, Some(1..=0xffff)) {
            return Err(Cause::Content("its Rice block size, ZVAL1, is not valid".to_owned()));
        }
        let mut header = header.clone();
        let route = Route::choose(&mut header, encoding)?;
        Ok(Self { source, data, header, tile, encoding, route })
    }

    /// Shows `visit` the elements in `range`, in order.
    pub(in crate::arrays) fn visit<T: Sample>(
        &self,
        shape: &[u64],
        range: Range<u64>,
        mut visit: impl FnMut(&[T]),
    ) -> Result<(), Cause> {
        let mut decoder = Decoder::open(self.as_file()?)?;
        let axis = shape.iter().position(|&length| length > 1).unwrap_or(0);
        let step: u64 = shape.iter().skip(axis + 1).product();
        // Bands of whole tiles, so that none is decoded twice.
        let band = BAND.div_ceil(step).next_multiple_of(self.tile[axis]);
        let (mut top, bottom) = (range.start / step, range.end.div_ceil(step));
        let (mut doubles, mut values) = (Vec::new(), Vec::new());
        while top < bottom {
            let next = bottom.min((top + 1).next_multiple_of(band));
            let mut section: Vec<_> = shape.iter().map(|&length| 0..length).collect();
            section[axis] = top..next;
            decoder.read(
                &section,
                if self.route == Route::Checked { f64::NAN } else { 0.0 },
                &mut doubles,
            )?;
            let (first, last) = (range.start.max(top * step), range.end.min(next * step));
            values.resize((last - first) as usize, T::zeroed());
            self.finish(&doubles[(first - top * step) as usize..], &mut values);
            visit(&values);
            top = next;
        }
        Ok(())
    }

    fn finish<T: Sample>(&self, doubles: &[f64], values: &mut [T]) {
        if self.route == Route::Bits {
            let native = Encoding { big_endian: cfg!(target_endian = "big"), ..self.encoding };
            return native.decode(bytemuck::cast_slice(doubles), values);
        }
        for (value, &double) in values.iter_mut().zip(doubles) {
            let stored =
                if self.encoding.element == Element::F32 { f64::from(double as f32) } else { double };
            *value = T::from_float(self.encoding.scaling.map_or(stored, |scaling| scaling.apply(stored)));
        }
    }

    /// A FITS file with this image as its only extension.
    fn as_file(&self) -> Result<Vec<u8>, Cause> {
        let mut primary = Header::default();
        for (key, value) in [("SIMPLE", "T"), ("BITPIX", "8"), ("NAXIS", "0")] {
            primary.push(key, value);
        }
        let (mut header, mut file) = (self.header.clone(), Vec::new());
        let length = self.data.end - self.data.start;
        file.try_reserve_exact(length as usize + header.to_bytes().len() + 3 * BLOCK)
            .map_err(|_| no_memory())?;
        self.source.stream(self.data.start).take(length).read_to_end(&mut file)?;
        // cfitsio's own form of such tiles has a column of this name, and it reads that.
        let own_form =
            header.0.iter().any(|card| card.starts_with("TTYPE") && card.contains("'UNCOMPRESSED_DATA"));
        if header.text("ZCMPTYPE").as_deref() == Some("NOCOMPRESS") && !own_form {
            uncompressed::wrap(&mut header, &mut file)?;
        }
        file.splice(..0, [primary.to_bytes(), header.to_bytes()].concat());
        file.resize(file.len().next_multiple_of(BLOCK) + BLOCK, 0);
        Ok(file)
    }
}
