//! Decides what written values mean. Text stays text unless a schema asks for something else.
//!
//! A value that fits none of its types is left as it is, for the schema to refuse.

use serde_json::{Number, Value};
use tallyho_core::model::{Object, text};

use super::Shape;
use crate::intake::manifest::{self, Fields, Node};

/// An empty cell stands for a value that was left out, wherever the schema knows the field.
pub fn object(fields: Fields, shape: &Shape) -> Object {
    let typed = fields.into_iter().filter_map(|(name, node)| {
        let shape = shape.field(&name);
        let is_empty = node == Node::Gap || matches!(&node, Node::Cell(text) if text.is_empty());
        let left_out = is_empty && !shape.types.is_empty();
        (!left_out).then(|| (name, value(node, shape)))
    });
    typed.collect()
}

pub fn value(node: Node, shape: &Shape) -> Value {
    match node {
        Node::Null | Node::Gap => Value::Null,
        Node::Bool(value) => value.into(),
        Node::Text(text) => text.into(),
        Node::Number(text) => json_number(text, shape),
        Node::List(list) => list.into_iter().map(|node| value(node, shape.element())).collect(),
        Node::Map(fields) => object(fields, shape).into(),
        Node::Plain(text) if shape.types.is_empty() => evident(&text).unwrap_or(Value::String(text)),
        Node::Plain(text) | Node::Cell(text) => as_schema_asks(&text, shape).unwrap_or(Value::String(text)),
    }
}

/// The boolean or number that `text` plainly is. `007`, `1.10` and `NO` would lose their spelling, so they are not.
pub fn evident(text: &str) -> Option<Value> {
    match text {
        "true" | "True" | "TRUE" => return Some(true.into()),
        "false" | "False" | "FALSE" => return Some(false.into()),
        _ => {}
    }
    let number: Number = text.parse().ok()?;
    // A bare `12e34` is as likely to be the start of a hash.
    let scientific = text.contains(['e', 'E']) && text.contains(['.', '-', '+']);
    let same = number.to_string() == text || number.as_f64().is_some_and(|float| float.to_string() == text);
    (same || scientific).then_some(number.into())
}

fn json_number(text: String, shape: &Shape) -> Value {
    let is_whole = !text.contains(['.', 'e', 'E']);
    let whole = if shape.allows("integer") && !shape.allows("number") { integer(&text) } else { None };
    match whole.map(Number::from).or_else(|| text.parse().ok()) {
        // Beyond 64 bits, a whole number would lose digits.
        Some(number) if !(is_whole && number.is_f64()) || shape.allows("number") => number.into(),
        _ => text.into(),
    }
}

fn as_schema_asks(text: &str, shape: &Shape) -> Option<Value> {
    if shape.allows("string") {
        return choice(text, shape).or_else(|| beside_text(text, shape));
    }
    let word = text.to_ascii_lowercase();
    let attempt = |kind: &str| match kind {
        "null" => matches!(&*word, "null" | "none").then_some(Value::Null),
        "integer" => integer(text).map(Value::from).or_else(|| text.parse::<u64>().ok().map(Value::from)),
        "number" => number(text).map(Value::from),
        "boolean" => boolean(&word).map(Value::from),
        "array" => Some(list(text, shape)),
        _ => structure(text, '{', shape),
    };
    let kinds = ["null", "integer", "number", "boolean", "object", "array"];
    kinds.into_iter().filter(|kind| shape.allows(kind)).find_map(attempt)
}

/// The schema's own spelling of a word that was typed in another letter case.
fn choice(text: &str, shape: &Shape) -> Option<Value> {
    let mut alike =
        shape.choices.iter().filter(|choice| choice.as_str().is_some_and(|c| c.eq_ignore_ascii_case(text)));
    alike.next().filter(|_| alike.next().is_none()).cloned()
}

/// Where text is allowed too, as for an index or a name, only what is evidently something else becomes that.
fn beside_text(text: &str, shape: &Shape) -> Option<Value> {
    let allowed = |value: &Value| match value {
        Value::Bool(_) => shape.allows("boolean"),
        number => shape.allows("number") || (shape.allows("integer") && !number.is_f64()),
    };
    evident(text).filter(allowed).or_else(|| structure(text, '[', shape).filter(|_| shape.allows("array")))
}

