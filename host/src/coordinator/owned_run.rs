//! A run that this process owns: whatever is recorded goes to the journal and into the ledger alike.

use std::path::Path;

use tallyho_core::{
    journal::{Claim, ClaimError, Syncer, Writer},
    ledger::{Ledger, Run, Summary, Witness},
    model::{
        AttemptId, Case, FrozenItem, ItemId, ItemIndex, Recheck, Refusal, Term, VERSION,
        event::{Attempted, Event, Identity, TermStart},
    },
    rundir::files,
};

use super::{Fatal, Finalize, Outrun, TermPlan, machine::Store, narration, superseded, unaccepted};

/// How a term left its run.
pub struct Conclusion {
    pub run: Run,
    pub summary: Summary,
    /// Why the summary is not in the run folder, if it is not.
    pub unsaved: Option<String>,
}

pub struct OwnedRun {
    pub run: Run,
    writer: Writer,
}

impl OwnedRun {
    /// Claims the next term, and marks the summary as incomplete.
    pub fn begin(mut run: Run, plan: &TermPlan) -> Result<Self, Fatal> {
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
            Err(ClaimError::Taken) if plan.shared_since.is_some() => {
                return Err(anyhow::Error::from(Outrun).into());
            }
            Err(error) => return Err(refuse(error.to_string()).into()),
        };
        if !claim.confirms(&folder, &run.reading) {
            run = Run::open_with(run.dir, Some(claim.term()), |_| ()).map_err(anyhow::Error::from)?;
        }
        let (writer, entry) = claim.begin(TermStart {
            kind: plan.kind,
            version: VERSION.into(),
            owner: Identity::current(),
            member: plan.membership.name.clone(),
            items: run.spec.items.sha256,
            job: run.job_sha256,
            seals: run.reading.last_seals(),
            damage: run.ledger.damage().collect(),
            checks: plan.checks.clone(),
            settings: plan.settings.clone(),
            limit: plan.limit,
            finalizes_partial: plan.finalize == Finalize::Partial,
        })?;
        run.ledger.apply(entry);
        let mut owned = Self { run, writer };
        owned.sync()?;
        owned.summary()?.write(&owned.run.dir)?;
        Ok(owned)
    }

    /// Only what has been flushed can be read again through [`Run`].
    pub fn flush(&mut self) -> Result<(), Fatal> {
        Ok(self.writer.flush()?)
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

impl Store for OwnedRun {
    fn term(&self) -> Term {
        self.writer.term()
    }

    fn ledger(&self) -> &Ledger {
        &self.run.ledger
    }

    fn record(&mut self, event: Event) -> Result<(), Fatal> {
        narration::tell(&event);
        Ok(self.run.apply(self.writer.append(event)?).map_err(anyhow::Error::from)?)
    }

    fn sync(&mut self) -> Result<(), Fatal> {
        self.flush()?;
        Ok(self.writer.syncer().sync()?)
    }

    fn item(&self, index: ItemIndex) -> Result<FrozenItem, Fatal> {
        Ok(self.run.items.get(index)?)
    }

    fn case(&mut self, index: ItemIndex, recheck: Recheck) -> Result<Option<Case>, Fatal> {
        self.flush()?;
        Ok(self
            .run
            .ledger
            .current(index)
            .map(|current| self.run.case(index, current, recheck))
            .transpose()?)
    }

    fn has_files(&self, place: &Path) -> bool {
        files::has_entries(&self.run.dir.join(place))
    }

    fn keep_files(&mut self, id: &ItemId, attempt: AttemptId, result: &mut Attempted) -> Result<(), Fatal> {
        let may_have_files = result.staging.is_some() || result.log.is_none();
        // Once there is a successor, these files are its to move.
        if may_have_files && self.syncer().is_deposed() {
            return Err(Fatal::Deposed);
        }
        Ok(unaccepted::keep(&self.run.dir, id, attempt, self.term(), result)?)
    }

    fn set_aside(&mut self, items: &[ItemIndex]) -> Result<(), Fatal> {
        superseded::set_aside(&self.run, items, self.term())?
            .into_iter()
            .try_for_each(|warning| self.report(warning))
    }

    fn command(&self, verb: &str) -> String {
        self.run.dir.command(verb)
    }
}
