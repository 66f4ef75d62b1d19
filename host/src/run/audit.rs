//! `audit`: a term that judges every outcome again, and runs nothing.

use std::path::PathBuf;

use tallyho_core::{
    ledger::Run,
    model::{Checks, Refusal, event::TermKind},
};

use super::{CheckChanges, Closing, checks, origins, runner::TermRunner, shadow::Shadow, source, work};
use crate::coordinator::{Finalize, TermPlan};

pub struct Audit {
    pub dir: PathBuf,
    pub checks: CheckChanges,
    pub drop_validator: Vec<String>,
    pub keep_stale: bool,
    pub finalize_partial: bool,
}

impl Audit {
    pub fn run(&self) -> anyhow::Result<Closing> {
        let mut run = Run::open(&self.dir)?;
        let mut plan = self.plan(&run)?;
        let unwritable = match Shadow::is_read_only(&run.dir) {
            true => Some("it is read-only".to_owned()),
            false => run
                .heir()
                .map(str::to_owned)
                .or_else(|| Some(run.living_owner()?.to_string()))
                .map(|owner| format!("{owner} is working on it")),
        };
        let shadow = unwritable.as_ref().map(|_| Shadow::of(&run.dir)).transpose()?;
        if let Some((why, shadow)) = unwritable.zip(shadow.as_ref()) {
            if plan.finalize == Finalize::Partial {
                return Err(Refusal::new(format!("--finalize-partial cannot write to the run: {why}")).into());
            }
            tracing::info!("this audit is only printed, not stored in {}: {why}", self.dir.display());
            (run, plan.finalize) = (Run::open_with(shadow.dir.clone(), None, |_| ())?, Finalize::Never);
        }
        let runner = TermRunner::set(&run.spec.job, &plan.settings, false)?;
        let signals = runner.catch_signals()?;
        let mut conclusion = runner.conduct(run, plan, signals)?;
        if shadow.is_some() {
            // Its line in the journal is gone with the shadow.
            conclusion.summary.journal = None;
            return Ok(Closing::unstored(conclusion));
        }
        Ok(Closing::store(conclusion))
    }

    fn plan(&self, run: &Run) -> anyhow::Result<TermPlan> {
        let mut plan = TermPlan::continuing(run, TermKind::Audit);
        plan.finalize = work::finalize(self.finalize_partial, &run.spec.job)?;
        let names = Vec::from_iter(plan.checks.validators.iter().map(|validator| validator.name.as_str()));
        if let Some(name) = self.drop_validator.iter().find(|name| !names.contains(&name.as_str())) {
            let known =
                if names.is_empty() { "it has none".into() } else { format!("it has {}", names.join(", ")) };
            return Err(Refusal::new(format!("the run has no validator named {name:?}")).hint(known).into());
        }
        plan.checks.validators.retain(|validator| !self.drop_validator.contains(&validator.name));
        plan.checks.origins.retain(|name, _| !self.drop_validator.contains(name));
        plan.checks.rules.retain(|_| !self.drop_validator.iter().any(|name| name == Checks::RULES));
        self.checks.apply(&mut plan, true)?;
        origins::settle(&mut plan.checks, &run.dir, self.keep_stale)?;
        checks::verify_components(run, &plan.checks, &plan.components)?;
        self.checks.refuse_unread_params(&plan, Some(run.dir.root()))?;
        plan.problems.extend(source::problem(run));
        Ok(plan)
    }
}
