//! The one fold over the journal. A live run, a resume and a report a year later all see a run through it.

mod checkpoint;
pub mod drift;
mod flights;
mod fold;
mod growth;
mod item;
mod nodes;
mod owner;
mod run;
mod slots;
pub mod summary;
mod updates;
mod whole;
mod witness;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use flights::{Flight, Flights};
pub use growth::Growth;
pub use item::{Checkpoint, Current, ItemState, Judgement, Standing};
pub use nodes::{NodeState, Used};
pub use owner::Owner;
pub use run::{Finished, Run};
pub use summary::Summary;
pub use whole::Whole;
pub use witness::Witness;

use crate::{
    model::{
        AttemptId, ChangeCounts, Checks, Code, Digest, ItemIndex, Problem, RunVerdict, Settings, SlotId,
        Stop, Term, Versions,
        event::{Damage, Finalized, Slot, Stream, TermKind, TermStart, Waiver},
    },
    rundir::Spec,
};

/// What the journal says so far. It holds states and places, never items or records.
pub struct Ledger {
    items_sha256: Digest,
    /// A segment that was written for other items, of which no event counts.
    foreign: Option<Term>,
    items: Vec<ItemState>,
    pub growth: Growth,
    /// Of the active items.
    pub counts: Counts,
    pub terms: BTreeMap<Term, TermState>,
    /// Those of the latest term.
    pub checks: Checks,
    pub settings: Settings,
    /// The last term that set out to judge everything anew. Earlier verdicts are out of date.
    verdicts_since: Term,
    pub slots: BTreeMap<(Term, SlotId), SlotState>,
    pub flights: Flights,
    pub checkpoints: BTreeMap<ItemIndex, Checkpoint>,
    /// Those that have not ended, by their first attempts.
    pub streams: BTreeMap<AttemptId, Stream>,
    /// What came to light about current outcomes after they were accepted.
    flags: BTreeMap<ItemIndex, Vec<Arc<Problem>>>,
    pub whole: Whole,
    /// With the hash of the faults that each is for.
    waivers: BTreeMap<ItemIndex, (Digest, Arc<Waiver>)>,
    /// These are not among `terms`.
    waiving_terms: BTreeSet<Term>,
    /// About the run as a whole, by the term that found them.
    pub problems: Vec<(Term, Problem)>,
    damage: BTreeMap<(Term, u64), Problem>,
    /// The damage that a resume knew of, and so made up for.
    noted: BTreeSet<(Term, u64)>,
    pub program: Versions,
    /// Every version of the program that made an outcome.
    versions: Vec<Digest>,
    kept_versions: BTreeSet<Digest>,
    pub results: Option<Finalized>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: u32,
    pub succeeded: u32,
    pub failed: u32,
    /// Outcomes with a verdict that is not out of date.
    pub judged: u32,
    /// Those whose verdict has a problem.
    pub with_problems: u32,
}

impl Counts {
    pub fn finished(self) -> u32 {
        self.succeeded + self.failed
    }

    pub fn pending(self) -> u32 {
        self.total - self.finished()
    }

    pub fn unjudged(self) -> u32 {
        self.finished() - self.judged
    }
}

pub struct TermState {
    pub start: TermStart,
    /// The times of its first line and of its last so far.
    pub began_at: i64,
    pub last_at: i64,
    /// How many outcomes it has accepted, and how many verdicts it has given.
    pub accepted: u32,
    pub verdicts: u32,
    pub open_slots: u32,
    /// The most that were open at once.
    pub most_slots: u32,
    /// By their names.
    pub nodes: BTreeMap<String, NodeState>,
    pub used: Used,
    /// What its updates did.
    pub changes: ChangeCounts,
    /// It has its final event.
    pub ended: bool,
    pub stop: Option<Stop>,
    /// As in that event.
    pub heir: Option<String>,
    pub is_open: bool,
}

pub struct SlotState {
    pub slot: Slot,
    /// What was wrong with it, if it gets no more work for that reason.
    pub closed: Option<String>,
    /// When its worker went, if that was before the end of its term.
    pub freed_at: Option<i64>,
    pub opened_at: i64,
    /// The job or machine that its node belongs to.
    pub member: String,
    /// Of the attempts that have ended on it.
    pub busy_sec: f64,
    pub outcomes: u32,
}

impl SlotState {
    pub fn is_open(&self) -> bool {
        self.closed.is_none() && self.freed_at.is_none()
    }

    /// The name of its node.
    pub fn node(&self) -> &str {
        self.slot.worker.rsplit_once('/').map_or("", |(node, _)| node)
    }
}

impl Ledger {
    pub fn new(spec: &Spec) -> Self {
        Self {
            items_sha256: spec.items.sha256,
            foreign: None,
            growth: Growth::new(&spec.items),
            items: vec![ItemState::default(); spec.items.count as usize],
            counts: Counts { total: spec.items.count, ..Counts::default() },
            terms: BTreeMap::new(),
            checks: spec.checks.clone(),
            settings: spec.settings.clone(),
            verdicts_since: Term::FIRST,
            slots: BTreeMap::new(),
            flights: Flights::default(),
            streams: BTreeMap::new(),
            checkpoints: BTreeMap::new(),
            flags: BTreeMap::new(),
            whole: Whole::default(),
            waivers: BTreeMap::new(),
            waiving_terms: BTreeSet::new(),
            problems: Vec::new(),
            damage: BTreeMap::new(),
            noted: BTreeSet::new(),
            program: Versions::default(),
            versions: Vec::new(),
            kept_versions: BTreeSet::new(),
            results: None,
        }
    }

