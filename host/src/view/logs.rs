//! An attempt's part of its worker's log.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
};

use tallyho_core::{
    ledger::Run,
    model::{
        AttemptId, ItemIndex, LogRange, Refusal, SlotId,
        event::{Event, Started},
        text,
    },
    rundir::{Items, RunDir},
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
    let Some(item) = Items::open(&dir, &dir.spec()?.items)?.find_one(id)? else {
        let hint = format!("`{}` lists the ids", dir.command("records"));
        return Err(Refusal::new(format!("the run has no item {id:?}")).hint(hint).into());
    };
    let (run, found) = attempts_of(dir, item)?;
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

fn attempts_of(dir: RunDir, item: ItemIndex) -> Result<(Run, BTreeMap<u32, Whereabouts>), Refusal> {
    let mut attempts = BTreeMap::new();
    let unended = |started: &Started| {
        (started.number, (started.attempt, started.slot, LogRange(started.log, u64::MAX)))
    };
    // Where the output of each slot's latest attempt ends.
    let mut logged = BTreeMap::new();
    let run = Run::open_with(dir, None, |entry| match &entry.event {
        Event::Started(started) if started.item == item => attempts.extend([unended(started)]),
        Event::Withdrawn { attempts: gone, .. } => {
            attempts.retain(|_, (attempt, ..)| !gone.contains(attempt))
        }
        Event::Ended(ended) => {
            let end = logged.entry((ended.attempt.0, ended.slot)).or_default();
            *end = ended.result.log.map_or(*end, |range| range.1);
            if ended.item == item {
                let known = attempts.entry(ended.number).or_insert((
                    ended.attempt,
                    ended.slot,
                    LogRange(*end, u64::MAX),
                ));
                known.2 = ended.result.log.unwrap_or(known.2);
            }
        }
        _ => {}
    })?;
    let running = run.ledger.flights.running().filter(|flight| flight.started.item == item);
    attempts.extend(running.map(|flight| unended(&flight.started)));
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
