//! All that happens on one machine: its agent, workers and checkers, and the devices and processes that they use.

pub mod agent;
pub mod checker;
pub mod device;
pub mod memory;
pub mod process;
pub mod program;
pub mod site;
pub mod worker;
