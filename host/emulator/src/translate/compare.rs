//! Comparisons.

use super::{Opcode, Result, Translator, operand::members, round::Format, unknown};
use crate::{
    program::{Extender, Register},
    ptx::{Kind, Operand, Type},
};

// The ways in which two values can stand. A comparison is the set of those for which it holds.
const LESS: u64 = 1;
const EQUAL: u64 = 2;
const GREATER: u64 = 4;
const UNORDERED: u64 = 8;

fn relation(name: &str) -> Option<u64> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => relation(name.strip_suffix('u')?)? | UNORDERED,
    })
}

#[inline(always)]
fn holds<T: PartialOrd>(relation: u64, a: T, b: T) -> u64 {
    let [less, equal, greater] = [u64::from(a < b), u64::from(a == b), u64::from(a > b)];
    let unordered = 1 ^ (less | equal | greater);
    less & relation | equal & relation >> 1 | greater & relation >> 2 | unordered & relation >> 3
}

/// What a comparison that holds leaves in its result.
fn truth(opcode: &Opcode) -> u64 {
    match (opcode.name, opcode.types[0]) {
        ("set", result) if result.kind == Kind::Float => Format::plain(result).write((1.0, 0.0)),
        _ => u64::MAX,
    }
}

impl Translator<'_> {
    /// `setp p|q, a, b, c` and `set d, a, b, c`, of which `q` and `c` may be left out.
    pub(super) fn compare(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        let ([results, a, b, rest @ ..], &[.., of]) = (operands, &opcode.types[..]) else { return unknown() };
        let results = members(results).iter().map(|result| self.write(result)).collect::<Result<Vec<_>>>()?;
        let sources = [self.read(a, of)?, self.read(b, of)?];
        if of.is_pair && rest.is_empty() {
            return self.compare_pairs(opcode, of, &results, sources);
        }
        if let ("setp", &[result], []) = (opcode.name, &results[..], rest) {
            return self.test(opcode, of, result, sources);
        }
        let outcome = self.new_register();
        self.test(opcode, of, outcome, sources)?;
        let other = self.read(rest.first().unwrap_or(&Operand::Integer(1)), Type::PREDICATE)?;
        let other = self.derive([other], |[p]| p & 1);
        let combine: fn(u64, u64) -> u64 = match opcode.take_one(&["and", "or", "xor"]) {
            "or" => |a, b| a | b,
            "xor" => |a, b| a ^ b,
            _ => |a, b| a & b,
        };
        let truth = truth(opcode);
        for (result, negated) in results.into_iter().zip(0..) {
            self.compute(result, [outcome, other], move |[outcome, other]| {
                combine(outcome ^ negated, other) * truth
            });
        }
        Ok(())
    }

    /// `setp` gives a predicate for each half, and `set` a half of its result.
    fn compare_pairs(
        &mut self,
        opcode: &mut Opcode,
        of: Type,
        results: &[Register],
        sources: [Register; 2],
    ) -> Result {
        let Some(relation) = opcode.take_as(relation) else { return unknown() };
        let (format, truth) = (Format::take(opcode, of), truth(opcode) & 0xffff);
        let half = move |shift: u32, [a, b]: [u64; 2]| {
            holds(relation, format.read(a >> shift), format.read(b >> shift))
        };
        match *results {
            [low, high] => {
                self.compute(low, sources, move |pairs| half(0, pairs));
                self.compute(high, sources, move |pairs| half(16, pairs));
            }
            [both] => {
                self.compute(both, sources, move |pairs| truth * (half(0, pairs) | half(16, pairs) << 16))
            }
            _ => return unknown(),
        }
        Ok(())
    }

    fn test(&mut self, opcode: &mut Opcode, of: Type, result: Register, sources: [Register; 2]) -> Result {
        let Some(relation) = opcode.take_as(relation) else { return unknown() };
        let (int, flushes) = (Extender::new(of), opcode.take("ftz"));
        let single = move |bits: u64| {
            Some(f32::from_bits(bits as u32)).filter(|x| !(flushes && x.is_subnormal())).unwrap_or(0.0)
        };
        match (of.kind, of.bits) {
            (Kind::Float, 16) => {
                let format = Format { flushes, ..Format::plain(of) };
                self.compute(result, sources, move |[a, b]| holds(relation, format.read(a), format.read(b)))
            }
            (Kind::Float, 32) => {
                self.compute(result, sources, move |[a, b]| holds(relation, single(a), single(b)))
            }
            (Kind::Float, _) => self.compute(result, sources, move |[a, b]| {
                holds(relation, f64::from_bits(a), f64::from_bits(b))
            }),
            _ => self.compute(result, sources, move |[a, b]| holds(relation, int.rank(a), int.rank(b))),
        }
        Ok(())
    }
}
