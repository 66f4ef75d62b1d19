//! The checker: a killable child that runs validators, schemas, plans and finalizers, and its parents' handles.
//!
//! An [`Inspector`] asks questions before a run exists, a [`Pool`] judges outcomes, [`judge_run`] a
//! whole run, and [`finalize`] merges results. All speak over a `link` to a process that runs `child`.

mod child;
mod finalize;
mod inspector;
mod link;
mod pool;
mod standings;
mod whole_run;

pub use child::main;
pub use finalize::finalize;
pub use inspector::Inspector;
pub use pool::{Judged, Pool};
pub use whole_run::judge_run;
