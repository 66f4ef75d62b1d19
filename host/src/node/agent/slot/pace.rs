//! Sizes a slot's credit by time, so that quick items share their messages and long ones are given out one by one.

use std::time::Duration;

/// A worker may have as many attempts waiting as it does in this time.
const HORIZON: Duration = Duration::from_millis(20);
/// An attempt that takes longer has those behind it given back.
pub const OVERDUE: Duration = Duration::from_millis(50);
/// The waiting attempts must fit into a socket, or a recall could not get past them.
const MOST_WAITING: u32 = 256;
const MOST_BYTES: usize = 64 << 10;
/// So many quick attempts in a row earn one place.
const ATTEMPTS_A_PLACE: u32 = 8;

#[derive(Default)]
pub struct Pace {
    /// The attempts since the last that was overdue, and their recent mean time and size.
    quick: u32,
    time: Duration,
    bytes: usize,
}

impl Pace {
    pub fn note(&mut self, time: Duration, bytes: usize) {
        if time >= OVERDUE {
            return *self = Self::default();
        }
        self.quick = self.quick.saturating_add(1);
        let weight = self.quick.min(16);
        self.time = (self.time * (weight - 1) + time) / weight;
        self.bytes = (self.bytes * (weight as usize - 1) + bytes) / weight as usize;
    }

    /// How many attempts may wait behind the one that runs.
    pub fn depth(&self) -> u32 {
        let by_time = (HORIZON.as_nanos() / self.time.as_nanos().max(1)).saturating_sub(1);
        let by_size = MOST_BYTES / self.bytes.max(1);
        (self.quick / ATTEMPTS_A_PLACE).min(MOST_WAITING).min(by_time as u32).min(by_size as u32)
    }

    /// How long the reports of a worker with so many `waiting` attempts may pile up, if that is worth a timer.
    pub fn nap(&self, waiting: usize) -> Option<Duration> {
        let (shortest, third) = (Duration::from_millis(1), self.time * waiting as u32 / 3);
        (third >= shortest || waiting >= MOST_WAITING as usize / 4)
            .then(|| third.clamp(shortest, HORIZON / 4))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth_after(attempts: u32, microseconds: u64, bytes: usize) -> u32 {
        let mut pace = Pace::default();
        (0..attempts).for_each(|_| pace.note(Duration::from_micros(microseconds), bytes));
        pace.depth()
    }

    #[test]
    fn only_many_quick_and_small_attempts_earn_a_queue() {
        assert_eq!(depth_after(10_000, 10, 20), MOST_WAITING);
        assert_eq!(depth_after(10_000, 1000, 20), 19);
        assert_eq!(depth_after(7, 10, 20), 0);
        assert_eq!(depth_after(10_000, 11_000, 20), 0);
        assert_eq!(depth_after(10_000, 10, 100_000), 0);
    }
}
