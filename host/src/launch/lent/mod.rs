//! Agents that a machine or a job lends to a run. They find each coordinator through the run folder, and outlast it.

mod agent;
mod lender;
mod offer;
mod relay;
mod seeking;

pub use agent::main;
pub use lender::Lender;
pub use offer::Offer;
