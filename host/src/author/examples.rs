//! A project's `examples.yaml`.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tallyho_core::model::{Object, Refusal};

use super::Project;
use crate::intake::{
    Shape,
    manifest::{Entry, Fault, Node, Sink, Source},
    typing,
};

pub const FILE: &str = "examples.yaml";

/// The examples as they were written. What they must hold depends on what the project builds.
pub struct Examples {
    source: Source,
    entries: Vec<Entry>,
    fault: Option<Fault>,
}

pub struct Example<T> {
    /// Its `name`, or else its place.
    pub name: String,
    /// "examples.yaml line 7".
    pub place: String,
    pub body: T,
}

impl Sink for Examples {
    fn entry(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.entries.push(entry);
        Ok(())
    }

    fn fault(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    fn note(&mut self, note: String) {
        tracing::warn!("{}: {note}", self.source);
    }
}

impl Examples {
    pub fn read(project: &Project) -> anyhow::Result<Self> {
        let source = Source::File(project.path(FILE));
        let mut examples = Self { source: source.clone(), entries: Vec::new(), fault: None };
        if let Err(error) = source.read(Path::new(""), &[], &mut examples) {
            examples.fault(error.downcast()?);
        }
        let none = || Fault::whole("it has no examples");
        let Some(fault) = examples.fault.take().or_else(|| examples.entries.is_empty().then(none)) else {
            return Ok(examples);
        };
        let hint =
            fault.hint.clone().unwrap_or(format!("a project from `tallyho new` shows how to write {FILE}"));
        Err(source.refusal(fault.hint(hint)).into())
    }

    pub fn parse<T: DeserializeOwned>(self) -> Result<Vec<Example<T>>, Refusal> {
        let parse = |Entry { line, fields, .. }| {
            let place = self.source.place(Some(line));
            let (names, fields): (Vec<_>, Vec<_>) = fields.into_iter().partition(|(key, _)| key == "name");
            let name = names.first().and_then(|(_, name)| name.spelling()).unwrap_or(&place).to_owned();
            match serde_json::from_value(to_json(Node::Map(fields))) {
                Ok(body) => Ok(Example { name, place, body }),
                Err(error) => Err(Refusal::new(format!("{place}: {error}"))),
            }
        };
        self.entries.into_iter().map(parse).collect()
    }
}

/// An example stands for JSON, so `2.50` is a number here, where in a manifest it would keep its spelling.
fn to_json(node: Node) -> Value {
    match node {
        Node::Map(fields) => {
            fields.into_iter().map(|(key, node)| (key, to_json(node))).collect::<Object>().into()
        }
        Node::List(list) => list.into_iter().map(to_json).collect(),
        Node::Plain(text) if text.parse::<serde_json::Number>().is_ok() => to_json(Node::Number(text)),
        scalar => typing::value(scalar, Shape::any()),
    }
}
