//! Finds the list of a JSON or YAML manifest, and reads it an entry at a time.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Fault, Node, Sink, node::Root};

/// A value, with the line on which it starts.
pub type Located = (Result<Node, Fault>, u32);

/// A key of the root object.
pub struct Key {
    pub name: String,
    pub line: u32,
    /// Its value is there for entries to refer to.
    pub is_anchor: bool,
}

/// What differs between the two: how lines and spellings are told.
pub trait Dialect {
    fn next_entry<'de, A: SeqAccess<'de>>(&self, list: &mut A) -> Result<Option<Located>, A::Error>;

    fn next_key<'de, A: MapAccess<'de>>(&self, map: &mut A) -> Result<Option<Key>, A::Error>;
}

pub fn offer((node, line): Located, sink: &mut dyn Sink) -> anyhow::Result<()> {
    match node.and_then(|node| node.into_entry(line)) {
        Ok(entry) => sink.entry(entry)?,
        Err(fault) => sink.fault(fault),
    }
    Ok(())
}

/// Visits the root, and then each value of a root object.
pub struct Document<'a, D> {
    dialect: &'a D,
    sink: &'a mut dyn Sink,
    root: Root,
    /// The key of the root object whose value is being visited.
    key: Option<Key>,
    /// The real error, where the parser was only told to stop.
    pub stopped: Option<anyhow::Error>,
}

impl<'a, D> Document<'a, D> {
    pub fn new(dialect: &'a D, sink: &'a mut dyn Sink) -> Self {
        Self { dialect, sink, root: Root::default(), key: None, stopped: None }
    }

    fn check<E: de::Error>(&mut self, result: Result<(), impl Into<anyhow::Error>>) -> Result<(), E> {
        result.map_err(|error| {
            self.stopped = Some(error.into());
            E::custom("stopped")
        })
    }

    fn scalar<E: de::Error>(&mut self) -> Result<(), E> {
        let result = if self.key.is_some() { Ok(()) } else { Root::default().finish() };
        self.check(result)
    }
}

impl<'de, L: Dialect> DeserializeSeed<'de> for &mut Document<'_, L> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E: de::Error>(self $(, _: $kind)?) -> Result<(), E> {
            self.scalar()
        })*
    };
}

impl<'de, L: Dialect> Visitor<'de> for &mut Document<'_, L> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Root::RULE)
    }

    visit_scalars!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Some(key) = &self.key {
            let only = self.root.list(&key.name, key.line);
            self.check(only)?;
        }
        while let Some(entry) = self.dialect.next_entry(&mut list)? {
            let offered = offer(entry, self.sink);
            self.check(offered)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Some(key) = &self.key {
            if !key.is_anchor {
                self.sink.note(Root::unused(&key.name));
            }
            return de::IgnoredAny.visit_map(map).map(drop);
        }
        while let Some(key) = self.dialect.next_key(&mut map)? {
            let new = self.root.key(&key.name, key.line);
            self.check(new)?;
            self.key = Some(key);
            map.next_value_seed(&mut *self)?;
        }
        let found = std::mem::take(&mut self.root).finish();
        self.check(found)
    }
}
