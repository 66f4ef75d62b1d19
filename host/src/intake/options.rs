//! A workload's options, from `--options` and `--set`.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tallyho_core::model::{Input, Object, Refusal};

use super::{Shape, faults::Faults, inputs::Resolver, typing};
use crate::intake::manifest::{self, Fault, Fields, Node, find_name};

/// Options as they were given, before the workload's schema has typed them.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub file: Option<PathBuf>,
    /// In place of a file: an example's JSON, and its project's folder.
    pub example: Option<(String, PathBuf)>,
    /// `KEY=VALUE`. These override the file.
    pub settings: Vec<String>,
}

/// Typed options, with where each was given.
#[derive(Default)]
pub(super) struct Typed {
    pub values: Object,
    given: Vec<Given>,
}

struct Given {
    name: String,
    place: String,
    resolver: Resolver,
}

impl Typed {
    pub fn place(&self, name: Option<&str>) -> &str {
        self.given.iter().find(|given| Some(&*given.name) == name).map_or("the options", |given| &given.place)
    }

    /// Makes the paths of the files among them absolute. Gives those files, and the places and faults of the missing ones.
    pub fn resolve(&mut self, shape: &Shape, faults: &mut Faults) -> (Vec<Input>, Vec<(String, Fault)>) {
        let (mut inputs, mut missing) = (Vec::new(), Vec::new());
        for Given { name, place, resolver } in &self.given {
            let found =
                resolver.resolve(self.values.iter_mut().filter(|(key, _)| *key == name), shape, "option");
            found.faults.into_iter().for_each(|fault| faults.add_first(place, fault));
            missing.extend(found.missing.into_iter().map(|fault| (place.clone(), fault)));
            let input = |Input { field, path }| Input { field: format!("options.{field}"), path };
            inputs.extend(found.inputs.into_iter().map(input));
        }
        (inputs, missing)
    }
}

impl Options {
    pub fn from_pairs(pairs: &[&str]) -> Self {
        Self { settings: pairs.iter().map(|&pair| pair.to_owned()).collect(), ..Self::default() }
    }

    pub(super) fn typed(&self, shape: &Shape, workload: &str, faults: &mut Faults) -> anyhow::Result<Typed> {
        let mut groups = Vec::new();
        let file = self.file.as_ref().map(|path| {
            let folder = if path.is_file() { path.with_file_name("") } else { PathBuf::new() };
            (path.display().to_string(), manifest::read_value(path), (folder, "the folder of the options"))
        });
        let example = self.example.as_ref().map(|(json, folder)| {
            (
                "options".into(),
                manifest::parse_json(json, 1).map_err(Into::into),
                (folder.clone(), "the project's folder"),
            )
        });
        if let Some((place, node, start)) = file.or(example) {
            match node.and_then(fields) {
                Ok(fields) => {
                    groups.push((fields.into_iter().map(|field| (place.clone(), field)).collect(), start))
                }
                Err(error) => faults.add_first(&place, error.downcast()?),
            }
        }
        let mut settings = Vec::new();
        for setting in &self.settings {
            let (key, value) = split(setting)?;
            settings.push((format!("--set {setting}"), (key.to_owned(), Node::Cell(value.to_owned()))));
        }
        groups.push((settings, (PathBuf::new(), "the current folder")));

        let mut typed = Typed::default();
        for (group, (folder, folder_role)) in groups {
            let mut names = Vec::new();
            let resolver = Resolver {
                folder: Path::new(".").join(folder).canonicalize()?,
                folder_role,
                accepts_folders: false,
            };
            for (place, (key, node)) in group {
                let name = find_name(&key, &shape.names).unwrap_or(&key).to_owned();
                if names.contains(&name) {
                    faults.add_first(&place, Fault::whole(format!("the option {name:?} is given twice")));
                } else if !shape.has(&name) && !takes_any(shape) {
                    faults.add_first(&place, unknown(&name, shape, workload));
                } else {
                    typed.values.insert(name.clone(), option_value(node, shape.field(&name)));
                    typed.given.retain(|earlier| earlier.name != name);
                    names.push(name.clone());
                    typed.given.push(Given { name, place, resolver: resolver.clone() });
                }
            }
        }
        Ok(typed)
    }
}

/// An option that a schema does not mention would be ignored, unless the schema makes no claim to list them.
fn takes_any(shape: &Shape) -> bool {
    shape.open.unwrap_or(shape.names.is_empty())
}

fn option_value(node: Node, shape: &Shape) -> Value {
    match node {
        Node::Cell(text) if shape.types.is_empty() => untyped(&text),
        node => typing::value(node, shape),
    }
}

fn unknown(name: &str, shape: &Shape, workload: &str) -> Fault {
    let guess = shape.similar(name).map(|known| format!("; did you mean {known:?}?")).unwrap_or_default();
    Fault::whole(format!("there is no option {name:?}{guess}"))
        .hint(format!("`tallyho inspect {workload}` lists the options"))
}

fn fields(node: Node) -> anyhow::Result<Fields> {
    match node {
        Node::Map(fields) => Ok(fields),
        Node::Null => Ok(Fields::new()),
        _ => {
            let hint =
                "write `name: value` on each line, or a JSON object, or TOML in a file that ends in .toml";
            Err(Fault::whole("it does not map the names of options to values").hint(hint).into())
        }
    }
}

fn split(setting: &str) -> Result<(&str, &str), Refusal> {
    let parts = setting.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    parts.filter(|(key, _)| !key.is_empty()).ok_or_else(|| {
        Refusal::new(format!("the setting {setting:?} is not KEY=VALUE")).hint("write it as in threshold=2.5")
    })
}

/// Reads `KEY=VALUE` where no schema says what the value is.
pub fn parse_setting(setting: &str) -> Result<(String, Value), Refusal> {
    split(setting).map(|(key, value)| (key.to_owned(), untyped(value)))
}

/// JSON, a number in any usual spelling, numbers with commas between them, or else text.
fn untyped(text: &str) -> Value {
    let number = |text: &str| {
        let padded = text.starts_with('0') && text[1..].starts_with(|c: char| c.is_ascii_digit());
        let whole = text.parse::<i64>().ok().map(Value::from);
        whole.or_else(|| typing::number(text).map(Value::from)).filter(|_| !padded)
    };
    let json = || Some(typing::value(manifest::parse_json(text, 1).ok()?, Shape::any()));
    let numbers = || text.split(',').map(|part| number(part.trim())).collect::<Option<Value>>();
    json()
        .or_else(|| typing::evident(text))
        .or_else(|| number(text))
        .or_else(numbers)
        .unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_without_a_schema_is_typed_by_its_spelling() {
        for (text, expected) in [
            ("2.50", json!(2.5)),
            (".5", json!(0.5)),
            ("1e9", json!(1e9)),
            ("True", json!(true)),
            ("1.5,3", json!([1.5, 3])),
            (r#"{"a":[null]}"#, json!({"a": [null]})),
            (r#""7""#, json!("7")),
            ("007", json!("007")),
            ("a=b,c", json!("a=b,c")),
            ("", json!("")),
        ] {
            assert_eq!(parse_setting(&format!("k={text}")).unwrap(), ("k".into(), expected));
        }
        assert!(parse_setting("k").unwrap_err().message.contains("KEY=VALUE"));
    }
}
