//! Judges an author's example outcomes, and awkward variations of them, with the checkers of a real run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component as Step, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tallyho_core::{
    model::{
        Artifact, AttemptId, Case, Checks, Code, Component, Digest, Input, ItemIndex, Object, Outcome,
        Problem, Refusal, Term, text,
    },
    rundir::component_path,
};
use tokio::sync::mpsc;
use tracing::subscriber::NoSubscriber;

use super::{
    Check, Project, Status,
    examples::Example,
    mutate::{Mutation, mutations},
    supply::write,
};
use crate::{
    node::checker::{self, Judged, Pool},
    protocol::checker::{PoolSetup, RunAssignment, RunJudgement},
    run::runtime,
};

/// How many of the changes that have the same effect are named.
const CHANGES_SHOWN: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Judgement {
    /// As much of a line of `tallyho records` as matters.
    outcome: Object,
    /// In place of `outcome`, for a validator of the whole run. Each may have `inputs` and `outputs` of its own.
    outcomes: Option<Vec<Object>>,
    /// The ids of those that are expected to get errors, if that matters.
    flagged: Option<Vec<Value>>,
    params: Object,
    options: Object,
    /// Files of the project, by the field that names each.
    inputs: BTreeMap<String, PathBuf>,
    /// Files of the project, by their names as outputs.
    outputs: BTreeMap<PathBuf, PathBuf>,
    /// The codes that are expected, and no others.
    errors: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

pub fn run(project: &Project, bytes: &[u8], examples: &[Example<Judgement>]) -> anyhow::Result<Vec<Check>> {
    let run_dir = tempfile::tempdir().context("cannot make a temporary folder")?;
    let validator = Component { name: project.name.clone(), sha256: Digest::of(bytes) };
    write(&component_path(run_dir.path(), validator.sha256), bytes)?;
    let (mut checks, mut tried, mut breakages) = (Vec::new(), 0, Breakages::default());
    for Example { name, place, body } in examples {
        let files = ExampleFiles { project, run_dir: run_dir.path(), example: body };
        let refuse = |error| Refusal::new(format!("{place}: {error:#}"));
        let setup = PoolSetup {
            run_dir: std::path::absolute(run_dir.path())?,
            checks: Checks {
                validators: vec![validator.clone()],
                params: body.params.clone(),
                ..Checks::default()
            },
            options: body.options.clone(),
            patience: Duration::ZERO,
        };
        if let Some(outcomes) = &body.outcomes {
            let cases = files.cases(outcomes).map_err(refuse)?;
            let judge_run = |cases: &[Case]| {
                let assignment = RunAssignment {
                    setup: setup.clone(),
                    validator: validator.clone(),
                    examples: Some(cases.into()),
                };
                anyhow::Ok(runtime()?.block_on(checker::judge_run(assignment)))
            };
            let judgement = judge_run(&cases)?;
            checks.push(Check::unless(name, body.run_surprises(&judgement, &cases)));
            if !judgement.verdict.problems.iter().any(is_breakage) {
                for (change, cases) in run_variants(&cases)? {
                    tried += 1;
                    breakages.add(&change, judge_run(&cases)?.verdict.problems);
                }
            }
            continue;
        }
        let (outcome, inputs) = files.outcome().map_err(refuse)?;
        let variants = files.variants(&outcome)?;
        let verdict = runtime()?.block_on(judge(setup.clone(), &inputs, [&outcome]))?.concat();
        checks.push(Check::unless(name, body.surprises(&verdict)));
        // If the example itself breaks the validator, its variations have nothing to add.
        if !verdict.iter().any(is_breakage) {
            // What the validator logs would be repeated for each of them.
            let _silence = tracing::subscriber::set_default(NoSubscriber::new());
            let verdicts =
                runtime()?.block_on(judge(setup, &inputs, variants.iter().map(|(_, outcome)| outcome)))?;
            tried += variants.len();
            variants.iter().zip(verdicts).for_each(|((change, _), verdict)| breakages.add(change, verdict));
        }
    }
    checks.push(breakages.check(tried));
    Ok(checks)
}

impl Judgement {
    fn run_surprises(
        &self,
        RunJudgement { verdict, findings, .. }: &RunJudgement,
        cases: &[Case],
    ) -> Vec<String> {
        let problems = verdict.problems.iter().chain(findings.iter().map(|(problem, _)| problem));
        let mut surprises = self.surprises(&Vec::from_iter(problems.cloned()));
        let items = findings.iter().filter(|(problem, _)| problem.is_error()).flat_map(|(_, items)| items);
        let found = BTreeSet::from_iter(
            items.filter_map(|item| cases.get(item.get())).map(|case| case.outcome.id.to_string()),
        );
        let id = |id: &Value| id.as_str().map_or_else(|| id.to_string(), Into::into);
        let expected = self.flagged.as_ref().map(|ids| BTreeSet::from_iter(ids.iter().map(id)));
        if let Some(expected) = expected.filter(|expected| *expected != found) {
            surprises.push(format!("expected errors for the items {expected:?}, and got them for {found:?}"));
        }
        surprises
    }

    fn surprises(&self, verdict: &[Problem]) -> Vec<String> {
        let code = |problem: &Problem| problem.finding.clone().unwrap_or(problem.code.to_string());
        let mut surprises = Vec::new();
        for (kind, expected, is_error) in [("error", &self.errors, true), ("warning", &self.warnings, false)]
        {
            let found: Vec<&Problem> =
                verdict.iter().filter(|problem| problem.is_error() == is_error).collect();
            let unexpected = found.iter().filter(|problem| !expected.contains(&code(problem)));
            surprises.extend(unexpected.map(|it| format!("unexpected {kind} {}: {}", code(it), it.message)));
            let missing =
                expected.iter().filter(|&wanted| found.iter().all(|problem| code(problem) != *wanted));
            surprises.extend(missing.map(|code| format!("expected the {kind} {code}, which was not given")));
        }
        surprises
    }
}

/// An outcome, and how it differs from its example.
type Variant = (String, Outcome);

/// Lays out an example's files as a run would have them.
struct ExampleFiles<'a> {
    project: &'a Project,
    run_dir: &'a Path,
    example: &'a Judgement,
}

