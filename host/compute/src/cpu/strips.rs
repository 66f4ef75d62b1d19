//! Runs a plan on one strip of a row at a time.

use std::{collections::BTreeMap, ops::Range};

use half::f16;

use super::{
    filter,
    formula::Plane,
    plan::{BAND, Pass, Plan, STRIP, Stage, Work},
    pointwise::{self, each},
    simd::{Aligned, Isa},
};
use crate::{BufferId, Element, Error, Result, arrays::to_half, buffer::Buffer};

/// All of them are current on the host.
pub type Buffers = BTreeMap<BufferId, Buffer>;

#[derive(Clone, Copy)]
pub struct Strip {
    pub y: usize,
    pub x: usize,
    pub length: usize,
}

impl Strip {
    /// Every strip: in the order in which staged rows are reused, or where none are, in that of the memory.
    pub fn all(plan: &Plan) -> impl Iterator<Item = Self> + use<> {
        let (rows, columns) = (plan.formula.rows, plan.formula.columns);
        let is_staged = plan.passes.iter().any(|pass| matches!(pass.work, Work::Stage(_)));
        let band = if is_staged { BAND } else { 1 };
        (0..rows).step_by(band).flat_map(move |top| Self::of_rows(top..rows.min(top + band), columns))
    }

    pub fn bands(rows: usize) -> impl Iterator<Item = Range<usize>> {
        (0..rows).step_by(BAND).map(move |top| top..rows.min(top + BAND))
    }

    pub fn of_rows(rows: Range<usize>, columns: usize) -> impl Iterator<Item = Self> {
        let downwards = move |x| rows.clone().map(move |y| Self { y, x, length: STRIP.min(columns - x) });
        (0..columns).step_by(STRIP).flat_map(downwards)
    }

    /// Its values in a buffer.
    fn range(self, buffer: &Buffer) -> Range<usize> {
        let first = self.y * buffer.layout.columns + self.x;
        first..first + self.length
    }

    fn read(self, isa: Isa, buffer: &Buffer, out: &mut [f64]) -> Result<()> {
        let range = self.range(buffer);
        self.fetch_next(isa, buffer)?;
        match buffer.layout.element {
            Element::U8 => pointwise::from_bytes(isa, &buffer.values()?[range], out),
            Element::I32 => each(&buffer.values::<i32>()?[range], out, f64::from),
            Element::I64 => each(&buffer.values::<i64>()?[range], out, |value| value as f64),
            Element::F16 => each(&buffer.values::<f16>()?[range], out, f64::from),
            Element::F32 => each(&buffer.values::<f32>()?[range], out, f64::from),
            Element::F64 => out[..self.length].copy_from_slice(&buffer.values()?[range]),
        }
        Ok(())
    }

    pub fn write(self, isa: Isa, values: &[f64], buffer: &mut Buffer) -> Result<()> {
        let range = self.range(buffer);
        match buffer.layout.element {
            Element::U8 => pointwise::to_bytes(isa, values, &mut buffer.values_mut()?[range]),
            Element::I32 => each(values, &mut buffer.values_mut()?[range], |value| value as i32),
            Element::I64 => each(values, &mut buffer.values_mut()?[range], |value| value as i64),
            Element::F16 => each(values, &mut buffer.values_mut()?[range], to_half),
            Element::F32 => each(values, &mut buffer.values_mut()?[range], |value| value as f32),
            Element::F64 => buffer.values_mut()?[range].copy_from_slice(values),
        }
        self.fetch_next(isa, buffer)
    }

    /// The strip below comes next, and is too far away for the CPU to guess.
    fn fetch_next(self, isa: Isa, buffer: &Buffer) -> Result<()> {
        let (next, size) = (Self { y: self.y + 1, ..self }.range(buffer), buffer.layout.element.bytes());
        isa.prefetch(buffer.values::<u8>()?.get(next.start * size..next.end * size).unwrap_or_default());
        Ok(())
    }
}

pub struct Evaluator<'f> {
    pub isa: Isa,
    pub plan: Plan<'f>,
    pub scratch: Aligned,
}

impl<'f> Evaluator<'f> {
    pub fn new(isa: Isa, plan: Plan<'f>) -> Result<Self> {
        // No quota counts the scratch memory, and places in it must fit 32 bits.
        if plan.scratch_length > 1 << 25 {
            return Err(Error::Misuse("a formula has too many large convolutions; split it".into()));
        }
        Ok(Self { isa, scratch: Aligned::zeros(plan.scratch_length), plan })
    }

    /// What the last run gave for `plane`.
    pub fn values(&self, plane: Plane, strip: Strip) -> &[f64] {
        &self.scratch.get()[self.plan.place(plane)..][..strip.length]
    }

    pub fn run(&mut self, buffers: &Buffers, strip: Strip) -> Result<()> {
        self.run_passes(0..self.plan.passes.len(), buffers, strip)
    }

    pub fn run_passes(&mut self, passes: Range<usize>, buffers: &Buffers, strip: Strip) -> Result<()> {
        let (isa, stride, Strip { y, x, length }) = (self.isa, self.plan.stride, strip);
        for Pass { out, work } in &mut self.plan.passes[passes] {
            let (earlier, out) = self.scratch.get_mut().split_at_mut(*out);
            match work {
                Work::Read(buffer) => strip.read(isa, &buffers[buffer], out)?,
                Work::AlongX(values) => out[..length].copy_from_slice(&values[x..x + length]),
                Work::AlongY(values) => out[..length].fill(values[y]),
                Work::Stage(stage) => stage.update(isa, &buffers[&stage.buffer], strip, out, stride)?,
                Work::FilterRows { bank, from, extra } => {
                    filter::apply(
                        isa,
                        bank,
                        &earlier[*from + y % BAND * stride..],
                        out,
                        stride,
                        length + *extra,
                    );
                }
                Work::FilterStrip { bank, from } => {
                    filter::apply(isa, bank, &earlier[*from..], out, stride, length)
                }
                Work::Map(from, map) => pointwise::map(isa, *map, &earlier[*from..], &mut out[..length]),
                Work::Sum(products, coefficients) => {
                    for (product, terms) in products.iter_mut().zip(coefficients) {
                        product.coefficient = terms.iter().map(|term| term.at(y)).sum();
                    }
                    pointwise::sum(isa, products, earlier, out, length);
                }
            }
        }
        Ok(())
    }
}

impl Stage {
    /// Copies those rows around `strip` that the strips above it have not brought.
    fn update(
        &mut self,
        isa: Isa,
        buffer: &Buffer,
        strip: Strip,
        out: &mut [f64],
        stride: usize,
    ) -> Result<()> {
        let ([height, width], tile, first) = (self.sides, [strip.y / BAND, strip.x], strip.y % BAND);
        let start = match self.holds.replace((tile, first + height)) {
            Some((held, end)) if held == tile && (first..first + height).contains(&end) => end,
            _ => first,
        };
        let (x, outside) = (strip.x.saturating_sub(width / 2), (width / 2).saturating_sub(strip.x));
        let length = buffer.layout.columns.min(strip.x + strip.length + width / 2) - x;
        for row in start..first + height {
            let out = &mut out[row * stride..][..strip.length + width - 1];
            match (strip.y - first + row).checked_sub(height / 2).filter(|&y| y < buffer.layout.rows) {
                Some(y) => {
                    out[..outside].fill(f64::NAN);
                    out[outside + length..].fill(f64::NAN);
                    Strip { y, x, length }.read(isa, buffer, &mut out[outside..])?;
                }
                None => out.fill(f64::NAN),
            }
        }
        Ok(())
    }
}
