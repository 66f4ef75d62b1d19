//! Tells whether an attempt failed for want of memory, and says so in its error.

use std::time::Instant;

use tallyho_core::model::{ErrorKind, ItemError, Memory};

use crate::{
    node::agent::monitor::{Monitor, Seen},
    protocol::worker::Report,
};

/// `stopped_at` is what the attempt held if the monitor has killed it.
pub fn recognize(
    report: &mut Report,
    monitor: &Monitor,
    began: Instant,
    stopped_at: Option<Memory>,
    seen: &Seen,
) {
    let Some(error) = &mut report.error else { return };
    // A program may outlive the one process that the kernel picked, and then fail in any way.
    let may_be_killed =
        matches!(error.kind, ErrorKind::Exit | ErrorKind::Signal | ErrorKind::Guest | ErrorKind::WorkerLost);
    let reached = report.usage.max_rss_bytes.map(Memory).max(stopped_at);
    let message = if stopped_at.is_some() {
        monitor.explain(reached, false)
    } else if report.lacked_gpu_memory && error.kind != ErrorKind::Memory {
        let sizes =
            seen.gpus.memory.zip(seen.gpus.capacity).map(|(held, all)| format!(" at {held} of {all}"));
        format!("out of GPU memory{}: {}", sizes.unwrap_or_default(), error.message)
    } else if may_be_killed && monitor.kernel_has_killed_since(began) {
        format!("{}\n{}", monitor.explain(reached, true), error.message)
    } else {
        return;
    };
    report.usage.max_rss_bytes = reached.map(|reached| reached.0);
    *error = ItemError::new(ErrorKind::Memory, message);
}
