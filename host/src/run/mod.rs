//! What each command decides: from what the user asks for to a term, a request or a batch job.

mod audit;
mod cancel;
mod checks;
mod closing;
mod demo;
mod launcher;
mod origins;
mod preview;
mod profile;
mod redo;
mod resume;
mod rules;
mod runner;
mod shadow;
mod start;
pub mod submit;
mod waive;
mod work;

pub use audit::Audit;
pub use cancel::Cancel;
pub use checks::CheckChanges;
pub use closing::{Closing, Done, Exit, describe};
pub use demo::demo;
pub use launcher::{LaunchChoice, Scope};
pub use preview::{FirstItem, Preview};
pub use profile::Profile;
pub use redo::Redo;
pub use resume::Resume;
pub use runner::runtime;
pub use start::{JobRequest, Start};
pub use waive::Waive;
pub use work::{Work, Workers};
