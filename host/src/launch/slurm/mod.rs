//! Speaks to Slurm through its own commands. Slurm allocates, launches, signals and requeues; none of that is
//! rebuilt here.

mod allocation;
mod client;
mod contact;
mod diagnosis;
pub(super) mod environment;
mod hostlist;
mod job;
mod options;
pub mod preemption;
mod script;
pub(super) mod step;
mod submission;
pub mod time;

pub use allocation::{Allocation, Share};
pub use client::ClientError;
pub use contact::Contact;
pub use diagnosis::{Lack, diagnose};
pub use environment::node_name;
pub use job::{BatchJob, Phase};
pub use options::{Options, spell_out};
pub use script::Script;
pub use submission::{SetupFile, Start, Submission};
