//! The parts of an opcode such as `cvt.rn.f32.s64`.

use super::{Result, unknown};
use crate::ptx::Type;

/// Modifiers are taken away as they are understood, so that none can be ignored by accident.
pub struct Opcode<'a> {
    pub name: &'a str,
    pub types: Vec<Type>,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        let name = parts.next().unwrap_or_default();
        let types = parts.clone().filter_map(Type::named).collect();
        Self { name, types, modifiers: parts.filter(|part| Type::named(part).is_none()).collect() }
    }

    pub fn only_type(&self) -> Result<Type> {
        if let [only] = self.types[..] { Ok(only) } else { unknown() }
    }

    /// Takes the first modifier to which `meaning` gives one.
    pub fn take_as<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let index = self.modifiers.iter().position(|modifier| meaning(modifier).is_some())?;
        meaning(self.modifiers.remove(index))
    }

    /// Takes the first modifier that is one of `choices`, or gives "".
    pub fn take_one(&mut self, choices: &[&str]) -> &'a str {
        self.take_as(|modifier| choices.contains(&modifier).then_some(modifier)).unwrap_or_default()
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        !self.take_one(&[modifier]).is_empty()
    }

    /// Takes the modifiers that make no difference here, such as hints for caches.
    pub fn ignore(&mut self, harmless: impl Fn(&str) -> bool) {
        self.modifiers.retain(|modifier| !harmless(modifier));
    }

    pub fn finish(self) -> Result {
        self.modifiers
            .first()
            .map_or(Ok(()), |modifier| Err(format!("the modifier .{modifier} is not emulated")))
    }
}
