//! What a term would do, for `--dry-run`.

use serde::Serialize;
use tallyho_core::model::{Item, ItemId, Job};

use crate::{coordinator::TermPlan, node::program};

/// What `--dry-run` prints.
#[derive(Serialize)]
pub struct Preview {
    pub format: &'static str,
    pub total: u32,
    /// How many items would run.
    pub items: u32,
    /// The finished ones among them.
    pub redo: Vec<ItemId>,
    pub workers: Option<usize>,
    pub placement: Option<String>,
    pub validators: Vec<String>,
    pub first: Vec<FirstItem>,
}

#[derive(Serialize)]
pub struct FirstItem {
    pub id: ItemId,
    /// Under `exec`.
    pub command: Option<String>,
}

impl Preview {
    /// Of a term that would find `due` of the `total` items pending, and begin with those in `first`.
    pub fn new(job: &Job, plan: &TermPlan, total: u32, due: u32, first: &[Item]) -> Self {
        let items = plan.limit.map_or(due, |limit| limit.min(due));
        let command = |item| match job {
            Job::Program(program) => Some(program::preview(program, item)),
            Job::Workload(_) => None,
        };
        let first = first.iter().take(items as usize);
        Self {
            format: "tallyho.plan/1",
            total,
            items,
            redo: Vec::new(),
            workers: None,
            placement: None,
            validators: plan.checks.validators.iter().map(|validator| validator.name.clone()).collect(),
            first: first.map(|item| FirstItem { id: item.id.clone(), command: command(item) }).collect(),
        }
    }
}
