//! Reads the needs that items declare in their fields, so that a bad one is refused before any work.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Seek},
};

use tallyho_core::{
    ledger::Run,
    model::{FrozenItem, Gpus, ItemId, ItemIndex, Job, Need, Refusal, Settings},
};
use tempfile::SpooledTempFile;

use crate::{
    node::device::{self, Placement},
    protocol::devices::Inventory,
};

/// For each need: how many came before its first item, that item, and how many have it.
#[derive(Default)]
pub struct Needs {
    by_need: BTreeMap<Need, (usize, ItemId, usize)>,
}

impl Needs {
    /// Of items that are not yet in a run. The `lines` are left at their start.
    pub fn add_lines(&mut self, lines: &mut SpooledTempFile, settings: &Settings) -> anyhow::Result<()> {
        if settings.has_mixed_needs() {
            for line in BufReader::new(&mut *lines).lines() {
                self.add(serde_json::from_str(&line?)?, settings)?;
            }
            lines.rewind()?;
        }
        Ok(())
    }

    pub fn add_due(
        &mut self,
        run: &Run,
        is_due: impl Fn(ItemIndex) -> bool,
        settings: &Settings,
    ) -> anyhow::Result<()> {
        let mut result = Ok(());
        if settings.has_mixed_needs() {
            run.see_items(is_due, |_, item| result = result.clone().and_then(|()| self.add(item, settings)))?;
        }
        Ok(result?)
    }

    fn add(&mut self, item: FrozenItem, settings: &Settings) -> Result<(), Refusal> {
        let known = self.by_need.len();
        self.by_need.entry(settings.need_of(&item)?).or_insert((known, item.id, 0)).2 += 1;
        Ok(())
    }

    /// Refuses, by name, an item of a workload that asks for several GPUs.
    pub fn check_for(&self, job: &Job) -> Result<(), Refusal> {
        let greedy =
            self.by_need.iter().find(|(need, _)| need.gpus > Some(Gpus::ONE) && job.program().is_none());
        greedy.map_or(Ok(()), |(need, (_, id, _))| {
            Err(Refusal::new(format!(
                "the item {:?} needs {need}, but a workload runs on one GPU",
                id.as_str()
            )))
        })
    }

    /// Refuses, by name, an item that the `node` of this `placement` could not hold.
    pub fn check(&self, placement: &Placement, node: &Inventory) -> Result<(), Refusal> {
        let misfits = Vec::from_iter(self.by_need.iter().filter(|(need, _)| !placement.could_hold(**need)));
        let Some(&(&need, (_, first, _))) = misfits.iter().min_by_key(|(_, (order, ..))| order) else {
            return Ok(());
        };
        let all = misfits.iter().map(|(_, (.., count))| count).sum();
        Err(device::misfit(&device::name_misfits(first, all), need, [node]))
    }
}
