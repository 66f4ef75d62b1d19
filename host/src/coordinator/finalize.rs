//! Runs the workload's finalizer, whose files are staged and committed as an item's are.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::Path,
};

use tallyho_core::{
    ledger::Run,
    model::{
        AttemptId, Code, ItemIndex, Problem, Stop, Workload,
        event::{Event, Finalized, Staging, TermKind},
        text,
    },
    rundir::{
        FileError, RunDir,
        artifacts::{self, Depth},
        files,
    },
};

use super::{Fatal, Finalize, OwnedRun, TermPlan, machine::Store};
use crate::node::{agent::collect, checker};

/// Checks the results that there are, and makes them if they are due. Gives a stop if the disk refuses.
pub async fn run(owned: &mut OwnedRun, plan: &TermPlan) -> Result<Option<Stop>, Fatal> {
    let Some(workload) = owned.run.workload().filter(|workload| workload.has_finalizer).cloned() else {
        return Ok(None);
    };
    owned.flush()?;
    let good = good_items(&owned.run)?;
    let waived = owned.run.ledger.outcomes().map(|(item, _)| owned.run.is_waived(item).map(usize::from));
    let is_settled =
        good.len() + waived.sum::<anyhow::Result<usize>>()? == owned.run.ledger.counts.total as usize;
    if let Some(results) = &owned.run.ledger.results {
        let compare = |artifact| artifacts::compare(owned.run.dir.root(), artifact, Depth::Content);
        let damage = Vec::from_iter(results.artifacts.iter().filter_map(compare));
        if !damage.is_empty() && plan.kind == TermKind::Audit {
            return damage.into_iter().try_for_each(|problem| owned.report(problem)).map(|()| None);
        }
        let failed = results.problems.iter().any(Problem::is_error);
        if damage.is_empty()
            && !failed
            && (!results.partial || is_settled)
            && results.items as usize == good.len()
        {
            return Ok(None);
        }
    }
    let partial = good.len() < owned.run.ledger.counts.total as usize;
    let due = match plan.finalize {
        Finalize::Complete => {
            is_settled && !good.is_empty() && !owned.run.ledger.run_problems().iter().any(Problem::is_error)
        }
        Finalize::Partial => !good.is_empty(),
        Finalize::Never => false,
    };
    if !due {
        return Ok(None);
    }
    tracing::info!("finalizing {}", text::count(good.len(), "item"));
    let finalized = match merge(owned, &workload, &good, partial).await {
        Err(Fatal::Write(error)) => return Ok(Some(error.into())),
        finalized => finalized?,
    };
    let (staging, place) = (finalized.staging, Path::new(RunDir::RESULTS));
    owned.record(Event::Finalized(finalized))?;
    owned.sync()?;
    match staging {
        Some(staging) => drop(owned.run.dir.publish(staging, place, owned.term())?),
        None => owned.run.dir.set_aside(place, owned.term())?,
    }
    Ok(None)
}

/// The items that succeeded, and were judged and have no problem.
fn good_items(run: &Run) -> anyhow::Result<Vec<ItemIndex>> {
    let (mut good, program) = (Vec::new(), run.program_version());
    for (item, current) in run.ledger.outcomes() {
        let judged = run.ledger.judgement(item).is_some();
        if current.succeeded && judged && !run.problems(item, program)?.iter().any(Problem::is_error) {
            good.push(item);
        }
    }
    Ok(good)
}

async fn merge(
    owned: &OwnedRun,
    workload: &Workload,
    items: &[ItemIndex],
    partial: bool,
) -> Result<Finalized, Fatal> {
    // Attempts are numbered from 1.
    let (run, staging) = (&owned.run, Staging(AttemptId(owned.term(), 0)));
    let (folder, outcomes) = (run.dir.staging(staging), run.dir.scratch(owned.term()).join("outcomes.jsonl"));
    fs::create_dir_all(&folder).map_err(FileError::at(&folder))?;
    files::replace_with(&outcomes, |file| {
        let mut file = BufWriter::new(file);
        for finished in run.finished(items.iter().copied()) {
            serde_json::to_writer(&mut file, &finished.map_err(io::Error::other)?.outcome)?;
            file.write_all(b"\n")?;
        }
        file.flush()
    })?;
    let mut problems = checker::finalize(
        run.dir.root(),
        workload,
        &run.spec.options,
        &outcomes,
        partial,
        &folder,
        run.ledger.checks.timeout,
    )
    .await;
    let mut artifacts = Vec::new();
    if problems.iter().any(Problem::is_error) {
        files::probe_room(run.dir.root())?;
    } else {
        let collected = collect::artifacts(Some(&folder), Path::new(RunDir::RESULTS), &[]);
        match collected.and_then(|collected| collected.sync(None).map(|()| collected)) {
            Ok(collected) => artifacts = collected.artifacts,
            Err(collect::Error::Refused(error)) => return Err(error.into()),
            Err(collect::Error::BadOutput(message)) => {
                problems.push(Problem::error(Code::FinalizerFailed, message))
            }
        }
    }
    folder.parent().map_or(Ok(()), files::sync_folder).map_err(FileError::at(&folder))?;
    let staging = (!artifacts.is_empty()).then_some(staging);
    Ok(Finalized { items: items.len() as u32, partial, artifacts, staging, problems })
}
