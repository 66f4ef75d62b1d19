//! An attempt's part of its worker's log.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
};

use tallyho_core::{
    ledger::{Flight, Run},
    model::{
        AttemptId, LogRange, Refusal, SlotId,
        event::{Event, Started},
        text,
    },
    rundir::RunDir,
};

pub struct Log {
    /// The attempt's number, and that of the item's latest. Both are 0 if it has not been started.
    pub attempt: u32,
    pub attempts: u32,
    pub output: Vec<u8>,
}

/// Where an attempt's output is. One that was not seen to end has all the rest of the log.
type Whereabouts = (AttemptId, SlotId, LogRange);

/// Of the item's latest attempt, unless another is `wanted`.
pub fn of(dir: RunDir, id: &str, wanted: Option<u32>) -> anyhow::Result<Log> {
    let (run, found) = attempts_of(dir, id)?;
    if found.is_empty() {
        check_id(&run, id)?;
    }
    let attempts = found.keys().last().copied().unwrap_or(0);
    let attempt = wanted.unwrap_or(attempts);
    let output = match found.get(&attempt) {
        Some(&whereabouts) => read(&run, whereabouts)?,
        None if wanted.is_none() => {
            tracing::info!("{id:?} has not been started yet");
            Vec::new()
        }
        None => {
            let had = text::count(attempts, "attempt");
            return Err(Refusal::new(format!("{id:?} has no attempt {attempt}: it has had {had}")).into());
        }
    };
    Ok(Log { attempt, attempts, output })
}

pub fn check_id(run: &Run, id: &str) -> anyhow::Result<()> {
    let hint = || format!("`{}` lists the ids", run.dir.command("records"));
    anyhow::ensure!(run.has_had(id)?, Refusal::new(format!("the run has no item {id:?}")).hint(hint()));
    Ok(())
}

fn attempts_of(dir: RunDir, id: &str) -> anyhow::Result<(Run, BTreeMap<u32, Whereabouts>)> {
    // Where the output of the attempts that were seen to start begins, and where that of each slot's latest ends.
    let (mut attempts, mut starts, mut logged) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let run = Run::open_with(dir, None, |entry| match &entry.event {
        Event::Started(started) => drop(starts.insert(started.attempt, started.log)),
        Event::Ended(ended) => {
            let (start, end) =
                (starts.remove(&ended.attempt), logged.entry((ended.attempt.0, ended.slot)).or_default());
            let range = ended.result.log.inspect(|range| *end = range.1);
            if ended.id.as_str() == id {
                let range = range.unwrap_or(LogRange(start.unwrap_or(*end), u64::MAX));
                attempts.insert(ended.number, (ended.attempt, ended.slot, range));
            }
        }
        _ => {}
    })?;
    for Flight { started: first, .. } in run.ledger.flights.running() {
        for &Started { item, attempt, number, slot, .. } in run.ledger.flights.call(first) {
            if run.items.get(item)?.id.as_str() == id {
                attempts.insert(number, (attempt, slot, LogRange(first.log, u64::MAX)));
            }
        }
    }
    Ok((run, attempts))
}

fn read(run: &Run, (attempt, slot, LogRange(start, end)): Whereabouts) -> Result<Vec<u8>, Refusal> {
    let slot = run.ledger.slots.get(&(attempt.0, slot));
    let path = run
        .dir
        .log(&slot.ok_or(Refusal::new("the journal has lost the name of that attempt's log"))?.slot.log);
    let mut output = Vec::new();
    let mut read = || {
        let mut file = File::open(&path)?;
        file.seek(SeekFrom::Start(start))?;
        file.take(end.saturating_sub(start)).read_to_end(&mut output)
    };
    read().map_err(|error| Refusal::new(format!("cannot read {}: {error}", path.display())))?;
    Ok(output)
}
