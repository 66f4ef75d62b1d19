//! One way to run items: a workload, or a program.

use tallyho_core::model::Device;

use crate::protocol::worker::{Farewell, FrozenTask, Report};

/// One way to run items. Whatever it writes to stdout and stderr goes to the worker's log.
pub trait Runner {
    /// The devices that it really has, which the coordinator compares with the plan.
    fn devices(&self) -> Vec<Device>;

    /// Runs one attempt. On return its outputs are in the staging folder, and nothing still writes to them.
    fn run(&mut self, task: &FrozenTask) -> Report;

    /// There are no more tasks.
    fn finish(&mut self) -> Farewell {
        Farewell::default()
    }
}
