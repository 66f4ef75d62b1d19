//! What a term would do, for `--dry-run`.

use serde::Serialize;
use tallyho_core::model::{Item, ItemId, Job};

use crate::{
    coordinator::TermPlan,
    intake::{Change, Changes, FIRST},
    node::program,
};

/// What `--dry-run` prints.
#[derive(Serialize)]
pub struct Preview {
    pub format: &'static str,
    pub total: u32,
    /// How many items would run.
    pub items: u32,
    /// The finished ones among them.
    pub redo: Vec<ItemId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<ChangeList>,
    pub workers: Option<usize>,
    pub placement: Option<String>,
    pub validators: Vec<String>,
    pub first: Vec<FirstItem>,
}

/// What an update would do.
#[derive(Clone, Serialize)]
pub struct ChangeList {
    pub added: Vec<ItemId>,
    pub changed: Vec<ItemId>,
    pub retired: Vec<ItemId>,
    /// Of those that would run.
    #[serde(skip)]
    pub first: Vec<Item>,
}

impl ChangeList {
    pub fn of(changes: &mut Changes) -> anyhow::Result<Self> {
        let first = changes.first(FIRST)?;
        let ids = |kinds: &[Change]| {
            changes.list.iter().filter(|it| kinds.contains(&it.change)).map(|it| it.id.clone()).collect()
        };
        Ok(Self {
            added: ids(&[Change::Added, Change::Replanned]),
            changed: ids(&[Change::Edited, Change::InputChanged]),
            retired: ids(&[Change::Removed]),
            first,
        })
    }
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
            update: None,
            workers: None,
            placement: None,
            validators: plan.checks.validators.iter().map(|validator| validator.name.clone()).collect(),
            first: first.map(|item| FirstItem { id: item.id.clone(), command: command(item) }).collect(),
        }
    }
}
