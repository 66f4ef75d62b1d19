//! The little that the host reads from a guest's schema: names, types, and which fields are inputs.
//!
//! This only guides how text is typed. Whether a value is valid is decided in a checker process.

use serde_json::Value;
use tallyho_core::model::Object;

use crate::intake::manifest::find_name;

/// How many subschemas are visited, and how deep, whatever references there are between them.
const VISIT_LIMIT: usize = 20_000;
const DEPTH_LIMIT: usize = 24;

/// What a schema allows of one value, with its alternatives taken together.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// JSON Schema's names of types. None at all means that any will do.
    pub types: Vec<String>,
    pub choices: Vec<Value>,
    /// Its text names an input file.
    pub input: bool,
    pub default: Option<Value>,
    pub description: Option<String>,
    /// For a list.
    pub element: Option<Box<Shape>>,
    /// For an object, with the shape of each in `shapes`.
    pub names: Vec<String>,
    shapes: Vec<Shape>,
    pub required: Vec<String>,
    /// Whether an object may have other fields, if the schema says.
    pub open: Option<bool>,
    others: Option<Box<Shape>>,
}

static ANY: Shape = Shape {
    types: Vec::new(),
    choices: Vec::new(),
    input: false,
    default: None,
    description: None,
    element: None,
    names: Vec::new(),
    shapes: Vec::new(),
    required: Vec::new(),
    open: None,
    others: None,
};

impl Shape {
    pub fn any() -> &'static Self {
        &ANY
    }

    pub fn of(schema: &Value) -> Self {
        let mut shape = Self::default();
        Reader { root: schema, visits: 0 }.add(schema, &mut shape, 0, true);
        shape
    }

    pub fn allows(&self, kind: &str) -> bool {
        self.types.iter().any(|allowed| allowed == kind)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.names.iter().zip(&self.shapes)
    }

    pub fn field(&self, name: &str) -> &Self {
        let named = self.fields().find(|(known, _)| *known == name).map(|(_, shape)| shape);
        named.or(self.others.as_deref()).unwrap_or(&ANY)
    }

    pub fn element(&self) -> &Self {
        self.element.as_deref().unwrap_or(&ANY)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// The shape of the field `name`, which is added if need be.
    pub fn field_mut(&mut self, name: &str) -> &mut Self {
        let at = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.shapes.push(Self::default());
            self.names.len() - 1
        });
        &mut self.shapes[at]
    }

    /// The field that `written` may be a misspelling of.
    pub fn similar(&self, written: &str) -> Option<&str> {
        find_name(written, &self.names).or_else(|| {
            let written = written.to_lowercase();
            let distances = self.names.iter().map(|name| (strsim::osa_distance(&written, name), name));
            let (distance, name) = distances.min()?;
            (distance <= name.len() / 4).then_some(name)
        })
    }

    fn allow(&mut self, kind: &str) {
        if !self.allows(kind) && self.types.len() < 8 {
            self.types.push(kind.to_owned());
        }
    }
}

struct Reader<'a> {
    root: &'a Value,
    visits: usize,
}

impl Reader<'_> {
    /// Adds what `schema` allows to `shape`. It is `certain` to apply unless it is one of several alternatives.
    fn add(&mut self, schema: &Value, shape: &mut Shape, depth: usize, certain: bool) {
        self.visits += 1;
        let Some(schema) = schema.as_object().filter(|_| depth < DEPTH_LIMIT && self.visits < VISIT_LIMIT)
        else {
            return;
        };
        add_scalar(schema, shape);
        self.add_members(schema, shape, depth + 1, certain);
        let target = text(schema, "$ref").and_then(|target| self.root.pointer(target.strip_prefix('#')?));
        for part in target.into_iter().chain(values(schema, "allOf")) {
            self.add(part, shape, depth + 1, certain);
        }
        for alternative in values(schema, "anyOf").iter().chain(values(schema, "oneOf")) {
            self.add(alternative, shape, depth + 1, false);
        }
    }

    fn add_members(&mut self, schema: &Object, shape: &mut Shape, depth: usize, certain: bool) {
        for element in values(schema, "items").iter().chain(values(schema, "prefixItems")) {
            self.add(element, shape.element.get_or_insert_default(), depth, true);
        }
        for (name, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
            if self.visits < VISIT_LIMIT {
                self.add(field, shape.field_mut(name), depth, true);
            }
        }
        match schema.get("additionalProperties").or(schema.get("unevaluatedProperties")) {
            _ if schema.contains_key("patternProperties") => shape.open = Some(true),
            Some(Value::Bool(false)) if certain => _ = shape.open.get_or_insert(false),
            None | Some(Value::Bool(false)) => {}
            Some(others) => {
                shape.open = Some(true);
                self.add(others, shape.others.get_or_insert_default(), depth, true);
            }
        }
        if certain && shape.required.is_empty() {
            shape
                .required
                .extend(values(schema, "required").iter().take(256).filter_map(Value::as_str).map(clip));
        }
    }
}

fn add_scalar(schema: &Object, shape: &mut Shape) {
    values(schema, "type").iter().filter_map(Value::as_str).for_each(|kind| shape.allow(&clip(kind)));
    for choice in values(schema, "enum").iter().chain(schema.get("const")).take(256) {
        shape.allow(match choice {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        });
        shape.choices.extend(small(choice).filter(|choice| !choice.is_null()));
    }
    shape.input |= text(schema, "format") == Some("input-file");
    shape.default = shape.default.take().or_else(|| small(schema.get("default")?));
    shape.description = shape.description.take().or_else(|| text(schema, "description").map(clip));
}

/// References can repeat one part of a schema many times, so only small parts are copied.
fn small(value: &Value) -> Option<Value> {
    serde_json::to_writer(&mut [0; 256][..], value).ok().map(|()| value.clone())
}

fn clip(text: &str) -> String {
    tallyho_core::model::text::clip(text, 1024).into_owned()
}

fn text<'a>(schema: &'a Object, keyword: &str) -> Option<&'a str> {
    schema.get(keyword)?.as_str()
}

/// The value of a keyword that may hold one value or a list of them.
fn values<'a>(schema: &'a Object, keyword: &str) -> &'a [Value] {
    match schema.get(keyword) {
        Some(Value::Array(list)) => list,
        other => other.map_or(&[], std::slice::from_ref),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn references_and_alternatives_are_followed() {
        let shape = Shape::of(&json!({
            "properties": {"mask": {"anyOf": [{"$ref": "#/$defs/File"}, {"type": "null"}]}},
            "additionalProperties": false,
            "$defs": {"File": {"type": "string", "format": "input-file"}},
        }));
        assert!(shape.field("mask").input);
        assert_eq!(shape.field("mask").types, ["string", "null"]);
        assert_eq!(
            (shape.open, shape.similar("maks"), shape.similar("other")),
            (Some(false), Some("mask"), None)
        );
    }

    #[test]
    fn a_schema_that_refers_to_itself_is_read_in_bounded_time() {
        let again = json!({"$ref": "#"});
        let shape = Shape::of(&json!({"anyOf": vec![&again; 50], "properties": {"a": again, "b": again}}));
        assert!(shape.has("a"));
    }
}