impl ExampleFiles<'_> {
    fn outcome(&self) -> anyhow::Result<(Outcome, Vec<Input>)> {
        let (mut outcome, mut inputs) = (ordinary(&self.example.outcome)?, Vec::new());
        for (field, file) in &self.example.inputs {
            let path = fs::canonicalize(self.project.folder.join(file)).with_context(|| unreadable(file))?;
            let mut fields = outcome.item.to_object();
            fields.insert(field.clone(), path.to_string_lossy().into());
            outcome.item = (&fields).into();
            inputs.push(Input { field: field.clone(), path });
        }
        outcome.artifacts = self.publish(&outcome, |file| fs::read(self.project.folder.join(file)))?;
        Ok((outcome, inputs))
    }

    /// Those without ids are numbered from 1.
    fn cases(&self, outcomes: &[Object]) -> anyhow::Result<Vec<Case>> {
        let case = |(index, given): (u32, &Object)| {
            let mut outcome = given.clone();
            outcome.entry("id").or_insert((index + 1).into());
            let [inputs, outputs] =
                ["inputs", "outputs"].map(|key| outcome.shift_remove(key).unwrap_or(json!({})));
            let example =
                serde_json::from_value(json!({"outcome": outcome, "inputs": inputs, "outputs": outputs}))?;
            let (outcome, inputs) = ExampleFiles { example: &example, ..*self }.outcome()?;
            Ok(case(index, outcome, inputs))
        };
        (0..).zip(outcomes).map(case).collect()
    }

    fn variants(&self, outcome: &Outcome) -> anyhow::Result<Vec<Variant>> {
        let mut variants = Vec::new();
        let failed = json!({"id": outcome.id, "item": outcome.item, "status": "failed"});
        variants.push(("the item failed".into(), ordinary(&serde_json::from_value(failed)?)?));
        if !outcome.artifacts.is_empty() {
            variants.push((
                "the outputs are missing".into(),
                Outcome { artifacts: Vec::new(), ..outcome.clone() },
            ));
            let id = serde_json::from_value(format!("{}-empty", outcome.id).into())?;
            let mut empty = Outcome { id, ..outcome.clone() };
            empty.artifacts = self.publish(&empty, |_| Ok(Vec::new()))?;
            variants.push(("the outputs are empty".into(), empty));
        }
        for Mutation { change, value } in mutations("record", &outcome.record.to_object().into()) {
            variants.push((
                change,
                Outcome { record: serde_json::from_str(&value.to_string())?, ..outcome.clone() },
            ));
        }
        Ok(variants)
    }

    fn publish(
        &self,
        outcome: &Outcome,
        content: impl Fn(&Path) -> std::io::Result<Vec<u8>>,
    ) -> anyhow::Result<Vec<Artifact>> {
        let publish = |(name, file): (&PathBuf, &PathBuf)| {
            let is_inside = name.components().all(|step| matches!(step, Step::Normal(_)));
            ensure!(is_inside, "the output's name {} is not a relative path without `..`", name.display());
            let bytes = content(file).with_context(|| unreadable(file))?;
            let path = Path::new("outputs").join(&*outcome.id.folder_name()).join(name);
            write(&self.run_dir.join(&path), &bytes)?;
            Ok(Artifact { path, bytes: bytes.len() as u64, sha256: Digest::of(&bytes), link: None })
        };
        self.example.outputs.iter().map(publish).collect()
    }
}

