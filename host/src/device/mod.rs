//! Finds a node's devices, decides which worker gets which, and tests a GPU that is in doubt.

mod binding;
mod cpus;
mod inventory;
mod kernels;
mod numbering;
mod placement;
mod probe;
mod ranks;

pub use binding::{bound_devices, worker_environment};
pub use inventory::{Compiler, Inventory, NodeGpu, diagnose, discover};
pub use kernels::{KernelFault, check_kernels, vet_kernels};
pub use numbering::Numbering;
pub use placement::{Placement, SlotPlan, place};
pub use probe::{probe, probe_main};
pub use ranks::place_ranks;
