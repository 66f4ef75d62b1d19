//! Reads the values of one array.

use std::{ops::Range, path::Path, sync::Arc};

use super::{
    Cause, Element, ReadError, count, describe,
    element::Sample,
    fits::{Checksums, Tiles},
    plain::Plain,
};

/// The most values that one read may ask for: a 16,384² image, which is 2 GiB of float64.
const READ_LIMIT: u64 = 1 << 28;
const NARROWED_AT_ONCE: usize = 1 << 22;

/// Where an array is and how to decode it. Elements are numbered in row-major order, however they are stored.
pub struct Array {
    path: Arc<Path>,
    shape: Vec<u64>,
    length: u64,
    element: Element,
    storage: Storage,
    pub(super) checksums: Option<Checksums>,
}

pub(super) enum Storage {
    Plain(Plain),
    Tiles(Tiles),
}

/// A rectangle of an array that is seen as a matrix with rows of `width` elements.
pub struct Window {
    pub width: u64,
    pub rows: Range<u64>,
    pub columns: Range<u64>,
}

impl Array {
    pub(super) fn new(
        path: &Arc<Path>,
        shape: Vec<u64>,
        element: Element,
        storage: Storage,
    ) -> Result<Self, Cause> {
        // With room to count its bytes too.
        let length = count(&shape).filter(|&length| length < 1 << 48);
        let length = length.ok_or_else(|| Cause::Content(format!("{} is too large", describe(&shape))))?;
        Ok(Self { path: path.clone(), shape, length, element, storage, checksums: None })
    }

