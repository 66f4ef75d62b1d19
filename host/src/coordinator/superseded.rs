//! Sets aside the files of the items that an update has retired.

use std::{collections::HashSet, path::PathBuf};

use tallyho_core::{
    ledger::Run,
    model::{Code, Item, ItemIndex, Problem, Term},
    rundir::RunDir,
};

use super::Fatal;
use crate::node::program::{Attempt, Templates};

/// Moves their files to `superseded/`, those of `--output` too. Gives a warning for each of these that has to stay.
pub fn set_aside(run: &Run, items: &[ItemIndex], term: Term) -> Result<Vec<Problem>, Fatal> {
    let templates = run.spec.job.program().filter(|program| !program.outputs.is_empty()).map(Templates::new);
    let needed = if templates.is_some() { active_inputs(run)? } else { HashSet::new() };
    let mut warnings = Vec::new();
    for &index in items {
        let item = run.items.get(index)?.parsed();
        let place = RunDir::outputs_of(&item.id);
        run.dir.set_aside(&place, term)?;
        let declared = templates.as_ref().and_then(|it| it.outputs(&Attempt::planned(&item)).ok());
        for output in declared.into_iter().flatten().filter(|output| !output.is_in_out) {
            let moved = run.dir.take_in(&output.path, &RunDir::superseded(&place, term), |file| {
                item.reads(file) || needed.contains(file)
            });
            if let Err(error) = moved {
                let message =
                    format!("the --output {} of a retired item cannot be set aside: {error}", output.shown);
                warnings.push(Problem::warning(Code::ArtifactUnexpected, message));
            }
        }
    }
    Ok(warnings)
}

fn active_inputs(run: &Run) -> anyhow::Result<HashSet<PathBuf>> {
    let mut inputs = HashSet::new();
    run.items.scan(|index, line| {
        if run.ledger.is_active(index) {
            inputs.extend(serde_json::from_str::<Item>(line)?.inputs.into_iter().map(|input| input.path));
        }
        Ok(())
    })?;
    Ok(inputs)
}
