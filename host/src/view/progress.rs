//! Shows how a term is going: a bar on a terminal, and elsewhere a plain line now and then.

use std::{
    io,
    time::{Duration, Instant},
};

use tallyho_core::ledger::Run;
use tracing::Level;

use super::{
    glance::{self, Glance},
    pace::Pace,
    screen::{self, Screen, Size},
};

/// Plain lines come soon at first and ever more rarely, so a short run shows life and a long log stays short.
const FIRST_LINE: Duration = Duration::from_secs(2);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const MOST_DEVICE_LINES: usize = 16;

pub struct Progress {
    screen: Option<Screen>,
    pace: Pace,
    began: Instant,
    next_line: Duration,
}

impl Progress {
    pub fn start() -> Self {
        Self {
            screen: Screen::open().ok(),
            pace: Pace::since(now()),
            began: Instant::now(),
            next_line: FIRST_LINE,
        }
    }

    /// Cheap, and never waits for whoever reads.
    pub fn show(&mut self, run: &Run) {
        let (Some(screen), Some((_, state))) = (&self.screen, run.ledger.last_term()) else { return };
        if !tracing::enabled!(Level::INFO) {
            return;
        }
        let (now, done) = (now(), glance::done_in(state));
        if done == 0 && run.ledger.flights.is_empty() {
            // Waiting for nodes and workers says nothing of the pace.
            self.pace = Pace::since(now);
        }
        self.pace.note(now, done);
        let Some(glance) = Glance::of(run, &self.pace, now) else { return };
        let gone = self.began.elapsed();
        if let Some(Size { rows, columns }) = Size::of(io::stderr()) {
            screen.draw([glance.head(columns), glance.devices((rows / 2).min(MOST_DEVICE_LINES))].concat());
        } else if gone >= self.next_line && !screen::is_in_background(io::stderr()) {
            self.next_line = gone + (gone * 2).min(LONGEST_SILENCE);
            tracing::info!("{}", glance.line());
        }
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
