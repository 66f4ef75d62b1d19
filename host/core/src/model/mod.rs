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
mod outcome;
mod problem;
mod program;
mod raw;
mod record;
mod refusal;
mod secrets;
mod stop;
pub mod text;
mod version;

pub use attempt::Artifact;
pub use attempt::LogRange;
pub use attempt::Span;
pub use attempt::Timings;
pub use charges::Charges;
pub use device::{DEVICE_ORDER, Device, DeviceKind, DeviceUuid};
pub use digest::{Checksum, Digest, Hasher};
pub use error::ErrorKind;
pub use error::ItemError;
pub use format::Format;
pub use ids::{AttemptId, ItemId, ItemIndex, SlotId, Term, TermMark};
pub use item::{FrozenItem, Input, InputStamp, Item};
pub use job::{Checks, Component, DeviceChoice, Job, Settings, Workload};
pub use outcome::{Case, Earlier, Outcome, Recheck, Status};
pub use problem::{Code, Problem};
pub use program::{Mpi, MpiSlots, Program};
pub use raw::RawObject;
pub use record::Record;
pub use refusal::Refusal;
pub use secrets::Secrets;
pub use stop::{Stop, StopReason, Urgency};
pub use version::{Fingerprint, Part, Past, Role, Snapshot, Versions};

/// A JSON object: the fields of an item, a workload's options, validators' parameters.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// The version of this program.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