fn run_variants(cases: &[Case]) -> anyhow::Result<[(String, Vec<Case>); 3]> {
    let fail = |it: &Case| {
        let failed = json!({"id": it.outcome.id, "item": it.outcome.item, "status": "failed"});
        Ok(Case { outcome: ordinary(&serde_json::from_value(failed)?)?, ..it.clone() })
    };
    let failed = cases.iter().map(fail).collect::<anyhow::Result<Vec<_>>>()?;
    Ok([
        (
            "the first item failed".into(),
            failed.iter().take(1).chain(cases.iter().skip(1)).cloned().collect(),
        ),
        ("every item failed".into(), failed),
        ("there is only one item".into(), cases.iter().take(1).cloned().collect()),
    ])
}

fn case(index: u32, outcome: Outcome, inputs: Vec<Input>) -> Case {
    let (attempt, (stamps, recheck, non_finite, earlier)) =
        (AttemptId(Term::FIRST, index), Default::default());
    Case { index: ItemIndex(index), attempt, outcome, inputs, stamps, recheck, non_finite, earlier }
}

fn unreadable(file: &Path) -> String {
    format!("cannot read the project's file {}", file.display())
}

/// An ordinary outcome, with the fields that are `given` in place of its own.
fn ordinary(given: &Object) -> anyhow::Result<Outcome> {
    let mut outcome = json!({
        "id": "example", "item": {}, "status": "succeeded", "attempt": 1, "worker": "example/0",
        "devices": [{"host": "example", "kind": "cpu", "uuid": null, "name": "example"}],
        "started_at": "2000-01-01T00:00:00Z", "wall_sec": 1.0, "timings_sec": {},
        "usage": {"cpu_sec": 1.0, "max_rss_bytes": 100_000_000},
        "record": {}, "error": null, "artifacts": [], "problems": [],
    });
    if given.get("status").is_some_and(|status| status == "failed") {
        outcome["error"] = json!({"kind": "exit", "message": "exited with status 1"});
    }
    for (key, value) in given {
        let place = outcome.get_mut(key).with_context(|| format!("an outcome has no field {key:?}"))?;
        *place = match value {
            Value::Number(id) if key == "id" => id.to_string().into(),
            value => value.clone(),
        };
    }
    ensure!(outcome["record"].is_object(), "the record is not an object");
    ensure!(outcome["item"].is_object(), "the item is not an object");
    serde_json::from_str(&outcome.to_string()).map_err(|error| {
        let cause = error.to_string();
        anyhow::anyhow!("the outcome is not valid: {}", cause.split(" at line ").next().unwrap_or_default())
    })
}

/// The problems of each outcome.
async fn judge(
    setup: PoolSetup,
    inputs: &[Input],
    outcomes: impl IntoIterator<Item = &Outcome>,
) -> anyhow::Result<Vec<Vec<Problem>>> {
    let (sender, mut judged) = mpsc::unbounded_channel();
    let (pool, mut submitted) = (Pool::start(setup, 1, sender), 0);
    for (index, outcome) in (0..).zip(outcomes) {
        submitted += 1;
        pool.submit(case(index, outcome.clone(), inputs.to_vec()));
    }
    let mut verdicts = BTreeMap::new();
    while verdicts.len() < submitted {
        if let Judged::Verdict { index, problems, .. } =
            judged.recv().await.context("the checkers have ended")?
        {
            verdicts.insert(index, problems);
        }
    }
    pool.shutdown().await;
    Ok(verdicts.into_values().collect())
}

/// Whether the validator failed to judge, as against judging the outcome bad.
fn is_breakage(problem: &Problem) -> bool {
    !matches!(problem.code, Code::ValidatorFinding | Code::RecordSchema)
}

/// Each way in which the validator broke, with the changes that caused it.
#[derive(Default)]
struct Breakages(Vec<(String, Vec<String>)>);

impl Breakages {
    fn add(&mut self, change: &String, verdict: Vec<Problem>) {
        for Problem { message, .. } in verdict.into_iter().filter(is_breakage) {
            match self.0.iter_mut().find(|(known, _)| *known == message) {
                Some((_, changes)) if changes.contains(change) => {}
                Some((_, changes)) => changes.push(change.clone()),
                None => self.0.push((message, vec![change.clone()])),
            }
        }
    }

    fn check(self, tried: usize) -> Check {
        let subject = format!("survives {} of the examples", text::count(tried, "mutation"));
        if tried == 0 {
            return Check::new(
                "mutations",
                Status::Absent,
                ["every example breaks the validator as it is".into()],
            );
        }
        let describe = |(message, changes): (String, Vec<String>)| {
            let named = changes[..changes.len().min(CHANGES_SHOWN)].join(", or ");
            let more = changes.len().checked_sub(CHANGES_SHOWN + 1).map(|n| format!(" (and {} more)", n + 1));
            format!("when {named}{}:\n{message}", more.unwrap_or_default())
        };
        Check::unless(subject, self.0.into_iter().map(describe).collect())
    }
}