pub fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Also `12.0` and `1e3`, as a spreadsheet or pandas may write them.
pub fn integer(text: &str) -> Option<i64> {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < (1u64 << 53) as f64;
    // In much of the world, `1.000` is a thousand.
    let grouped = text.ends_with(".000");
    text.parse()
        .ok()
        .or_else(|| number(text).filter(is_whole).filter(|_| !grouped).map(|number| number as i64))
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// JSON inside a cell.
fn structure(text: &str, opening: char, shape: &Shape) -> Option<Value> {
    text.starts_with(opening)
        .then(|| manifest::parse_json(text, 1).ok())
        .flatten()
        .map(|node| value(node, shape))
}

/// `1.5,3,6`, with or without brackets.
fn list(text: &str, shape: &Shape) -> Value {
    structure(text, '[', shape).unwrap_or_else(|| {
        let inside = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        let parts = inside.split(',').map(str::trim).filter(|_| !inside.is_empty());
        parts.map(|part| value(Node::Cell(part.to_owned()), shape.element())).collect()
    })
}

/// Advice on a value that should have been a number, if it looks like one in some other notation.
pub fn number_hint(value: &Value, shape: &Shape) -> Option<String> {
    let written = value.as_str().filter(|_| shape.allows("number") || shape.allows("integer"))?;
    let is_local = written.contains(char::is_numeric) && written.chars().all(|c| !c.is_alphabetic());
    match written {
        _ if written.ends_with(".000") => {
            Some(format!("write {written} without its point: it could mean two things"))
        }
        _ if number(written).is_some() && shape.allows("number") => {
            Some("write numbers without quotes".to_owned())
        }
        _ if number(written).is_some() => Some("write a whole number, without quotes".to_owned()),
        _ if is_local => {
            let written = text::clip(written, 40);
            Some(format!(
                "write {written:?} with a point for decimals and nothing between thousands, like 1234.5"
            ))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cell(text: &str, schema: Value) -> Value {
        value(Node::Cell(text.into()), &Shape::of(&schema))
    }

    #[test]
    fn cells_stay_text_unless_the_schema_types_them() {
        for text in ["007", "1.10", "NO", "true", "3", "null", "[1]"] {
            assert_eq!(cell(text, json!({})), text);
            assert_eq!(cell(text, json!({"type": ["string", "null"]})), text);
        }
        assert_eq!(cell("007", json!({"type": "integer"})), 7);
        assert_eq!(cell("12.0", json!({"type": "integer"})), 12);
        assert_eq!(cell("1.10", json!({"type": "number"})), 1.1);
        assert_eq!(cell("NO", json!({"type": "boolean"})), false);
        assert_eq!(cell("None", json!({"type": ["number", "null"]})), Value::Null);
        assert_eq!(cell("FITS", json!({"enum": ["fits", "npy"]})), "fits");
    }

    #[test]
    fn numbers_that_could_mean_two_things_are_left_for_the_schema_to_refuse() {
        for (text, kind) in [("1,5", "number"), ("1,234", "integer"), ("1.000", "integer"), ("NaN", "number")]
        {
            assert_eq!(cell(text, json!({"type": kind})), text);
        }
    }

    #[test]
    fn an_index_or_a_name_is_told_by_its_spelling() {
        let schema = json!({"anyOf": [{"type": "integer"}, {"type": "string"}]});
        assert_eq!(
            ["1", "SCI", "01"].map(|text| cell(text, schema.clone())),
            [json!(1), json!("SCI"), json!("01")]
        );
    }

    #[test]
    fn a_list_needs_no_brackets() {
        for text in ["1.5,3,6", "[1.5, 3, 6]", "1.5, 3., 6"] {
            let list = cell(text, json!({"type": "array", "items": {"type": "number"}}));
            assert_eq!(serde_json::from_value::<Vec<f64>>(list).unwrap(), [1.5, 3.0, 6.0]);
        }
    }

    #[test]
    fn yaml_and_json_lose_no_spelling_that_matters() {
        let plain = |text: &str| value(Node::Plain(text.into()), Shape::any());
        let long = "123456789012345678901234567890";
        for text in ["007", "1.10", "NO", "12e34", "1:30", "2024-01-02", long] {
            assert_eq!(plain(text), text);
        }
        assert_eq!(
            ["3", "0.5", "1e-3", "true"].map(plain),
            [json!(3), json!(0.5), json!(0.001), json!(true)]
        );
        assert_eq!(value(Node::Number(long.into()), Shape::any()), long);
    }
}
