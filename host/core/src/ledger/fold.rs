//! How each event changes the ledger.

use std::{collections::BTreeMap, sync::Arc};

use super::{Current, Flight, ItemState, Judgement, Ledger, Standing, TermState, Used, Whole};
use crate::{
    journal::{Entry, Place},
    model::{
        AttemptId, ChangeCounts, Charges, Code, Device, ItemIndex, Problem, SlotId, Update,
        event::{Damage, Ended, Event, Fate, Started, TermKind, TermStart, Verdict},
    },
};

impl Ledger {
    /// Folds in one entry. No entry is trusted to make sense: the journal may be damaged.
    pub fn apply(&mut self, Entry { place, at, event }: Entry) {
        let term = place.term;
        if self.foreign == Some(term) {
            return;
        }
        if let Some(state) = self.terms.get_mut(&term) {
            state.last_at = at;
            state.count(&event, !self.flights.is_empty());
        }
        match event {
            Event::Term(start) => self.begin_term(*start, place, at),
            Event::Slot(slot) => self.open_slot(slot, place, at),
            Event::SlotFreed { slot } => self.free_slot(term, slot, at),
            Event::SlotClosed { slot, reason } => self.close_slot(term, slot, reason),
            Event::Started(started) => self.start(Flight { started, at, is_queued: false }, place),
            Event::Queued { slot, first, items } => {
                for (item, attempt) in items.into_iter().zip(first.onwards()) {
                    let number = self.item(item).map_or(0, |state| state.attempts).saturating_add(1);
                    let started = Started::queued(item, attempt, number, slot);
                    self.start(Flight { started, at, is_queued: true }, place);
                }
            }
            Event::Withdrawn { slot, attempts } => {
                attempts.into_iter().for_each(|attempt| self.withdraw(slot, attempt, at));
            }
            Event::Ended(ended) => self.end(&ended, place, at),
            Event::Refunded(charges) => charges.into_iter().for_each(|(item, fate)| self.refund(item, fate)),
            Event::Verdict(verdict) => self.judge(&verdict, place),
            Event::Flagged { attempts, problem } => self.flag(&attempts, &Arc::new(problem)),
            Event::RunFindings(findings) => self.whole.coming.extend(findings),
            Event::RunJudged(verdict) => self.whole.judge(*verdict),
            Event::Waived { items, waiver } => {
                let waiver = Arc::new(waiver);
                self.waivers
                    .extend(items.into_iter().map(|(item, faults)| (item, (faults, Arc::clone(&waiver)))));
            }
            Event::Unwaived(items) => items.iter().for_each(|item| drop(self.waivers.remove(item))),
            Event::Stream(stream) => drop(self.streams.insert(stream.since, stream)),
            Event::StreamEnded { since } => drop(self.streams.remove(&since)),
            Event::Reopened { items, .. } => items.into_iter().for_each(|index| self.reopen(index)),
            Event::Updated(update) => self.admit(*update, place),
            Event::SetAside {} => self.growth.leaving.retain(|&item| self.flights.has_item(item)),
            Event::KeptSource(version) => self.growth.kept_source = Some(version),
            Event::Program(now) => self.program.push(now),
            Event::Written(names) => self.program.written.extend(names),
            Event::KeptStale(versions) => self.kept_versions.extend(versions),
            Event::Problem(problem) => self.problems.push((term, problem)),
            Event::Finalized(finalized) => self.results = Some(finalized),
            Event::End { stop, heir, is_open } => {
                if let Some(state) = self.terms.get_mut(&term) {
                    (state.ended, state.stop, state.heir, state.is_open) = (true, stop, heir, is_open);
                }
            }
            Event::Node { .. }
            | Event::NodeLeft { .. }
            | Event::Load(_)
            | Event::Refused { .. }
            | Event::Capture(_)
            | Event::CaptureEnded { .. }
            | Event::CaptureRefused { .. } => {}
        }
    }

