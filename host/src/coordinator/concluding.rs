//! What is left of a term once its agents have gone: the checks over the whole run, and the finalizer.

use tallyho_core::{
    ledger::drift,
    model::{Stop, Term, event::TermKind},
    rundir::{
        RunDir,
        control::{self, Ask, Reply},
    },
};
use tokio::time;

use super::{
    Fatal, OwnedRun, Signals, TermPlan, finalize,
    machine::{Machine, Store},
    recovery, shell, version, whole_run,
};

/// Gives the reason if the term leaves something undone.
pub async fn conclude(
    owned: &mut OwnedRun,
    plan: &TermPlan,
    machine: &Machine,
    signals: &mut Signals,
) -> Result<Option<Stop>, Fatal> {
    version::look_again(owned, plan.kind)?;
    let mut stop = None;
    if machine.stop().is_none() {
        check_outputs(owned, plan.kind)?;
        let (dir, term) = (owned.run.dir.clone(), owned.term());
        let is_all_done = owned.run.ledger.counts.pending() == 0;
        let cancel = async {
            while !is_cancelled(&dir, term, is_all_done) {
                time::sleep(shell::ROUND).await;
            }
        };
        let rest = async {
            whole_run::judge(owned, plan).await?;
            finalize::run(owned, plan).await
        };
        stop = tokio::select! {
            biased;
            finalized = rest => finalized?,
            (stop, _) = signals.next(None) => Some(stop),
            () = cancel => Some(shell::cancelled()),
        };
    }
    owned.sync()?;
    recovery::complete_renames(owned)?;
    Ok(stop.or_else(|| machine.why_unfinished(owned)))
}

/// Whatever else is asked now is refused.
fn is_cancelled(dir: &RunDir, term: Term, is_all_done: bool) -> bool {
    let mut is_cancelled = false;
    for (ticket, ask) in control::receive(dir, term) {
        match ask {
            Ask::Cancel(_) => is_cancelled = true,
            // Whoever asks may be needed in the next term.
            Ask::Listen(_) if !is_all_done => {}
            _ => drop(ticket.reply(dir, &Reply { refusal: Some(control::ITEMS_ARE_DONE.into()) })),
        }
    }
    is_cancelled
}

fn check_outputs(owned: &mut OwnedRun, kind: TermKind) -> Result<(), Fatal> {
    // Outputs of pending items may be a live owner's, or wait for `resume` to set them aside.
    if kind == TermKind::Audit
        && owned.run.ledger.counts.pending() == 0
        && let Some(problem) = drift::strays(&owned.run)?
    {
        owned.report(problem)?;
    }
    if owned.run.spec.job.program().is_some_and(|program| !program.outputs.is_empty()) {
        owned.flush()?;
        drift::shared_outputs(&owned.run)?.into_iter().try_for_each(|flag| owned.record(flag))?;
    }
    Ok(())
}
