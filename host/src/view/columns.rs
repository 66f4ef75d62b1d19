//! Finds the columns of a table of JSON objects, and what each holds. Nested objects become dotted columns.

use std::collections::HashMap;

use anyhow::ensure;
use serde_json::Value;
use tallyho_core::model::Refusal;

/// As many as a spreadsheet has.
const COLUMN_LIMIT: usize = 16_384;
/// Objects in a list that have more keys between them are no records, but maps.
const FIELD_LIMIT: usize = 256;

pub struct Column {
    pub heading: String,
    path: Vec<String>,
    pub kind: Kind,
}

impl Column {
    /// An object is in the columns below this one.
    pub fn cell<'a>(&self, row: &'a Value) -> &'a Value {
        let value = self.path.iter().try_fold(row, |value, key| value.get(key));
        value.filter(|value| !value.is_object()).unwrap_or(&Value::Null)
    }
}

/// The narrowest type that some values have in common. Any may be null.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Null,
    Bool,
    /// With the range of its whole numbers.
    Number {
        has_floats: bool,
        least: i128,
        most: i128,
    },
    Text,
    List(Box<Kind>),
    /// Only within a list.
    Object(Vec<(String, Kind)>),
    Mixed,
}

impl Kind {
    fn add(&mut self, value: &Value) {
        if *self == Self::Null {
            *self = match value {
                Value::Null => Self::Null,
                Value::Bool(_) => Self::Bool,
                Value::Number(_) => Self::Number { has_floats: false, least: 0, most: 0 },
                Value::String(_) => Self::Text,
                Value::Array(_) => Self::List(Box::default()),
                Value::Object(_) => Self::Object(Vec::new()),
            };
        }
        match (&mut *self, value) {
            (_, Value::Null) | (Self::Bool, Value::Bool(_)) | (Self::Text, Value::String(_)) => {}
            (Self::Number { has_floats, least, most }, Value::Number(number)) => match number.as_i128() {
                Some(whole) => (*least, *most) = (whole.min(*least), whole.max(*most)),
                None => *has_floats = true,
            },
            (Self::List(element), Value::Array(list)) => list.iter().for_each(|value| element.add(value)),
            (Self::Object(known), Value::Object(fields)) if known.len().max(fields.len()) <= FIELD_LIMIT => {
                for (name, value) in fields {
                    let at = known.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
                        known.push((name.clone(), Self::Null));
                        known.len() - 1
                    });
                    known[at].1.add(value);
                }
            }
            _ => *self = Self::Mixed,
        }
    }
}

/// In the order in which their keys were first seen.
pub fn of(rows: impl Iterator<Item = anyhow::Result<Value>>) -> anyhow::Result<Vec<Column>> {
    let (mut root, mut size) = (Key::default(), 0);
    for row in rows {
        size += root.add(&row?);
        ensure!(
            size <= COLUMN_LIMIT,
            Refusal::new(format!(
                "the records have over {COLUMN_LIMIT} different keys, too many for a table"
            ))
            .hint("use --format jsonl")
        );
    }
    if size == 0 {
        // pandas refuses a table that has no columns.
        root.add(&serde_json::json!({"id": "", "status": ""}));
    }
    let mut columns = Vec::new();
    root.list(&[], &mut columns);
    // A key with a dot in it can spell the same heading as a nested one. The later of the two gets a number.
    let mut uses = HashMap::new();
    for Column { heading, .. } in &mut columns {
        if let count @ 2.. = *uses.entry(heading.clone()).and_modify(|count| *count += 1).or_insert(1) {
            *heading = format!("{heading} ({count})");
        }
    }
    Ok(columns)
}

/// One key and those below it.
#[derive(Default)]
struct Key {
    /// Of the values here that are no objects.
    kind: Kind,
    children: Vec<(String, Key)>,
    positions: HashMap<String, usize>,
}

impl Key {
    /// Returns how many keys are new.
    fn add(&mut self, value: &Value) -> usize {
        let Value::Object(fields) = value else {
            self.kind.add(value);
            return 0;
        };
        let mut added = 0;
        for (key, value) in fields {
            let at = self.positions.get(key).copied().unwrap_or_else(|| {
                self.positions.insert(key.clone(), self.children.len());
                self.children.push((key.clone(), Self::default()));
                added += 1;
                self.children.len() - 1
            });
            added += self.children[at].1.add(value);
        }
        added
    }

    fn list(&self, above: &[String], columns: &mut Vec<Column>) {
        for (key, child) in &self.children {
            let path = [above, std::slice::from_ref(key)].concat();
            if child.kind != Kind::Null || child.children.is_empty() {
                columns.push(Column {
                    heading: path.join("."),
                    path: path.clone(),
                    kind: child.kind.clone(),
                });
            }
            child.list(&path, columns);
        }
    }
}
