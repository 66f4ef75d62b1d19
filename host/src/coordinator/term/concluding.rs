//! The end of a term: the finalizer, and the reason if work is left.

use tokio::time;

use super::{Driver, ROUND, cancelled};
use crate::{
    audit::drift,
    coordinator::{Fatal, finalize, recovery, version},
    model::{Stop, StopReason, Urgency, event::TermKind, text},
    rundir::control::{self, Ask},
};

impl Driver<'_> {
    /// What is left to do once the agents have gone.
    pub(super) async fn conclude(mut self) -> Result<Option<Stop>, Fatal> {
        let book = &mut *self.desk.book;
        book.end_all_streams()?;
        version::look_again(book, self.plan.kind)?;
        if self.stop.is_none() {
            // Outputs of pending items may be a live owner's, or wait for `resume` to set them aside.
            if self.plan.kind == TermKind::Audit && book.run.ledger.counts.pending() == 0 {
                drift::strays(&book.run)?.map_or(Ok(()), |problem| book.report(problem))?;
            }
            if book.run.spec.job.program().is_some_and(|program| !program.outputs.is_empty()) {
                book.flush()?;
                drift::shared_outputs(&book.run)?.into_iter().try_for_each(|flag| book.record(flag))?;
            }
            let (dir, term) = (book.run.dir.clone(), book.term());
            let cancel = async {
                while !control::receive(&dir, term).iter().any(|(_, ask)| matches!(ask, Ask::Cancel(_))) {
                    time::sleep(ROUND).await;
                }
            };
            self.stop = tokio::select! {
                biased;
                finalized = finalize::run(book, self.plan) => finalized?.map(|stop| (stop, Urgency::Halt)),
                stop = self.signals.next(None) => Some(stop),
                () = cancel => Some((cancelled(), Urgency::Halt)),
            };
        }
        book.sync()?;
        recovery::complete_renames(book)?;
        Ok(self.why_unfinished())
    }

    fn why_unfinished(self) -> Option<Stop> {
        let (run, scheduler) = (&self.desk.book.run, &self.dispatcher.scheduler);
        let (counts, is_audit) = (run.ledger.counts, self.plan.kind == TermKind::Audit);
        let work_left = counts.unjudged() > 0 || (counts.pending() > 0 && !is_audit);
        if let Some((stop, _)) = self.stop {
            return Some(stop);
        }
        work_left.then(|| match self.plan.settings.max_failures {
            Some(most) if scheduler.has_too_many_failures() => Stop::new(
                StopReason::MaxFailures,
                format!("{} failed (--max-failures)", text::count(most, "item")),
            ),
            _ if scheduler.waiting() == 0 && counts.unjudged() == 0 => {
                Stop::new(StopReason::Limit, "the trial is over (--limit)")
            }
            _ => {
                let cause = self.dispatcher.last_closure.as_deref().unwrap_or("no node is left");
                let term = self.desk.book.term();
                let has_worked = run.ledger.outcomes().any(|(_, current)| current.attempt.0 == term);
                let reason =
                    if self.was_refused && !has_worked { StopReason::Refused } else { StopReason::NoWorkers };
                Stop::new(reason, format!("no worker is left: {cause}"))
            }
        })
    }
}