    /// Slowest axis first, as NumPy has it.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn element(&self) -> Element {
        self.element
    }

    /// All of its elements.
    pub fn all(&self) -> Range<u64> {
        0..self.length
    }

    /// Once it has been read: why its checksums neither vouch for it nor prove it damaged.
    pub fn doubt(&self) -> Option<String> {
        Some(format!("{}: {}", self.path.display(), self.checksums.as_ref()?.doubt()?))
    }

    /// Its height and width, if it is an image once surplus axes of length 1 are dropped.
    pub fn plane(&self) -> Option<[u64; 2]> {
        let mut shape = self.shape.clone();
        while shape.len() > 2 {
            shape.remove(shape.iter().position(|&length| length == 1)?);
        }
        shape.try_into().ok().filter(|_| self.length > 0 && self.element != Element::Text)
    }

    pub fn read<T: Sample>(&self, range: Range<u64>) -> Result<Vec<T>, ReadError> {
        let mut values = self.room(&range, 1)?;
        self.read_into(range.start, &mut values)?;
        Ok(values)
    }

    /// About how many bytes it takes to hold `range`, if that may be read.
    pub fn memory_to_read(&self, range: &Range<u64>) -> Result<u64, ReadError> {
        let width = if let Storage::Plain(plain) = &self.storage { plain.width } else { 1 };
        Ok(self.check(range, width)? as u64 * 8)
    }

    /// Elements as text. Integers are spelled out, so that identifiers may be of either kind.
    pub fn read_text(&self, range: Range<u64>) -> Result<Vec<String>, ReadError> {
        fn spell<T: ToString>(values: Vec<T>) -> Vec<String> {
            values.iter().map(T::to_string).collect()
        }
        let plain = match (&self.storage, self.element) {
            (Storage::Plain(plain), Element::Text) => plain,
            (_, Element::F16 | Element::F32 | Element::F64) => return self.read::<f64>(range).map(spell),
            (_, Element::U64) => {
                return self.read::<i64>(range).map(|v| spell(bytemuck::cast_vec::<_, u64>(v)));
            }
            _ => return self.read::<i64>(range).map(spell),
        };
        let mut units: Vec<i64> = self.room(&range, plain.width)?;
        self.fill(range.start, &mut units)?;
        let text = |units: &[i64]| {
            let units =
                units.iter().take(units.iter().rposition(|&unit| unit != 0).map_or(0, |last| last + 1));
            if plain.encoding.element == Element::U8 {
                return String::from_utf8_lossy(&units.map(|&unit| unit as u8).collect::<Vec<_>>())
                    .into_owned();
            }
            units.map(|&unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        };
        Ok(units.chunks(plain.width).map(text).collect())
    }

    /// Checks that `window` can be read, before the caller makes room for it, and gives its rows and columns.
    pub fn check_window(&self, window: &Window) -> Result<[usize; 2], ReadError> {
        let Window { width, rows, columns } = window;
        let height = self.length.checked_div(*width).unwrap_or(0);
        if self.length == 0 {
            return Err(self.error(format!("it is {}, and a buffer cannot be empty", describe(&self.shape))));
        }
        if rows.is_empty() || columns.is_empty() || rows.end > height || columns.end > *width {
            return Err(self.error(format!(
                "rows {rows:?} and columns {columns:?} are not inside its {height} × {width}"
            )));
        }
        let (rows, columns) = (rows.end - rows.start, columns.end - columns.start);
        self.check(&(0..rows * columns), 1)?;
        Ok([rows as usize, columns as usize])
    }

    /// As [`Self::read_window`], but a value that is no `i64` is an error.
    pub fn read_window_exactly(&self, window: &Window, out: &mut [i64]) -> Result<(), ReadError> {
        const END: f64 = (1_u64 << 63) as f64;
        if self.element != Element::I64 {
            let values: &mut [f64] = bytemuck::cast_slice_mut(out);
            self.read_window(window, values)?;
            if let Some(value) =
                values.iter().find(|value| value.fract() != 0.0 || !(-END..END).contains(value))
            {
                return Err(self.error(format!("it has the value {value}, which is no {}", Element::I64)));
            }
        }
        self.read_window(window, out)
    }

    /// Fills `out` with a window that [`Self::check_window`] has passed.
    pub fn read_window<T: Sample>(&self, window: &Window, out: &mut [T]) -> Result<(), ReadError> {
        let width = window.width;
        let columns = window.columns.start as usize..window.columns.end as usize;
        if columns.len() as u64 == width {
            return self.read_into(window.rows.start * width, out);
        }
        // Whole rows are read a band at a time, so a small window of a huge image needs little memory.
        let band = (1 << 22) / width + 1;
        let tops = window.rows.clone().step_by(band as usize);
        for (top, out) in tops.zip(out.chunks_mut(band as usize * columns.len())) {
            let rows: Vec<T> = self.read(top * width..window.rows.end.min(top + band) * width)?;
            for (row, out) in rows.chunks(width as usize).zip(out.chunks_mut(columns.len())) {
                out.copy_from_slice(&row[columns.clone()]);
            }
        }
        Ok(())
    }

    /// Shows `visit` every value once, in whatever order is quickest.
    pub(super) fn visit(&self, visit: impl FnMut(&[f64])) -> Result<(), ReadError> {
        self.readable()?;
        let visited = match &self.storage {
            Storage::Tiles(tiles) => tiles.visit(&self.shape, self.all(), visit),
            Storage::Plain(plain) => plain.visit(self.length, visit),
        };
        visited.map_err(|cause| self.blame(cause))
    }

    fn read_into<T: Sample>(&self, start: u64, out: &mut [T]) -> Result<(), ReadError> {
        self.readable()?;
        let is_native = matches!(&self.storage, Storage::Plain(plain) if plain.encoding.is_native::<T>());
        let Some(fits) = T::ELEMENT.narrowness().filter(|_| !is_native) else {
            return self.fill(start, out);
        };
        // A label or an index that was cut to fit would pass for another.
        let mut wide = vec![0.0; out.len().min(NARROWED_AT_ONCE)];
        for (first, out) in (start..).step_by(NARROWED_AT_ONCE).zip(out.chunks_mut(NARROWED_AT_ONCE)) {
            self.fill::<f64>(first, &mut wide[..out.len()])?;
            for ((at, slot), &value) in (first..).zip(out).zip(&wide) {
                if !fits(value) {
                    return Err(self.error(format!("element {at} is {value}, which is no {}", T::ELEMENT)));
                }
                *slot = T::from_float(value);
            }
        }
        Ok(())
    }

    fn fill<T: Sample>(&self, start: u64, mut out: &mut [T]) -> Result<(), ReadError> {
        let filled = match &self.storage {
            _ if out.is_empty() => Ok(()),
            Storage::Plain(plain) => plain.read(&self.shape, start, out),
            Storage::Tiles(tiles) => tiles.visit(&self.shape, start..start + out.len() as u64, |values| {
                out.split_off_mut(..values.len()).expect("tiles give what was asked").copy_from_slice(values);
            }),
        };
        filled.map_err(|cause| self.blame(cause))
    }

    pub(super) fn room<T: Sample>(&self, range: &Range<u64>, width: usize) -> Result<Vec<T>, ReadError> {
        let length = self.check(range, width)?;
        bytemuck::try_zeroed_vec(length).map_err(|()| self.error(format!("no memory for {length} values")))
    }

    /// How many stored values `range` holds, if it may be read.
    fn check(&self, range: &Range<u64>, width: usize) -> Result<usize, ReadError> {
        let shape = || describe(&self.shape);
        if range.start > range.end || range.end > self.length {
            return Err(self.error(format!("elements {range:?} are not inside its {}", shape())));
        }
        match (range.end - range.start).saturating_mul(width as u64) {
            length @ ..=READ_LIMIT => Ok(length as usize),
            _ => {
                Err(self
                    .error(format!("{} is too large: at most {READ_LIMIT} values are read at once", shape())))
            }
        }
    }

    /// Its values must be numbers, and match the file's checksums.
    fn readable(&self) -> Result<(), ReadError> {
        if self.element == Element::Text {
            return Err(self.error("it holds text, not numbers".to_owned()));
        }
        self.checksums.as_ref().map_or(Ok(()), Checksums::verify).map_err(|cause| self.blame(cause))
    }

    fn error(&self, message: String) -> ReadError {
        self.blame(Cause::Content(message))
    }

    fn blame(&self, cause: Cause) -> ReadError {
        ReadError { path: self.path.to_path_buf(), cause }
    }
}
