//! JSON Schemas of records, manifest entries and options. Only a checker evaluates one.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tallyho_core::model::{Object, text};

/// The most violations that are reported for one value.
const VIOLATION_LIMIT: usize = 20;

pub struct Schema(jsonschema::Validator);

/// One way in which a value breaks a schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// A JSON pointer, which is empty for the value as a whole.
    pub pointer: String,
    pub message: String,
}

impl Schema {
    /// Reads a schema's text. An error reads as the end of a sentence that begins "the schema".
    pub fn parse(text: &str) -> Result<(Self, Value), String> {
        let source = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("is not valid JSON: {error}"))?;
        let validator = jsonschema::options().offline().build(&source).map_err(|error| {
            let cause = text::clip(&error.to_string(), 400).into_owned();
            match (error.kind(), error.instance_path().as_str()) {
                (jsonschema::error::ValidationErrorKind::Referencing(_), _) => {
                    format!("has a reference that cannot be resolved, as only local `#` ones are: {cause}")
                }
                (_, "") => format!("is not a JSON Schema: {cause}"),
                (_, pointer) => format!("is not a JSON Schema: at {pointer}, {cause}"),
            }
        })?;
        Ok((Self(validator), source))
    }

    /// The first of the ways in which `value` breaks the schema.
    pub fn check(&self, value: &Value) -> Vec<Violation> {
        if self.0.is_valid(value) {
            return Vec::new();
        }
        self.0.iter_errors(value).take(VIOLATION_LIMIT).map(|error| Violation::of(&error)).collect()
    }

    /// The same for a record whose nulls at the pointers `non_finite` were NaN or Infinity, which are within no bounds.
    pub fn check_record(&self, record: &Value, non_finite: &[String]) -> Vec<Violation> {
        let mut violations = self.check(record);
        for extreme in [f64::MIN, f64::MAX].into_iter().filter(|_| !non_finite.is_empty()) {
            let mut probe = record.clone();
            for pointer in non_finite {
                probe.pointer_mut(pointer).into_iter().for_each(|value| *value = extreme.into());
            }
            let mut bounded = Vec::new();
            self.0.iter_errors(&probe).for_each(|error| find_bounds(&error, extreme, &mut bounded));
            for pointer in bounded {
                if violations.len() < VIOLATION_LIMIT
                    && violations.iter().all(|known| known.pointer != pointer)
                {
                    violations.push(Violation {
                        pointer,
                        message: "NaN or Infinity is not within the bounds".into(),
                    });
                }
            }
        }
        violations
    }
}

/// Adds the places at which `extreme` breaks a bound, also in an alternative.
fn find_bounds(error: &jsonschema::ValidationError<'_>, extreme: f64, found: &mut Vec<String>) {
    use jsonschema::error::ValidationErrorKind::{
        AnyOf, ExclusiveMaximum, ExclusiveMinimum, Maximum, Minimum, OneOfNotValid,
    };
    match error.kind() {
        Minimum { .. } | Maximum { .. } | ExclusiveMinimum { .. } | ExclusiveMaximum { .. }
            if error.instance().as_f64() == Some(extreme) =>
        {
            found.push(text::clip(error.instance_path().as_str(), 200).into_owned());
        }
        AnyOf { context } | OneOfNotValid { context } => {
            context.iter().flatten().for_each(|inner| find_bounds(inner, extreme, found));
        }
        _ => {}
    }
}

impl Violation {
    fn of(error: &jsonschema::ValidationError<'_>) -> Self {
        use jsonschema::error::ValidationErrorKind::{AnyOf, OneOfNotValid, Type};
        if let AnyOf { context } | OneOfNotValid { context } = error.kind() {
            // An optional field is "this or null", and the fault is best told by the branch of the right type.
            let wrong_type = |inner: &jsonschema::ValidationError<'_>| {
                matches!(inner.kind(), Type { .. }) && inner.instance_path() == error.instance_path()
            };
            let mut fitting = context.iter().filter(|branch| !branch.iter().any(wrong_type));
            if let (Some([inner, ..]), None) = (fitting.next().map(Vec::as_slice), fitting.next()) {
                return Self::of(inner);
            }
        }
        let value = error.instance().to_string();
        let value = text::clip(&value, 80);
        let message = match allowed_values(error) {
            Some(values) => format!("{value} is not one of {}", values.join(", ")),
            None => error.masked_with(value).to_string(),
        };
        let pointer = text::clip(error.instance_path().as_str(), 200).into_owned();
        Self { pointer, message: text::clip(&message, 400).into_owned() }
    }
}

