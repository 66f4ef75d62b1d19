//! Has the run judged as a whole, once each of its outcomes has been.

use std::time::Duration;

use tallyho_core::model::{RunVerdict, Shared, event::Event, text};

use super::{
    Fatal, Finalize, OwnedRun, TermPlan,
    machine::{ITEMS_A_LINE, Store},
};
use crate::{
    node::checker,
    protocol::checker::{PoolSetup, RunAssignment},
};

/// Each may have a long message.
const FINDINGS_A_LINE: usize = 200;

pub async fn judge(owned: &mut OwnedRun, plan: &TermPlan) -> Result<(), Fatal> {
    let ledger = &owned.run.ledger;
    if ledger.whole.verdict.is_some() || ledger.counts.unjudged() > 0 {
        return Ok(());
    }
    let mut validators = ledger.checks.validators.clone();
    validators.retain(|validator| ledger.checks.of_whole_run.contains(&validator.name));
    if validators.is_empty() {
        return Ok(());
    }
    if ledger.counts.pending() > 0 && plan.finalize != Finalize::Partial {
        tracing::info!(
            "the checks over the whole run wait for {}",
            text::count(ledger.counts.pending(), "pending item")
        );
        return Ok(());
    }
    let setup = PoolSetup {
        run_dir: owned.run.dir.root().to_owned(),
        checks: ledger.checks.clone(),
        options: owned.run.spec.options.clone(),
        patience: Duration::ZERO,
    };
    // The checker reads the journal itself.
    owned.sync()?;
    let (mut verdict, mut findings) = (RunVerdict::default(), Vec::new());
    for validator in validators {
        let mut judgement =
            checker::judge_run(RunAssignment { setup: setup.clone(), validator, examples: None }).await;
        findings.append(&mut judgement.findings);
        verdict.problems.append(&mut judgement.verdict.problems);
        verdict.tallies.append(&mut judgement.verdict.tallies);
        verdict.comparisons.append(&mut judgement.verdict.comparisons);
    }
    record(owned, findings)?;
    owned.record(Event::RunJudged(verdict.into()))
}

fn record(owned: &mut OwnedRun, findings: Vec<Shared>) -> Result<(), Fatal> {
    let (single, shared): (Vec<_>, Vec<_>) = findings.into_iter().partition(|(_, items)| items.len() == 1);
    single.chunks(FINDINGS_A_LINE).try_for_each(|some| owned.record(Event::RunFindings(some.to_vec())))?;
    for (problem, items) in shared {
        items.chunks(ITEMS_A_LINE).try_for_each(|items| {
            owned.record(Event::RunFindings(vec![(problem.clone(), items.to_vec())]))
        })?;
    }
    Ok(())
}
