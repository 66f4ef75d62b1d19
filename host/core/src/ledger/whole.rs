//! Keeps the verdict on the run as a whole.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{ItemIndex, Problem, RunVerdict, Shared};

#[derive(Default)]
pub struct Whole {
    /// Unless an outcome or a check has changed since.
    pub verdict: Option<RunVerdict>,
    /// An item keeps these until it is reopened, or until the next verdict.
    pub(super) findings: BTreeMap<ItemIndex, Vec<Arc<Problem>>>,
    /// Those of a verdict that is still being written.
    pub(super) coming: Vec<Shared>,
}

impl Whole {
    pub(super) fn judge(&mut self, verdict: RunVerdict) {
        self.findings.clear();
        for (problem, items) in self.coming.drain(..) {
            let problem = Arc::new(problem);
            items
                .into_iter()
                .for_each(|item| self.findings.entry(item).or_default().push(Arc::clone(&problem)));
        }
        self.verdict = Some(verdict);
    }
}
