//! One way to run a program: once for each item, or resident.

use tallyho_core::model::{Digest, ItemError};

use super::{declared::Declared, folders::Supply, host::ProgramHost};
use crate::{
    node::program::Attempt,
    protocol::worker::{Farewell, Report, Task},
};

/// One of the attempts in a call of the program.
pub struct Member<'a> {
    pub task: &'a Task,
    pub attempt: Attempt<'a>,
    pub declared: Declared,
    pub report: &'a mut Report,
}

/// One way to have a program do an item.
pub trait Mode {
    fn supply(&self) -> Supply;

    /// The version of the program that the next attempt will run.
    fn version(&self, host: &mut ProgramHost) -> Digest;

    /// How many items the program takes in one call.
    fn batch(&self) -> u32 {
        1
    }

    /// The error is that of the call as a whole, and each item's own goes into its report. On return, no process is known
    /// to be still writing to the attempts' folders or to their declared outputs.
    fn execute(&mut self, host: &ProgramHost, call: &mut [Member]) -> Result<(), ItemError>;

    /// See [`Runner::finish`].
    fn finish(&mut self, _: &ProgramHost) -> Farewell {
        Farewell::default()
    }
}
