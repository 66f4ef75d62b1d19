//! What an item needs of a node, as the user declares it.

use std::{fmt, str::FromStr};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FrozenItem, Object, Refusal, text};

/// None, a fraction of one, or several whole ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Gpus(u32);

impl Gpus {
    pub const NONE: Self = Self(0);
    /// Every number up to 16 divides it, so thirds and tenths add up to a whole.
    pub const ONE: Self = Self(720_720);

    /// What each of so many has of one GPU.
    pub fn split_among(sharers: u32) -> Self {
        Self((Self::ONE.0 / sharers.max(1)).max(1))
    }

    /// How many devices it takes.
    pub fn count(self) -> u32 {
        self.0.div_ceil(Self::ONE.0)
    }

    /// How many such fit on one GPU, and 1 for whole ones.
    pub fn sharers(self) -> u32 {
        Self::ONE.0.checked_div(self.0).unwrap_or(1).max(1)
    }

    pub fn is_fraction(self) -> bool {
        Self::NONE < self && self < Self::ONE
    }

    /// An exact amount, for sums.
    pub fn parts(self) -> u64 {
        self.0.into()
    }
}

impl TryFrom<f64> for Gpus {
    type Error = &'static str;

    fn try_from(gpus: f64) -> Result<Self, Self::Error> {
        let is_whole = (0.0..=4096.0).contains(&gpus) && gpus.fract() == 0.0;
        if !is_whole && !(1e-6..1.0).contains(&gpus) {
            return Err("give 0, a fraction of one GPU such as 0.25 or 1/3, or a whole number");
        }
        Ok(Self(((gpus * f64::from(Self::ONE.0) + 1e-6) as u32).max(gpus.ceil() as u32)))
    }
}

impl From<Gpus> for f64 {
    fn from(gpus: Gpus) -> Self {
        f64::from(gpus.0) / f64::from(Gpus::ONE.0)
    }
}

impl FromStr for Gpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse().unwrap_or(f64::NAN);
        let (above, below) = text.split_once('/').unwrap_or((text, "1"));
        (number(above) / number(below)).try_into()
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ((f64::from(*self) * 1e4).round() / 1e4).fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpus(pub u32);

impl FromStr for Cpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A table with gaps holds its whole numbers as 4.0.
        let cpus = text.trim().parse::<f64>().ok().filter(|cpus| *cpus >= 1.0 && cpus.fract() == 0.0);
        cpus.map(|cpus| Self(cpus as u32)).ok_or("give a whole number of CPUs, from 1")
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Memory(pub u64);

impl FromStr for Memory {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = text.trim().parse().ok().map(|size: ByteSize| size.as_u64());
        let bytes = bytes.filter(|bytes| (1_000_000..=1 << 50).contains(bytes));
        bytes.map(Self).ok_or("give a size from 1MB with its unit, such as 512MiB or 8GB")
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

/// An amount that is the same for all items, or the name of the field that holds each one's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PerItem<T> {
    Same(T),
    Field(String),
}

impl<T: FromStr<Err = &'static str>> FromStr for PerItem<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(field) if !field.is_empty() => Ok(Self::Field(field.to_owned())),
            _ => text.parse().map(Self::Same).map_err(|how| format!("{how}; or name a field, as {{FIELD}}")),
        }
    }
}

impl<T: Copy + FromStr<Err = &'static str>> PerItem<T> {
    pub fn same(&self) -> Option<T> {
        match self {
            Self::Same(amount) => Some(*amount),
            Self::Field(_) => None,
        }
    }

    pub fn field(&self) -> Option<&str> {
        match self {
            Self::Same(_) => None,
            Self::Field(name) => Some(name),
        }
    }

    pub(super) fn of(&self, item: &FrozenItem, fields: &Object, flag: &str) -> Result<T, Refusal> {
        let name = match self {
            Self::Same(amount) => return Ok(*amount),
            Self::Field(name) => name,
        };
        let start = format!("{flag} is {{{name}}}, but the item {:?} has", item.id.as_str());
        let written = match item.needs.get(name).or(fields.get(name)) {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Null) => String::new(),
            Some(other) => other.to_string(),
            None => {
                let known = Vec::from_iter(fields.keys().map(String::as_str)).join(", ");
                let hint = format!("its fields are: {}", text::clip(&known, 300));
                return Err(Refusal::new(format!("{start} no such field")).hint(hint));
            }
        };
        written
            .parse()
            .map_err(|how| Refusal::new(format!("{start} {:?} there", text::clip(&written, 80))).hint(how))
    }
}

/// What is not declared limits nothing, but an item has one GPU where a run uses them. Larger needs sort later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Need {
    pub gpus: Option<Gpus>,
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpus = |gpus: Gpus| match gpus.is_fraction() {
            true => format!("{gpus} of a GPU"),
            false => text::count(gpus.count(), "GPU"),
        };
        let parts = [
            self.gpus.map(gpus),
            self.cpus.map(|cpus| text::count(cpus.0, "CPU")),
            self.memory.map(|memory| format!("{memory} of memory")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

/// What a slot is promised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Portion {
    /// Of each of its GPUs.
    pub share: Gpus,
    /// These two are 0 where no need was declared.
    pub cpus: u32,
    pub memory: Memory,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_fill_a_gpu_as_people_expect_and_survive_being_stored() {
        for (text, sharers) in
            [("0.5", 2), ("1/3", 3), ("0.33", 3), ("0.34", 2), (".1", 10), ("1/19", 19), ("2", 1)]
        {
            let gpus: Gpus = text.parse().unwrap();
            assert_eq!(gpus.sharers(), sharers, "{text}");
            assert_eq!(serde_json::from_value::<Gpus>(serde_json::json!(gpus)).unwrap(), gpus);
        }
    }

    #[test]
    fn amounts_that_make_no_sense_are_refused() {
        for text in ["", "1.5", "-1", "NaN", "inf", "1/0", "0,5", "1e30", "two"] {
            assert!(text.parse::<Gpus>().is_err() && text.parse::<Memory>().is_err(), "{text}");
        }
        assert!("8".parse::<Memory>().is_err() && "0.5".parse::<Cpus>().is_err());
    }
}
