//! Understands the command of `exec`: its placeholders, its secrets, what it is made of, and its environment.
//!
//! Nothing here starts a process.

mod advice;
mod command;
mod environment;
mod executable;
mod fingerprint;
pub mod interpreter;
mod names;
mod parts;
mod python;
mod secrets;
mod shell;
mod syntax;
mod template;

pub use advice::warnings;
pub use command::{Output, Templates, check, check_run_folder, preview};
pub use environment::{Environment, ready_timeout};
pub use fingerprint::{Watch, review, survey};
pub use names::is_incidental;
pub use secrets::{conceal, with_environment};
pub use shell::{FAILED_SUBSTITUTION, command_for};
pub use template::Attempt;
pub use template::STATE;
