//! What the user asked for: the job, and how it is checked.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Digest, Input, Mpi, Object, Program};

/// What is done to each item. It never changes in the life of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    Workload(Workload),
    Program(Program),
}

impl Job {
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::Program(program) => Some(program),
            Self::Workload(_) => None,
        }
    }

    pub fn workload(&self) -> Option<&Workload> {
        match self {
            Self::Workload(workload) => Some(workload),
            Self::Program(_) => None,
        }
    }

    pub fn mpi(&self) -> Option<Mpi> {
        self.program()?.mpi
    }
}

/// A component under the name that it has in this run. Its bytes are in `components/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Component {
    pub name: String,
    pub sha256: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    #[serde(flatten)]
    pub component: Component,
    pub version: String,
    /// It came with the binary that started the run, so its kernels need no `--trust-kernels`.
    pub bundled: bool,
    pub has_kernels: bool,
    pub has_finalizer: bool,
    /// The files among its options. They are among the inputs of each item too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// How many workers it would have on a GPU, if more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers_per_gpu: Option<u32>,
}

/// How outcomes are judged. A term that changes any of it makes every earlier verdict out of date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// The workload's own comes first, under the workload's name.
    pub validators: Vec<Component>,
    /// The `--record-schema` file, in `components/`.
    pub record_schema: Option<Digest>,
    pub params: Object,
    /// For one validator on one outcome.
    pub timeout: Duration,
    /// In bytes, likewise.
    pub memory: u64,
    /// For the validator that is named [`RULES`](Self::RULES).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleSet>,
    /// The names of the validators that also judge the run as a whole.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub of_whole_run: BTreeSet<String>,
    /// The files that the user gave, by their validators' names, or else by their flags.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub origins: BTreeMap<String, Origin>,
}

/// One `--rule` or the `--rules`, with what their validator made of that. The hashes are of files in `components/`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleSet {
    pub is_file: bool,
    pub text: Digest,
    /// Of the findings that single outcomes can get.
    pub codes: Vec<String>,
    pub each: serde_json::Value,
    pub whole: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub path: PathBuf,
    /// The contents that it may have without a question: the stored one, and any that the user has passed over.
    pub known: Vec<Digest>,
}

impl Checks {
    pub const RULES: &str = "rules";

    pub fn is_for_rules(&self, validator: &str) -> bool {
        validator == Self::RULES && !self.rules.is_empty()
    }

    /// What a validator is given with each outcome.
    pub fn params_for(&self, validator: &str) -> Object {
        if !self.is_for_rules(validator) {
            return self.params.clone();
        }
        let rules = self.rules.iter().map(|set| set.each.clone()).collect();
        Object::from_iter([(Self::RULES.to_owned(), rules)])
    }

    /// Then every outcome has the same, empty verdict.
    pub fn is_empty(&self) -> bool {
        self.validators.is_empty() && self.record_schema.is_none()
    }
}

impl Default for Checks {
    fn default() -> Self {
        Self {
            validators: Vec::new(),
            record_schema: None,
            params: Object::new(),
            timeout: Duration::from_secs(10),
            memory: 512 << 20,
            rules: Vec::new(),
            of_whole_run: BTreeSet::new(),
            origins: BTreeMap::new(),
        }
    }
}
