//! The JSON object that a workload or program gives for an item.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{ErrorKind, ItemError, Object};

/// A JSON object on one line, kept as text so that its numbers stay exactly as they were written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record(Box<RawValue>);

impl Record {
    /// In bytes.
    pub const LIMIT: usize = 1 << 20;
    const DEPTH_LIMIT: usize = 64;

    /// Reads a record as programs write it. Numbers that are not finite become null; it gives a JSON pointer to each.
    pub fn parse(bytes: &[u8]) -> Result<(Self, Vec<String>), ItemError> {
        let bad = |cause: String| ItemError::new(ErrorKind::BadRecord, format!("the record {cause}"));
        if bytes.len() > Self::LIMIT {
            return Err(bad("is over the limit of 1 MiB; write bulky results to an output file".into()));
        }
        let written = str::from_utf8(bytes).map_err(|error| bad(format!("is not UTF-8: {error}")))?;
        let written = written.trim_start_matches('\u{feff}');
        let text = normalise(written, "null").map_err(bad)?;
        let not_json = |error| bad(format!("is not valid JSON: {error}"));
        let value: Value = serde_json::from_str(&text).map_err(not_json)?;
        if !value.is_object() {
            return Err(bad(format!("is not a JSON object: {}", super::text::clip(text.trim(), 60))));
        }
        let mut non_finite = Vec::new();
        if text != written {
            let marked = serde_json::from_str(&normalise(written, "0").map_err(bad)?).map_err(not_json)?;
            find_replaced(&value, &marked, "", &mut non_finite);
        }
        // Valid JSON has line ends only between tokens.
        let raw = RawValue::from_string(text.replace(['\n', '\r'], "")).map_err(not_json)?;
        Ok((Self(raw), non_finite))
    }

    /// The same record with each of its strings, keys included, passed through `change`.
    pub fn map_strings(&self, change: impl Fn(&str) -> String) -> Self {
        let (mut rest, mut text) = (self.as_str(), String::new());
        while let Some(start) = rest.find('"') {
            let (before, from_quote) = rest.split_at(start);
            let (token, after) = from_quote.split_at(string_length(from_quote));
            let string: String = serde_json::from_str(token).unwrap_or_default();
            text.extend([before, &Value::from(change(&string)).to_string()]);
            rest = after;
        }
        Self(RawValue::from_string(text + rest).expect("only strings were changed"))
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub fn to_object(&self) -> Object {
        serde_json::from_str(self.as_str()).unwrap_or_default()
    }
}

impl Default for Record {
    fn default() -> Self {
        Self(RawValue::from_string("{}".into()).expect("{} is JSON"))
    }
}

/// Adds a pointer to each place where `value` has a null and `marked`, which is otherwise the same, has none.
fn find_replaced(value: &Value, marked: &Value, pointer: &str, found: &mut Vec<String>) {
    match (value, marked) {
        (Value::Null, Value::Number(_)) => found.push(pointer.to_owned()),
        (Value::Array(values), Value::Array(marked)) => {
            for (index, (value, marked)) in values.iter().zip(marked).enumerate() {
                find_replaced(value, marked, &format!("{pointer}/{index}"), found);
            }
        }
        (Value::Object(fields), Value::Object(marked)) => {
            for ((key, value), marked) in fields.iter().zip(marked.values()) {
                let key = key.replace('~', "~0").replace('/', "~1");
                find_replaced(value, marked, &format!("{pointer}/{key}"), found);
            }
        }
        _ => {}
    }
}

/// Replaces `NaN`, `Infinity` and numbers beyond float64, and bounds nesting.
fn normalise(mut rest: &str, replacement: &str) -> Result<String, String> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    let (mut text, mut depth) = (String::with_capacity(rest.len()), 0usize);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => string_length(rest),
            _ if in_word(first) => rest.find(|c| !in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        match first {
            '[' | '{' if depth == Record::DEPTH_LIMIT => return Err(format!("is nested over {depth} deep")),
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if in_word(first) && token.parse::<f64>().is_ok_and(|number| !number.is_finite()) {
            text.push_str(replacement);
        } else {
            text.push_str(token);
        }
    }
    Ok(text)
}

/// The length of the JSON string that `text` starts with, quotes included.
fn string_length(text: &str) -> usize {
    let mut escaped = false;
    for (at, byte) in text.bytes().enumerate().skip(1) {
        if byte == b'"' && !escaped {
            return at + 1;
        }
        escaped = byte == b'\\' && !escaped;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_are_not_finite_become_null_and_are_pointed_at() {
        let text = format!(r#"{{"a":NaN,"b":[-Infinity,{}],"c":"NaN \" 1e999"}}"#, "9".repeat(400));
        let (record, non_finite) = Record::parse(text.as_bytes()).unwrap();
        assert_eq!(record.as_str(), r#"{"a":null,"b":[null,null],"c":"NaN \" 1e999"}"#);
        assert_eq!(non_finite, ["/a", "/b/0", "/b/1"]);
    }

    #[test]
    fn numbers_keep_their_digits_and_the_record_one_line() {
        let (record, non_finite) = Record::parse(b"{\r\n\"n\":123456789012345678901234567890\n}\n").unwrap();
        assert_eq!(record.as_str(), r#"{"n":123456789012345678901234567890}"#);
        assert!(non_finite.is_empty());
    }

    #[test]
    fn what_is_not_a_small_object_is_refused_with_the_cause() {
        let (deep, large) = ("[".repeat(100), " ".repeat(Record::LIMIT + 1));
        for (text, cause) in [
            ("[1]", "not a JSON object"),
            ("{\"a\":", "not valid JSON"),
            (&deep, "nested"),
            (&large, "1 MiB"),
        ] {
            let error = Record::parse(text.as_bytes()).unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
    }
}
