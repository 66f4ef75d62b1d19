//! Hands an update to the live owner of a run, which then runs its items.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde::Serialize;
use tallyho_core::{
    ledger::{Owner, Run},
    model::{ChangeCounts, Checks, Refusal, event::TermKind},
    rundir::control::Ask,
};

use super::{
    CheckChanges, Work,
    asking::{self, Answer},
    needs::Needs,
    update::Updating,
};
use crate::{coordinator::TermPlan, intake::Changes};

/// How long an owner that takes no update, as it is about to end, is waited for.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Serialize)]
pub struct Handed {
    pub format: &'static str,
    pub update: ChangeCounts,
    pub owner: String,
    /// The command that follows the work.
    #[serde(skip)]
    pub status: String,
}

pub enum Handover {
    Done(Handed),
    /// Nobody owns the run, so the caller is to. These changes still fit it.
    Vacant(Box<Run>, Option<Box<Changes>>),
}

/// What else the command asks for.
pub struct Beside<'a> {
    pub work: &'a Work,
    pub checks: &'a CheckChanges,
    pub redoes: bool,
}

pub fn offer(beside: &Beside, updating: &Updating, mut run: Run) -> anyhow::Result<Handover> {
    let (deadline, mut known) = (Instant::now() + PATIENCE, None);
    while let Some(owner) = run.active_owner() {
        let mut changes = match known.take() {
            Some(changes) => changes,
            None => {
                check_only_items(beside, &run, &owner)?;
                Box::new(updating.changes(&run, false)?)
            }
        };
        match send(&run, &owner, &mut changes)? {
            Some(Answer::Denied(why)) if Instant::now() > deadline => {
                return Err(Refusal::new(format!("{owner} does not take the update: {why}"))
                    .hint("ask again when it has ended")
                    .into());
            }
            Some(Answer::Denied(_)) => thread::sleep(PAUSE),
            Some(Answer::Left) => {}
            Some(Answer::Granted(_)) | None => {
                let (update, status) = (changes.counts(), run.dir.command("status"));
                return Ok(Handover::Done(Handed {
                    format: "tallyho.update/1",
                    update,
                    owner: owner.to_string(),
                    status,
                }));
            }
        }
        let updates = run.ledger.growth.updates;
        run = Run::open(run.dir.given())?;
        known = Some(changes).filter(|_| run.ledger.growth.updates == updates);
    }
    Ok(Handover::Vacant(run.into(), known))
}

/// None if there is nothing to send.
fn send(run: &Run, owner: &Owner, changes: &mut Changes) -> anyhow::Result<Option<Answer>> {
    let Some((update, mut lines)) = changes.update(run)? else { return Ok(None) };
    Needs::default().add_lines(&mut lines, &run.ledger.settings)?;
    run.dir.store_chunk(update.chunk, lines).map_err(|error| Refusal::new(error.to_string()))?;
    Ok(Some(asking::ask(&run.dir, owner, Ask::Update(update.into()))?))
}

/// A term keeps its checks and settings to its end.
fn check_only_items(beside: &Beside, run: &Run, owner: &Owner) -> anyhow::Result<()> {
    let mut plan = TermPlan::continuing(run, TermKind::Resume);
    beside.work.apply(&mut plan, &run.spec.job)?;
    beside.checks.apply(&mut plan, false)?;
    let has_same_checks =
        Checks { origins: run.ledger.checks.origins.clone(), ..plan.checks } == run.ledger.checks;
    if beside.redoes || !has_same_checks {
        let what = if has_same_checks { "--redo" } else { "other checks" };
        let refusal = Refusal::new(format!(
            "{} is in use by {owner}, which can take an update but not {what}",
            run.dir.given().display()
        ));
        return Err(refusal
            .hint(format!("wait for it to end, or stop it with `{}`", run.dir.command("cancel")))
            .into());
    }
    if plan.settings != run.ledger.settings || plan.limit.is_some() {
        tracing::warn!("{owner} goes on with its own settings, not with those given here");
    }
    Ok(())
}
