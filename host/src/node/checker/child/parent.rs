//! The checker's line to its parent, and the watchdog that ends the process when a guest overruns.
//!
//! Answers wait in an outbox, which the watchdog also empties, so a slow case never holds back those before it.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    node::process,
    protocol::{
        BlockingChannel, WireError,
        checker::{Envelope, Overrun, Reply, Request},
    },
};

const TICK: Duration = Duration::from_millis(10);
/// A tick counts for no more than this, so a guest is not charged for time in which the job was suspended.
const LONGEST_TICK: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// In bytes. A fuller outbox is sent at once.
const OUTBOX_LIMIT: usize = 1 << 20;

#[derive(Clone)]
pub struct Parent(Arc<Mutex<Line>>);

struct Line {
    channel: BlockingChannel,
    outbox: Vec<Box<RawValue>>,
    outbox_bytes: usize,
    /// When something was last sent.
    contact: Instant,
    watch: Option<Watch>,
}

struct Watch {
    overrun: Overrun,
    spent: Duration,
    counted_until: Instant,
}

impl Parent {
    pub fn connect() -> anyhow::Result<Self> {
        let channel = process::connect_to_parent(c"tallyho-checker")?;
        let line =
            Line { channel, outbox: Vec::new(), outbox_bytes: 0, contact: Instant::now(), watch: None };
        let parent = Self(Arc::new(Mutex::new(line)));
        let watched = parent.clone();
        thread::Builder::new().name("watchdog".into()).stack_size(256 << 10).spawn(move || {
            loop {
                thread::sleep(TICK);
                watched.line().tick();
            }
        })?;
        Ok(parent)
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lock is held while this waits, so the watchdog of an idle checker sleeps too.
    pub fn receive(&self) -> Result<Option<Envelope<Request>>, WireError> {
        match self.line().channel.receive() {
            Err(WireError::Io(_) | WireError::Cut) => Ok(None),
            received => received,
        }
    }

    pub fn answer(&self, answer: &impl Serialize) -> anyhow::Result<()> {
        let answer = serde_json::value::to_raw_value(answer)?;
        let mut line = self.line();
        line.outbox_bytes += answer.get().len();
        line.outbox.push(answer);
        if line.outbox_bytes > OUTBOX_LIMIT {
            line.send(None);
        }
        Ok(())
    }

    pub fn flush(&self) {
        let mut line = self.line();
        if !line.outbox.is_empty() {
            line.send(None);
        }
    }

    /// Does `work`. If that takes longer than `limit`, the parent is told and this process ends.
    pub fn within<T>(&self, limit: Duration, judge: usize, work: impl FnOnce() -> T) -> T {
        let overrun = Overrun { judge, limit };
        self.line().watch = Some(Watch { overrun, spent: Duration::ZERO, counted_until: Instant::now() });
        let result = work();
        self.line().watch = None;
        result
    }

    /// Gives the work that is under way so much time from now on.
    pub fn renew(&self, limit: Duration) {
        if let Some(watch) = &mut self.line().watch {
            (watch.overrun.limit, watch.spent, watch.counted_until) = (limit, Duration::ZERO, Instant::now());
        }
    }
}

impl Line {
    fn tick(&mut self) {
        if let Some(watch) = &mut self.watch {
            let now = Instant::now();
            watch.spent += (now - mem::replace(&mut watch.counted_until, now)).min(LONGEST_TICK);
            if watch.spent >= watch.overrun.limit {
                let overrun = watch.overrun;
                self.send(Some(overrun));
                process::tree::end_all();
            }
        }
        if !self.outbox.is_empty() || self.contact.elapsed() > HEARTBEAT {
            self.send(None);
        }
    }

    fn send(&mut self, overrun: Option<Overrun>) {
        self.outbox_bytes = 0;
        match self.channel.send(&Reply { answers: mem::take(&mut self.outbox), overrun }) {
            Ok(()) => self.contact = Instant::now(),
            Err(WireError::Io(_)) => process::tree::end_all(),
            Err(error) => {
                eprintln!("tallyho: the checker cannot answer: {error}");
                process::tree::end_all()
            }
        }
    }
}
