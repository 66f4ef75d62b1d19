//! What the processes of a run say to each other, and how it is framed.

pub mod agent;
mod channel;
pub mod checker;
pub mod devices;
pub mod frame;
pub mod link;
pub mod rank;
pub mod worker;

pub use channel::{BlockingChannel, Receiver, Sender};
pub use frame::WireError;
