//! Floating-point arithmetic. What a GPU may approximate is computed to full precision.

use std::num::FpCategory;

use super::{
    Opcode, Result, Translator,
    round::{self, Exact, Format},
    unknown,
};
use crate::ptx::{Operand, Type};

/// Applies an expression in the host's own `f32` or `f64`, which is exact for the default rounding.
macro_rules! native {
    ($translator:ident, $operands:ident, $of:ident, |$($name:ident),*| $value:expr) => {
        if $of.bits == 32 {
            $translator.apply($operands, $of, |[$($name),*]| {
                $(let $name = f32::from_bits($name as u32);)*
                $value.to_bits().into()
            })
        } else {
            $translator.apply($operands, $of, |[$($name),*]| {
                $(let $name = f64::from_bits($name);)*
                $value.to_bits()
            })
        }
    };
}

impl Translator<'_> {
    pub(super) fn float(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        let of = opcode.only_type()?;
        opcode.take_one(&["approx", "full"]);
        let format = Format::take(opcode, of);
        match (opcode.name, format.is_plain()) {
            ("add", true) => native!(self, operands, of, |a, b| a + b),
            ("sub", true) => native!(self, operands, of, |a, b| a - b),
            ("mul", true) => native!(self, operands, of, |a, b| a * b),
            ("fma" | "mad", true) => native!(self, operands, of, |a, b, c| a.mul_add(b, c)),
            ("div", true) => native!(self, operands, of, |a, b| a / b),
            ("rcp", true) => native!(self, operands, of, |a| a.recip()),
            ("sqrt", true) => native!(self, operands, of, |a| a.sqrt()),
            ("neg", true) => native!(self, operands, of, |a| -a),
            ("abs", true) => native!(self, operands, of, |a| a.abs()),
            ("copysign", true) => native!(self, operands, of, |sign, a| a.copysign(sign)),
            ("min" | "max", _) if opcode.take("NaN") => {
                let pick = if opcode.name == "min" { f64::min } else { f64::max };
                self.with(operands, of, format, move |[a, b]| {
                    (if a.is_nan() || b.is_nan() { f64::NAN } else { pick(a, b) }, 0.0)
                })
            }
            ("fma", _) if opcode.take("relu") => {
                self.with(operands, of, format, |[a, b, c]| match round::fused(a, b, c) {
                    (nearest, _) if nearest < 0.0 => (0.0, 0.0),
                    exact => exact,
                })
            }
            ("testp", _) => self.classify(opcode, operands, of),
            (name, _) => self.rounded(name, operands, of, format),
        }
    }

    fn rounded(&mut self, name: &str, operands: &[Operand], of: Type, format: Format) -> Result {
        // Where two values are equal, the sign of zero decides. A NaN yields to a number.
        fn least(a: f64, b: f64) -> f64 {
            if a == b && a.is_sign_negative() {
                a
            } else if a == b {
                b
            } else {
                a.min(b)
            }
        }
        let mut unary = |function: fn(f64) -> Exact| self.with(operands, of, format, move |[a]| function(a));
        match name {
            "rcp" => unary(|a| round::quotient(1.0, a)),
            "sqrt" => unary(round::root),
            "rsqrt" => unary(|a| (a.sqrt().recip(), 0.0)),
            "neg" => unary(|a| (-a, 0.0)),
            "abs" => unary(|a| (a.abs(), 0.0)),
            "sin" => unary(|a| (a.sin(), 0.0)),
            "cos" => unary(|a| (a.cos(), 0.0)),
            "tanh" => unary(|a| (a.tanh(), 0.0)),
            "ex2" => unary(|a| (a.exp2(), 0.0)),
            "lg2" => unary(|a| (a.log2(), 0.0)),
            "add" => self.with(operands, of, format, |[a, b]| round::sum(a, b)),
            "sub" => self.with(operands, of, format, |[a, b]| round::sum(a, -b)),
            "mul" => self.with(operands, of, format, |[a, b]| round::product(a, b)),
            "div" => self.with(operands, of, format, |[a, b]| round::quotient(a, b)),
            "min" => self.with(operands, of, format, |[a, b]| (least(a, b), 0.0)),
            "max" => self.with(operands, of, format, |[a, b]| (-least(-a, -b), 0.0)),
            "fma" | "mad" => self.with(operands, of, format, |[a, b, c]| round::fused(a, b, c)),
            _ => unknown(),
        }
    }

    fn with<const N: usize>(
        &mut self,
        operands: &[Operand],
        of: Type,
        format: Format,
        function: impl Fn([f64; N]) -> Exact + Send + Sync + 'static,
    ) -> Result {
        self.apply(operands, of, move |sources: [u64; N]| format.map(sources, &function))
    }

    fn classify(&mut self, opcode: &mut Opcode, operands: &[Operand], of: Type) -> Result {
        use FpCategory::*;
        let classes = opcode.take_as(|modifier| -> Option<&'static [FpCategory]> {
            Some(match modifier {
                "finite" => &[Zero, Subnormal, Normal],
                "infinite" => &[Infinite],
                "number" => &[Zero, Subnormal, Normal, Infinite],
                "notanumber" => &[Nan],
                "normal" => &[Zero, Normal],
                "subnormal" => &[Subnormal],
                _ => return None,
            })
        });
        let Some(classes) = classes else { return unknown() };
        let class = move |a| {
            if of.bits == 32 { f32::from_bits(a as u32).classify() } else { f64::from_bits(a).classify() }
        };
        self.apply(operands, of, move |[a]| classes.contains(&class(a)).into())
    }
}
