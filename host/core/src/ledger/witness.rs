//! The last line of the journal that a summary has seen, by which a lost tail is noticed.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Format, Refusal, Term, event::Mark},
    rundir::RunDir,
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Witness {
    pub term: Term,
    #[serde(flatten)]
    pub last: Mark,
}

/// The line that the stored summary was derived from. One that is missing or broken says nothing.
pub fn witness(dir: &RunDir) -> Result<Option<(Term, Mark)>, Refusal> {
    #[derive(Deserialize)]
    struct Stored {
        format: String,
        #[serde(default)]
        journal: serde_json::Value,
    }
    let stored = fs::read(dir.summary()).ok().and_then(|json| serde_json::from_slice::<Stored>(&json).ok());
    let Some(Stored { format, journal }) = stored else { return Ok(None) };
    if Format::SUMMARY.is_older_than(&format) {
        Format::SUMMARY.check(&format, &dir.given().join("summary.json"))?;
    }
    Ok(Witness::deserialize(journal).ok().map(|witness| (witness.term, witness.last)))
}
