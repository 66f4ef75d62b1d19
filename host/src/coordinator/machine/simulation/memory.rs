//! A run in memory: the real ledger, over a journal that a crash can shorten.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use tallyho_core::{
    journal::{Entry, Place},
    ledger::Ledger,
    model::{
        AttemptId, Case, Digest, FrozenItem, ItemId, ItemIndex, Object, Recheck, Term,
        event::{Attempted, Event, Fate, Identity, TermKind, TermStart},
    },
    rundir::Spec,
};

use crate::coordinator::{Fatal, machine::Store};

pub struct Memory {
    pub spec: Spec,
    pub journal: Vec<Entry>,
    /// How much of the journal a crash would leave at least.
    pub synced: usize,
    pub ledger: Ledger,
    term: Term,
    /// An account that is kept apart from the ledger's: the line of each item's outcome, and which attempts are over.
    pub outcomes: BTreeMap<ItemIndex, usize>,
    pub is_over: BTreeMap<AttemptId, bool>,
    /// Likewise: the latest item at each place, the place of each item, and the items that are gone.
    pub holders: BTreeMap<ItemIndex, ItemIndex>,
    places: BTreeMap<ItemIndex, ItemIndex>,
    pub retired: BTreeSet<ItemIndex>,
}

impl Memory {
    pub fn new(spec: Spec) -> Self {
        let (ledger, (journal, synced, outcomes, is_over)) = (Ledger::new(&spec), Default::default());
        let holders =
            BTreeMap::from_iter((0..spec.items.count).map(|index| (ItemIndex(index), ItemIndex(index))));
        let (places, retired) = (holders.clone(), BTreeSet::new());
        Self { spec, journal, synced, ledger, term: Term(0), outcomes, is_over, holders, places, retired }
    }

    /// Reads the first so many lines again, and begins the next term.
    pub fn take_over(&mut self, lines: usize) {
        let earlier = std::mem::replace(self, Self::new(self.spec.clone()));
        earlier.journal.into_iter().take(lines).for_each(|entry| self.add(entry.place.term, entry.event));
        self.term = earlier.term.next();
        let start = TermStart {
            kind: TermKind::Resume,
            version: String::new(),
            owner: Identity { host: String::new(), pid: 0, space: String::new(), started: 0 },
            items: self.spec.items.sha256,
            job: Digest::of(b""),
            seals: Vec::new(),
            damage: Vec::new(),
            checks: self.spec.checks.clone(),
            settings: self.spec.settings.clone(),
            limit: None,
            member: String::new(),
            finalizes_partial: false,
        };
        self.add(self.term, Event::Term(Box::new(start)));
        self.synced = self.journal.len();
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.journal.iter().map(|entry| &entry.event)
    }

    fn add(&mut self, term: Term, event: Event) {
        match &event {
            Event::Started(started) => {
                assert!(!started.alone || self.ledger.flights.is_empty(), "a suspect has company");
                self.begin(started.item, started.attempt);
            }
            Event::Queued { first, items, .. } => {
                items.iter().zip(first.onwards()).for_each(|(&item, attempt)| self.begin(item, attempt));
            }
            Event::Withdrawn { attempts, .. } => attempts.iter().for_each(|&attempt| self.end(attempt)),
            Event::Ended(ended) => {
                self.end(ended.attempt);
                if ended.fate == Fate::Accepted {
                    assert!(!self.retired.contains(&ended.item), "a retired item has an outcome");
                    let earlier = self.outcomes.insert(ended.item, self.journal.len());
                    assert_eq!(earlier, None, "an item has two outcomes");
                }
            }
            Event::Reopened { items, .. } => self.outcomes.retain(|item, _| !items.contains(item)),
            Event::Updated(update) => {
                self.retired
                    .extend(update.places.iter().chain(&update.retired).map(|place| self.holders[place]));
                self.outcomes.retain(|item, _| !self.retired.contains(item));
                for (at, item) in update.chunk.indices().enumerate() {
                    let place = update.places.get(at).copied().unwrap_or(item);
                    self.holders.insert(place, item);
                    self.places.insert(item, place);
                }
            }
            _ => {}
        }
        let entry =
            Entry { place: Place { term, offset: self.journal.len() as u64, length: 1 }, at: 0, event };
        self.journal.push(entry.clone());
        self.ledger.apply(entry);
    }

    fn begin(&mut self, item: ItemIndex, attempt: AttemptId) {
        assert!(!self.outcomes.contains_key(&item), "an accepted item was started again");
        assert!(!self.retired.contains(&item), "a retired item was started");
        let mut others = self.ledger.flights.all().map(|flight| flight.started);
        assert!(
            others.all(|other| self.places[&other.item] != self.places[&item] && !other.alone),
            "an attempt may not have company"
        );
        assert_eq!(self.is_over.insert(attempt, false), None, "an attempt was given out twice");
    }

    fn end(&mut self, attempt: AttemptId) {
        assert_eq!(self.is_over.insert(attempt, true), Some(false), "an attempt has two ends");
    }
}

impl Store for Memory {
    fn term(&self) -> Term {
        self.term
    }

    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn record(&mut self, event: Event) -> Result<(), Fatal> {
        self.add(self.term, event);
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Fatal> {
        self.synced = self.journal.len();
        Ok(())
    }

    fn item(&self, index: ItemIndex) -> Result<FrozenItem, Fatal> {
        let id = ItemId::numbered(self.places[&index].0.into());
        Ok(FrozenItem {
            id,
            weight: 1.0,
            fields: (&Object::new()).into(),
            needs: Object::new(),
            inputs: Vec::new(),
            fault: None,
        })
    }

    fn case(&mut self, index: ItemIndex, _: Recheck) -> Result<Option<Case>, Fatal> {
        let (item, current) = ((index, self.item(index)?), self.ledger.current(index));
        Ok(current.map(|current| Case::new(item, (current.attempt, 1), String::new(), Attempted::default())))
    }

    fn has_files(&self, _: &Path) -> bool {
        false
    }

    fn keep_files(&mut self, _: &ItemId, _: AttemptId, _: &mut Attempted) -> Result<(), Fatal> {
        Ok(())
    }

    fn set_aside(&mut self, items: &[ItemIndex]) -> Result<(), Fatal> {
        assert!(
            items.iter().all(|item| self.retired.contains(item)) && self.synced == self.journal.len(),
            "files were moved before their update was safe"
        );
        let is_rerun = |item| self.outcomes.contains_key(&self.holders[&self.places[item]]);
        assert!(!items.iter().any(is_rerun), "the files of a successor were moved");
        Ok(())
    }

    fn command(&self, verb: &str) -> String {
        verb.to_owned()
    }
}
