//! Takes a run's queued jobs back once nothing is left for them.

use tallyho_core::ledger::Run;

use crate::launch::slurm::{Phase, Submission};

/// For the owner of a term that has just ended. Where Slurm cannot be reached, each job ends as soon as it starts.
pub fn cancel_if_over(run: &Run) {
    for submission in
        Submission::all(&run.dir).into_iter().filter(|it| run.ledger.is_over_since(it.first_term))
    {
        let Some(job) = submission.job else { continue };
        let is_alone = run
            .ledger
            .terms
            .values()
            .flat_map(|term| term.nodes.values())
            .all(|it| it.member == job.to_string());
        if is_alone && submission.jobs.is_none() {
            continue;
        }
        let queued = job.standings().iter().filter(|standing| standing.phase == Phase::Queued).count();
        match (queued > 0).then(|| job.cancel_queued()) {
            Some(Ok(())) => {
                tracing::info!("cancelled {queued} of the run's Slurm jobs that were still queued")
            }
            Some(Err(error)) => {
                tracing::warn!("Slurm job {job} is still queued, and will find nothing to do: {error}")
            }
            None => {}
        }
    }
}
