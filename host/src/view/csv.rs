//! Writes JSON objects as a CSV table that pandas and spreadsheets load as it is.

use std::{borrow::Cow, io::Write};

use serde_json::Value;
use tallyho_core::model::text;

use super::columns;

/// Nested objects become dotted columns, and lists stay JSON. `rows` is gone through twice, first for the columns.
pub fn write<I>(out: impl Write, rows: impl Fn() -> I) -> anyhow::Result<()>
where
    I: Iterator<Item = anyhow::Result<Value>>,
{
    let (columns, mut writer) = (columns::of(rows())?, csv::Writer::from_writer(out));
    writer.write_record(columns.iter().map(|column| as_text(&column.heading))).map_err(into_io)?;
    for row in rows() {
        let row = row?;
        writer.write_record(columns.iter().map(|column| cell(column.cell(&row)))).map_err(into_io)?;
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