    /// The items that the run has now, in their order.
    pub fn items(&self) -> impl Iterator<Item = (ItemIndex, &ItemState)> {
        self.places()
            .map(|(_, index, item)| (index, item))
            .filter(|(_, item)| item.standing == Standing::Active)
    }

    pub fn indices(&self) -> impl Iterator<Item = ItemIndex> {
        self.items().map(|(index, _)| index)
    }

    /// The items that have an outcome.
    pub fn outcomes(&self) -> impl Iterator<Item = (ItemIndex, &Current)> {
        self.items().filter_map(|(index, item)| Some((index, item.current.as_ref()?)))
    }

    pub fn item(&self, index: ItemIndex) -> Option<&ItemState> {
        self.items.get(index.get())
    }

    pub fn current(&self, index: ItemIndex) -> Option<&Current> {
        self.item(index)?.current.as_ref()
    }

    /// The verdict on an item's outcome, unless it is out of date.
    pub fn judgement(&self, index: ItemIndex) -> Option<Judgement> {
        self.current(index)?.verdict.filter(|verdict| verdict.place.term >= self.verdicts_since)
    }

    pub fn last_term(&self) -> Option<(Term, &TermState)> {
        self.terms.last_key_value().map(|(&term, state)| (term, state))
    }

    /// Whether the last term that has worked is `since` or a later one, and has left nothing for others to take up.
    pub fn is_over_since(&self, since: Term) -> bool {
        let last = self.terms.range(since..).rfind(|(_, term)| term.start.kind != TermKind::Audit);
        last.is_some_and(|(_, term)| term.ended && term.heir.is_none() && !term.is_open)
    }

    /// Whether the term `since` or a later one has opened a slot, and so has recorded all that it was asked for.
    pub fn has_worked_since(&self, since: Term) -> bool {
        self.slots.last_key_value().is_some_and(|(&(term, _), _)| term >= since)
    }

    pub fn is_open(&self, term: Term, slot: SlotId) -> bool {
        self.slots.get(&(term, slot)).is_some_and(SlotState::is_open)
    }

    pub fn slots_of(&self, term: Term) -> impl Iterator<Item = &SlotState> {
        self.slots.range((term, SlotId(0))..=(term, SlotId(u32::MAX))).map(|(_, state)| state)
    }

    pub fn damage(&self) -> impl Iterator<Item = Damage> {
        self.damage.iter().map(|(&(term, offset), problem)| Damage { term, offset, problem: problem.clone() })
    }

    pub fn flags(&self, index: ItemIndex) -> impl Iterator<Item = &Problem> {
        [&self.flags, &self.whole.findings]
            .into_iter()
            .filter_map(move |flags| flags.get(&index))
            .flatten()
            .map(Arc::as_ref)
    }

    /// Whether a validator of the whole run has yet to have its say, or broke when it tried.
    pub fn lacks_whole_verdict(&self) -> bool {
        let is_broken = |verdict: &RunVerdict| {
            verdict.problems.iter().any(|problem| problem.code != Code::ValidatorFinding)
        };
        !self.checks.of_whole_run.is_empty() && self.whole.verdict.as_ref().is_none_or(is_broken)
    }

    /// It may have lapsed.
    pub fn has_waiver(&self, index: ItemIndex) -> bool {
        self.waivers.contains_key(&index)
    }

    /// Whether a check has found a problem with an item's outcome.
    pub fn has_errors(&self, index: ItemIndex) -> bool {
        self.judgement(index).is_some_and(|verdict| verdict.has_errors)
            || self.flags(index).any(Problem::is_error)
    }

    fn version_of(&self, current: &Current) -> Option<Digest> {
        self.versions.get(current.version? as usize).copied()
    }

    /// The version of the program that made an outcome, if that is not the present one.
    pub fn stale_version(&self, current: &Current, present: Option<Digest>) -> Option<Digest> {
        let version = self.version_of(current)?;
        present.is_some_and(|present| present != version).then_some(version)
    }

    /// Whether the user has accepted the outcomes of an earlier version of the program.
    pub fn is_kept(&self, version: Digest) -> bool {
        self.kept_versions.contains(&version)
    }

    /// What is wrong with the run as a whole. What has since been made up for is a warning.
    pub fn run_problems(&self) -> Vec<Problem> {
        let whole = self.counts.pending() == 0;
        let damage = self.damage.iter().map(|(place, problem)| {
            if whole && self.noted.contains(place) {
                Problem::warning(
                    problem.code,
                    format!("{}; every item has an outcome again", problem.message),
                )
            } else {
                problem.clone()
            }
        });
        let last = self.last_term().map(|(term, _)| term);
        // What an audit found, the next one finds again if it is still so. Split batches cost only their own term.
        let is_audit = |term| self.terms.get(term).is_some_and(|state| state.start.kind == TermKind::Audit);
        let standing = self.problems.iter().filter(|(term, problem)| {
            Some(*term) >= last || !(is_audit(term) || problem.code == Code::BatchSplit)
        });
        let reported = standing.map(|(term, problem)| {
            if Some(*term) >= last {
                problem.clone()
            } else {
                Problem::warning(problem.code, format!("in term {term}: {}", problem.message))
            }
        });
        let found = self.whole.verdict.iter().flat_map(|verdict| verdict.problems.clone());
        damage.chain(reported).chain(found).collect()
    }
}
