//! Runs components: narrows wasmtime to what we use, and gives guests the host's interfaces.
//!
//! Memory, stack and the size of replies are limited here. Time is not: only workers and checkers run
//! guests, and ending the process is the one thing that also stops a guest that waits in a host call.

mod access;
mod arrays;
mod bindings;
mod budget;
mod compute;
mod console;
mod devices;
mod engine;
mod fault;
mod feed;
mod format;
mod guest;
mod imports;
pub mod schema;
mod spans;
mod state;
mod whole_run;

pub use access::Access;
pub use bindings::{Description, Failure, Finding, PlannedItem, Rules, Severity, Source, Task};
pub use devices::Compute;
pub use engine::Sandbox;
pub use fault::Fault;
pub use feed::{Feed, Portion, Said, WholeRun};
pub use format::may_judge_runs;
pub use guest::{Answer, Guest, Instance};
pub use spans::Spans;
pub use state::{Outcomes, State};
