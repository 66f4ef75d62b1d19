//! Arrays stored as one value after another, as in NPY and uncompressed FITS.

use std::io::{self, Read};

use super::{
    Cause, count,
    element::{Encoding, Sample},
    source::{Source, Stream},
};

/// Values are decoded this many at a time, so that their bytes stay in cache.
const BLOCK: usize = 1 << 14;

pub struct Plain {
    pub source: Source,
    pub offset: u64,
    pub encoding: Encoding,
    /// The stored values in one element: the characters of a text, and otherwise 1.
    pub width: usize,
    pub column_major: bool,
    /// The CRC-32 of the whole source, where an archive gives one.
    pub checksum: Option<u32>,
}

impl Plain {
    /// Shows `visit` the first `length` values in the order in which they are stored.
    pub fn visit(&self, length: u64, mut visit: impl FnMut(&[f64])) -> Result<(), Cause> {
        self.verify()?;
        let (mut stream, mut block) = (self.source.stream(self.offset), vec![0.0; BLOCK]);
        for start in (0..length).step_by(BLOCK) {
            let block = &mut block[..(length - start).min(BLOCK as u64) as usize];
            self.decode(&mut stream, block)?;
            visit(block);
        }
        Ok(())
    }

    /// Fills `out`, which is not empty, from element `start` on.
    pub fn read<T: Sample>(&self, shape: &[u64], start: u64, out: &mut [T]) -> Result<(), Cause> {
        if Some((out.len() / self.width) as u64) == count(shape) {
            self.verify()?;
        }
        let axes: Vec<u64> = shape.iter().copied().filter(|&length| length != 1).collect();
        match axes.split_first() {
            Some((&rows, inner)) if self.column_major && !inner.is_empty() => {
                self.gather(rows, inner, start, out)
            }
            _ => self.decode(&mut self.source.stream(self.position(start)), out),
        }
    }

    /// Reads a column-major array, in which the wanted rows are one run for each place within a row.
    fn gather<T: Sample>(&self, rows: u64, inner: &[u64], start: u64, out: &mut [T]) -> Result<(), Cause> {
        let step: u64 = inner.iter().product();
        let wanted = start..start + (out.len() / self.width) as u64;
        let band = wanted.start / step..wanted.end.div_ceil(step);
        let run = (band.end - band.start) as usize * self.width;
        // Whole columns are adjacent, so that several can be read at once.
        let together = if band == (0..rows) { BLOCK.div_ceil(run) as u64 } else { 1 };
        let mut stream = self.source.stream(0);
        let mut runs = Vec::new();
        for first in (0..step).step_by(together as usize) {
            runs.resize(together.min(step - first) as usize * run, T::zeroed());
            stream.position = self.position(first * rows + band.start);
            self.decode(&mut stream, &mut runs)?;
            for (column, run) in (first..).zip(runs.chunks(run)) {
                let digit = |(place, rest), &length| (place * length + rest % length, rest / length);
                let (place, _) = inner.iter().fold((0, column), digit);
                for (row, element) in band.clone().zip(run.chunks(self.width)) {
                    let index = row * step + place;
                    if wanted.contains(&index) {
                        out[(index - start) as usize * self.width..][..self.width].copy_from_slice(element);
                    }
                }
            }
        }
        Ok(())
    }

    fn position(&self, element: u64) -> u64 {
        self.offset + element * (self.width * self.encoding.element.size()) as u64
    }

    fn decode<T: Sample>(&self, stream: &mut Stream, out: &mut [T]) -> Result<(), Cause> {
        let mut fill = |bytes: &mut [u8]| {
            stream.read_exact(bytes).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Cause::Truncated("it ends within its data".to_owned()),
                _ => error.into(),
            })
        };
        if self.encoding.is_native::<T>() {
            return fill(bytemuck::cast_slice_mut(out));
        }
        let size = self.encoding.element.size();
        let mut bytes = vec![0; out.len().min(BLOCK) * size];
        for block in out.chunks_mut(BLOCK) {
            let bytes = &mut bytes[..block.len() * size];
            fill(bytes)?;
            self.encoding.decode(bytes, block);
        }
        Ok(())
    }

    fn verify(&self) -> Result<(), Cause> {
        let Some(expected) = self.checksum else { return Ok(()) };
        let stream = io::BufReader::with_capacity(1 << 16, self.source.stream(0));
        let mut summed = flate2::CrcReader::new(stream);
        io::copy(&mut summed, &mut io::sink())?;
        if summed.crc().sum() != expected {
            return Err(Cause::Content("it is damaged: a member does not match its checksum".to_owned()));
        }
        Ok(())
    }
}