    fn begin_term(&mut self, mut start: TermStart, place: Place, at: i64) {
        if start.items != self.items_sha256 {
            self.foreign = Some(place.term);
            return self.disagree(
                place,
                Code::ItemUnexpected,
                "this segment was written for other items".into(),
            );
        }
        // Every header repeats these two, and the fold needs them once.
        start.seals = Vec::new();
        let mut judges_anew = start.kind == TermKind::Audit || start.checks != self.checks;
        for damage in std::mem::take(&mut start.damage) {
            if start.kind == TermKind::Resume {
                // The lost lines may have superseded any outcome, and replaced its files.
                judges_anew |= self.noted.insert((damage.term, damage.offset));
            }
            self.add_damage(damage);
        }
        if start.kind == TermKind::Waive {
            self.waiving_terms.insert(place.term);
            return;
        }
        self.whole.coming.clear();
        if judges_anew {
            self.whole = Whole::default();
            (self.checks, self.verdicts_since) = (start.checks.clone(), place.term);
            (self.counts.judged, self.counts.with_problems) = (0, 0);
        }
        self.settings = start.settings.clone();
        self.terms.insert(
            place.term,
            TermState {
                start,
                began_at: at,
                last_at: at,
                accepted: 0,
                verdicts: 0,
                open_slots: 0,
                most_slots: 0,
                nodes: BTreeMap::new(),
                used: Used::default(),
                changes: ChangeCounts::default(),
                ended: false,
                stop: None,
                heir: None,
                is_open: false,
            },
        );
    }

    fn admit(&mut self, update: Update, place: Place) {
        let Some(counts) = self.update(update) else {
            return self.disagree(
                place,
                Code::ItemUnexpected,
                "its update does not fit the items, and is ignored".into(),
            );
        };
        if let Some(TermState { changes, .. }) = self.terms.get_mut(&place.term) {
            changes.added += counts.added;
            changes.changed += counts.changed;
            changes.retired += counts.retired;
        }
    }

    fn start(&mut self, flight: Flight, place: Place) {
        let started = flight.started;
        let Some(item) =
            self.items.get_mut(started.item.get()).filter(|item| item.standing != Standing::Unknown)
        else {
            return self.unexpected(started.item, place);
        };
        item.attempts = item.attempts.max(started.number);
        if !started.resumes {
            self.checkpoints.remove(&started.item);
        }
        self.flights.add(flight);
    }

    fn withdraw(&mut self, slot: SlotId, attempt: AttemptId, at: i64) {
        if let Some(Flight { started, .. }) = self.flights.remove(slot, attempt, at, None)
            && let Some(item) = self.items.get_mut(started.item.get())
        {
            item.attempts = started.number.saturating_sub(1);
        }
    }

    fn refund(&mut self, index: ItemIndex, fate: Fate) {
        let Some(ItemState { charges, .. }) = self.items.get_mut(index.get()) else { return };
        match fate {
            Fate::Retried => charges.retries = charges.retries.saturating_sub(1),
            Fate::Lost => charges.losses = charges.losses.saturating_sub(1),
            Fate::Accepted | Fate::Interrupted | Fate::Orphaned => {}
        }
    }

    fn end(&mut self, ended: &Ended, place: Place, at: i64) {
        let flight =
            self.flights.remove(ended.slot, ended.attempt, at, ended.result.log.map(|range| range.1));
        if let Some(slot) = self.slots.get_mut(&(place.term, ended.slot)) {
            slot.busy_sec += ended.result.wall_sec;
            slot.outcomes = slot.outcomes.saturating_add(u32::from(ended.fate == Fate::Accepted));
        }
        let alone = flight.is_some_and(|flight| flight.started.alone);
        let version = self.version_behind(ended).map(|digest| {
            self.versions.iter().rposition(|&known| known == digest).unwrap_or_else(|| {
                self.versions.push(digest);
                self.versions.len() - 1
            }) as u32
        });
        let Some(item) = self.items.get_mut(ended.item.get()) else {
            return self.unexpected(ended.item, place);
        };
        if item.standing != Standing::Active {
            return;
        }
        (item.attempts, item.is_redo) =
            (item.attempts.max(ended.number), item.is_redo && ended.result.log.is_none());
        item.was_cut_off = ended.result.log.is_none();
        match ended.fate {
            Fate::Accepted => self.accept(ended, place, version),
            Fate::Retried => item.charges.retries = item.charges.retries.saturating_add(1),
            Fate::Orphaned if !alone => {
                item.charges.unclean_ends = item.charges.unclean_ends.saturating_add(1)
            }
            Fate::Lost | Fate::Orphaned => item.charges.losses = item.charges.losses.saturating_add(1),
            Fate::Interrupted => {}
        }
        self.note_checkpoint(ended, place, version);
    }

