//! Arithmetic and logic on integers, bits and predicates.

use super::{Opcode, Result, Translator, unknown};
use crate::{
    program::{Extender, special::CARRY},
    ptx::{Kind, Operand, Type},
};

/// The lowest `count` bits.
fn low_bits(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// A shift's operand, which has 32 bits whatever is shifted.
#[inline(always)]
fn amount(bits: u64) -> u32 {
    bits as u32
}

impl Translator<'_> {
    pub(super) fn integer(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        if opcode.name == "dp4a" {
            return self.dot_product(opcode, operands);
        }
        let of = opcode.only_type()?;
        let int = Extender::new(of);
        let (name, sets_carry) = (opcode.name, opcode.take("cc"));
        match name {
            "addc" | "subc" | "madc" => self.with_carry(opcode, operands, of, sets_carry),
            "add" | "sub" | "mad" if sets_carry => self.with_carry(opcode, operands, of, true),
            "add" if opcode.take("sat") => {
                self.apply(operands, of, move |[a, b]| int.clamp(int.exact(a) + int.exact(b)))
            }
            "sub" if opcode.take("sat") => {
                self.apply(operands, of, move |[a, b]| int.clamp(int.exact(a) - int.exact(b)))
            }
            "add" => self.apply(operands, of, |[a, b]| a.wrapping_add(b)),
            "sub" => self.apply(operands, of, |[a, b]| a.wrapping_sub(b)),
            "mul" | "mad" | "mul24" | "mad24" => self.multiply(opcode, operands, of),
            "div" | "rem" => self.divide(opcode.name == "rem", operands, of),
            "neg" => self.apply(operands, of, |[a]| a.wrapping_neg()),
            "abs" => self.apply(operands, of, move |[a]| (int.extend(a) as i64).unsigned_abs()),
            "min" => self.apply(operands, of, move |[a, b]| if int.rank(a) < int.rank(b) { a } else { b }),
            "max" => self.apply(operands, of, move |[a, b]| if int.rank(a) > int.rank(b) { a } else { b }),
            "sad" => {
                self.apply(operands, of, move |[a, b, c]| int.rank(a).abs_diff(int.rank(b)).wrapping_add(c))
            }
            "and" => self.apply(operands, of, |[a, b]| a & b),
            "or" => self.apply(operands, of, |[a, b]| a | b),
            "xor" => self.apply(operands, of, |[a, b]| a ^ b),
            "not" => self.apply(operands, of, |[a]| !a),
            "cnot" => self.apply(operands, of, move |[a]| (int.extend(a) == 0).into()),
            "shl" => self.apply(operands, of, |[a, b]| a.unbounded_shl(amount(b))),
            "shr" if of.kind == Kind::Signed => {
                self.apply(operands, of, move |[a, b]| (int.extend(a) as i64 >> amount(b).min(63)) as u64)
            }
            "shr" => self.apply(operands, of, move |[a, b]| int.extend(a).unbounded_shr(amount(b))),
            _ => self.bit_field(opcode, operands, of),
        }
    }

    fn multiply(&mut self, opcode: &mut Opcode, operands: &[Operand], of: Type) -> Result {
        let adds = opcode.name.starts_with("mad");
        let (int, high_shift) = match opcode.name.ends_with("24") {
            true => (Extender::new(Type { bits: 24, ..of }), 16),
            false => (Extender::new(of), of.bits),
        };
        let whole = move |a, b| int.extend(a).wrapping_mul(int.extend(b));
        let high = move |a, b| (int.exact(a).wrapping_mul(int.exact(b)) >> high_shift) as u64;
        match (opcode.take_one(&["lo", "hi", "wide"]), adds) {
            // The commonest case, and the one that a vector unit does in one step.
            ("lo", true) if opcode.name == "mad" && of.bits <= 32 => self
                .apply(operands, of, |[a, b, c]| (u64::from(a as u32) * u64::from(b as u32)).wrapping_add(c)),
            ("lo" | "wide", false) => self.apply(operands, of, move |[a, b]| whole(a, b)),
            ("lo" | "wide", true) => self.apply(operands, of, move |[a, b, c]| whole(a, b).wrapping_add(c)),
            ("hi", false) if of.bits <= 32 => {
                self.apply(operands, of, move |[a, b]| whole(a, b) >> high_shift)
            }
            ("hi", false) => self.apply(operands, of, move |[a, b]| high(a, b)),
            ("hi", true) => self.apply(operands, of, move |[a, b, c]| high(a, b).wrapping_add(c)),
            _ => unknown(),
        }
    }

    /// Division by zero gives no error on a GPU, only an unspecified value.
    fn divide(&mut self, remainder: bool, operands: &[Operand], of: Type) -> Result {
        let int = Extender::new(of);
        self.apply(operands, of, move |[a, b]| {
            let (a, b) = (int.extend(a), int.extend(b));
            let quotient = match of.kind {
                _ if b == 0 => u64::MAX,
                Kind::Signed => (a as i64).wrapping_div(b as i64) as u64,
                _ => a / b,
            };
            if remainder { a.wrapping_sub(quotient.wrapping_mul(b)) } else { quotient }
        })
    }

    fn with_carry(
        &mut self,
        opcode: &mut Opcode,
        operands: &[Operand],
        of: Type,
        sets_carry: bool,
    ) -> Result {
        let (int, unsigned) = (Extender::new(of), Extender::new(Type { kind: Kind::Unsigned, ..of }));
        let carry = if opcode.name.ends_with('c') { CARRY } else { self.constant(0) };
        let (result, terms) = if opcode.name.starts_with("mad") {
            let shift = if opcode.take_one(&["lo", "hi"]) == "hi" { of.bits } else { 0 };
            let (result, [a, b, c]) = self.registers(operands, of)?;
            let product =
                self.derive([a, b], move |[a, b]| (int.exact(a).wrapping_mul(int.exact(b)) >> shift) as u64);
            (result, [product, c, carry])
        } else {
            let (result, [a, b]) = self.registers(operands, of)?;
            (result, [a, b, carry])
        };
        let sign = if opcode.name.starts_with("sub") { -1 } else { 1 };
        let total = move |[a, b, carry]: [u64; 3]| {
            unsigned.exact(a) + sign * (unsigned.exact(b) + i128::from(carry & 1))
        };
        let next_carry = self.derive(terms, move |terms| (total(terms) >> of.bits) as u64);
        self.compute(result, terms, move |terms| total(terms) as u64);
        if sets_carry {
            self.assign(CARRY, next_carry);
        }
        Ok(())
    }

    fn dot_product(&mut self, opcode: &Opcode, operands: &[Operand]) -> Result {
        let [left, right] = opcode.types[..] else { return unknown() };
        let [left, right] = [left, right].map(|of| Extender::new(Type { bits: 8, ..of }));
        self.apply(operands, Type::U32, move |[a, b, c]| {
            let products =
                [0, 8, 16, 24].map(|shift| left.extend(a >> shift).wrapping_mul(right.extend(b >> shift)));
            products.into_iter().fold(c, u64::wrapping_add)
        })
    }

    fn bit_field(&mut self, opcode: &mut Opcode, operands: &[Operand], of: Type) -> Result {
        let (int, width) = (Extender::new(of), u64::from(of.bits));
        let join = |low: u64, high: u64| high << 32 | low & low_bits(32);
        match opcode.name {
            "popc" => self.apply(operands, of, move |[a]| int.extend(a).count_ones().into()),
            "clz" => {
                self.apply(operands, of, move |[a]| u64::from(int.extend(a).leading_zeros()) + width - 64)
            }
            "brev" => self.apply(operands, of, move |[a]| a.reverse_bits() >> (64 - width)),
            "bfind" => {
                let from_top = opcode.take("shiftamt");
                self.apply(operands, of, move |[a]| {
                    let magnitude = if int.exact(a) < 0 { !int.extend(a) } else { int.extend(a) };
                    let place = magnitude.checked_ilog2().map(u64::from);
                    place.map_or(u64::MAX, |place| if from_top { width - 1 - place } else { place })
                })
            }
            "bfe" => self.apply(operands, of, move |[a, start, length]| {
                let field = (int.exact(a) >> (start & 0xff).min(64)) as u64;
                match (length & 0xff).min(64) as u32 {
                    0 => 0,
                    bits => Extender::new(Type { bits, ..of }).extend(field),
                }
            }),
            "bfi" => self.apply(operands, of, |[field, into, start, length]| {
                let place = |bits: u64| bits.unbounded_shl(start as u32 & 0xff);
                let mask = place(low_bits(length & 0xff));
                into & !mask | place(field) & mask
            }),
            "shf" => {
                let (left, wraps) =
                    (opcode.take_one(&["l", "r"]) == "l", opcode.take_one(&["wrap", "clamp"]) == "wrap");
                self.apply(operands, of, move |[low, high, by]| {
                    let by = if wraps { amount(by) % 32 } else { amount(by).min(32) };
                    if left { join(low, high) << by >> 32 } else { join(low, high) >> by }
                })
            }
            "prmt" => self.apply(operands, of, move |[low, high, selectors]| {
                let byte = |selector: u64| {
                    let byte = (join(low, high) >> (8 * (selector & 7))) as i8;
                    u64::from(if selector & 8 == 0 { byte } else { byte >> 7 } as u8)
                };
                (0..4).map(|index| byte(selectors >> (4 * index)) << (8 * index)).sum()
            }),
            "lop3" => self.apply(operands, of, |[a, b, c, table]| {
                let literal = |value: u64, set: u64| if set == 0 { !value } else { value };
                let rows = (0..8).filter(|row| table >> row & 1 == 1);
                rows.fold(0, |bits, row| {
                    bits | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1)
                })
            }),
            _ => unknown(),
        }
    }
}
