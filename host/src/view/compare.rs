//! Compares records and outputs with what is expected of them, within a tolerance.

use std::{fs, path::Path};

use serde_json::Value;
use tallyho_compute::arrays::{Array, ArrayFile, Element, ReadError};
use tallyho_core::model::text;

/// So many elements of an array are compared at a time.
const STEP: u64 = 1 << 20;
/// A larger file is not compared as text.
const TEXT_LIMIT: u64 = 256 << 20;

/// Where `found` departs from `expected`. `path` names the two.
pub fn differences(
    path: &str,
    expected: &Value,
    found: &Value,
    tolerance: f64,
    may_have_more: bool,
) -> Vec<String> {
    let within = |key: &str, expected: &Value, found: Option<&Value>| match found {
        Some(found) => differences(&format!("{path}.{key}"), expected, found, tolerance, may_have_more),
        None => vec![format!("{path}.{key} is missing")],
    };
    match (expected, found) {
        (Value::Object(expected), Value::Object(found)) => {
            let more = found.keys().filter(|key| !may_have_more && !expected.contains_key(*key));
            let more = more.map(|key| format!("{path}.{key} is new"));
            expected
                .iter()
                .flat_map(|(key, expected)| within(key, expected, found.get(key)))
                .chain(more)
                .collect()
        }
        (Value::Array(expected), Value::Array(found)) if expected.len() == found.len() => {
            let elements = expected.iter().zip(found).enumerate();
            elements
                .flat_map(|(at, (expected, found))| within(&at.to_string(), expected, Some(found)))
                .collect()
        }
        _ if expected == found => Vec::new(),
        (Value::Number(a), Value::Number(b))
            if (a.is_f64() || b.is_f64())
                && a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| is_close(a, b, a.abs(), tolerance)) =>
        {
            Vec::new()
        }
        _ => vec![format!("{path} is {}, not {}", brief(found), brief(expected))],
    }
}

/// How the file `found` departs from `expected`, whose bytes differ. Only arrays and text can be told to agree.
///
/// An array's small values carry the rounding of its large ones. So none counts as less than its largest, or than `most_floor`.
pub fn file_difference(expected: &Path, found: &Path, tolerance: f64, most_floor: f64) -> Option<String> {
    if !found.exists() {
        return Some("it is missing".to_owned());
    }
    if let (Ok(expected), Ok(found)) = (ArrayFile::open(expected), ArrayFile::open(found)) {
        return parts_difference(&expected, &found, tolerance, most_floor)
            .unwrap_or_else(|error| Some(error.to_string()));
    }
    let read = |path: &Path| {
        fs::metadata(path)
            .ok()
            .filter(|file| file.len() <= TEXT_LIMIT)
            .and_then(|_| fs::read_to_string(path).ok())
    };
    match (read(expected), read(found)) {
        (Some(expected), Some(found)) => text_difference(&expected, &found, tolerance)
            .or_else(|| (tolerance == 0.0).then(|| "its bytes differ".into())),
        _ => Some("its bytes differ".to_owned()),
    }
}

fn parts_difference(
    expected: &ArrayFile,
    found: &ArrayFile,
    tolerance: f64,
    most_floor: f64,
) -> Result<Option<String>, ReadError> {
    let (expected, found) = (expected.parts()?, found.parts()?);
    for (expected, found) in expected.iter().zip(found) {
        let difference = match (expected.array(), found.array()) {
            _ if expected.name != found.name => {
                Some(format!("it has the part {:?} in place of {:?}", found.name, expected.name))
            }
            (Some(expected), Some(found)) => array_difference(expected, found, tolerance, most_floor)?,
            _ if expected.is_empty() && found.is_empty() => None,
            _ => Some("its bytes differ, and not all of it is arrays".into()),
        };
        if let Some(difference) = difference {
            return Ok(Some(if expected.name.is_empty() {
                difference
            } else {
                format!("in {}, {difference}", expected.name)
            }));
        }
    }
    Ok((expected.len() != found.len())
        .then(|| format!("it has {} parts, not {}", found.len(), expected.len())))
}

