//! A run folder, opened: its ledger, with the means to read again what the ledger only points to.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::{Current, Ledger, witness};
use crate::{
    journal::{self, Entry, Lookup, Reading},
    model::{
        AttemptId, Case, Code, Digest, Earlier, FrozenItem, ItemIndex, Outcome, Past, Problem, Recheck,
        Refusal, Term, Workload,
        event::{Ended, Event, Waiver},
    },
    rundir::{Items, RunDir, Spec, files},
};

pub struct Run {
    pub dir: RunDir,
    pub spec: Spec,
    pub job_sha256: Digest,
    pub items: Items,
    pub ledger: Ledger,
    /// Of the journal as it was when it was opened.
    pub reading: Reading,
    lookup: Lookup,
}

/// An outcome with what the audit found: one line of `tallyho records`.
#[derive(Debug, Serialize)]
pub struct Finished {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Until then, no problems does not mean that it passed.
    pub judged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiver: Option<Waiver>,
}

impl Finished {
    pub fn has_passed(&self) -> bool {
        self.judged && self.outcome.error.is_none() && self.problems.is_empty()
    }
}

impl Run {
    pub fn open(path: &Path) -> Result<Self, Refusal> {
        Self::open_with(RunDir::at(path)?, None, |_| ())
    }

    /// Folds the terms before `before`, and shows each entry to `watch` on the way.
    pub fn open_with(
        dir: RunDir,
        before: Option<Term>,
        mut watch: impl FnMut(&Entry),
    ) -> Result<Self, Refusal> {
        let (spec, job_sha256) = dir.spec_and_hash()?;
        let mut items = Items::open(&dir, &spec.items)?;
        // Read first, so that the journal of a live run cannot be behind it.
        let witness = witness::witness(&dir)?.filter(|&(term, _)| before.is_none_or(|before| term < before));
        let mut ledger = Ledger::new(&spec);
        let reading = journal::read(&dir.journal(), before, witness, |found| match found {
            Ok(entry) => {
                watch(&entry);
                ledger.apply(entry);
            }
            Err(damage) => ledger.add_damage(damage),
        })?;
        if ledger.terms.values().any(|term| term.start.job != job_sha256) {
            let path = dir.given().join("run.json");
            return Err(Refusal::new(format!(
                "{} has changed: its job and options no longer have the hash in the journal",
                path.display()
            ))
            .hint("restore the file; another command or other options need a new run"));
        }
        items.catch_up(&ledger.growth.chunks)?;
        Ok(Self { lookup: Lookup::new(dir.journal()), dir, spec, job_sha256, items, ledger, reading })
    }

    /// Folds in an entry that has come since the run was opened.
    pub fn apply(&mut self, entry: Entry) -> Result<(), Refusal> {
        self.ledger.apply(entry);
        self.items.catch_up(&self.ledger.growth.chunks)
    }

