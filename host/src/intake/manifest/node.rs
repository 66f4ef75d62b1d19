//! A value as it was written, before anything has decided its type.

use std::{collections::HashSet, path::Path};

use serde_json::Value;
use tallyho_core::model::AttemptId;

use super::{DEPTH_LIMIT, Fault};

/// The field that holds an entry's value where the entry is no more than a value.
pub const VALUE_FIELD: &str = "item";

/// One row of a manifest.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The line on which it starts, or its number where the source has no lines.
    pub line: u32,
    pub fields: Fields,
    /// The outcome that it was made of, where the source is another run.
    pub from: Option<AttemptId>,
}

impl Entry {
    pub fn new(line: u32, fields: Fields) -> Self {
        Self { line, fields, from: None }
    }

    pub fn of_value(line: u32, value: Node) -> Self {
        Self::new(line, vec![(VALUE_FIELD.to_owned(), value)])
    }
}

/// Receives what a reader finds. A fault after which reading cannot go on is the reader's error instead.
pub trait Sink {
    fn entry(&mut self, entry: Entry) -> anyhow::Result<()>;
    fn fault(&mut self, fault: Fault);
    /// A guess that was made, or something that was passed over, which the user should know of.
    fn note(&mut self, note: String);
    /// Nobody can tell just now whether these entries are listed, so a run that has them keeps them.
    fn unsure(&mut self, _: Unsure) -> anyhow::Result<()> {
        Ok(())
    }
}

pub enum Unsure<'a> {
    /// Those in a folder that cannot be listed.
    Within(&'a Path),
    /// The one of an outcome that has yet to be judged.
    Outcome { id: &'a str, from: AttemptId },
}

pub type Fields = Vec<(String, Node)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Null,
    /// A cell of a typed table that has no value. It is left out where a schema knows its field, and else null.
    Gap,
    Bool(bool),
    /// A JSON number, with all its digits.
    Number(String),
    /// Text that was marked as such, by quotes for example.
    Text(String),
    /// A YAML scalar without quotes, whose type is a matter of spelling.
    Plain(String),
    /// A table's cell or a value on the command line, which is text unless a schema says otherwise.
    Cell(String),
    List(Vec<Node>),
    Map(Fields),
}

impl Node {
    /// The spelling of a scalar that is not null.
    pub fn spelling(&self) -> Option<&str> {
        match self {
            Self::Bool(value) => Some(if *value { "true" } else { "false" }),
            Self::Number(text) | Self::Text(text) | Self::Plain(text) | Self::Cell(text) => Some(text),
            Self::Null | Self::Gap | Self::List(_) | Self::Map(_) => None,
        }
    }

    /// About how many bytes it takes to write.
    pub fn size(&self) -> usize {
        2 + match self {
            Self::List(list) => list.iter().map(Self::size).sum(),
            Self::Map(fields) => fields.iter().map(|(name, node)| name.len() + node.size()).sum(),
            scalar => scalar.spelling().map_or(0, str::len),
        }
    }

    /// A map of `fields`, unless a key stands twice.
    pub(super) fn map(fields: Fields, line: u32) -> Result<Self, Fault> {
        let mut seen = HashSet::with_capacity(fields.len());
        match fields.iter().find(|(key, _)| !seen.insert(key)) {
            Some((key, _)) => Err(duplicate_key(key, line)),
            None => Ok(Self::Map(fields)),
        }
    }

    pub(super) fn into_entry(self, line: u32) -> Result<Entry, Fault> {
        match self {
            Self::Map(fields) => Ok(Entry::new(line, fields)),
            Self::Null => Err(Fault::at(line, "the entry is empty")),
            Self::List(_) => Err(Fault::at(line, "the entry is a list, not an object or a single value")),
            value => Ok(Entry::of_value(line, value)),
        }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Number(number) => Self::Number(number.to_string()),
            Value::String(text) => Self::Text(text),
            Value::Array(list) => Self::List(list.into_iter().map(Self::from).collect()),
            Value::Object(fields) => {
                Self::Map(fields.into_iter().map(|(name, value)| (name, value.into())).collect())
            }
        }
    }
}

pub(super) fn duplicate_key(key: &str, line: u32) -> Fault {
    Fault::at(line, format!("duplicate key {key:?}"))
}

/// Checks that the object at the root of a JSON or YAML manifest has exactly one list.
#[derive(Default)]
pub(super) struct Root {
    keys: HashSet<String>,
    list: Option<String>,
}

impl Root {
    pub const RULE: &str = "a JSON or YAML manifest is a list, or an object with exactly one list in it";
    const KEY_LIMIT: usize = 10_000;

    pub fn key(&mut self, key: &str, line: u32) -> Result<(), Fault> {
        if self.keys.len() == Self::KEY_LIMIT {
            return Err(Fault::at(line, "the top level has over 10,000 keys").hint(Self::RULE));
        }
        if self.keys.insert(key.to_owned()) { Ok(()) } else { Err(duplicate_key(key, line)) }
    }

    pub fn list(&mut self, key: &str, line: u32) -> Result<(), Fault> {
        let Some(first) = self.list.replace(key.to_owned()) else { return Ok(()) };
        let cause = format!("both {first:?} and {key:?} are lists, so it is unclear which holds the items");
        Err(Fault::at(line, cause).hint(Self::RULE))
    }

    /// An object beside the list looks like settings, which the user may believe to be in force.
    pub fn unused(key: &str) -> String {
        format!("the top-level key {key:?} is not used; options go in --options or --set")
    }

    pub fn finish(self) -> Result<(), Fault> {
        self.list.map(drop).ok_or_else(|| Fault::whole("it has no list of items").hint(Self::RULE))
    }
}

pub(super) fn parse_toml(text: &str) -> Result<Node, Fault> {
    let table = text.parse::<toml::Table>().map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        Fault::at(before.matches('\n').count() as u32 + 1, format!("not valid TOML: {}", error.message()))
    })?;
    from_toml(toml::Value::Table(table), 0)
}

fn from_toml(value: toml::Value, depth: usize) -> Result<Node, Fault> {
    use toml::Value;
    let inner = |value| from_toml(value, depth + 1);
    Ok(match value {
        _ if depth > DEPTH_LIMIT => return Err(Fault { line: None, ..Fault::too_deep(0) }),
        Value::String(text) => Node::Text(text),
        Value::Integer(number) => Node::Number(number.to_string()),
        Value::Float(number) => Node::Number(format!("{number:?}")),
        Value::Boolean(value) => Node::Bool(value),
        Value::Datetime(time) => Node::Text(time.to_string()),
        Value::Array(list) => Node::List(list.into_iter().map(inner).collect::<Result<_, _>>()?),
        Value::Table(table) => {
            let field = |(key, value)| inner(value).map(|value| (key, value));
            Node::Map(table.into_iter().map(field).collect::<Result<_, _>>()?)
        }
    })
}
