//! A run that this process owns: whatever is recorded goes to the journal and into the ledger alike.

use super::{Conclusion, Fatal, Plan, narration, remains};
use crate::{
    journal::{Claim, ClaimError, Syncer, Writer},
    ledger::{Run, Summary, summary::Witness},
    model::{
        AttemptId, Code, ItemError, Problem, Refusal, SlotId, Term, VERSION,
        event::{Attempted, Ended, Event, Fate, Identity, TermStart},
    },
};

/// Keeps a line short, so that damage to one costs little.
pub const ITEMS_A_LINE: usize = 10_000;

pub struct Book {
    pub run: Run,
    writer: Writer,
}

/// What is known of how an attempt ended.
#[derive(Clone)]
pub enum Evidence {
    Reported(Box<Attempted>),
    /// Nobody saw its end.
    Unseen(ItemError),
}

impl Book {
    /// Claims the next term, and marks the summary as incomplete.
    pub fn begin(mut run: Run, plan: &Plan) -> Result<Self, Fatal> {
        let refuse = |cause: String| {
            anyhow::Error::from(Refusal::new(format!(
                "cannot take over {}: {cause}",
                run.dir.given().display()
            )))
        };
        let folder = run.dir.journal();
        let stored = plan.components.iter().try_for_each(|bytes| run.dir.store_component(bytes));
        let claim = match stored.map_err(ClaimError::File).and_then(|()| Claim::new(&folder, &run.reading)) {
            Ok(claim) => claim,
            Err(ClaimError::File(error)) if error.is_full() => return Err(error.into()),
            Err(error) => return Err(refuse(error.to_string()).into()),
        };
        if !claim.confirms(&folder, &run.reading) {
            run = Run::open_with(run.dir, Some(claim.term()), |_| ()).map_err(anyhow::Error::from)?;
        }
        let (writer, entry) = claim.begin(TermStart {
            kind: plan.kind,
            version: VERSION.into(),
            owner: Identity::current(),
            items: run.spec.items.sha256,
            job: run.job_sha256,
            seals: run.reading.seals.clone(),
            damage: run.ledger.damage().collect(),
            checks: plan.checks.clone(),
            settings: plan.settings.clone(),
            limit: plan.limit,
        })?;
        run.ledger.apply(entry);
        let mut book = Self { run, writer };
        book.sync()?;
        book.summary()?.write(&book.run.dir)?;
        Ok(book)
    }

    pub fn term(&self) -> Term {
        self.writer.term()
    }

    pub fn record(&mut self, event: Event) -> Result<(), Fatal> {
        narration::tell(&event);
        self.run.ledger.apply(self.writer.append(event)?);
        Ok(())
    }

    /// Records a problem of the run as a whole, and tells the user at once.
    pub fn report(&mut self, problem: Problem) -> Result<(), Fatal> {
        tracing::warn!("{}: {}", problem.code, problem.message);
        self.record(Event::Problem(problem))
    }

    /// Lays a problem on the outcomes that a slot made from the `first` attempt to the `last`.
    pub fn doubt(
        &mut self,
        slot: SlotId,
        attempts: Option<(AttemptId, AttemptId)>,
        problem: Problem,
    ) -> Result<(), Fatal> {
        let Some((first, last)) = attempts else { return self.report(problem) };
        self.flush()?;
        let mut doubted = Vec::new();
        for (item, current) in self.run.ledger.outcomes() {
            if current.succeeded
                && (first..=last).contains(&current.attempt)
                && self.run.ended(current)?.slot == slot
            {
                doubted.push((item, current.attempt));
            }
        }
        doubted.chunks(ITEMS_A_LINE).try_for_each(|attempts| {
            self.record(Event::Flagged { attempts: attempts.to_vec(), problem: problem.clone() })
        })
    }

    /// Unless its end `is_orderly`, the stream's attempts up to `last` may have lost their results.
    pub fn end_stream(&mut self, since: AttemptId, last: AttemptId, is_orderly: bool) -> Result<(), Fatal> {
        self.flush()?;
        if let Some(stream) = self.run.ledger.streams.get(&since).filter(|_| !is_orderly) {
            let message = format!(
                "the program died later with {} open, so what this item wrote there may be lost",
                stream.file
            );
            self.doubt(stream.slot, Some((since, last)), Problem::error(Code::ResidentFailed, message))?;
        }
        self.record(Event::StreamEnded { since })
    }

    /// For when no worker is left, and nobody has seen these streams end.
    pub fn end_all_streams(&mut self) -> Result<(), Fatal> {
        self.flush()?;
        let open = Vec::from_iter(self.run.ledger.streams.keys().copied());
        open.into_iter().try_for_each(|since| self.end_stream(since, AttemptId(since.0, u32::MAX), false))
    }

    /// Records the end of a running attempt.
    pub fn end_attempt(&mut self, attempt: AttemptId, fate: Fate, evidence: Evidence) -> Result<(), Fatal> {
        let ledger = &self.run.ledger;
        let Some(&(started, at)) = ledger.running.get(&attempt) else { return Ok(()) };
        let slot = ledger.slots.get(&(attempt.0, started.slot)).map(|state| &state.slot);
        let mut result = match evidence {
            Evidence::Reported(result) => *result,
            Evidence::Unseen(error) => Attempted {
                devices: slot.map(|slot| slot.devices.clone()).unwrap_or_default(),
                started_at: jiff::Timestamp::from_microsecond(at).unwrap_or_default(),
                error: Some(error),
                ..Attempted::default()
            },
        };
        let (id, worker) = (self.run.items.get(started.item)?.id, slot.map(|slot| slot.worker.clone()));
        if fate != Fate::Accepted || result.error.is_some() {
            // Once there is a successor, these files are its to move.
            if self.syncer().is_deposed() {
                return Err(Fatal::Deposed);
            }
            remains::keep(&self.run.dir, &id, attempt, self.term(), &mut result)?;
        }
        let (item, number, slot, worker) =
            (started.item, started.number, started.slot, worker.unwrap_or_default());
        self.record(Event::Ended(Box::new(Ended { item, id, attempt, number, slot, worker, fate, result })))
    }

    /// Only what has been flushed can be read again through [`Run`].
    pub fn flush(&mut self) -> Result<(), Fatal> {
        Ok(self.writer.flush()?)
    }

    /// Makes all that was recorded part of the run for good.
    pub fn sync(&mut self) -> Result<(), Fatal> {
        self.flush()?;
        Ok(self.writer.syncer().sync()?)
    }

    pub fn syncer(&self) -> &Syncer {
        self.writer.syncer()
    }

    pub fn summary(&self) -> anyhow::Result<Summary> {
        Summary::up_to(&self.run, Some(Witness { term: self.term(), last: self.writer.last() }))
    }

    /// Stores the summary of a term that has ended.
    pub fn conclude(self) -> anyhow::Result<Conclusion> {
        let mut summary = self.summary()?;
        let unsaved = if self.syncer().is_deposed() {
            Some(Fatal::Deposed.to_string())
        } else {
            summary.write(&self.run.dir).err().map(|error| {
                let message = error.to_string();
                summary.stop(error.into());
                message
            })
        };
        Ok(Conclusion { run: self.run, summary, unsaved })
    }
}