fn array_difference(
    expected: &Array,
    found: &Array,
    tolerance: f64,
    most_floor: f64,
) -> Result<Option<String>, ReadError> {
    if expected.shape() != found.shape() {
        return Ok(Some(format!("its shape is {:?}, not {:?}", found.shape(), expected.shape())));
    }
    if expected.element() == Element::Text {
        let same = expected.read_text(expected.all())? == found.read_text(found.all())?;
        return Ok((!same).then(|| "its text differs".to_owned()));
    }
    let is_whole = |array: &Array| !matches!(array.element(), Element::F16 | Element::F32 | Element::F64);
    let (count, mut scale) = (expected.all().end, 0.0);
    let steps = || (0..count).step_by(STEP as usize).map(|start| start..count.min(start + STEP));
    for step in steps() {
        let values = expected.read::<f64>(step)?;
        scale =
            values.iter().filter(|value| value.is_finite()).fold(scale, |most, value| value.abs().max(most));
    }
    let (mut first, mut wrong) = (None, 0u64);
    for step in steps() {
        let (these, those) = (expected.read::<f64>(step.clone())?, found.read::<f64>(step.clone())?);
        // Whole numbers have no tolerance, and may differ by less than a float can tell.
        let bits = (is_whole(expected) && is_whole(found))
            .then(|| [expected, found].map(|it| it.read::<i64>(step.clone())));
        let bits = bits.map(|[these, those]| Ok::<_, ReadError>((these?, those?))).transpose()?;
        for (at, (&a, &b)) in these.iter().zip(&those).enumerate() {
            let whole = bits.as_ref().map(|(these, those)| (these[at], those[at]));
            if whole.is_some_and(|(a, b)| a != b)
                || !is_close(
                    a,
                    b,
                    a.abs().max(scale.min(most_floor)),
                    if whole.is_some() { 0.0 } else { tolerance },
                )
            {
                wrong += 1;
                first.get_or_insert_with(|| match whole {
                    Some((a, b)) => format!("element {} is {b}, not {a}", step.start + at as u64),
                    None => format!("element {} is {b}, not {a}", step.start + at as u64),
                });
            }
        }
    }
    Ok(first.map(|first| format!("{first}; {wrong} of {count} differ")))
}

/// Word by word, which serves for CSV and JSON alike.
fn text_difference(expected: &str, found: &str, tolerance: f64) -> Option<String> {
    let is_separator = |c: char| c.is_whitespace() || ",;:[]{}".contains(c);
    let words = |line| str::split(line, is_separator).collect::<Vec<_>>();
    let same = |(a, b): (&&str, &&str)| match (a.parse::<f64>(), b.parse()) {
        _ if a.parse::<i128>().is_ok() && b.parse::<i128>().is_ok() => a == b,
        (Ok(a), Ok(b)) => is_close(a, b, a.abs(), tolerance),
        _ => a == b,
    };
    for (number, (a, b)) in (1..).zip(expected.lines().zip(found.lines())) {
        let (these, those) = (words(a), words(b));
        if !a.matches(is_separator).eq(b.matches(is_separator)) || !these.iter().zip(&those).all(same) {
            return Some(format!("line {number} is {:?}, not {:?}", text::clip(b, 80), text::clip(a, 80)));
        }
    }
    let (expected, found) = (expected.lines().count(), found.lines().count());
    (expected != found).then(|| format!("it has {found} lines, not {expected}"))
}

/// `tolerance` is relative to `scale`, or absolute where that is 0.
fn is_close(a: f64, b: f64, scale: f64, tolerance: f64) -> bool {
    let allowed = tolerance * if scale == 0.0 { 1.0 } else { scale };
    a == b || (a.is_nan() && b.is_nan()) || (a.is_finite() && (a - b).abs() <= allowed)
}

pub fn brief(value: &Value) -> String {
    text::clip(&value.to_string(), 60).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn floats_have_a_tolerance_and_counts_have_none() {
        let expected = json!({"a": [2, 0, 1e-20], "count": 1_000_000_000_000u64, "gone": null});
        let found = json!({"a": [2.000_000_000_1, 1e-12, 2e-20], "count": 1_000_000_000_001u64, "more": 1});
        assert_eq!(
            differences("record", &expected, &found, 1e-9, true),
            [
                "record.a.2 is 2e-20, not 1e-20",
                "record.count is 1000000000001, not 1000000000000",
                "record.gone is missing"
            ]
        );
    }

    #[test]
    fn numbers_in_text_have_the_tolerance_too() {
        assert_eq!(text_difference("a,1.0\n", "a,1.0000000001\n", 1e-9), None);
        assert!(text_difference("x\na,1.0\n", "x\na,1.1\n", 1e-9).unwrap().starts_with("line 2"));
        assert!(text_difference("inf", "1.0", 1e-9).is_some());
    }
}
