//! Moves and conversions.

use super::{
    Opcode, Result, Translator,
    operand::exactly,
    round::{Format, Rounding},
    unknown,
};
use crate::{
    program::Extender,
    ptx::{Kind, Operand},
};

impl Translator<'_> {
    /// `mov`, which also packs and unpacks vectors.
    pub(super) fn copy(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        let of = opcode.only_type()?;
        let width = |parts: &[Operand]| of.bits / parts.len().max(1) as u32;
        match exactly(operands)? {
            [Operand::List(parts), whole] => {
                let whole = self.read(whole, of)?;
                for (part, shift) in parts.iter().zip((0..).map(|index| index * width(parts))) {
                    let part = self.write(part)?;
                    self.compute(part, [whole], move |[whole]| whole >> shift);
                }
            }
            [whole, Operand::List(parts)] => {
                let (mut packed, mask) = (self.constant(0), u64::MAX >> (64 - width(parts)));
                for (part, shift) in parts.iter().zip((0..).map(|index| index * width(parts))) {
                    let part = self.read(part, of)?;
                    packed =
                        self.derive([packed, part], move |[packed, part]| packed | (part & mask) << shift);
                }
                let whole = self.write(whole)?;
                self.assign(whole, packed);
            }
            _ => self.apply(operands, of, |[value]| value)?,
        }
        Ok(())
    }

    pub(super) fn convert(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        let [to, from] = opcode.types[..] else { return unknown() };
        let whole = opcode.take_as(|modifier| Rounding::named(modifier.strip_suffix('i')?));
        let target = Format::take(opcode, to);
        let source = Format { of: from, flushes: target.flushes && from.bits == 32, ..target };
        let (new, old) = (Extender::new(to), Extender::new(from));
        let value =
            move |bits| whole.map_or(source.read(bits), |rounding| rounding.to_whole(source.read(bits)));
        match (to.kind == Kind::Float, from.kind == Kind::Float) {
            (true, true) if to.is_pair => self.apply(operands, from, move |[high, low]| {
                target.write((value(high), 0.0)) << 16 | target.write((value(low), 0.0))
            }),
            (true, true) => self.apply(operands, from, move |[a]| target.write((value(a), 0.0))),
            (false, true) => self.apply(operands, from, move |[a]| match value(a) {
                // A NaN gives 0, but the lowest integer where either side has 64 bits.
                nan if nan.is_nan() && to.bits.max(from.bits) == 64 => new.extend(1 << (to.bits - 1)),
                value => new.clamp(value as i128),
            }),
            (true, false) if from.bits < 64 && to.bits == 64 && target.is_plain() => {
                self.apply(operands, from, move |[a]| (old.extend(a) as i64 as f64).to_bits())
            }
            (true, false) => self.apply(operands, from, move |[a]| {
                let nearest = old.exact(a) as f64;
                target.write((nearest, (old.exact(a) - nearest as i128) as f64))
            }),
            (false, false) if target.saturates => {
                self.apply(operands, from, move |[a]| new.clamp(old.exact(a)))
            }
            (false, false) => self.apply(operands, from, move |[a]| new.extend(old.extend(a))),
        }
    }
}
