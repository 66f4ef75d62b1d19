//! `summary.json`: the state of a run in a size that does not grow with the batch.

use std::{collections::BTreeMap, io::Write};

use serde::Serialize;

use super::{Run, witness::Witness};
use crate::{
    model::{
        Artifact, ChangeCounts, Checks, Code, Component, Digest, Format, ItemId, Problem, Stop, StopReason,
        Tally, Term,
        event::{TermKind, Waiver},
    },
    rundir::{FileError, RunDir, files},
};

/// The most entries in any list of a summary.
const SHOWN: usize = 100;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub format: Format,
    pub status: RunStatus,
    pub stop_reason: Option<StopReason>,
    pub stop_detail: Option<String>,
    pub counts: ItemCounts,
    /// Outcomes that still wait for a verdict.
    pub unjudged: u32,
    /// How many ids the run has had, and has no more.
    pub retired: u32,
    /// What the last term's updates did.
    pub update: ChangeCounts,
    pub problem_counts: BTreeMap<Code, u64>,
    pub problems: Vec<Listed>,
    pub warning_counts: BTreeMap<Code, u64>,
    pub warnings: Vec<Listed>,
    /// How many items have a waiver. Their problems are not counted above.
    pub waived: u32,
    pub waivers: Vec<Waived>,
    /// Of the rules, and whatever else a validator of the whole run has counted.
    pub tallies: Vec<Tally>,
    pub validators: Vec<Component>,
    pub validator_changes: Vec<ValidatorChange>,
    pub results: Option<Results>,
    /// The last line that this was derived from.
    pub journal: Option<Witness>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    Passed,
    Failed,
    Incomplete,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct ItemCounts {
    pub total: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub pending: u32,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub problem: Problem,
    /// None for the run as a whole.
    pub item: Option<ItemId>,
}

#[derive(Debug, Serialize)]
pub struct Waived {
    pub item: ItemId,
    #[serde(flatten)]
    pub waiver: Waiver,
}

/// A validator that a term added (no `from`), dropped (no `to`) or replaced.
#[derive(Debug, Serialize)]
pub struct ValidatorChange {
    pub term: Term,
    pub name: String,
    pub from: Option<Digest>,
    pub to: Option<Digest>,
}

#[derive(Debug, Serialize)]
pub struct Results {
    /// The finalizer was given only the good items.
    pub partial: bool,
    pub items: u32,
    pub artifacts: Vec<Artifact>,
}

impl Summary {
    /// Of a run as it was opened.
    pub fn of(run: &Run) -> anyhow::Result<Self> {
        Self::up_to(run, run.reading.seals.last().map(|seal| Witness { term: seal.term, last: seal.last }))
    }

    /// Of a run whose ledger has been kept up to the line `journal`.
    pub fn up_to(run: &Run, journal: Option<Witness>) -> anyhow::Result<Self> {
        let (ledger, counts) = (&run.ledger, run.ledger.counts);
        let results = ledger.results.as_ref();
        let mut summary = Self {
            format: Format::SUMMARY,
            status: RunStatus::Incomplete,
            stop_reason: None,
            stop_detail: None,
            counts: ItemCounts {
                total: counts.total,
                succeeded: counts.succeeded,
                failed: counts.failed,
                pending: counts.pending(),
            },
            unjudged: counts.unjudged(),
            retired: ledger.retired_ids(),
            update: ledger.last_term().map(|(_, term)| term.changes).unwrap_or_default(),
            problem_counts: BTreeMap::new(),
            problems: Vec::new(),
            warning_counts: BTreeMap::new(),
            warnings: Vec::new(),
            waived: 0,
            waivers: Vec::new(),
            tallies: Vec::new(),
            validators: ledger.checks.validators.clone(),
            validator_changes: validator_changes(run),
            results: results.filter(|results| !results.problems.iter().any(Problem::is_error)).map(
                |results| {
                    let artifacts = results.artifacts.iter().take(SHOWN).cloned().collect();
                    Results { partial: results.partial, items: results.items, artifacts }
                },
            ),
            journal,
        };
        for problem in
            ledger.run_problems().into_iter().chain(results.into_iter().flat_map(|r| r.problems.clone()))
        {
            summary.add(problem, || Ok(None))?;
        }
        let (program, mut failed, mut tallies) = (run.program_version(), counts.failed, rule_tallies(run));
        for (index, current) in ledger.outcomes() {
            let mut problems = run.problems(index, program)?;
            if current.succeeded {
                tallies.iter_mut().for_each(|tally| count_against(tally, &problems));
            }
            if let Some(waiver) = run.waiver(index, &problems) {
                problems.retain(|problem| !problem.is_error());
                (summary.waived, failed) = (summary.waived + 1, failed - u32::from(!current.succeeded));
                if summary.waivers.len() < SHOWN {
                    summary.waivers.push(Waived { item: run.items.get(index)?.id, waiver: waiver.clone() });
                }
            }
            for problem in problems {
                summary.add(problem, || Ok(Some(run.items.get(index)?.id)))?;
            }
        }
        tallies.extend(ledger.whole.verdict.iter().flat_map(|verdict| verdict.tallies.clone()));
        summary.tallies = tallies;

        let ended = ledger.last_term().is_some_and(|(_, term)| term.ended && term.stop.is_none());
        // A run without items has yet to read its source.
        if ended && counts.total > 0 && counts.pending() == 0 && counts.unjudged() == 0 {
            let clean = failed == 0 && summary.problem_counts.is_empty();
            summary.status = if clean { RunStatus::Passed } else { RunStatus::Failed };
        } else {
            // An audit that went through says nothing of why work is left.
            let mut terms = ledger.terms.values().rev();
            let cause = terms.find(|term| term.start.kind != TermKind::Audit || term.stop.is_some());
            cause.and_then(|term| term.stop.clone()).into_iter().for_each(|stop| summary.stop(stop));
        }
        Ok(summary)
    }

