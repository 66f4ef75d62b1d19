//! Measures the CPU time and the peak memory of each call, by the kernel's own counts.
//!
//! These know the peak of each process, not of their sum. The agent samples that, and the GPUs.

use std::time::{Duration, Instant};

use tallyho_core::model::{Job, Usage};

use crate::node::process::{
    table,
    usage::{self, Clock, Footprint},
};

/// Calls that come quicker than this share a look at `/proc`, and so do all where looking would cost over a fiftieth.
const LEAST_GAP: Duration = Duration::from_millis(2);
const GAP_IN_LOOKS: u32 = 50;

pub struct Meter {
    subject: Subject,
    /// The CPU time up to the last reading.
    spent: Duration,
    look: Option<Look>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    /// A program for each item, whose processes have all been reaped by its end.
    Children,
    /// A resident program.
    Descendants,
    /// A workload.
    Itself,
    /// The ranks of MPI are Slurm's children, on any node.
    Unseen,
}

/// At processes that live on from call to call.
struct Look {
    clocks: Vec<Clock>,
    /// What those that are gone have taken.
    reaped: Duration,
    /// The most that any has now.
    resident: u64,
    good_until: Instant,
}

impl Meter {
    /// What a worker has used to start is nobody's.
    pub fn start(job: &Job) -> Self {
        let subject = match job.program() {
            None => Subject::Itself,
            Some(program) if program.mpi.is_some() => Subject::Unseen,
            Some(program) if program.resident => Subject::Descendants,
            Some(_) => Subject::Children,
        };
        let mut meter = Self { subject, spent: Duration::ZERO, look: None };
        meter.read(1);
        meter
    }

    /// Since the last reading, for each of so many attempts that shared the call.
    pub fn read(&mut self, attempts: usize) -> Usage {
        let (spent, peak) = match self.subject {
            Subject::Unseen => return Usage::default(),
            Subject::Children => (usage::reaped_time(), usage::take_reaped_peak()),
            Subject::Descendants | Subject::Itself => self.glance().unwrap_or_else(|| self.look()),
        };
        let share = spent.saturating_sub(self.spent) / attempts.max(1) as u32;
        self.spent = self.spent.max(spent);
        Usage { cpu_sec: Some(share.as_micros() as f64 / 1e6), max_rss_bytes: peak, ..Usage::default() }
    }

    fn glance(&self) -> Option<(Duration, Option<u64>)> {
        let look = self.look.as_ref().filter(|look| Instant::now() < look.good_until)?;
        let living: Duration = look.clocks.iter().map(Clock::read).sum::<Option<_>>()?;
        Some((look.reaped + living, Some(look.resident).filter(|&bytes| bytes > 0)))
    }

    fn look(&mut self) -> (Duration, Option<u64>) {
        let (began, own) = (Instant::now(), std::process::id());
        let (ids, mut reaped) = match self.subject {
            Subject::Itself => (vec![own], Duration::ZERO),
            _ => {
                let all = table::descendants_with_unreaped(own);
                (all.iter().map(|process| process.id).collect(), all.iter().map(|it| it.reaped_time).sum())
            }
        };
        reaped += usage::reaped_time();
        let (mut peak, mut resident) = (usage::take_reaped_peak(), 0);
        for (id, footprint) in ids.iter().filter_map(|&id| Some((id, Footprint::of(id)?))) {
            // A peak that cannot be reset may be that of any earlier item.
            let own_peak = if usage::reset_peak(id).is_ok() { footprint.peak } else { footprint.resident() };
            (peak, resident) = (peak.max(Some(own_peak)), resident.max(footprint.resident()));
        }
        let clocks = Vec::from_iter(ids.into_iter().filter_map(Clock::of));
        let living: Duration = clocks.iter().filter_map(Clock::read).sum();
        let good_until = Instant::now() + (began.elapsed() * GAP_IN_LOOKS).clamp(LEAST_GAP, 25 * LEAST_GAP);
        self.look = Some(Look { clocks, reaped, resident, good_until });
        (reaped + living, peak)
    }
}