/// The values of an enumeration, also of one that is written as a choice of constants to describe each.
fn allowed_values(error: &jsonschema::ValidationError<'_>) -> Option<Vec<String>> {
    use jsonschema::error::ValidationErrorKind::{AnyOf, Constant, Enum, OneOfNotValid};
    let of_branch = |branch: &Vec<jsonschema::ValidationError<'_>>| {
        branch.iter().find_map(|inner| match inner.kind() {
            _ if inner.instance_path() != error.instance_path() => None,
            Constant { expected_value } => Some(vec![expected_value.to_string()]),
            _ => allowed_values(inner),
        })
    };
    match error.kind() {
        Enum { options } => Some(options.as_array()?.iter().map(Value::to_string).collect()),
        AnyOf { context } | OneOfNotValid { context } => {
            Some(context.iter().map(of_branch).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

/// Gives each property that `fields` lacks its default, if `schema` has one that is not null.
pub fn fill_defaults(schema: &Value, fields: &mut Object) {
    for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        if let Some(default) = property.get("default").filter(|default| !default.is_null()) {
            fields.entry(name).or_insert_with(|| default.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(schema: Value, value: Value) -> Vec<String> {
        let violations = Schema::parse(&schema.to_string()).unwrap().0.check(&value);
        violations.into_iter().map(|found| format!("{}: {}", found.pointer, found.message)).collect()
    }

    #[test]
    fn only_local_references_resolve() {
        let local = json!({"$defs": {"n": {"type": "number"}}, "items": {"$ref": "#/$defs/n"}});
        assert_eq!(check(local, json!([1, "x"])), [r#"/1: "x" is not of type "number""#]);

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        let outside = json!({"$ref": format!("file://{}", file.path().display())});
        assert!(Schema::parse(&outside.to_string()).err().unwrap().contains("only local"));
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        assert_eq!(check(json!({"$ref": "#", "type": "object"}), json!(1)).len(), 1);
    }

    #[test]
    fn an_optional_field_is_faulted_by_its_real_branch() {
        let schema = json!({"anyOf": [{"type": "array", "items": {"minimum": 0}}, {"type": "null"}]});
        assert_eq!(check(schema, json!([-1])), ["/0: -1 is less than the minimum of 0"]);
    }

    #[test]
    fn what_was_not_finite_breaks_every_bound_and_a_true_null_does_not() {
        let nullable = json!({"anyOf": [{"type": "number", "exclusiveMaximum": 1}, {"type": "null"}]});
        let properties =
            json!({"a": {"minimum": 0}, "b": nullable, "c": nullable, "d": {"type": ["number", "null"]}});
        let schema = Schema::parse(&json!({"properties": properties}).to_string()).unwrap().0;
        let record = json!({"a": null, "b": null, "c": null, "d": null});
        let found = schema.check_record(&record, &["/a", "/b", "/d"].map(String::from));
        assert_eq!(Vec::from_iter(found.iter().map(|found| &*found.pointer)), ["/a", "/b"]);
    }

    #[test]
    fn a_choice_of_constants_lists_them() {
        let schema = json!({"oneOf": [{"type": "string", "const": "a"}, {"enum": ["b", "c"]}]});
        assert_eq!(check(schema, json!("d")), [r#": "d" is not one of "a", "b", "c""#]);
    }

    #[test]
    fn a_large_value_does_not_crowd_out_the_cause() {
        let found = check(json!({"type": "number"}), json!("x".repeat(100_000)));
        assert!(found[0].len() < 200 && found[0].ends_with(r#"is not of type "number""#), "{found:?}");
    }

    #[test]
    fn defaults_fill_only_what_is_absent() {
        let schema =
            json!({"properties": {"a": {"default": 1}, "b": {"default": 2}, "c": {"default": null}}});
        let mut fields = json!({"a": 7}).as_object().unwrap().clone();
        fill_defaults(&schema, &mut fields);
        assert_eq!(Value::from(fields), json!({"a": 7, "b": 2}));
    }
}
