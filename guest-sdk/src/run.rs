//! Validators of the whole run.

use std::{fmt::Display, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Error, Finding, Outcome, Result, SANDBOXED, Severity, bindings::run::whole_run, diagnostics::clipped,
};

/// Judges a run as a whole: once every item has been judged, before the finalizer, and again after any redo.
///
/// It has `--validator-memory` in all, and `--validator-timeout` from one outcome to the next.
///
/// ```
/// use std::collections::HashMap;
/// use tallyho_sdk::{Outcome, RunFindings, RunOutcomes, RunValidator};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Draw {
///     seed: u64,
/// }
///
/// struct FreshSeeds;
///
/// impl RunValidator for FreshSeeds {
///     type Record = Draw;
///
///     fn check_run(outcomes: RunOutcomes<Draw>, findings: &mut RunFindings) {
///         let mut users = HashMap::new();
///         for outcome in outcomes {
///             let Some(draw) = outcome.record() else { continue }; // The item failed.
///             if let Some(other) = users.insert(draw.seed, outcome.id().to_owned()) {
///                 findings.item_error(outcome.id(), "seed-reused", format!("item {other} has the same seed"));
///             }
///         }
///     }
/// }
///
/// tallyho_sdk::export_run_validator!(FreshSeeds);
///
/// let mut findings = RunFindings::default();
/// FreshSeeds::check_run([1, 2, 1].map(|seed| Outcome::success(Draw { seed })).into_iter().collect(), &mut findings);
/// assert_eq!(findings.codes(), ["seed-reused"]);
/// ```
pub trait RunValidator {
    /// As [`Validator::PARAMS`](crate::Validator::PARAMS).
    const PARAMS: Option<&'static [&'static str]> = None;

    /// As [`Validator::Record`](crate::Validator::Record).
    type Record: DeserializeOwned + JsonSchema;

    /// Reports what is wrong with the run, or with any of its items. It is given failed items too.
    fn check_run(outcomes: RunOutcomes<Self::Record>, findings: &mut RunFindings);
}

/// Makes a [`RunValidator`] the one that this crate exports.
///
/// For a type that is a [`Validator`](crate::Validator) too, write `export_validator!(Checks, run)`.
#[macro_export]
macro_rules! export_run_validator {
    ($validator:ty $(,)?) => {
        $crate::__export!(validator, $crate::export::OfRunValidator<$validator>);
        $crate::__export!(parameters, $crate::export::OfRunValidator<$validator>);
        $crate::__export!(run_validator, $crate::export::OfRunValidator<$validator>);
    };
}

/// The outcomes of a run, in item order. They are read one at a time, so keep only what you need of each.
///
/// A native test collects its own.
pub struct RunOutcomes<R> {
    /// With the run's `options` and `params`.
    context: Arc<Value>,
    supplied: Option<std::vec::IntoIter<Outcome<R>>>,
}

impl<R> RunOutcomes<R> {
    pub(crate) fn from_host(context: Value) -> Self {
        Self { context: context.into(), supplied: None }
    }

    /// Those of another run, for a [`RuleReader`](crate::RuleReader).
    #[doc(hidden)]
    pub fn open(path: &str) -> Result<Self> {
        whole_run::open_run(path).map_err(Error::bad_input).map(|()| Self::from_host(Value::Null))
    }

    /// As [`Outcome::param`].
    #[track_caller]
    pub fn param<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        crate::outcome::param(&self.context, key)
    }

    /// For a native test: sets a parameter, as `--validator-set` does.
    pub fn with_param(mut self, key: &str, value: impl Into<Value>) -> Self {
        Arc::make_mut(&mut self.context)["params"][key] = value.into();
        self
    }
}

impl<R> FromIterator<Outcome<R>> for RunOutcomes<R> {
    fn from_iter<I: IntoIterator<Item = Outcome<R>>>(outcomes: I) -> Self {
        Self { context: Arc::default(), supplied: Some(Vec::from_iter(outcomes).into_iter()) }
    }
}

/// An item whose record does not fit `R` gets a finding, and is left out.
impl<R: DeserializeOwned> Iterator for RunOutcomes<R> {
    type Item = Outcome<R>;

    fn next(&mut self) -> Option<Outcome<R>> {
        if let Some(supplied) = &mut self.supplied {
            return supplied.next().map(|outcome| outcome.of_run(&self.context));
        }
        loop {
            let text = whole_run::next()?;
            match Outcome::parse(&text) {
                Ok(outcome) => return Some(outcome.of_run(&self.context)),
                Err(error) => {
                    let id = serde_json::from_str::<Value>(&text).unwrap_or_default()["id"].take();
                    whole_run::report(id.as_str(), true, "unreadable-record", &error.to_string());
                }
            }
        }
    }
}

/// What is wrong with a run and its items, and figures for its report. Only a native test can read them back.
#[derive(Debug, Default)]
pub struct RunFindings(Vec<(Option<String>, Finding)>);

impl RunFindings {
    /// Reports something about the run that fails it.
    pub fn error(&mut self, code: &str, message: impl Display) {
        self.add(None, Severity::Error, code, &message);
    }

    /// Reports something about the run that is worth a look.
    pub fn warning(&mut self, code: &str, message: impl Display) {
        self.add(None, Severity::Warning, code, &message);
    }

    /// Flags the item with this id, which fails the run.
    pub fn item_error(&mut self, id: &str, code: &str, message: impl Display) {
        self.add(Some(id), Severity::Error, code, &message);
    }

    /// Reports something about an item that is worth a look.
    pub fn item_warning(&mut self, id: &str, code: &str, message: impl Display) {
        self.add(Some(id), Severity::Warning, code, &message);
    }

    /// Shows that of `total` items so many met a requirement, and whether that is enough. It fails nothing.
    pub fn tally(&mut self, name: &str, passed: usize, total: usize, holds: bool) {
        if SANDBOXED {
            whole_run::tally(name, passed as u64, total as u64, holds);
        }
    }

    /// Draws the distribution of at most 2,000 `values` over that of a `baseline`. It fails nothing.
    pub fn compare(&mut self, name: &str, note: &str, values: &[f64], baseline: &[f64]) {
        if SANDBOXED {
            whole_run::compare(name, note, values, baseline);
        }
    }

    /// Each finding, after its item's id if it has one.
    pub fn as_slice(&self) -> &[(Option<String>, Finding)] {
        &self.0
    }

    /// The code of each finding, for a test to compare.
    pub fn codes(&self) -> Vec<&str> {
        self.0.iter().map(|(_, finding)| finding.code.as_str()).collect()
    }

    fn add(&mut self, id: Option<&str>, severity: Severity, code: &str, message: &dyn Display) {
        let message = clipped(&message.to_string(), 4096);
        if SANDBOXED {
            whole_run::report(id, severity == Severity::Error, code, &message);
        } else {
            self.0.push((id.map(str::to_owned), Finding { severity, code: code.to_owned(), message }));
        }
    }
}

/// What the host asks of the validator behind `--rule` and `--rules`. `wit/checks` explains it.
#[doc(hidden)]
pub trait RuleReader {
    fn read(text: &str, is_file: bool) -> Result<crate::export::rule_reader::interface::Rules, String>;
}
