//! The checker: a killable child that runs validators, schemas, plans and finalizers, and its parents' handles.
//!
//! An [`Inspector`] asks questions before a run exists, a [`Pool`] judges outcomes, and [`finalize`] merges
//! results. All three speak over a `link` to a process that runs `child`.

mod child;
mod finalize;
mod inspector;
mod link;
mod pool;
mod standings;

pub use child::main;
pub use finalize::finalize;
pub use inspector::Inspector;
pub use pool::{Judged, Pool};
