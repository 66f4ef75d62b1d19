//! Shows a validator all the outcomes of a run: its own, to judge them, or a baseline's, while it reads rules.

use std::{
    collections::HashMap,
    iter, mem,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::anyhow;
use serde_json::{Value, json};
use tallyho_core::{
    ledger::Run,
    model::{Case, Checks, ItemIndex, Problem, Recheck, RunVerdict, Shared, text},
    rundir,
};
use tallyho_sandbox::{Access, Fault, Feed, Finding, Portion, Said, State, WholeRun};

use super::{Parent, Tools, tools::COMPILE_TIME, validator};
use crate::protocol::checker::{Judge, PoolSetup, ReadRules, Rules, RunAssignment, RunJudgement};

/// After the last outcome, a validator has its time limit once more for each so many.
const OUTCOMES_A_LIMIT: u32 = 10_000;
/// Outcomes are read ahead in batches of so many, or of so many bytes in the journal.
const BATCH: usize = 32;
const BATCH_BYTES: u32 = 1 << 20;

pub fn judge(tools: &mut Tools, assignment: RunAssignment) -> Result<RunJudgement, Problem> {
    let judge = Judge::Validator(assignment.validator.clone());
    call(tools, assignment).map_err(|fault| validator::blame(&judge, &fault))
}

fn call(
    tools: &mut Tools,
    RunAssignment { setup, validator, examples }: RunAssignment,
) -> Result<RunJudgement, Fault> {
    let (PoolSetup { run_dir, checks, options, .. }, name) = (&setup, &validator.name);
    let unreadable = |error: anyhow::Error| Fault::Host(format!("cannot read the run: {error:#}"));
    let bytes =
        rundir::read_component(run_dir, validator.sha256).map_err(|error| unreadable(error.into()))?;
    let guest = tools.load(&bytes)?;
    let context = json!({"options": options, "params": params(run_dir, checks, name).map_err(unreadable)?});
    let feed: Feed = match examples.clone() {
        Some(cases) => Box::new(cases.into_iter().map(Portion::of)),
        None => Box::new(outcomes(run_dir).map_err(unreadable)?),
    };
    let mut instance = guest.instance(State::confined(Access::for_run(run_dir), checks.memory));
    let feed = timed(feed, tools.parent.clone(), checks.timeout);
    instance.state().whole_run = Some(WholeRun { feed, open: None, said: Said::default() });
    tools.parent.within(checks.timeout, 0, || guest.validate_run(&mut instance, &context.to_string()))?;

    let said = instance.state().whole_run.take().map(|whole_run| whole_run.said).unwrap_or_default();
    let Said { of_run, of_items, tallies, comparisons, .. } = said;
    let mut places =
        HashMap::<_, _>::from_iter(of_items.iter().flat_map(|(_, ids)| ids).map(|id| (&**id, None)));
    find(run_dir, examples.as_deref(), &mut places).map_err(unreadable)?;
    let findings =
        of_items.iter().map(|(finding, ids)| share(name, finding, ids, &places)).collect::<Result<_, _>>()?;
    let verdict = RunVerdict { problems: validator::problems(name, of_run), tallies, comparisons };
    Ok(RunJudgement { verdict, findings, log: instance.state().console.tail() })
}

fn params(run_dir: &Path, checks: &Checks, validator: &str) -> anyhow::Result<Value> {
    if !checks.is_for_rules(validator) {
        return Ok(checks.params.clone().into());
    }
    let read =
        |sha256| anyhow::Ok(serde_json::from_slice::<Value>(&rundir::read_component(run_dir, sha256)?)?);
    let rules = checks.rules.iter().filter_map(|set| set.whole).map(read).collect::<Result<Vec<_>, _>>()?;
    Ok(json!({Checks::RULES: rules}))
}

/// They are read on another thread, a little ahead of the guest.
fn outcomes(folder: &Path) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Portion>> + use<>> {
    let (run, (give, given)) = (Run::open(folder)?, mpsc::sync_channel(4));
    let read = move || {
        let portion = |(item, current)| run.case(item, current, Recheck::AtEnd).and_then(Portion::of);
        let (mut outcomes, mut bytes) = (run.ledger.outcomes().peekable(), 0);
        let mut batch = Vec::new();
        while let Some(outcome @ (_, current)) = outcomes.next() {
            batch.push(portion(outcome));
            bytes += current.place.length;
            if bytes > BATCH_BYTES || batch.len() == BATCH || outcomes.peek().is_none() {
                bytes = 0;
                give.send(mem::take(&mut batch)).ok()?;
            }
        }
        Some(())
    };
    let reader = thread::Builder::new().spawn(read)?;
    let end =
        iter::once_with(|| reader.join().err().map(|_| Err(anyhow!("reading them panicked")))).flatten();
    Ok(given.into_iter().flatten().chain(end))
}

/// Only progress earns more time, so a guest that spins is soon ended, however large the run.
fn timed(
    feed: impl Iterator<Item = anyhow::Result<Portion>> + Send + 'static,
    parent: Parent,
    limit: Duration,
) -> Feed {
    let (mut feed, mut count) = (feed, 0);
    let renewing = iter::from_fn(move || {
        let next = feed.next();
        count += 1;
        parent.renew(if next.is_some() { limit } else { limit.saturating_mul(1 + count / OUTCOMES_A_LIMIT) });
        next
    });
    Box::new(renewing.fuse())
}

/// Fills in the index of each id that the run has.
fn find(
    run_dir: &Path,
    examples: Option<&[Case]>,
    places: &mut HashMap<&str, Option<ItemIndex>>,
) -> anyhow::Result<()> {
    let is_needed = !places.is_empty();
    let mut see = |index, id: &str| {
        if let Some(place) = places.get_mut(id) {
            *place = Some(index);
        }
    };
    match examples {
        Some(cases) => {
            (0..).zip(cases).for_each(|(index, case)| see(ItemIndex(index), case.outcome.id.as_str()))
        }
        None if is_needed => Run::open(run_dir)?.see_ids(|index, id| see(index, &id))?,
        None => {}
    }
    Ok(())
}

fn share(
    validator: &str,
    finding: &Finding,
    ids: &[String],
    places: &HashMap<&str, Option<ItemIndex>>,
) -> Result<Shared, Fault> {
    let place = |id: &String| {
        let unknown =
            || Fault::Reply(format!("about the item {:?}, which the run lacks", text::clip(id, 200)));
        places.get(id.as_str()).copied().flatten().ok_or_else(unknown)
    };
    let mut items = ids.iter().map(place).collect::<Result<Vec<_>, _>>()?;
    items.sort_unstable();
    items.dedup();
    Ok((validator::problem(validator, finding.clone()), items))
}

pub fn read_rules(
    tools: &mut Tools,
    bytes: &[u8],
    (text, is_file): (&str, bool),
    folder: PathBuf,
    (timeout, memory): (Duration, u64),
) -> ReadRules {
    let broke = |fault: Fault| format!("cannot be read, as the validator {:?} {fault}", Checks::RULES);
    let (guest, parent) = (tools.load(bytes).map_err(broke)?, tools.parent.clone());
    let open = move |path: &str| {
        parent.renew(COMPILE_TIME);
        let folder = folder.join(path);
        anyhow::Ok((std::path::absolute(&folder)?, timed(outcomes(&folder)?, parent.clone(), timeout)))
    };
    let mut instance = guest.instance(State::confined(Access::default(), memory));
    let (feed, said) = (Box::new(iter::empty()), Said::default());
    instance.state().whole_run = Some(WholeRun { feed, open: Some(Box::new(open)), said });
    let read = tools.parent.within(timeout, 0, || guest.read_rules(&mut instance, text, is_file));
    let tallyho_sandbox::Rules { codes, each, whole } = read.map_err(broke)??;
    Ok(Rules { codes, each: serde_json::from_str(&each).map_err(|error| error.to_string())?, whole })
}