    /// Shows `see` the id of each item that the run has now.
    pub fn see_ids(&self, mut see: impl FnMut(ItemIndex, String)) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Named {
            id: String,
        }
        self.items.scan(|index, line| {
            if self.ledger.is_active(index) {
                see(index, serde_json::from_str::<Named>(line)?.id);
            }
            Ok(())
        })
    }

    /// The items whose ids are `wanted`.
    pub fn find(&self, mut wanted: impl FnMut(&str) -> bool) -> anyhow::Result<Vec<ItemIndex>> {
        let mut found = Vec::new();
        self.see_ids(|index, id| found.extend(wanted(&id).then_some(index)))?;
        Ok(found)
    }

    /// Whether it has ever had an item with this id. It does not parse the others.
    pub fn has_had(&self, id: &str) -> anyhow::Result<bool> {
        let written = format!("\"id\":{}", serde_json::to_string(id)?);
        let (finder, mut has_had) = (memmem::Finder::new(&written), false);
        self.items.scan(|_, line| {
            has_had |= finder.find(line.as_bytes()).is_some()
                && serde_json::from_str::<FrozenItem>(line)?.id.as_str() == id;
            Ok(())
        })?;
        Ok(has_had)
    }

    /// The pending items with their weights, in the order in which they came.
    pub fn pending(&self) -> anyhow::Result<Vec<(ItemIndex, f64)>> {
        #[derive(Deserialize)]
        struct Weighed {
            weight: f64,
        }
        let mut pending = Vec::new();
        self.items.scan(|index, line| {
            if self.ledger.is_active(index) && self.ledger.current(index).is_none() {
                pending.push((index, serde_json::from_str::<Weighed>(line)?.weight));
            }
            Ok(())
        })?;
        Ok(pending)
    }

    /// Shows `see` each of the `wanted` items that the run has now.
    pub fn see_items(
        &self,
        wanted: impl Fn(ItemIndex) -> bool,
        mut see: impl FnMut(ItemIndex, FrozenItem),
    ) -> anyhow::Result<()> {
        self.items.scan(|index, line| {
            if self.ledger.is_active(index) && wanted(index) {
                see(index, serde_json::from_str(line)?);
            }
            Ok(())
        })
    }

    pub fn workload(&self) -> Option<&Workload> {
        self.spec.job.workload()
    }

    /// The journal's line for an outcome.
    pub fn ended(&self, current: &Current) -> anyhow::Result<Box<Ended>> {
        match self.lookup.event(current.place)? {
            Event::Ended(mut ended) => {
                let slot = self.ledger.slots.get(&(ended.attempt.0, ended.slot));
                if let Some(state) = slot.filter(|_| ended.result.devices.is_empty()) {
                    ended.result.devices.clone_from(&state.slot.devices);
                }
                Ok(ended)
            }
            _ => bail!("the journal changed after it was read"),
        }
    }

    /// The problems and warnings of an outcome's latest verdict, by whichever checks.
    fn verdict(&self, current: &Current) -> anyhow::Result<Vec<Problem>> {
        let Some(judgement) = current.verdict.filter(|judgement| !judgement.is_empty) else {
            return Ok(vec![]);
        };
        match self.lookup.event(judgement.place)? {
            Event::Verdict(verdict) => Ok(verdict.problems),
            _ => bail!("the journal changed after it was read"),
        }
    }

    /// The folder of the `{state}` that `attempt` began for an item, if anything is in it.
    pub fn saved_state(&self, index: ItemIndex, attempt: AttemptId) -> anyhow::Result<Option<PathBuf>> {
        let place = RunDir::state_of(&self.items.get(index)?.id, attempt);
        Ok(files::has_entries(&self.dir.join(&place)).then_some(place))
    }

    /// The digest of the program as it was last seen.
    pub fn program_version(&self) -> Option<Digest> {
        self.ledger.program.digest()
    }

    pub fn program_past(&self) -> Past {
        let worked = self.ledger.slots.last_key_value().map(|(&(term, _), _)| term);
        let died = worked.filter(|term| self.ledger.terms.get(term).is_some_and(|state| !state.ended));
        let last_sign = died.and_then(|term| journal::renewed_at(&self.dir.journal(), term));
        Past {
            versions: self.ledger.program.clone(),
            ran_until: last_sign.map(|time| time + Duration::from_secs(1)),
        }
    }

    /// All problems and warnings of an item's outcome. `program` is [`program_version`](Self::program_version).
    pub fn problems(&self, index: ItemIndex, program: Option<Digest>) -> anyhow::Result<Vec<Problem>> {
        let Some(current) = self.ledger.current(index) else { return Ok(Vec::new()) };
        let mut problems =
            if self.ledger.judgement(index).is_some() { self.verdict(current)? } else { vec![] };
        if current.has_warnings {
            problems.append(&mut self.ended(current)?.result.warnings);
        }
        problems.extend(self.ledger.flags(index).cloned());
        if let Some(version) = self.ledger.stale_version(current, program).filter(|_| current.succeeded) {
            let edits = self.ledger.program.edits_since(version);
            let made = format!("it was made by another version of the program{edits}");
            problems.push(if self.ledger.is_kept(version) {
                Problem::warning(Code::ProgramChanged, format!("{made} (kept by --keep-stale)"))
            } else {
                Problem::error(Code::ProgramChanged, made)
            });
        }
        Ok(problems)
    }

    /// A hash of an item's outcome and its `problems`, if it has been judged and has failed or has any.
    pub fn faults(&self, index: ItemIndex, problems: &[Problem]) -> Option<Digest> {
        let current = self.ledger.current(index).filter(|_| self.ledger.judgement(index).is_some())?;
        let errors = problems.iter().filter(|problem| problem.is_error());
        let mut errors = Vec::from_iter(errors.map(|problem| serde_json::json!(problem).to_string()));
        errors.sort();
        (!current.succeeded || !errors.is_empty())
            .then(|| Digest::of(format!("{} {}", current.attempt, errors.concat()).as_bytes()))
    }

    /// The item's waiver, if it is for the outcome and the `problems` that the item has now.
    pub fn waiver(&self, index: ItemIndex, problems: &[Problem]) -> Option<&Waiver> {
        let (faults, waiver) = self.ledger.waivers.get(&index)?;
        (self.faults(index, problems) == Some(*faults)).then_some(waiver)
    }

    pub fn is_waived(&self, index: ItemIndex) -> anyhow::Result<bool> {
        Ok(self.ledger.has_waiver(index)
            && self.waiver(index, &self.problems(index, self.program_version())?).is_some())
    }

    /// The chosen items that have an outcome, in the order given.
    pub fn finished(
        &self,
        indices: impl Iterator<Item = ItemIndex>,
    ) -> impl Iterator<Item = anyhow::Result<Finished>> {
        let program = self.program_version();
        indices.filter_map(|index| Some((index, self.ledger.current(index)?))).map(move |(index, current)| {
            let Ended { number, worker, result, .. } = *self.ended(current)?;
            let outcome = Outcome::new(self.items.get(index)?, number, worker, result);
            let (problems, warnings): (Vec<_>, _) =
                self.problems(index, program)?.into_iter().partition(Problem::is_error);
            let (judged, waiver) =
                (self.ledger.judgement(index).is_some(), self.waiver(index, &problems).cloned());
            Ok(Finished { outcome, problems, warnings, judged, waiver })
        })
    }

    /// What a checker needs to judge an outcome.
    pub fn case(&self, index: ItemIndex, current: &Current, recheck: Recheck) -> anyhow::Result<Case> {
        let Ended { attempt, number, worker, result, .. } = *self.ended(current)?;
        let earlier = match current.verdict {
            None => None,
            Some(judgement) => {
                let then =
                    self.ledger.terms.get(&judgement.place.term).map(|term| &term.start.checks.validators);
                let same =
                    self.ledger.checks.validators.iter().filter(|now| then.is_some_and(|t| t.contains(now)));
                let validators = same.map(|validator| validator.name.clone()).collect();
                Some(Earlier { validators, problems: self.verdict(current)? })
            }
        };
        let case = Case::new((index, self.items.get(index)?), (attempt, number), worker, result);
        Ok(Case { recheck: Some(recheck), earlier, ..case })
    }
}
