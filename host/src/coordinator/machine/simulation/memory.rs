//! A run in memory: the real ledger, over a journal that a crash can shorten.

use std::{collections::BTreeMap, path::Path};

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
}

impl Memory {
    pub fn new(spec: Spec) -> Self {
        let (ledger, (journal, synced, outcomes, is_over)) = (Ledger::new(&spec), Default::default());
        Self { spec, journal, synced, ledger, term: Term(0), outcomes, is_over }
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
                    let earlier = self.outcomes.insert(ended.item, self.journal.len());
                    assert_eq!(earlier, None, "an item has two outcomes");
                }
            }
            Event::Reopened { items, .. } => self.outcomes.retain(|item, _| !items.contains(item)),
            _ => {}
        }
        let entry =
            Entry { place: Place { term, offset: self.journal.len() as u64, length: 1 }, at: 0, event };
        self.journal.push(entry.clone());
        self.ledger.apply(entry);
    }

    fn begin(&mut self, item: ItemIndex, attempt: AttemptId) {
        assert!(!self.outcomes.contains_key(&item), "an accepted item was started again");
        let mut others = self.ledger.flights.all().map(|flight| flight.started);
        assert!(others.all(|other| other.item != item && !other.alone), "an attempt may not have company");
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
        let id = ItemId::new(index.0.to_string()).unwrap();
        Ok(FrozenItem { id, weight: 1.0, fields: (&Object::new()).into(), inputs: Vec::new(), fault: None })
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

    fn command(&self, verb: &str) -> String {
        verb.to_owned()
    }
}
