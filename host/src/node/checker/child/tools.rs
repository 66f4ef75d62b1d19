//! What every task of a checker works with.

use std::time::Duration;

use tallyho_core::model::Problem;
use tallyho_sandbox::{Fault, Guest, Sandbox, schema::Schema};

use super::parent::Parent;
use crate::protocol::checker::{Interfaces, Opened};

/// For compiling one component, or one schema.
pub const COMPILE_TIME: Duration = Duration::from_secs(600);

/// What every kind of request needs.
pub struct Tools {
    pub parent: Parent,
    /// Made on first use, as schemas and hashes need none.
    pub sandbox: Option<Sandbox>,
}

impl Tools {
    pub fn load(&mut self, bytes: &[u8]) -> Result<Guest, Fault> {
        let sandbox = match &mut self.sandbox {
            Some(sandbox) => sandbox,
            None => self.sandbox.insert(Sandbox::new()?),
        };
        self.parent.within(COMPILE_TIME, 0, || sandbox.load(bytes))
    }

    pub fn schema(&self, bytes: &[u8]) -> Result<(Schema, serde_json::Value), String> {
        let text = str::from_utf8(bytes).map_err(|error| format!("is not UTF-8 text: {error}"))?;
        self.parent.within(COMPILE_TIME, 0, || Schema::parse(text))
    }

    pub fn opened<T>(&self, result: Result<T, Problem>) -> Opened<T> {
        Opened { result, cache_trouble: self.sandbox.as_ref().and_then(Sandbox::cache_trouble) }
    }
}

pub fn interfaces(guest: &Guest) -> Interfaces {
    Interfaces { imports: guest.imports.clone(), exports: guest.exports.clone() }
}
