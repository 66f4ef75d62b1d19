//! The coordinator: owns a run for one term. It orders all events, and alone writes the journal.

mod agents;
mod chores;
mod concluding;
mod fatal;
mod finalize;
mod machine;
mod narration;
mod owned_run;
mod plan;
mod recovery;
mod remains;
mod shell;
mod signals;
mod succession;
mod superseded;
mod unaccepted;
mod version;
mod whole_run;

pub use fatal::{Fatal, Outrun};
pub use machine::Membership;
use machine::Store;
pub use owned_run::Conclusion;
use owned_run::OwnedRun;
pub use plan::{Finalize, TermPlan};
use shell::Driven;
pub use signals::Signals;
pub use succession::Succession;
use tallyho_core::{
    ledger::{Run, Summary},
    model::{
        Refusal, Stop, StopReason,
        event::{Event, TermKind},
    },
};

use crate::launch::Launcher;

/// Refuses a run that somebody else is working on. Taking over needs proof of death or an expired lease.
pub fn check_vacant(run: &Run) -> Result<(), Refusal> {
    let owner = run.heir().map(str::to_owned).or_else(|| Some(run.active_owner()?.to_string()));
    owner.map_or(Ok(()), |owner| {
        Err(Refusal::new(format!("{} is in use: its owner is {owner}", run.dir.given().display())).hint(
            format!(
                "wait for it to end, stop it with `{}`, or help it with `{}`",
                run.dir.command("cancel"),
                run.dir.command("join")
            ),
        ))
    })
}

/// Takes a vacant run for a term that only records these `events` about waivers.
pub fn waive(run: Run, events: Vec<Event>) -> anyhow::Result<Conclusion> {
    let plan = TermPlan::continuing(&run, TermKind::Waive);
    let record = || {
        let mut owned = OwnedRun::begin(run, &plan)?;
        events
            .into_iter()
            .chain([Event::End { stop: None, heir: None, is_open: false }])
            .try_for_each(|event| owned.record(event))?;
        owned.sync().map(|()| owned)
    };
    match record() {
        Ok(owned) => owned.conclude(),
        Err(Fatal::Other(error)) => Err(error),
        Err(cause) => Err(Refusal::new(format!("the waivers were not stored: {cause}")).into()),
    }
}

/// Takes a vacant run and drives one term to its end. `watch` is shown the run a few times a second.
pub async fn conduct(
    run: Run,
    mut plan: TermPlan,
    launcher: Launcher,
    signals: &mut Signals,
    watch: &mut dyn FnMut(&Run),
) -> anyhow::Result<Conclusion> {
    crate::node::process::allow_many_files();
    let dir = run.dir.clone();
    let ending = async {
        if let Some((update, lines)) = &mut plan.update {
            dir.store_chunk(update.chunk, lines)?;
        }
        let mut owned = OwnedRun::begin(run, &plan)?;
        recovery::prepare(&mut owned, &plan)?;
        let Driven { machine, launch, mut agents } =
            shell::drive(&mut owned, &plan, launcher, signals, watch).await?;
        let succession = machine.handover().map(|handover| Succession::new(launch, handover.clone()));
        let stop = if succession.is_some() {
            machine.why_unfinished(&owned)
        } else {
            agents.see_off(machine::FAREWELL).await;
            concluding::conclude(&mut owned, &plan, &machine, signals).await?
        };
        let heir = succession.as_ref().map(|succession| succession.heir().to_owned());
        let is_open = stop.as_ref().is_some_and(|stop| plan.membership.is_alone_in(stop));
        owned.record(Event::End { stop, heir, is_open })?;
        owned.sync()?;
        let (term, farewell) = (owned.term(), machine.farewell(&owned));
        // The heir's first summary must not be replaced by this one.
        let conclusion = owned.conclude()?;
        succession.map_or(Ok(()), |succession| succession.write(&dir, term))?;
        agents.see_off(farewell).await;
        Ok(conclusion)
    };
    let stop = match ending.await {
        Ok(conclusion) => return Ok(conclusion),
        Err(Fatal::Other(error)) => return Err(error),
        Err(Fatal::Write(error)) => error.into(),
        Err(deposed @ Fatal::Deposed) => Stop::new(StopReason::TakenOver, deposed.to_string()),
    };
    // The ledger in memory may know of more than the disk took.
    let run = Run::open_with(dir, None, |_| ())?;
    let mut summary = Summary::of(&run)?;
    let unsaved = (stop.reason == StopReason::TakenOver).then(|| stop.detail.clone());
    summary.stop(stop);
    let unsaved = unsaved.or_else(|| summary.write(&run.dir).err().map(|error| error.to_string()));
    Ok(Conclusion { run, summary, unsaved })
}
