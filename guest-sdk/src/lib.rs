//! Write validators and workloads for tallyho.
//!
//! A **validator** judges each outcome of a run. It is one trait and one macro:
//!
//! ```
//! use tallyho_sdk::{Findings, Outcome};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Fit {
//!     chi2: f64,
//! }
//!
//! struct Converged;
//!
//! impl tallyho_sdk::Validator for Converged {
//!     type Record = Fit; // its JSON Schema is derived
//!
//!     fn check(outcome: &Outcome<Fit>, findings: &mut Findings) {
//!         if let Some(fit) = outcome.record().filter(|fit| fit.chi2 > 2.0) {
//!             findings.error("poor-fit", format!("chi2 is {:.2}", fit.chi2));
//!         }
//!     }
//! }
//!
//! tallyho_sdk::export_validator!(Converged);
//! ```
//!
//! A [`RunValidator`] sees all outcomes of a run, one after the other.
//!
//! A [`Workload`] also does the work: it reads [`File`]s and [`arrays`], [`compute`]s on a CPU or a GPU, and
//! writes [`outputs`]. What all items need is [`Prepared`] once. It may split its entries with a [`Planner`] and merge its results with a [`Finalizer`].
//!
//! `tallyho new` makes a project, and `tallyho build` turns it into one `.wasm` file. In the sandbox there is no
//! file system, network, clock or environment. A panic is reported with its text and location.
//!
//! Plain `cargo test` runs natively, on outcomes made with [`Outcome::success`] and [`Outcome::failure`]. What
//! needs the host, as arrays, compute and outputs do, is tested with `tallyho test`.

pub mod arrays;
mod bindings;
pub mod compute;
mod cuda;
mod diagnostics;
mod error;
#[doc(hidden)]
pub mod export;
mod file;
mod findings;
mod json;
mod outcome;
pub mod outputs;
mod prepared;
mod run;
mod validator;
mod workload;

pub use cuda::{Constant, CudaSource, Define};
pub use diagnostics::{log, timed};
pub use error::{Error, Result};
pub use file::File;
pub use findings::{Finding, Findings, Severity};
pub use half::f16;
pub use outcome::{ItemError, Outcome};
pub use prepared::Prepared;
pub use run::{RuleReader, RunFindings, RunOutcomes, RunValidator};
pub use serde_json::{Value, json};
pub use validator::Validator;
pub use workload::{Empty, Finalizer, Outcomes, Planned, Planner, Workload};

/// Whether the host's functions are there. In a native test they are not.
const SANDBOXED: bool = cfg!(target_arch = "wasm32");

/// Unlike the standard library's older copy, it starts in the memory that an instance already has. Growing that takes
/// the host two system calls, which are a tenth of a small verdict.
#[cfg(all(target_arch = "wasm32", feature = "allocator"))]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;
