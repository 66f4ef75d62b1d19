//! Operators and functions. Values of different kinds are neither equal nor unequal: to compare them is an error.

use std::{cmp::Ordering, mem::discriminant, ops::RangeInclusive};

use cel::common::ast::operators as op;
use regex_lite::Regex;
use tallyho_sdk::Value;

use super::number::Number;

/// With how many values each takes. `a.f(b)` is `f(a, b)`.
#[rustfmt::skip]
pub const NAMES: [(&str, RangeInclusive<usize>); 19] = [
    ("size", 1..=1), ("abs", 1..=1), ("sqrt", 1..=1), ("log", 1..=1), ("exp", 1..=1), ("pow", 2..=2),
    ("floor", 1..=1), ("round", 1..=1), ("min", 1..=99), ("max", 1..=99), ("sum", 1..=1), ("mean", 1..=1),
    ("double", 1..=1), ("int", 1..=1), ("string", 1..=1),
    ("contains", 2..=2), ("startsWith", 2..=2), ("endsWith", 2..=2), ("matches", 2..=2),
];

pub fn apply(name: &str, values: &[&Value]) -> Result<Value, String> {
    let real = |value, function: fn(f64) -> f64| Number::Real(function(number(value)?.real())).into_value();
    let whole = |value, function: fn(f64) -> f64| match converted(value)? {
        Number::Real(number) => Number::Real(function(number)).plain().into_value(),
        whole => whole.into_value(),
    };
    let combine = |a, b, whole, real| number(a)?.combine(number(b)?, whole, real).into_value();
    Ok(match (name, values) {
        (op::EQUALS, [a, b]) => equal(a, b)?.into(),
        (op::NOT_EQUALS, [a, b]) => (!equal(a, b)?).into(),
        (op::LESS, [a, b]) => order(a, b)?.is_lt().into(),
        (op::LESS_EQUALS, [a, b]) => order(a, b)?.is_le().into(),
        (op::GREATER, [a, b]) => order(a, b)?.is_gt().into(),
        (op::GREATER_EQUALS, [a, b]) => order(a, b)?.is_ge().into(),
        (op::IN, [name, Value::Object(fields)]) => {
            fields.get(text(name)?).is_some_and(|it| !it.is_null()).into()
        }
        (op::IN, [wanted, Value::Array(list)]) => list
            .iter()
            .map(|element| equal(wanted, element))
            .find(|found| *found != Ok(false))
            .unwrap_or(Ok(false))?
            .into(),
        (op::ADD, [Value::String(a), Value::String(b)]) => format!("{a}{b}").into(),
        (op::ADD, [Value::Array(a), Value::Array(b)]) => [&a[..], b].concat().into(),
        (op::ADD, [a, b]) => combine(a, b, i128::checked_add, |a, b| a + b)?,
        (op::SUBSTRACT, [a, b]) => combine(a, b, i128::checked_sub, |a, b| a - b)?,
        (op::MULTIPLY, [a, b]) => combine(a, b, i128::checked_mul, |a, b| a * b)?,
        (op::DIVIDE, [a, b]) => combine(a, b, |_, _| None, |a, b| a / b)?,
        (op::MODULO, [a, b]) => combine(a, b, i128::checked_rem, |a, b| a % b)?,
        ("pow", [a, b]) => combine(a, b, |a, b| a.checked_pow(b.try_into().ok()?), f64::powf)?,
        ("abs", [a]) if number(a)?.real() >= 0.0 => (*a).clone(),
        (op::NEGATE | "abs", [a]) => apply(op::SUBSTRACT, &[&0.into(), a])?,
        ("sqrt", [a]) => real(a, f64::sqrt)?,
        ("log", [a]) => real(a, f64::ln)?,
        ("exp", [a]) => real(a, f64::exp)?,
        ("floor", [a]) => whole(a, f64::floor)?,
        ("round", [a]) => whole(a, f64::round)?,
        ("int", [a]) => whole(a, f64::trunc)?,
        ("double", [a]) => Number::Real(converted(a)?.real()).into_value()?,
        ("string", [a]) => a.as_str().map_or_else(|| a.to_string(), str::to_owned).into(),
        ("size", [Value::String(text)]) => text.chars().count().into(),
        ("size", [Value::Array(list)]) => list.len().into(),
        ("size", [Value::Object(fields)]) => fields.len().into(),
        ("min" | "max", [Value::Array(list)]) => extreme(name, list.iter())?,
        ("min" | "max", _) => extreme(name, values.iter().copied())?,
        ("sum", [Value::Array(list)]) => {
            list.iter().try_fold(0.into(), |sum, next| apply(op::ADD, &[&sum, next]))?
        }
        ("mean", [Value::Array(list)]) => apply(op::DIVIDE, &[&apply("sum", values)?, &list.len().into()])?,
        ("contains", [a, b]) => text(a)?.contains(text(b)?).into(),
        ("startsWith", [a, b]) => text(a)?.starts_with(text(b)?).into(),
        ("endsWith", [a, b]) => text(a)?.ends_with(text(b)?).into(),
        ("matches", [a, b]) => pattern(text(b)?)?.is_match(text(a)?).into(),
        _ => {
            let values = Vec::from_iter(values.iter().map(|value| show(value))).join(" and ");
            return Err(format!("{} cannot take {values}", name.trim_matches(['_', '@'])));
        }
    })
}

fn number(value: &Value) -> Result<Number, String> {
    Number::of(value).ok_or_else(|| format!("{} is not a number", show(value)))
}

fn converted(value: &Value) -> Result<Number, String> {
    value.as_str().map_or_else(|| number(value), Number::parse)
}

pub fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| format!("{} is not text", show(value)))
}

pub fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| format!("{text:?} is not a regular expression: {error}"))
}

fn order(a: &Value, b: &Value) -> Result<Ordering, String> {
    match (a, b) {
        (Value::String(a), Value::String(b)) => Ok(a.cmp(b)),
        _ => Ok(number(a)?.compare(number(b)?)),
    }
}

fn equal(a: &Value, b: &Value) -> Result<bool, String> {
    fn has_null(value: &Value) -> bool {
        match value {
            Value::Array(list) => list.iter().any(has_null),
            Value::Object(fields) => fields.values().any(has_null),
            value => value.is_null(),
        }
    }
    if discriminant(a) != discriminant(b) || has_null(a) || has_null(b) {
        return Err(format!("{} cannot be compared with {}", show(a), show(b)));
    }
    Ok(canonical(a) == canonical(b))
}

fn extreme<'a>(name: &str, values: impl Iterator<Item = &'a Value>) -> Result<Value, String> {
    let numbers = values.map(number).collect::<Result<Vec<_>, _>>()?.into_iter();
    let order = |a: &Number, b: &Number| a.compare(*b);
    let found = if name == "min" { numbers.min_by(order) } else { numbers.max_by(order) };
    found.ok_or_else(|| format!("an empty list has no {name}"))?.into_value()
}

/// With whole numbers written as such, and keys in order.
pub fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(list) => list.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let mut fields =
                Vec::from_iter(fields.iter().map(|(name, value)| (name.clone(), canonical(value))));
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            fields.into_iter().collect()
        }
        _ => Number::of(value)
            .and_then(|number| number.plain().into_value().ok())
            .unwrap_or_else(|| value.clone()),
    }
}

pub fn show(value: &Value) -> String {
    let text = value.to_string();
    let kept = &text[..text.floor_char_boundary(80)];
    format!("{kept}{}", if kept.len() < text.len() { "…" } else { "" })
}
