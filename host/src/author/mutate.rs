//! Makes the awkward outcomes that a real batch will produce out of an author's tidy ones.

use serde_json::{Value, json};

use crate::view::compare::brief;

/// How many values of one object are changed, shallow ones first.
const PLACE_LIMIT: usize = 64;

/// A changed copy of `value`, and a phrase such as "record.chi2 is null".
pub struct Mutation {
    pub change: String,
    pub value: Value,
}

/// Every way to drop one part of the object `value`, or to make it null or extreme. `name` is what it is called.
pub fn mutations(name: &str, value: &Value) -> Vec<Mutation> {
    let mut mutations = Vec::new();
    for Place { path, pointer } in places(name, value) {
        if let Some(value) = without(value, &pointer) {
            mutations.push(Mutation { change: format!("{path} is missing"), value });
        }
        let Some(original) = value.pointer(&pointer) else { continue };
        for replacement in extremes(original).into_iter().filter(|replacement| replacement != original) {
            let (change, mut value) = (format!("{path} is {}", brief(&replacement)), value.clone());
            if let Some(place) = value.pointer_mut(&pointer) {
                *place = replacement;
                mutations.push(Mutation { change, value });
            }
        }
    }
    mutations
}

struct Place {
    path: String,
    pointer: String,
}

/// All fields, and the first element of each list.
fn places(name: &str, value: &Value) -> Vec<Place> {
    let mut places = vec![Place { path: name.to_owned(), pointer: String::new() }];
    let mut next = 0;
    while let Some(Place { path, pointer }) = places.get(next).filter(|_| places.len() <= PLACE_LIMIT) {
        let keys: Vec<&str> = match value.pointer(pointer) {
            Some(Value::Object(fields)) => fields.keys().map(String::as_str).collect(),
            Some(Value::Array(list)) if !list.is_empty() => vec!["0"],
            _ => Vec::new(),
        };
        let below = |key: &&str| Place {
            path: format!("{path}.{key}"),
            pointer: format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")),
        };
        let below: Vec<Place> = keys.iter().map(below).collect();
        places.extend(below);
        next += 1;
    }
    places.into_iter().skip(1).take(PLACE_LIMIT).collect()
}

fn without(value: &Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    let mut value = value.clone();
    value.pointer_mut(parent)?.as_object_mut()?.shift_remove(&key.replace("~1", "/").replace("~0", "~"))?;
    Some(value)
}

/// Null is what a NaN becomes, so it can stand for any value.
fn extremes(value: &Value) -> Vec<Value> {
    let mut extremes = vec![Value::Null];
    extremes.extend(match value {
        Value::Null => vec![],
        Value::Bool(value) => vec![json!(!value)],
        Value::Number(number) if number.is_f64() => {
            vec![json!(0.0), json!(-1.0), json!(f64::MIN_POSITIVE), json!(f64::MAX), json!(f64::MIN)]
        }
        Value::Number(_) => vec![json!(0), json!(-1), json!(i64::MAX), json!(i64::MIN)],
        Value::String(_) => vec![json!(""), json!("€é".repeat(500))],
        Value::Array(_) => vec![json!([])],
        Value::Object(_) => vec![json!({})],
    });
    extremes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mutation_changes_one_place_and_names_it() {
        let all = mutations("record", &json!({"a/b": {"n": 0}, "list": [true]}));
        let made = |change: &str| &all.iter().find(|mutation| mutation.change == change).unwrap().value;
        assert_eq!(made("record.a/b is missing"), &json!({"list": [true]}));
        assert_eq!(made("record.a/b.n is -1"), &json!({"a/b": {"n": -1}, "list": [true]}));
        assert_eq!(made("record.list.0 is null"), &json!({"a/b": {"n": 0}, "list": [null]}));
        assert!(all.iter().all(|mutation| mutation.change != "record.a/b.n is 0"));
    }
}
