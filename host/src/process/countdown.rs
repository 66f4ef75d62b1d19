//! Measures a time limit without the time for which this process was suspended, as by Ctrl-Z.

use std::time::{Duration, Instant};

/// The longest sleep between two looks at the clock. A much longer gap was a suspension.
const LONGEST_STEP: Duration = Duration::from_millis(200);

pub struct Countdown {
    left: Duration,
    looked: Instant,
}

impl Countdown {
    pub fn new(time: Duration) -> Self {
        Self { left: time, looked: Instant::now() }
    }

    /// How long to wait before asking again, or `None` once the time is up.
    pub fn step(&mut self) -> Option<Duration> {
        let now = Instant::now();
        self.left = self.left.saturating_sub((now - self.looked).min(2 * LONGEST_STEP));
        self.looked = now;
        (!self.left.is_zero()).then(|| self.left.min(LONGEST_STEP))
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
