//! One way to run a program: once for each item, or resident.

use tallyho_core::model::{Digest, ItemError};

use super::{declared::Declared, folders::Supply, host::ProgramHost};
use crate::{
    node::program::Attempt,
    protocol::worker::{Farewell, Report},
};

/// One way to have a program do an item.
pub trait Mode {
    fn supply(&self) -> Supply;

    /// The version of the program that the next attempt will run.
    fn version(&self, host: &mut ProgramHost) -> Digest;

    /// On return, no process is known to be still writing to `attempt`'s folders or to the `declared` outputs.
    fn execute(
        &mut self,
        host: &ProgramHost,
        attempt: &Attempt,
        declared: &Declared,
        report: &mut Report,
    ) -> Result<(), ItemError>;

    /// See [`Runner::finish`].
    fn finish(&mut self, _: &ProgramHost) -> Farewell {
        Farewell::default()
    }
}
