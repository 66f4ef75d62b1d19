//! `--update`: works out what brings a run in line with its source.

use tallyho_core::{
    ledger::Run,
    model::{Listing, Refusal, text},
    rundir::Stamps,
};

use crate::intake::{self, Changes, OnBadInput, Request, manifest::Source};

#[derive(Clone, Debug, Default)]
pub struct Updating {
    /// In place of the one that the run remembers.
    pub source: Option<Source>,
    pub on_bad_input: Option<OnBadInput>,
    /// It may retire most of the run.
    pub is_confirmed: bool,
}

impl Updating {
    pub fn changes(&self, run: &Run, is_dry_run: bool) -> anyhow::Result<Changes> {
        let request = Request { every_fault: is_dry_run, ..self.request(run)? };
        let intake = intake::again(run, &request)?;
        intake.notes.iter().for_each(|note| tracing::warn!("{note}"));
        if let Some(Listing::Run { dir, .. }) = intake.source.as_ref().map(|source| &source.listing)
            && request.cwd.join(dir).canonicalize().ok() == run.dir.root().canonicalize().ok()
        {
            return Err(Refusal::new("a run cannot take its items from itself")
                .hint("give the next stage an --out of its own")
                .into());
        }
        if intake.items.is_empty() {
            return Err(request.source.refusal(request.source.emptiness(&request.cwd)?).into());
        }
        let changes = Changes::between(run, intake, Some(Stamps::default()))?;
        match check_retirements(run, &changes) {
            Err(refusal) if !self.is_confirmed && is_dry_run => {
                tracing::warn!("{refusal}, which needs --yes")
            }
            Err(refusal) if !self.is_confirmed => return Err(refusal.into()),
            _ => {}
        }
        Ok(changes)
    }

    fn request(&self, run: &Run) -> Result<Request, Refusal> {
        let stored = Request::of(run)?;
        let on_bad_input = self.on_bad_input.or(stored.as_ref().map(|stored| stored.on_bad_input));
        let Some(request) = self.source.clone().map(Request::new).or(stored) else {
            let (origin, resume) = (&run.ledger.growth.origin, run.dir.command("resume"));
            return Err(Refusal::new(format!(
                "the run does not know how to read its source again: {origin}"
            ))
            .hint(format!(
                "name it: `{resume} --update MANIFEST`, or give --glob, --range, --grid or --from"
            )));
        };
        Ok(Request { on_bad_input: on_bad_input.unwrap_or_default(), ..request })
    }
}

/// A source that has lost most of its entries is more often broken than meant.
pub fn check_retirements(run: &Run, changes: &Changes) -> Result<(), Refusal> {
    let (retired, counts) = (changes.counts().retired, run.ledger.counts);
    if retired <= counts.total / 2 || run.ledger.places().all(|(.., item)| item.attempts == 0) {
        return Ok(());
    }
    let (origin, all) = (&changes.origin, text::count(counts.total, "item"));
    let doubt = match changes.source.as_ref().map(|source| &source.listing) {
        Some(Listing::Run { .. }) => "has that run yet to be finished or mended?",
        _ => "is a mount missing, or the file cut short?",
    };
    Err(Refusal::new(format!(
        "{origin} no longer lists {retired} of the run's {all}, and the update would retire them"
    ))
    .hint(format!("{doubt} --dry-run lists the changes, and --update --yes confirms them")))
}
