//! The jobs and machines of a shared run: which are queued, which work, and how busy each has been.

use std::collections::BTreeSet;

use serde::Serialize;
use tallyho_core::{
    ledger::{Ledger, Run, SlotState},
    model::Term,
};

use super::{
    ink::{self, Ink},
    state, words,
};
use crate::launch::slurm::{Phase, Submission};

/// So many are listed in a terminal.
const SHOWN: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Coordinating,
    Working,
    /// Slurm has started it, and it has no node in the run.
    Starting,
    Queued,
    Left,
}

#[derive(Clone, Debug, Serialize)]
pub struct JobView {
    /// A Slurm job's id, or a machine's name with a process id.
    pub job: String,
    pub state: State,
    /// Why it is queued, in Slurm's words.
    pub reason: Option<String>,
    pub hosts: BTreeSet<String>,
    pub outcomes: u32,
    /// The time for which it has had workers, summed over them, and the share of that in which they ran attempts.
    pub worker_sec: f64,
    pub busy: Option<f64>,
}

/// Whether several members have had nodes in one term, from `since` on.
pub fn is_shared(ledger: &Ledger, since: Term) -> bool {
    ledger
        .terms
        .range(since..)
        .any(|(_, term)| term.nodes.values().any(|node| node.member != term.start.member))
}

/// Empty unless jobs or machines have shared a term, or are submitted to. Slurm is asked only of a live run.
pub fn of(run: &Run, life: state::State) -> Vec<JobView> {
    let submissions = Submission::all(&run.dir);
    if !submissions.iter().any(Submission::is_shared) && !is_shared(&run.ledger, Term::FIRST) {
        return Vec::new();
    }
    let mut jobs = Jobs::default();
    let running = run.ledger.last_term().filter(|(_, term)| life == state::State::Running && !term.ended);
    for (&(term, _), slot) in &run.ledger.slots {
        let Some(state) = run.ledger.terms.get(&term) else { continue };
        jobs.add_slot(slot, slot.freed_at.unwrap_or(state.last_at));
    }
    if let Some((term, state)) = running {
        for flight in run.ledger.flights.running() {
            if let Some(slot) = run.ledger.slots.get(&(term, flight.started.slot)) {
                *jobs.named(&slot.member).busy.get_or_insert(0.0) += words::between(flight.at, state.last_at);
            }
        }
        for node in state.nodes.values().filter(|node| !node.has_left) {
            let is_owner = node.member == state.start.member;
            jobs.named(&node.member).state = if is_owner { State::Coordinating } else { State::Working };
        }
    }
    for standing in
        submissions.iter().filter(|_| life.is_live()).flat_map(|it| &it.job).flat_map(|job| job.standings())
    {
        match standing.phase {
            Phase::Queued => {
                let job = jobs.named(&standing.job);
                (job.state, job.reason) = (State::Queued, Some(standing.detail));
            }
            Phase::Running if jobs.named(&standing.job).hosts.is_empty() => {
                let job = jobs.named(&standing.job);
                job.state = job.state.min(State::Starting);
            }
            _ => {}
        }
    }
    let mut jobs = jobs.0;
    for job in &mut jobs {
        job.busy =
            job.busy.filter(|_| job.worker_sec > 0.0).map(|seconds| (seconds / job.worker_sec).min(1.0));
    }
    jobs.sort_by_key(|job| job.state);
    jobs
}

/// In the order in which they came. Until the end, `busy` is in seconds.
#[derive(Default)]
struct Jobs(Vec<JobView>);

impl Jobs {
    fn named(&mut self, name: &str) -> &mut JobView {
        let at = self.0.iter().rposition(|job| job.job == name).unwrap_or_else(|| {
            let (reason, hosts, outcomes, worker_sec, busy) = Default::default();
            self.0.push(JobView {
                job: name.into(),
                state: State::Left,
                reason,
                hosts,
                outcomes,
                worker_sec,
                busy,
            });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    fn add_slot(&mut self, slot: &SlotState, until: i64) {
        let job = self.named(&slot.member);
        job.hosts.extend(slot.slot.devices.iter().map(|device| device.host.clone()));
        job.outcomes = job.outcomes.saturating_add(slot.outcomes);
        job.worker_sec += words::between(slot.opened_at, until);
        *job.busy.get_or_insert(0.0) += slot.busy_sec;
    }
}

impl JobView {
    /// Its name, state, hosts and work.
    pub fn cells(&self) -> [String; 4] {
        let state = format!("{:?}", self.state).to_lowercase();
        let reason =
            self.reason.as_ref().map(|reason| format!(" ({})", words::line(reason, 60))).unwrap_or_default();
        let work = self
            .busy
            .map(|busy| format!("{}, {:.0}% busy", words::count(self.outcomes, "item"), 100.0 * busy));
        let hosts = words::line(&Vec::from_iter(self.hosts.iter().map(String::as_str)).join(","), 40);
        [words::line(&self.job, 60), state + &reason, hosts, work.unwrap_or_default()]
    }
}

pub fn paragraph(jobs: &[JobView]) -> Vec<String> {
    let rows = Vec::from_iter(jobs.iter().take(SHOWN).map(JobView::cells));
    let widths = [0, 1, 2].map(|column| ink::widest(rows.iter().map(|row| &row[column])));
    let line = |row: &[String; 4]| {
        let [name, state, hosts] = [0, 1, 2].map(|column| ink::pad(&row[column], widths[column]));
        format!("  {name}  {state}  {hosts}  {}", row[3]).trim_end().to_owned()
    };
    // Only a machine has a colon in its name.
    let noun = if jobs.iter().any(|job| job.job.contains(':')) { "member" } else { "job" };
    let title = (!jobs.is_empty()).then(|| Ink::Strong.on(words::count(jobs.len() as u64, noun)));
    let more = (jobs.len() > SHOWN).then(|| format!("  and {} more", jobs.len() - SHOWN));
    title.into_iter().chain(rows.iter().map(line)).chain(more).collect()
}
