//! Writes JSON objects as a CSV table that pandas and spreadsheets load as it is.

use std::{borrow::Cow, collections::HashMap, io::Write};

use anyhow::ensure;
use serde_json::Value;
use tallyho_core::model::{Refusal, text};

/// As many as a spreadsheet has.
const COLUMN_LIMIT: usize = 16_384;

/// Nested objects become dotted columns, and lists stay JSON. `rows` is gone through twice, first for the columns.
pub fn write<I>(out: impl Write, rows: impl Fn() -> I) -> anyhow::Result<()>
where
    I: Iterator<Item = anyhow::Result<Value>>,
{
    let (mut root, mut size, mut count) = (Column::default(), 0, 0);
    for row in rows() {
        size += root.add(&row?);
        count += 1;
        ensure!(
            size <= COLUMN_LIMIT,
            Refusal::new(format!(
                "the records have over {COLUMN_LIMIT} different keys, too many for a table"
            ))
            .hint("use --format jsonl")
        );
    }
    let mut columns = Vec::new();
    root.list(&mut Vec::new(), &mut columns);
    if columns.is_empty() {
        // pandas refuses a file that has no header.
        columns = vec![vec!["id"], vec!["status"]];
    }
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(headings(&columns)).map_err(into_io)?;
    // A live run may have more rows by now, whose columns are not known.
    for row in rows().take(count) {
        let row = row?;
        let cells = columns.iter().map(|path| path.iter().try_fold(&row, |value, key| value.get(key)));
        writer.write_record(cells.map(|value| value.map(cell).unwrap_or_default())).map_err(into_io)?;
    }
    Ok(writer.flush()?)
}

/// Keeps the kind of an I/O error in sight, so that a closed pipe is seen for what it is.
fn into_io(error: csv::Error) -> std::io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    }
}

/// One key and those below it, in the order in which they were first seen.
#[derive(Default)]
struct Column {
    /// Some row has a value here that is neither null nor an object.
    has_values: bool,
    children: Vec<(String, Column)>,
    positions: HashMap<String, usize>,
}

impl Column {
    /// Returns how many keys are new.
    fn add(&mut self, value: &Value) -> usize {
        let Value::Object(fields) = value else {
            self.has_values |= !value.is_null();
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

    fn list<'a>(&'a self, path: &mut Vec<&'a str>, columns: &mut Vec<Vec<&'a str>>) {
        for (key, child) in &self.children {
            path.push(key);
            if child.has_values || child.children.is_empty() {
                columns.push(path.clone());
            }
            child.list(path, columns);
            path.pop();
        }
    }
}

/// A key with a dot in it can spell the same heading as a nested one. The later of the two gets a number.
fn headings(columns: &[Vec<&str>]) -> impl Iterator<Item = String> {
    let mut uses = HashMap::new();
    columns.iter().map(move |path| {
        let heading = as_text(&path.join("."));
        match *uses.entry(heading.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => heading,
            count => format!("{heading} ({count})"),
        }
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null | Value::Object(_) => String::new(),
        Value::String(text) => as_text(text),
        Value::Array(_) => text::printable(&value.to_string()).into_owned(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// Puts an apostrophe before what a spreadsheet would take for a formula. A signed number is none.
fn as_text(text: &str) -> String {
    let text: Cow<str> = text::printable(text);
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula =
        text.starts_with('\t') || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula && !is_number { format!("'{text}") } else { text.into_owned() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn table(rows: &[Value]) -> String {
        let mut out = Vec::new();
        write(&mut out, || rows.iter().cloned().map(Ok)).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn keys_that_appear_late_join_their_group() {
        let rows = [
            json!({"id": "a", "record": {"x": 1}, "error": null, "files": [1, "b"]}),
            json!({"id": "b", "record": {"fit": {"y": -2.5}}, "error": {"kind": "exit"}, "files": []}),
        ];
        let expected =
            "id,record.x,record.fit.y,error.kind,files\na,1,,,\"[1,\"\"b\"\"]\"\nb,,-2.5,exit,[]\n";
        assert_eq!(table(&rows), expected);
    }

    #[test]
    fn no_value_is_lost_where_keys_collide() {
        let rows = [json!({"a.b": 1, "a": {"b": 2}}), json!({"a": 3})];
        assert_eq!(table(&rows), "a.b,a,a.b (2)\n1,,2\n,3,\n");
    }

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        let row = json!({"=k": "=1+1", "b": " @SUM(A1)", "c": "-2+3", "d": "-2.5", "e": -1, "f": "\x1b[2J"});
        assert_eq!(table(&[row]), "'=k,b,c,d,e,f\n'=1+1,' @SUM(A1),'-2+3,-2.5,-1,\\u{1b}[2J\n");
    }
}
