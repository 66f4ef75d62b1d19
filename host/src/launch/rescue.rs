//! What an agent can still do for a submitted job when the coordinator's node has died.
//!
//! Under `--no-kill`, Slurm keeps a job that has lost its batch script, and it would hold its other nodes idle
//! until the time limit.

use std::{fs::File, io::Write, thread, time::Duration};

use tallyho_core::{journal, model::Term, rundir::RunDir};

use super::reception::Invitation;
use crate::launch::slurm::{self, BatchJob, Phase, Submission};

/// How long the coordinator must have let its lease lapse, after it has fallen silent on the link too.
const EXPIRY: Duration = Duration::from_secs(10);
/// The agents take turns, and the first to act ends the others.
const TURN: Duration = Duration::from_secs(5);
/// Slurm's controller may be slow to answer just after a node has died.
const QUESTIONS: u32 = 5;

/// Requeues the job, or cancels it if it may not be requeued. Returns at once if the coordinator turns out to live.
pub fn rescue(dir: &RunDir, term: Term, turn: u32) -> anyhow::Result<()> {
    let Some(Submission { job: Some(job), max_requeues, .. }) = Submission::of(dir)? else { return Ok(()) };
    let is_ours = BatchJob::current().is_some_and(|current| current.id == job.id);
    let is_abandoned = || {
        let has_exited = job.latest_start(dir).is_none_or(|start| start.exit.is_some());
        // Another member may go on with the run, but not with this job's nodes.
        let is_shared = Invitation::read(dir, term.next()).is_ok_and(|it| it.is_some());
        !has_exited && (is_shared || journal::renewed_at(&dir.journal(), term.next()).is_none())
    };
    if !is_ours || !is_abandoned() || !journal::await_expiry(&dir.journal(), term, EXPIRY) {
        return Ok(());
    }
    thread::sleep(TURN * turn);
    let known = |_| Some(job.standing()).filter(|standing| standing.phase != Phase::Unknown);
    let Some(standing) = (0..QUESTIONS).find_map(known) else { return Ok(()) };
    // This agent may itself be left over from an earlier start of the job.
    if !is_abandoned() || !standing.is_undisturbed() || standing.restarts != BatchJob::restarts() {
        return Ok(());
    }
    let may_requeue = standing.restarts < max_requeues && !job.is_cancelled(dir);
    let (node, act) = (slurm::node_name(), if may_requeue { "requeues" } else { "cancels" });
    // Its stderr went through the coordinator's node.
    let _ = File::options().append(true).open(dir.join(Submission::LOG)).and_then(|mut log| {
        writeln!(log, "warning: the coordinator is gone, so {node} {act} job {}", job.id)
    });
    Ok(if may_requeue { job.requeue() } else { job.cancel() }?)
}
