//! Runs components: narrows wasmtime to what we use, and gives guests the host's interfaces.
//!
//! Memory, stack and the size of replies are limited here. Time is not: only workers and checkers run
//! guests, and ending the process is the one thing that also stops a guest that waits in a host call.

mod access;
mod arrays;
mod bindings;
mod budget;
pub mod bundled;
mod compute;
mod console;
mod engine;
mod fault;
mod format;
mod guest;
mod imports;
mod spans;
mod state;

pub use access::Access;
pub use bindings::{CudaSource, Description, Failure, Finding, PlannedItem, Severity, Source, Task};
pub use compute::Compute;
pub use engine::Sandbox;
pub use fault::Fault;
pub use guest::{Guest, Instance};
pub use spans::Spans;
pub use state::{Outcomes, State};
