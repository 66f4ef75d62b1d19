//! Notes the state of an attempt's inputs, and notices if a program changes them.

use std::io;

use tallyho_core::{
    model::{Code, ErrorKind, Input, InputStamp, ItemError, Problem},
    rundir::Stamps,
};

use crate::protocol::worker::{Report, Setup};

pub struct Inputs {
    hash: bool,
    /// A workload cannot write to its inputs.
    may_change: bool,
    /// Kept apart, so that an input which only one item names is always looked at twice.
    before: Stamps,
    after: Stamps,
}

impl Inputs {
    pub fn new(setup: &Setup) -> Self {
        let may_change = setup.job.program().is_some();
        Self { hash: setup.hash_inputs, may_change, before: Stamps::default(), after: Stamps::default() }
    }

    pub fn stamp(&mut self, inputs: &[Input]) -> Result<Vec<InputStamp>, ItemError> {
        let stamp = |input: &Input| {
            self.before.take(&input.path, self.hash).map_err(|error| {
                let (field, path) = (&input.field, input.path.display());
                let message = match error.kind() {
                    io::ErrorKind::NotFound => format!("the input {field:?} does not exist: {path}"),
                    _ => format!("cannot read the input {field:?}, {path}: {error}"),
                };
                ItemError::new(ErrorKind::BadInput, message)
            })
        };
        inputs.iter().map(stamp).collect()
    }

    /// Takes the stamps of the inputs that changed during the attempt again, so that they do not count as stale:
    /// running the item once more would edit them once more.
    pub fn notice_edits(&mut self, inputs: &[Input], report: &mut Report) {
        for (Input { field, path }, stamp) in inputs.iter().zip(&mut report.stamps) {
            if !self.may_change || !self.after.is_touched(path, stamp) {
                continue;
            }
            (self.before, self.after) = Default::default();
            let now = self.before.take(path, self.hash).ok();
            let Some(now) = now.filter(|now| stamp.difference(now).is_some()) else { continue };
            let real = path.canonicalize().unwrap_or_default();
            let mut declared = report.declared.iter().filter_map(|output| {
                output.canonicalize().ok().or_else(|| output.parent()?.canonicalize().ok())
            });
            if declared.any(|output| output.starts_with(&real)) {
                *stamp = now;
            // With an assumed stamp, an earlier attempt may have made the change. So this one only becomes stale.
            } else if !stamp.is_assumed {
                (*stamp, report.changed_input) = (now, true);
                let message = format!(
                    "the program changed its own input {field:?}, {}, or something else did while it ran; \
                     to edit in place, declare it: --output {{{field}}}",
                    path.display()
                );
                report.warnings.push(Problem::error(Code::InputModified, message));
            }
        }
    }
}
