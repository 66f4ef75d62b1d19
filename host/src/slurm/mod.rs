//! Speaks to Slurm through its own commands. Slurm allocates, launches, signals and requeues; none of that is
//! rebuilt here.

mod allocation;
mod client;
mod contact;
pub mod environment;
mod hostlist;
mod job;
mod options;
pub mod preemption;
mod script;
pub mod step;
mod submission;
pub mod time;

pub use allocation::{Allocation, Share, node_name};
pub use contact::Contact;
pub use job::{Job, Phase, Standing};
pub use options::{Options, spell_out};
pub use script::Script;
pub use submission::{Setup, Start, Submission};
