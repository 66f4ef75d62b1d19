//! The output of all of a run's attempts, line by line, as the journal says whose each stretch of a log is.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use tallyho_core::{
    journal::{Entry, Tail},
    ledger::Run,
    model::{
        ItemId, SlotId, Term,
        event::{Event, Started},
    },
    rundir::{Liveness, RunDir},
};

use super::Life;

const POLL: Duration = Duration::from_millis(100);
/// How often a run that is silent is asked whether it goes on.
const SILENCE: Duration = Duration::from_secs(10);

pub struct Line<'a> {
    /// Of the attempts that shared the call in which it was written.
    pub ids: &'a [ItemId],
    /// Without its line end.
    pub text: &'a [u8],
}

/// Shows each line so far. If it `follows`, it goes on until nobody works on the run or waits to.
pub fn lines(dir: RunDir, follows: bool, show: &mut dyn FnMut(Line) -> io::Result<()>) -> anyhow::Result<()> {
    let (tail, run) = (Tail::new(dir.journal()), Run::open_with(dir, Some(Term::FIRST), |_| ())?);
    let mut reader = Reader { tail, logs: Logs { run, shown: HashMap::new(), show } };
    if follows {
        reader.follow()?;
    }
    // The first time round finds the attempts that are in flight.
    reader.catch_up(false)?;
    reader.catch_up(true).map(drop)
}

struct Reader<'a> {
    tail: Tail,
    logs: Logs<'a>,
}

impl Reader<'_> {
    fn follow(&mut self) -> anyhow::Result<()> {
        let (mut asked, mut seemed_over) = (Instant::now(), false);
        loop {
            if self.catch_up(false)? {
                asked = Instant::now();
            }
            let (run, seemed) = (&self.logs.run, seemed_over);
            seemed_over = run
                .ledger
                .last_term()
                .is_none_or(|(_, term)| term.ended || term.start.owner.liveness() == Liveness::Dead);
            if (seemed_over && !seemed) || asked.elapsed() > SILENCE {
                let (_, life) = Life::look(|| Run::open_with(run.dir.clone(), None, |_| ()))?;
                if !life.state.is_live() {
                    return Ok(());
                }
                asked = Instant::now();
            }
            thread::sleep(POLL);
        }
    }

    /// Tells whether the journal had anything new. The last time, lines without an end are shown too.
    fn catch_up(&mut self, is_last: bool) -> anyhow::Result<bool> {
        let logs = &mut self.logs;
        // Taken first, so that the journal names every attempt that has written anything up to there.
        let length = |first: &Started| {
            let path = logs.path(first)?;
            Some((first.slot, (path.metadata().ok()?.len(), path)))
        };
        let lengths = HashMap::<_, _>::from_iter(
            logs.run.ledger.flights.running().filter_map(|flight| length(&flight.started)),
        );
        let mut seen = Ok(false);
        self.tail.read(|entry| {
            if seen.is_ok() {
                seen = logs.see(entry).map(|()| true);
            }
        })?;
        for (slot, (length, path)) in lengths {
            let flights = Vec::from_iter(logs.run.ledger.flights.of_slot(slot).map(|flight| flight.started));
            // While others wait behind it, its end may have passed unrecorded.
            if let Some(first) =
                flights.first().filter(|first| flights.len() <= 1 + first.batch_mates.unwrap_or(0) as usize)
                && logs.path(first) == Some(path)
            {
                logs.show(first, (first.log, length), is_last)?;
            }
        }
        seen
    }
}

struct Logs<'a> {
    run: Run,
    /// How far each slot's log has been shown.
    shown: HashMap<(Term, SlotId), u64>,
    show: &'a mut dyn FnMut(Line) -> io::Result<()>,
}

impl Logs<'_> {
    fn see(&mut self, entry: Entry) -> anyhow::Result<()> {
        if let Event::Ended(ended) = &entry.event
            && let Some(&flight) = self.run.ledger.flights.get(ended.slot, ended.attempt)
        {
            let range = ended.result.log.map_or((flight.started.log, u64::MAX), |range| (range.0, range.1));
            self.show(&flight.started, range, true)?;
        }
        Ok(self.run.apply(entry)?)
    }

    fn path(&self, started: &Started) -> Option<PathBuf> {
        Some(self.run.dir.log(&self.run.ledger.slots.get(&(started.attempt.0, started.slot))?.slot.log))
    }

    /// Shows what is new between two offsets as the output of `first` and its batch. Unless that `is_over`, the last
    /// line waits for its end.
    fn show(&mut self, first: &Started, (start, end): (u64, u64), is_over: bool) -> anyhow::Result<()> {
        let lane = (first.attempt.0, first.slot);
        let start = self.shown.get(&lane).map_or(start, |&shown| shown.max(start));
        let file = (start < end).then(|| File::open(self.path(first)?).ok()).flatten();
        let (Some(mut file), mut bytes) = (file, Vec::new()) else { return Ok(()) };
        file.seek(SeekFrom::Start(start))?;
        file.take(end - start).read_to_end(&mut bytes)?;
        // Progress bars redraw their line with carriage returns.
        if !is_over {
            bytes.truncate(memchr::memrchr2(b'\n', b'\r', &bytes).map_or(0, |last| last + 1));
        }
        self.shown.insert(lane, start + bytes.len() as u64);
        let ids = self.run.ledger.flights.call(first).map(|it| Ok(self.run.items.get(it.item)?.id));
        let ids = ids.collect::<anyhow::Result<Vec<_>>>()?;
        for text in bytes.split(|byte| b"\r\n".contains(byte)).filter(|text| !text.is_empty()) {
            (self.show)(Line { ids: &ids, text })?;
        }
        Ok(())
    }
}
