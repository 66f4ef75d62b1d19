//! Measures time without the time for which this process was suspended, as by Ctrl-Z.

use std::time::{Duration, Instant};

/// The longest sleep between two looks at the clock. A much longer gap was a suspension.
const LONGEST_STEP: Duration = Duration::from_millis(200);

pub struct Stopwatch {
    gone: Duration,
    looked: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { gone: Duration::ZERO, looked: Instant::now() }
    }

    /// It must be read several times a second.
    pub fn read(&mut self) -> Duration {
        let now = Instant::now();
        self.gone += (now - self.looked).min(2 * LONGEST_STEP);
        self.looked = now;
        self.gone
    }
}

pub struct Countdown {
    limit: Duration,
    stopwatch: Stopwatch,
}

impl Countdown {
    pub fn new(limit: Duration) -> Self {
        Self { limit, stopwatch: Stopwatch::start() }
    }

    /// How long to wait before asking again, or `None` once the time is up.
    pub fn step(&mut self) -> Option<Duration> {
        let left = self.limit.saturating_sub(self.stopwatch.read());
        (!left.is_zero()).then(|| left.min(LONGEST_STEP))
    }

    /// Sleeps for a moment between two looks at other processes. False once the time is up.
    pub fn nap(&mut self) -> bool {
        let Some(step) = self.step() else { return false };
        std::thread::sleep(step.min(Duration::from_millis(10)));
        true
    }

    pub async fn run_out(mut self) {
        while let Some(step) = self.step() {
            tokio::time::sleep(step).await;
        }
    }
}
