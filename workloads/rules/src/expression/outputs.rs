//! What a rule can know of an item's outputs. A file is opened only for a fact that the outcome lacks.

use cel::{
    IdedExpr,
    common::ast::{Expr, operators as op},
};
use tallyho_sdk::{
    Outcome, Value,
    arrays::{Array, Statistics},
    json,
};

pub const FACTS: [&str; 15] = [
    "exists", "size", "sha256", "shape", "min", "max", "mean", "std", "nanmin", "nanmax", "nanmean",
    "nanstd", "nan", "infinite", "finite",
];

pub fn are_all(tree: &IdedExpr) -> bool {
    matches!(&tree.expr, Expr::Ident(name) if name == "outputs")
}

/// `NAME` of `outputs[NAME]`.
pub fn named(tree: &IdedExpr) -> Option<&IdedExpr> {
    let Expr::Call(call) = &tree.expr else { return None };
    (call.func_name == op::INDEX && are_all(&call.args[0])).then(|| &call.args[1])
}

/// The hashes of them all, unless there are none.
pub fn contents(outcome: &Outcome<Value>) -> Option<String> {
    let mut hashes = Vec::from_iter(artifacts(outcome).filter_map(|(_, file)| file["sha256"].as_str()));
    hashes.sort_unstable();
    (!hashes.is_empty()).then(|| hashes.concat())
}

fn artifacts(outcome: &Outcome<Value>) -> impl Iterator<Item = (&str, &Value)> {
    outcome.outputs().into_iter().zip(outcome.json()["artifacts"].as_array().into_iter().flatten())
}

pub struct Outputs<'a> {
    outcome: &'a Outcome<Value>,
    last_measured: Option<(String, Statistics)>,
}

impl<'a> Outputs<'a> {
    pub fn new(outcome: &'a Outcome<Value>) -> Self {
        Self { outcome, last_measured: None }
    }

    pub fn all(&self) -> Value {
        artifacts(self.outcome)
            .map(|(name, file)| (name, json!({"size": file["bytes"], "sha256": file["sha256"]})))
            .collect()
    }

    /// `name` may end in `:PART`, for an HDU or a member of an NPZ file.
    pub fn fact(&mut self, name: &str, fact: &str) -> Result<Option<Value>, String> {
        let (file, part) = match name.rsplit_once(':') {
            Some((file, part)) if self.artifact(name).is_none() => (file, Some(part)),
            _ => (name, None),
        };
        let Some(artifact) = self.artifact(file) else {
            return Ok((fact == "exists").then_some(false.into()));
        };
        let array = || {
            let file = self.outcome.output(file);
            part.map_or_else(|| file.array(), |part| file.part(part)).map_err(|error| error.to_string())
        };
        let statistics = match (fact, &self.last_measured) {
            ("exists", _) => return Ok(Some((part.is_none() || array().is_ok()).into())),
            ("size", _) => return Ok(Some(artifact["bytes"].clone())),
            ("sha256", _) => return Ok(Some(artifact["sha256"].clone())),
            ("shape", _) => return Ok(Some(array()?.shape().into())),
            (_, Some((measured, statistics))) if measured == name => *statistics,
            _ => Array::statistics(&array()?).map_err(|error| error.to_string())?,
        };
        self.last_measured = Some((name.to_owned(), statistics));
        let Statistics { finite, nan, infinite, min, max, mean, std, .. } = statistics;
        Ok(Some(match fact {
            "finite" => finite.into(),
            "nan" => nan.into(),
            "infinite" => infinite.into(),
            "min" | "max" | "mean" | "std" if nan + infinite > 0 => {
                return Err(format!(
                    "{name} has {nan} NaN and {infinite} infinite values, which nan{fact} would pass over"
                ));
            }
            "min" | "nanmin" => min.into(),
            "max" | "nanmax" => max.into(),
            "mean" | "nanmean" => mean.into(),
            _ => std.into(),
        }))
    }

    /// One that was declared with `--output` goes by the end of its path.
    fn artifact(&self, name: &str) -> Option<&'a Value> {
        let is_declared = |path: &str| path.starts_with('/') && std::path::Path::new(path).ends_with(name);
        let exact = artifacts(self.outcome).find(|(known, _)| *known == name);
        exact.or_else(|| artifacts(self.outcome).find(|(path, _)| is_declared(path))).map(|(_, file)| file)
    }
}