    fn add(
        &mut self,
        problem: Problem,
        item: impl FnOnce() -> anyhow::Result<Option<ItemId>>,
    ) -> anyhow::Result<()> {
        let (counts, list) = if problem.is_error() {
            (&mut self.problem_counts, &mut self.problems)
        } else {
            (&mut self.warning_counts, &mut self.warnings)
        };
        *counts.entry(problem.code).or_default() += 1;
        if list.len() < SHOWN {
            list.push(Listed { problem, item: item()? });
        }
        Ok(())
    }

    pub fn stop(&mut self, stop: Stop) {
        (self.status, self.stop_reason, self.stop_detail) =
            (RunStatus::Incomplete, Some(stop.reason), Some(stop.detail));
    }

    pub fn write(&self, dir: &RunDir) -> Result<(), FileError> {
        files::replace_with(&dir.summary(), |file| {
            let mut json = serde_json::to_vec_pretty(self)?;
            json.push(b'\n');
            file.write_all(&json)
        })
    }
}

/// One for each rule that single outcomes are held to, as if all had passed. There are none while some are unjudged.
fn rule_tallies(run: &Run) -> Vec<Tally> {
    let (counts, codes) = (run.ledger.counts, run.ledger.checks.rules.iter().flat_map(|set| &set.codes));
    let total = u64::from(counts.succeeded);
    let tally = |code: &String| Tally { name: code.clone(), passed: total, total, holds: true };
    codes.filter(|_| counts.unjudged() == 0).map(tally).collect()
}

fn count_against(tally: &mut Tally, problems: &[Problem]) {
    let mut of_rules = problems.iter().filter(|problem| problem.validator.as_deref() == Some(Checks::RULES));
    // Without a finding, the validator broke, and no rule is known to hold.
    if of_rules.any(|problem| problem.finding.as_ref().is_none_or(|code| *code == tally.name)) {
        (tally.passed, tally.holds) = (tally.passed - 1, false);
    }
}

/// The latest [`SHOWN`] changes.
fn validator_changes(run: &Run) -> Vec<ValidatorChange> {
    let hash =
        |validators: &[Component], name: &str| validators.iter().find(|v| v.name == name).map(|v| v.sha256);
    let (mut before, mut changes) = (&run.spec.checks.validators, Vec::new());
    for (&term, state) in &run.ledger.terms {
        let after = &state.start.checks.validators;
        let added = after.iter().filter(|validator| hash(before, &validator.name).is_none());
        for Component { name, .. } in before.iter().chain(added) {
            let (from, to) = (hash(before, name), hash(after, name));
            changes.extend((from != to).then(|| ValidatorChange { term, name: name.clone(), from, to }));
        }
        before = after;
    }
    changes.split_off(changes.len().saturating_sub(SHOWN))
}
