//! `waive`: accepts the present faults of some items, or takes that back.

use std::{collections::BTreeSet, env, path::PathBuf};

use tallyho_core::{
    ledger::{Run, summary::RunStatus},
    model::{
        ItemIndex, Refusal,
        event::{Event, Waiver},
    },
    rundir::host_name,
};

use super::{Closing, Done, Resume, source::OnEdits};
use crate::coordinator;

const REASON_LIMIT: usize = 4096;

pub struct Waive {
    pub dir: PathBuf,
    pub ids: Vec<String>,
    /// Without one, the items' waivers are taken back.
    pub reason: Option<String>,
}

impl Waive {
    pub fn run(&self) -> anyhow::Result<Done> {
        let run = Run::open(&self.dir)?;
        coordinator::check_vacant(&run)?;
        let items = self.find(&run)?;
        let event = match &self.reason {
            Some(reason) => waived(&run, items, reason)?,
            None => unwaived(&run, items)?,
        };
        let conclusion = coordinator::waive(run, vec![event])?;
        let has_finalizer = conclusion.run.workload().is_some_and(|workload| workload.has_finalizer);
        if has_finalizer && conclusion.summary.status == RunStatus::Passed {
            // A run that has passed has its results.
            return Resume {
                dir: self.dir.clone(),
                no_setup: true,
                on_edits: OnEdits::Ignore,
                ..Resume::default()
            }
            .run();
        }
        Ok(Done::Closed(Closing::store(conclusion).into()))
    }

    fn find(&self, run: &Run) -> anyhow::Result<Vec<ItemIndex>> {
        let mut unknown = BTreeSet::from_iter(self.ids.iter().map(String::as_str));
        let found = run.find(|id| unknown.remove(id))?;
        let Some(id) = unknown.first() else { return Ok(found) };
        let hint = format!("`{} --failed --problems` lists those with faults", run.dir.command("records"));
        Err(Refusal::new(format!("the run has no item {id:?}")).hint(hint).into())
    }
}

fn waived(run: &Run, items: Vec<ItemIndex>, reason: &str) -> anyhow::Result<Event> {
    if reason.trim().is_empty() || reason.len() > REASON_LIMIT {
        return Err(Refusal::new("--reason must say why, in at most 4 KiB").into());
    }
    let with_faults = |item| match run.faults(item, &run.problems(item, run.program_version())?) {
        Some(faults) => Ok((item, faults)),
        None if run.ledger.judgement(item).is_none() => refuse(run, item, "has not been run and judged yet"),
        None => refuse(run, item, "has passed, so there is nothing to waive"),
    };
    let items = items.into_iter().map(with_faults).collect::<anyhow::Result<_>>()?;
    let user = env::var("USER").or_else(|_| env::var("LOGNAME"));
    let user = user.unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
    let by = format!("{user}@{}", host_name());
    Ok(Event::Waived { items, waiver: Waiver { reason: reason.to_owned(), by, at: jiff::Timestamp::now() } })
}

fn unwaived(run: &Run, items: Vec<ItemIndex>) -> anyhow::Result<Event> {
    match items.iter().find(|&&item| !run.ledger.has_waiver(item)) {
        Some(&item) => refuse(run, item, "has no waiver"),
        None => Ok(Event::Unwaived(items)),
    }
}

fn refuse<T>(run: &Run, item: ItemIndex, predicate: &str) -> anyhow::Result<T> {
    Err(Refusal::new(format!("the item {:?} {predicate}", run.items.get(item)?.id.as_str())).into())
}
