//! What `test` and `doctor` report.

use serde::Serialize;

/// One thing that `test` or `doctor` looked at.
#[derive(Debug, Serialize)]
pub struct Check {
    pub subject: String,
    pub status: Status,
    /// What was found, and what to do about it.
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Failed,
    /// What it needs is not there, which need not be a fault.
    Absent,
}

impl Check {
    pub fn new(
        subject: impl Into<String>,
        status: Status,
        details: impl IntoIterator<Item = String>,
    ) -> Self {
        Self { subject: subject.into(), status, details: details.into_iter().collect() }
    }

    pub fn unless(subject: impl Into<String>, faults: Vec<String>) -> Self {
        Self::new(subject, if faults.is_empty() { Status::Ok } else { Status::Failed }, faults)
    }
}
