//! One way to run items: a workload, or a program.

use tallyho_core::model::Device;

use crate::protocol::worker::{Farewell, FrozenTask, Report};

/// One way to run items. Whatever it writes to stdout and stderr goes to the worker's log.
pub trait Runner {
    /// The devices that it really has, which the coordinator compares with the plan.
    fn devices(&self) -> Vec<Device>;

    /// How many items it takes in one call.
    fn batch(&self) -> u32 {
        1
    }

    /// Runs the attempts of one call, and reports each. On return their outputs are in their staging folders, and nothing
    /// still writes to them.
    fn run(&mut self, tasks: &[&FrozenTask]) -> Vec<Report>;

    /// There are no more tasks.
    fn finish(&mut self) -> Farewell {
        Farewell::default()
    }
}
