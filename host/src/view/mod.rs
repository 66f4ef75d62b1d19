//! Shows people what a run is doing and what it did. All of it is derived from the journal.

mod advice;
pub mod capture;
mod causes;
mod closing;
pub mod columns;
pub mod compare;
pub mod csv;
mod diff;
mod facts;
pub mod follow;
mod glance;
mod ink;
pub mod jobs;
pub mod junit;
pub mod logs;
mod pace;
pub mod page;
pub mod parquet;
mod progress;
mod replay;
mod screen;
mod sizing;
mod state;
mod status;
pub mod trace;
mod words;

pub use advice::resume;
pub use causes::Causes;
pub use closing::{PAGE, closing, parting};
pub use diff::Diff;
pub use progress::Progress;
use replay::replay;
pub use screen::{Foot, Size, say};
pub use state::{Life, State};
pub use status::Status;
pub use words::{changes, inert_json, job, line};
