//! What became of an item, as a validator or a finalizer sees it.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Error, File, Result};

/// What became of one item. `R` is the type of its record.
///
/// The host makes outcomes. A test makes its own with [`success`](Self::success) or
/// [`failure`](Self::failure), and the `with_…` methods:
///
/// ```
/// use tallyho_sdk::{Outcome, json};
///
/// let outcome = Outcome::success(1.5)
///     .with_item(json!({"band": "r"}))
///     .with_param("limit", 2.0)
///     .with_output("fit.csv", "a,b\n");
///
/// assert_eq!(outcome.record(), Some(&1.5));
/// assert_eq!(outcome.json()["item"]["band"], "r");
/// assert_eq!(outcome.param("limit"), Some(2.0));
/// assert_eq!(outcome.outputs(), ["fit.csv"]);
/// assert_eq!(outcome.output("fit.csv").read_to_string()?, "a,b\n");
/// assert!(outcome.output("other.csv").read().is_err());
///
/// let failed = Outcome::<f64>::failure("no stars");
/// assert_eq!(failed.record(), None);
/// assert_eq!(failed.error().unwrap().message, "no stars");
/// # Ok::<(), tallyho_sdk::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Outcome<R> {
    json: Value,
    record: Option<R>,
    /// For a validator of the whole run: the `options` and `params`, which `json` then lacks.
    run: Option<Arc<Value>>,
    /// The files that a test supplied, by field and by name.
    inputs: Vec<(String, File)>,
    outputs: Vec<(String, File)>,
}

/// Why an item failed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct ItemError {
    /// Such as `exit`, `timeout` or `bad-input`.
    pub kind: String,
    /// What went wrong.
    pub message: String,
}

impl<R: DeserializeOwned> Outcome<R> {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(text)?;
        let record = (json["status"] == "succeeded").then(|| typed("record", &json["record"])).transpose()?;
        Ok(Self::new(json, record))
    }
}

impl<R> Outcome<R> {
    fn new(json: Value, record: Option<R>) -> Self {
        Self { json, record, run: None, inputs: Vec::new(), outputs: Vec::new() }
    }

    pub(crate) fn of_run(self, context: &Arc<Value>) -> Self {
        Self { run: Some(Arc::clone(context)), ..self }
    }

    fn context(&self) -> &Value {
        self.run.as_deref().unwrap_or(&self.json)
    }

    /// The item's id.
    pub fn id(&self) -> &str {
        self.json["id"].as_str().unwrap_or_default()
    }

    /// The item's record, or `None` if it failed.
    pub fn record(&self) -> Option<&R> {
        self.record.as_ref()
    }

    /// Why the item failed, or `None` if it succeeded.
    pub fn error(&self) -> Option<ItemError> {
        ItemError::deserialize(&self.json["error"]).ok()
    }

    /// The item's fields as a type of yours, which need name only those that it wants.
    pub fn item<T: DeserializeOwned>(&self) -> Result<T> {
        typed("item", &self.json["item"])
    }

    /// The workload's options, likewise.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        typed("options", &self.context()["options"])
    }

    /// The value of `--validator-set KEY=VALUE`, if it was given.
    ///
    /// # Panics
    ///
    /// If it is not a `T`. That is reported as the validator's trouble and not the item's, and a mistyped
    /// threshold is never passed over.
    #[track_caller]
    pub fn param<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        param(self.context(), key)
    }

    /// The declared input that the item's `field` names.
    pub fn input(&self, field: &str) -> File {
        // Among many outcomes, only a path tells whose input is meant.
        let path = self.run.as_ref().and_then(|_| {
            let item = &self.json["item"];
            item.get(field).or_else(|| item.pointer(&format!("/{}", field.replace('.', "/"))))?.as_str()
        });
        supplied(&self.inputs, field).unwrap_or_else(|| File::input(path.unwrap_or(field)))
    }

    /// The output of this name. Whether there is one shows when it is read.
    pub fn output(&self, name: &str) -> File {
        let is_declared = |path: &&str| path.starts_with('/') && std::path::Path::new(path).ends_with(name);
        let path = || {
            self.artifacts()
                .find(|path| name_of(path) == name)
                .or_else(|| self.artifacts().find(is_declared))
                .unwrap_or(name)
        };
        supplied(&self.outputs, name).unwrap_or_else(|| File::output(path()))
    }

    /// The names of the item's outputs.
    pub fn outputs(&self) -> Vec<&str> {
        self.artifacts().map(name_of).chain(self.outputs.iter().map(|(name, _)| name.as_str())).collect()
    }

    /// The whole outcome, with `attempt`, `devices`, `wall_sec`, `timings_sec` and the rest.
    pub fn json(&self) -> &Value {
        &self.json
    }

    fn artifacts(&self) -> impl Iterator<Item = &str> {
        self.json["artifacts"].as_array().into_iter().flatten().filter_map(|file| file["path"].as_str())
    }
}

/// For native tests.
impl<R> Outcome<R> {
    /// The outcome of an item that succeeded with this record.
    pub fn success(record: R) -> Self {
        Self::new(example("succeeded", Value::Null), Some(record))
    }

    /// The outcome of an item that failed with this message.
    pub fn failure(message: &str) -> Self {
        Self::new(example("failed", json!({"kind": "guest", "message": message})), None)
    }

    /// Sets the item's fields.
    pub fn with_item(mut self, fields: Value) -> Self {
        self.json["item"] = fields;
        self
    }

    /// Sets the workload's options.
    pub fn with_options(mut self, options: Value) -> Self {
        self.json["options"] = options;
        self
    }

    /// Sets a parameter, as `--validator-set` does.
    pub fn with_param(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.json["params"][key] = value.into();
        self
    }

    /// Supplies the input that `field` names.
    pub fn with_input(mut self, field: &str, content: impl AsRef<[u8]>) -> Self {
        self.inputs.push((field.to_owned(), File::in_memory(field, content)));
        self
    }

    /// Supplies an output.
    pub fn with_output(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.outputs.push((name.to_owned(), File::in_memory(name, content)));
        self
    }
}

#[track_caller]
pub(crate) fn param<T: DeserializeOwned>(context: &Value, key: &str) -> Option<T> {
    let value = context["params"].get(key)?;
    // On a command line, the text `2024` looks like a number.
    let as_text = |error| T::deserialize(Value::from(value.to_string())).map_err(|_| error);
    match T::deserialize(value).or_else(as_text) {
        Ok(value) => Some(value),
        Err(error) => panic!("--validator-set {key}={value} cannot be used: {error}"),
    }
}

fn example(status: &str, error: Value) -> Value {
    json!({
        "id": "example", "item": {}, "status": status, "attempt": 1, "devices": [], "wall_sec": 0.0,
        "timings_sec": {}, "error": error, "artifacts": [], "options": {}, "params": {},
    })
}

fn typed<T: DeserializeOwned>(what: &str, value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|error| Error::new(format!("cannot read the {what}: {error}")))
}

fn supplied(files: &[(String, File)], name: &str) -> Option<File> {
    files.iter().find(|(known, _)| known == name).map(|(_, file)| file.clone())
}

/// `NAME` of `outputs/FOLDER/NAME`. An output that was declared with `--output` goes by its whole path.
fn name_of(path: &str) -> &str {
    path.strip_prefix("outputs/").and_then(|rest| rest.split_once('/')).map_or(path, |(_, name)| name)
}
