//! Why a term leaves work undone, and how that is said.

use tallyho_core::{
    model::{Job, Stop, StopReason, Urgency, event::TermKind, text},
    schedule::Scheduler,
};

use super::Store;

/// Tells the user what becomes of so many `running` items.
pub fn announce(
    store: &dyn Store,
    job: &Job,
    (Stop { reason, detail }, urgency): (&Stop, Urgency),
    running: usize,
) {
    let (items, is_attended) = (text::count(running, "running item"), *reason != StopReason::TimeLimit);
    match urgency {
        _ if running == 0 => {}
        Urgency::Drain => {
            let again = if is_attended { "Ctrl-C again or " } else { "" };
            tracing::info!("{detail}: finishing {items}; {again}`{}` stops them", store.command("cancel"));
        }
        Urgency::Halt if job.program().is_some() => {
            let grace = humantime::format_duration(store.ledger().settings.grace());
            let again = if is_attended { "; Ctrl-C kills at once" } else { "" };
            tracing::info!("{detail}: sent SIGTERM to {items}, with {grace} to end{again}");
        }
        Urgency::Halt | Urgency::Kill => {}
    }
}

/// For a term that nothing has stopped. `was_refused` tells that the batch system would not start some slot.
pub fn why_unfinished(
    store: &dyn Store,
    scheduler: &Scheduler,
    kind: TermKind,
    was_refused: bool,
) -> Option<Stop> {
    let (ledger, term) = (store.ledger(), store.term());
    let work_left = ledger.counts.unjudged() > 0 || (ledger.counts.pending() > 0 && kind != TermKind::Audit);
    work_left.then(|| match ledger.settings.max_failures {
        Some(most) if scheduler.has_too_many_failures(ledger) => Stop::new(
            StopReason::MaxFailures,
            format!("{} failed (--max-failures)", text::count(most, "item")),
        ),
        _ if scheduler.waiting() == 0 && ledger.counts.unjudged() == 0 => {
            Stop::new(StopReason::Limit, "the trial is over (--limit)")
        }
        _ => {
            let cause = ledger.slots_of(term).filter_map(|state| state.closed.as_deref()).last();
            let has_worked = ledger.outcomes().any(|(_, current)| current.attempt.0 == term);
            let reason = if was_refused && !has_worked { StopReason::Refused } else { StopReason::NoWorkers };
            Stop::new(reason, format!("no worker is left: {}", cause.unwrap_or("no node is left")))
        }
    })
}
