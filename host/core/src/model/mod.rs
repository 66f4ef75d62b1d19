//! The words that every other module shares: ids, items, outcomes, problems and events.

mod attempt;
mod charges;
mod device;
mod digest;
mod error;
pub mod event;
mod format;
mod ids;
mod item;
mod job;
mod need;
mod outcome;
mod problem;
mod program;
mod raw;
mod record;
mod refusal;
mod secrets;
mod settings;
mod stop;
pub mod text;
mod update;
mod usage;
mod version;
mod whole;

pub use attempt::{Artifact, LogRange, Span, Timings};
pub use charges::Charges;
pub use device::{DEVICE_ORDER, Device, DeviceKind, DeviceUuid};
pub use digest::{Checksum, Digest, Hasher};
pub use error::{ErrorKind, ItemError};
pub use format::Format;
pub use ids::{AttemptId, ItemId, ItemIndex, SlotId, Term, TermMark};
pub use item::{FrozenItem, Input, InputStamp, Item};
pub use job::{Checks, Component, Job, Origin, RuleSet, Workload};
pub use need::{Cpus, Gpus, Memory, Need, PerItem, Portion};
pub use outcome::{Case, Earlier, Outcome, Recheck, Status};
pub use problem::{Code, Problem};
pub use program::{Mpi, MpiSlots, Program};
pub use raw::RawObject;
pub use record::Record;
pub use refusal::Refusal;
pub use secrets::Secrets;
pub use settings::{DeviceChoice, Settings};
pub use stop::{Stop, StopReason, Urgency};
pub use update::{ChangeCounts, Chunk, Listing, StoredSource, Update};
pub use usage::{Budget, GpuLoad, Load, Usage};
pub use version::{Fingerprint, Part, Past, Role, Snapshot, Versions};

pub use whole::{Comparison, RunVerdict, Shared, Tally};

/// A JSON object: the fields of an item, a workload's options, validators' parameters.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// The version of this program.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
