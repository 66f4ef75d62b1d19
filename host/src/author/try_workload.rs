//! Runs an author's example items as real runs: on the CPU, and again on a GPU where there is one.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tallyho_compute::driver::Version;
use tallyho_core::{
    ledger::summary::Listed,
    model::{Artifact, DeviceChoice, Object, Outcome, Refusal, StopReason, text},
};
use tracing::subscriber::{NoSubscriber, with_default};

use super::{Check, Project, Status, examples::Example};
use crate::{
    coordinator::Conclusion,
    intake::{Options, Request, manifest::Source},
    node::device::{self, KernelFault},
    protocol::checker::Description,
    run::{self, CheckChanges, Done, JobRequest, LaunchChoice, Scope, Start, Work, Workers, runtime},
    view::compare::{differences, file_difference},
};

/// What kernels are compiled for where there is no GPU: an A100.
const USUAL_GPU: Version = Version(8, 0);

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
struct Run {
    folder: PathBuf,
    items: Vec<Outcome>,
    /// Why it did not pass: a refusal, the errors of items, and the audit's problems.
    faults: Vec<String>,
}

pub fn run(
    project: &Project,
    workload: &Description,
    examples: &[Example<Trial>],
) -> anyhow::Result<Vec<Check>> {
    let mut checks = Vec::new();
    let mut has_gpu = false;
    if !workload.kernels.is_empty() {
        let node = runtime()?.block_on(device::discover(DeviceChoice::Auto, None))?;
        let kernels =
            compile_kernels(workload, node.gpus.first().map_or(USUAL_GPU, |found| found.gpu.capability))?;
        has_gpu = !node.gpus.is_empty() && kernels.status == Status::Ok;
        checks.push(kernels);
        if let Some(why) = node.missing.filter(|_| node.gpus.is_empty()) {
            checks.push(Check::new("GPU results", Status::Absent, [format!("not compared: {}", why.reason)]));
        }
    }
    for Example { name, body: trial, .. } in examples {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let cpu = trial.run(project, scratch.path(), DeviceChoice::Cpu)?;
        checks.push(Check::unless(name, trial.surprises(&cpu)));
        if has_gpu {
            let gpu = trial.run(project, scratch.path(), DeviceChoice::Cuda)?;
            let faults =
                if trial.fails.is_some() { trial.surprises(&gpu) } else { trial.disagreements(&cpu, &gpu) };
            checks.push(Check::unless(format!("{name}: the GPU agrees with the CPU"), faults));
        }
    }
    Ok(checks)
}

fn compile_kernels(workload: &Description, capability: Version) -> anyhow::Result<Check> {
    let subject = format!("kernels compile for compute capability {capability}");
    let sources = workload.kernels.iter().map(|file| (file.name.clone(), file.text.clone())).collect();
    Ok(match runtime()?.block_on(device::check_kernels(sources, capability)) {
        Ok(kernels) => {
            let lines = kernels.iter().map(|kernel| {
                let (name, registers) = (&kernel.name, text::count(kernel.registers, "register"));
                let (spilled, shared) = (kernel.spill_bytes, kernel.shared_bytes);
                format!("{name}: {registers}, {spilled} bytes spilled, {shared} bytes of shared memory")
            });
            Check::new(subject, Status::Ok, lines)
        }
        Err(KernelFault::Rejected(log)) => Check::unless(subject, vec![log]),
        Err(KernelFault::NoCompiler(why)) => {
            Check::new("kernels", Status::Absent, [format!("not compiled: {why}")])
        }
    })
}

impl Trial {
    fn run(&self, project: &Project, scratch: &Path, device: DeviceChoice) -> anyhow::Result<Run> {
        let is_on_gpu = device == DeviceChoice::Cuda;
        let folder = scratch.join(if is_on_gpu { "cuda" } else { "cpu" });
        let source = Source::Example { json: json!(self.item).to_string(), folder: project.folder.clone() };
        let options = Options { json: Some(json!(self.options).to_string()), ..Options::default() };
        let placement = Workers { device: Some(device), workers: Some(1), ..Workers::default() };
        let start = Start {
            job: JobRequest::Workload {
                name: Path::new(".").join(project.component()).display().to_string(),
                options,
            },
            items: Request::new(source),
            update: None,
            out: folder.clone(),
            work: Work { placement, trust_kernels: is_on_gpu, ..Work::default() },
            // Other nodes cannot see the temporary folder.
            launcher: LaunchChoice { scope: Scope::Local, ..LaunchChoice::default() },
            checks: CheckChanges::default(),
        };
        let Conclusion { run, summary, .. } = match with_default(NoSubscriber::new(), || start.run()) {
            Ok(Done::Closed(closing)) => closing.conclusion,
            Ok(Done::Previewed(_) | Done::Handed(_)) => bail!("the example was not run"),
            Err(error) => return Ok(Run { folder, items: Vec::new(), faults: vec![run::describe(&error)] }),
        };
        ensure!(summary.stop_reason != Some(StopReason::Signal), Refusal::new("the test was interrupted"));
        let items = run.finished(run.ledger.indices()).map(|finished| Ok(finished?.outcome));
        let items: Vec<Outcome> = items.collect::<anyhow::Result<_>>()?;
        let errors = items.iter().filter_map(|item| item.error.as_ref());
        let errors = errors.map(|error| format!("the item failed ({}): {error}", error.kind));
        let problems = summary.problems.into_iter().map(|Listed { problem, .. }| {
            format!("{}: {}", problem.finding.unwrap_or(problem.code.to_string()), problem.message)
        });
        Ok(Run { folder, faults: errors.chain(problems).chain(summary.stop_detail).collect(), items })
    }

    fn surprises(&self, run: &Run) -> Vec<String> {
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

    fn disagreements(&self, cpu: &Run, gpu: &Run) -> Vec<String> {
        let mut faults = gpu.faults.clone();
        for (expected, found) in cpu.items.iter().zip(&gpu.items) {
            if expected.error.is_some() || found.error.is_some() {
                continue;
            }
            faults.extend(differences("record", &record(expected), &record(found), self.tolerance, true));
            if found.artifacts.len() != expected.artifacts.len() {
                let outputs = text::count(found.artifacts.len(), "output");
                faults.push(format!("there are {outputs}, not {}", expected.artifacts.len()));
            }
            for Artifact { path, .. } in expected.artifacts.iter().filter(|it| !found.artifacts.contains(it))
            {
                let difference = file_difference(
                    &cpu.folder.join(path),
                    &gpu.folder.join(path),
                    self.tolerance,
                    f64::INFINITY,
                );
                faults.extend(difference.map(|difference| format!("{}: {difference}", path.display())));
            }
        }
        faults
    }
}

fn record(outcome: &Outcome) -> Value {
    outcome.record.to_object().into()
}