    fn accept(&mut self, ended: &Ended, place: Place, version: Option<u32>) {
        if let Some(earlier) = self.current(ended.item) {
            // The event that reopened the item may be among the damaged lines.
            let reopened = earlier.attempt < ended.attempt && !self.damage.is_empty();
            if !reopened {
                let message =
                    format!("the item {:?} has a second outcome, which is ignored", ended.id.as_str());
                return self.disagree(place, Code::ItemDuplicate, message);
            }
            self.reopen(ended.item);
        }
        let planned = self.slots.get(&(ended.attempt.0, ended.slot)).map(|state| &state.slot.devices);
        let found = &ended.result.devices;
        if !found.is_empty() && planned.is_some_and(|planned| !Device::same(planned, found)) {
            let message = format!("the item {:?} did not run on its slot's devices", ended.id.as_str());
            self.disagree(place, Code::DeviceMismatch, message);
        }
        let current = Current::of(ended, place, version);
        *if current.succeeded { &mut self.counts.succeeded } else { &mut self.counts.failed } += 1;
        self.items[ended.item.get()].current = Some(current);
        (self.results, self.whole.verdict) = (None, None);
    }

    fn judge(&mut self, verdict: &Verdict, place: Place) {
        let judgement = Judgement::of(&verdict.problems, place);
        for (item, attempt) in verdict.outcomes() {
            if self.current(item).is_none_or(|current| current.attempt != attempt) {
                continue;
            }
            self.uncount_verdict(item);
            self.counts.judged += 1;
            self.counts.with_problems += u32::from(judgement.has_errors);
            if let Some(current) = &mut self.items[item.get()].current {
                current.verdict = Some(judgement);
            }
        }
    }

    fn flag(&mut self, attempts: &[(ItemIndex, AttemptId)], problem: &Arc<Problem>) {
        for &(item, attempt) in attempts {
            if self.current(item).is_some_and(|current| current.attempt == attempt) {
                let flags = self.flags.entry(item).or_default();
                if !flags.contains(problem) {
                    flags.push(Arc::clone(problem));
                }
            }
        }
    }

    pub(super) fn reopen(&mut self, index: ItemIndex) {
        self.flags.remove(&index);
        self.whole.findings.remove(&index);
        self.waivers.remove(&index);
        self.uncount_verdict(index);
        let Some(item) = self.items.get_mut(index.get()) else { return };
        if let Some(current) = item.current {
            *if current.succeeded { &mut self.counts.succeeded } else { &mut self.counts.failed } -= 1;
        }
        let is_redo = item.current.map_or(item.is_redo, |current| current.succeeded);
        *item =
            ItemState { charges: Charges::default(), is_redo, was_cut_off: false, current: None, ..*item };
        (self.results, self.whole.verdict) = (None, None);
    }

    fn uncount_verdict(&mut self, index: ItemIndex) {
        if let Some(judgement) = self.judgement(index) {
            self.counts.judged -= 1;
            self.counts.with_problems -= u32::from(judgement.has_errors);
        }
    }

    fn unexpected(&mut self, index: ItemIndex, place: Place) {
        let message = format!("it speaks of item {}, and there are {}", index.get() + 1, self.items.len());
        self.disagree(place, Code::ItemUnexpected, message);
    }

    pub(super) fn disagree(&mut self, Place { term, offset, .. }: Place, code: Code, message: String) {
        let problem =
            Problem::error(code, format!("journal/{:04}.jsonl at byte {offset}: {message}", term.0));
        // One past the start of the line, where no damage to the line before can be.
        self.add_damage(Damage { term, offset: offset + 1, problem });
    }

    pub fn add_damage(&mut self, Damage { term, offset, problem }: Damage) {
        /// Every later term's first line lists it all.
        const LIMIT: usize = 1000;
        if self.damage.len() < LIMIT {
            self.damage.entry((term, offset)).or_insert(problem);
        }
    }
}

impl TermState {
    fn count(&mut self, event: &Event, is_at_work: bool) {
        match event {
            Event::Ended(ended) if ended.fate == Fate::Accepted => {
                self.accepted += 1;
                if ended.result.error.is_none() {
                    self.used.add(&ended.result);
                }
            }
            Event::Verdict(verdict) => self.verdicts += 1 + verdict.also.len() as u32,
            Event::Node { host, member, facts, budget } => {
                let node = self.nodes.entry(host.clone()).or_default();
                (node.facts, node.budget, node.member, node.has_left) =
                    (facts.clone(), *budget, member.clone(), false);
            }
            Event::NodeLeft { host } => {
                if let Some(node) = self.nodes.get_mut(host) {
                    (node.has_left, node.load) = (true, None);
                }
            }
            Event::Load(load) => {
                if is_at_work {
                    self.used.watch(load);
                }
                self.nodes.entry(load.host.clone()).or_default().load = Some(load.clone());
            }
            _ => {}
        }
    }
}
