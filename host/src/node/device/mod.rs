//! Finds a node's devices, decides which worker gets which, and tests a GPU that is in doubt.

mod answers;
mod binding;
mod cpus;
mod inventory;
mod job;
mod kernels;
pub mod neighbours;
mod numbering;
mod placement;
mod probe;
mod ranks;
mod seating;

pub use answers::probe_main;
pub use binding::{as_device, bound_devices, worker_environment};
pub use inventory::{diagnose, discover, find_compiler};
pub use job::{check_trust, place_job};
pub use kernels::{KernelFault, check_kernels, vet_kernels};
pub use numbering::Numbering;
pub use placement::{Placement, place};
pub use probe::{probe, watch};
pub use seating::{misfit, name_misfits};
