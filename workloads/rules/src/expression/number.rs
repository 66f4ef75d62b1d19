//! Whole and real numbers, which mix. Whole ones stay exact as long as they can.

use std::cmp::Ordering;

use tallyho_sdk::Value;

#[derive(Clone, Copy)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn of(value: &Value) -> Option<Self> {
        let number = value.as_number()?;
        number.as_i128().map(Self::Whole).or_else(|| number.as_f64().map(Self::Real))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let (whole, real) = (text.trim().parse().map(Self::Whole), text.trim().parse().map(Self::Real));
        whole.or(real).map_err(|_| format!("{text:?} is not a number"))
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    /// As a whole number, if it is one.
    pub fn plain(self) -> Self {
        match self {
            Self::Real(number) if number.fract() == 0.0 && number.abs() < 2e19 => Self::Whole(number as i128),
            _ => self,
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self.plain(), other.plain()) {
            (Self::Whole(a), Self::Whole(b)) => a.cmp(&b),
            (a, b) => a.real().total_cmp(&b.real()),
        }
    }

    pub fn combine(
        self,
        other: Self,
        whole: fn(i128, i128) -> Option<i128>,
        real: fn(f64, f64) -> f64,
    ) -> Self {
        let exact = if let (Self::Whole(a), Self::Whole(b)) = (self, other) { whole(a, b) } else { None };
        exact.map_or_else(|| Self::Real(real(self.real(), other.real())), Self::Whole)
    }

    pub fn into_value(self) -> Result<Value, String> {
        let exact = if let Self::Whole(number) = self { serde_json::Number::from_i128(number) } else { None };
        let number = exact.or_else(|| serde_json::Number::from_f64(self.real()));
        number.map(Value::Number).ok_or_else(|| format!("a step of it gives {}", self.real()))
    }
}
