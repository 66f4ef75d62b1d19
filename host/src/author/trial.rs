//! One example of a workload: runs it for real, and says where the result is not as it should be.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tallyho_core::{
    ledger::summary::Listed,
    model::{Artifact, DeviceChoice, ErrorKind, ItemError, Object, Outcome, Refusal, StopReason, text},
    rundir::RunDir,
};
use tempfile::TempDir;
use tracing::subscriber::{NoSubscriber, with_default};

use super::{Project, emulate::is_emulated};
use crate::{
    coordinator::Conclusion,
    intake::{Options, Request, manifest::Source},
    run::{self, CheckChanges, Done, JobRequest, LaunchChoice, Scope, Start, Work, Workers},
    view::compare::{differences, file_difference},
};

/// An example of a size that suits a GPU could take hours.
const EMULATED_TIME: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// A manifest entry. Its paths are relative to the project.
    item: Object,
    #[serde(default)]
    options: Object,
    /// What the record must hold. With a plan, a list with one for each item.
    record: Option<Value>,
    /// It must fail or be refused, with this text in the message.
    fails: Option<String>,
    /// Relative, for numbers in records and arrays.
    #[serde(default = "default_tolerance")]
    tolerance: f64,
}

fn default_tolerance() -> f64 {
    1e-9
}

/// What came of running one example.
pub struct Run {
    scratch: TempDir,
    items: Vec<Outcome>,
    /// Why it did not pass: a refusal, the errors of items, and the audit's problems.
    faults: Vec<String>,
}

impl Trial {
    pub fn options(&self, project: &Project) -> Options {
        Options {
            example: Some((json!(self.options).to_string(), project.folder.clone())),
            ..Options::default()
        }
    }

    /// If it `is_repeated`, one worker does each item twice, and there is no finalizer.
    pub fn run(&self, project: &Project, device: DeviceChoice, is_repeated: bool) -> anyhow::Result<Run> {
        let is_on_gpu = device == DeviceChoice::Cuda;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let source = Source::Example {
            json: json!(self.item).to_string(),
            folder: project.folder.clone(),
            is_repeated,
        };
        let item_timeout = Some((is_on_gpu && is_emulated()).then_some(EMULATED_TIME));
        let placement = Workers { device: Some(device), workers: Some(1), ..Workers::default() };
        let start = Start {
            job: JobRequest::Workload {
                name: PathBuf::from(".").join(project.component()).display().to_string(),
                options: self.options(project),
            },
            items: Request::new(source),
            update: None,
            redo: Vec::new(),
            keep_stale: false,
            out: scratch.path().to_owned(),
            work: Work {
                placement,
                item_timeout,
                trust_kernels: is_on_gpu,
                skips_finalizer: is_repeated,
                ..Work::default()
            },
            // Other nodes cannot see the temporary folder.
            launcher: LaunchChoice { scope: Scope::Local, ..LaunchChoice::default() },
            checks: CheckChanges::default(),
        };
        let Conclusion { run, summary, .. } = match with_default(NoSubscriber::new(), || start.run()) {
            Ok(Done::Closed(closing)) => closing.conclusion,
            Ok(Done::Previewed(_) | Done::Handed(_)) => bail!("the example was not run"),
            Err(error) => return Ok(Run { scratch, items: Vec::new(), faults: vec![run::describe(&error)] }),
        };
        ensure!(summary.stop_reason != Some(StopReason::Signal), Refusal::new("the test was interrupted"));
        let items = run.finished(run.ledger.indices()).map(|finished| Ok(finished?.outcome));
        let items: Vec<Outcome> = items.collect::<anyhow::Result<_>>()?;
        let errors = items.iter().filter_map(|item| item.error.as_ref()).map(failure);
        let problems = summary.problems.into_iter().map(|Listed { problem, .. }| {
            format!("{}: {}", problem.finding.unwrap_or(problem.code.to_string()), problem.message)
        });
        Ok(Run { scratch, faults: errors.chain(problems).chain(summary.stop_detail).collect(), items })
    }

