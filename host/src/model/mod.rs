//! The words that every other module shares: ids, items, outcomes, problems and events.

mod charges;
mod device;
mod digest;
pub mod event;
mod format;
mod ids;
mod item;
mod job;
mod outcome;
mod problem;
mod program;
mod record;
mod refusal;
mod secrets;
mod stop;
pub mod text;
mod version;

pub use charges::Charges;
pub use device::{DEVICE_ORDER, Device, DeviceKind, DeviceUuid};
pub use digest::{Checksum, Digest, Hasher};
pub use format::Format;
pub use ids::{AttemptId, ItemId, ItemIndex, SlotId, Term};
pub use item::{Input, InputStamp, Item};
pub use job::{Checks, Component, DeviceChoice, Job, Settings, Workload};
pub use outcome::{Artifact, Case, Earlier, ErrorKind, ItemError, LogRange, Outcome, Span, Status, Timings};
pub use problem::{Code, Problem};
pub use program::{Mpi, MpiSlots, Program};
pub use record::Record;
pub use refusal::Refusal;
pub use secrets::Secrets;
pub use stop::{Stop, StopReason, Urgency};
pub use version::{Fingerprint, Part, Role, Snapshot, Versions};

/// A JSON object: the fields of an item, a workload's options, validators' parameters.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// The version of this program.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
