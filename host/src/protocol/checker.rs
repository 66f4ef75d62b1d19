//! Between a checker and its parent. Each [`Request`] gets one answer, in order, of the type that it names.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tallyho_compute::driver::nvrtc::Source;
use tallyho_core::model::{
    Case, Checks, Code, Component, Digest, Input, Item, Object, Problem, RunVerdict, Shared,
};

#[derive(Serialize, Deserialize)]
pub struct Envelope<R> {
    pub request: R,
    /// Another request follows at once, so the answer can wait and travel with others.
    pub more: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Adds base64 text to the file that the next request is about. Answer: `()`.
    Upload(String),
    /// Answer: [`Opened`] of a [`Description`].
    OpenWorkload,
    /// Answer: [`Opened`] of a [`Vetted`].
    VetValidator { validator: Component, timeout: Duration, memory: u64 },
    /// Answer: `Result<(), String>`.
    VetSchema,
    /// Answer: `Vec<Violation>`.
    CheckOptions(Object),
    /// With the files among the options, unless those are yet to be made. Answer: [`Configured`].
    Configure { options: Object, inputs: Option<Vec<Input>> },
    /// Answer: `Vec<Violation>`.
    CheckEntry(Object),
    /// Answer: [`Planned`].
    Plan { entry: Item, options: Object },
    /// Answer: `()`.
    Setup(PoolSetup),
    /// Loads one of [`PoolSetup::judges`]. Answer: `Result<(), Problem>`.
    Load(usize),
    /// Answer: [`Verdict`].
    Judge(Arc<Assignment>),
    /// Answer: `Result<(), Problem>`.
    Finalize(Finalization),
    /// Answer: `Result<RunJudgement, Problem>`.
    JudgeRun(Box<RunAssignment>),
    /// Has the uploaded validator read a text. Runs that it names are found from `folder`. Answer: [`ReadRules`].
    ReadRules { text: String, is_file: bool, folder: PathBuf, timeout: Duration, memory: u64 },
}

/// One with no answers only shows that the checker is alive.
#[derive(Serialize, Deserialize)]
pub struct Reply<T> {
    pub answers: Vec<T>,
    /// The request after these went over its time limit, and the checker has ended itself.
    pub overrun: Option<Overrun>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Overrun {
    /// Which judge was at work, if the request was to judge.
    pub judge: usize,
    pub limit: Duration,
}

impl Overrun {
    pub fn describe(self) -> String {
        format!("timed out: it did not finish within {}", humantime::format_duration(self.limit))
    }

    pub fn problem(self, judge: &Judge) -> Problem {
        judge.problem(
            Code::ValidatorTimeout,
            &format!("{}; raise the limit with --validator-timeout", self.describe()),
        )
    }
}

#[derive(Serialize, Deserialize)]
pub struct Opened<T> {
    pub result: Result<T, Problem>,
    /// Why the compiled component could not be kept.
    pub cache_trouble: Option<String>,
}

/// What a workload says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub version: String,
    pub entry_schema: Value,
    pub options_schema: Value,
    pub kernels: Vec<Source>,
    /// Every worker is given these very kernels, as no clock or chance had a part in them.
    pub is_repeatable: bool,
    pub workers_per_gpu: u32,
    pub has_plan: bool,
    pub has_finalizer: bool,
    pub interfaces: Interfaces,
}

/// The defines of the workload's kernels, or why it refuses its options.
pub type Configured = Result<Vec<(String, String)>, String>;

/// Full names with versions, such as `tallyho:checks/files@1.1.0`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interfaces {
    pub imports: Vec<String>,
    pub exports: Vec<String>,
}

/// The items of one entry, or why it has none.
pub type Planned = Result<Vec<Item>, Unplanned>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Unplanned {
    /// The entry or the options break a rule of the workload's, which counts as breaking its schema.
    Refused(String),
    /// The content of its files is bad, or the plan itself is. This fails only the one entry.
    Failed(String),
}

/// A validator that loads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vetted {
    pub record_schema: Option<Value>,
    /// The keys of `--validator-set` that it reads, if it says.
    pub params: Option<Vec<String>>,
    pub is_workload: bool,
    pub interfaces: Interfaces,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolSetup {
    /// Absolute.
    pub run_dir: PathBuf,
    pub checks: Checks,
    pub options: Object,
    /// How long to wait for an output that a shared file system shows late, or short.
    pub patience: Duration,
}

impl PoolSetup {
    /// All that has a say in a verdict, in the order in which it is asked.
    pub fn judges(&self) -> Vec<Judge> {
        let validators = self.checks.validators.iter().cloned().map(Judge::Validator);
        self.checks.record_schema.map(Judge::Schema).into_iter().chain(validators).collect()
    }
}

pub enum Judge {
    /// The `--record-schema` file.
    Schema(Digest),
    Validator(Component),
}

impl Judge {
    /// A problem with this judge. `predicate` ends a sentence that begins with its name.
    pub fn problem(&self, code: Code, predicate: &str) -> Problem {
        match self {
            Self::Schema(_) => Problem::error(code, format!("the --record-schema {predicate}")),
            Self::Validator(Component { name, .. }) => {
                Problem::error(code, format!("the validator {name:?} {predicate}")).by(name)
            }
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub case: Case,
    /// Judges that are not to be asked, each with the problem that stands in its place.
    pub excused: Vec<(usize, Problem)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Verdict {
    pub problems: Vec<Problem>,
    /// The end of what each validator logged, under its name.
    pub logs: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Finalization {
    pub run_dir: PathBuf,
    pub workload: Component,
    pub options: Object,
    /// The files among those.
    pub inputs: Vec<Input>,
    pub outcomes: PathBuf,
    /// Some items are not among the outcomes.
    pub partial: bool,
    pub staging: PathBuf,
    /// For each outcome.
    pub timeout: Duration,
}

/// For one validator of the whole run.
#[derive(Serialize, Deserialize)]
pub struct RunAssignment {
    pub setup: PoolSetup,
    pub validator: Component,
    /// In place of the run's own outcomes.
    pub examples: Option<Vec<Case>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RunJudgement {
    pub verdict: RunVerdict,
    pub findings: Vec<Shared>,
    /// The end of what the validator logged.
    pub log: String,
}

/// An error starts with its place in the text.
pub type ReadRules = Result<Rules, String>;

/// What a validator has made of a text, for a `RuleSet`.
#[derive(Serialize, Deserialize)]
pub struct Rules {
    pub codes: Vec<String>,
    pub each: Value,
    pub whole: Option<String>,
}