    pub fn surprises(&self, run: &Run) -> Vec<String> {
        match (&self.fails, &self.record) {
            (Some(text), _) if run.faults.iter().any(|fault| fault.contains(text)) => Vec::new(),
            (Some(text), _) if run.faults.is_empty() => {
                vec![format!("it passed, but should fail with {text:?}")]
            }
            (Some(text), _) => {
                [vec![format!("it should fail with {text:?}, but:")], run.faults.clone()].concat()
            }
            (None, Some(expected)) if run.faults.is_empty() => {
                let found = match &run.items[..] {
                    [only] if !expected.is_array() => record(only),
                    items => items.iter().map(record).collect(),
                };
                differences("record", expected, &found, self.tolerance, true)
            }
            (None, _) => run.faults.clone(),
        }
    }

    /// Where a run that did each item `twice` departs from the one that did it `once`.
    pub fn disagreements(&self, once: &Run, twice: &Run) -> Vec<String> {
        let mut faults = Vec::new();
        for (expected, [first, second]) in once.items.iter().zip(twice.items.as_chunks().0) {
            let [first, second] =
                [first, second].map(|found| self.departures((once, expected), (twice, found)));
            if first.is_empty() {
                faults.extend(second.iter().map(|fault| format!("the second time in one worker, {fault}")));
            }
            faults.extend(first);
        }
        match &self.fails {
            _ if !faults.is_empty() => faults,
            Some(_) if once.items.is_empty() || once.items.iter().any(|item| item.error.is_some()) => {
                self.surprises(twice)
            }
            _ => twice.faults.iter().filter(|_| once.faults.is_empty()).cloned().collect(),
        }
    }

    fn departures(
        &self,
        (once, expected): (&Run, &Outcome),
        (twice, found): (&Run, &Outcome),
    ) -> Vec<String> {
        match (&expected.error, &found.error) {
            (None, None) => {}
            (Some(_), Some(_)) => return Vec::new(),
            (Some(_), None) => return vec!["the item did not fail".to_owned()],
            (None, Some(error)) => return vec![failure(error)],
        }
        let mut faults = differences("record", &record(expected), &record(found), self.tolerance, true);
        if found.artifacts.len() != expected.artifacts.len() {
            let outputs = text::count(found.artifacts.len(), "output");
            faults.push(format!("there are {outputs}, not {}", expected.artifacts.len()));
        }
        for Artifact { path, sha256, .. } in &expected.artifacts {
            let name = path.strip_prefix(RunDir::outputs_of(&expected.id)).unwrap_or(path);
            let other = RunDir::outputs_of(&found.id).join(name);
            if !found.artifacts.iter().any(|it| it.path == other && it.sha256 == *sha256) {
                let (ours, theirs) = (once.scratch.path().join(path), twice.scratch.path().join(other));
                let difference = file_difference(&ours, &theirs, self.tolerance, f64::INFINITY);
                faults.extend(difference.map(|difference| format!("{}: {difference}", name.display())));
            }
        }
        faults
    }
}

impl Run {
    /// Why the emulator could not do what a GPU might.
    pub fn beyond_the_emulator(&self) -> Option<String> {
        let mut errors = self.items.iter().filter_map(|item| item.error.as_ref());
        if errors.any(|error| error.kind == ErrorKind::Timeout) {
            return Some(format!(
                "it takes the emulator over {} s; is it large, or endless?",
                EMULATED_TIME.as_secs()
            ));
        }
        self.faults.iter().find(|fault| fault.contains("CUDA_ERROR_NOT_SUPPORTED")).cloned()
    }
}

fn failure(error: &ItemError) -> String {
    // The trial's run folder is not kept.
    let message = error.message.split("\nnote: its files are kept in").next().unwrap_or_default();
    format!("the item failed ({}): {message}", error.kind)
}

fn record(outcome: &Outcome) -> Value {
    outcome.record.to_object().into()
}
