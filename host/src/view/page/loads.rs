//! Each node's memory, and each GPU's load and memory, over the time of the timeline.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};
use tallyho_core::{
    ledger::NodeState,
    model::{Device, DeviceKind, Load, Memory},
};

use super::timeline::{self, COLUMNS};
use crate::{protocol::devices::Inventory, view::words};

const MOST_ROWS: usize = 96;

/// By name.
#[derive(Default)]
pub struct Loads(BTreeMap<String, Row>);

struct Row {
    /// Of memory. Without one, the values are percentages.
    capacity: Option<Memory>,
    /// The most in each.
    columns: Vec<Option<u64>>,
}

#[derive(Serialize)]
pub struct Drawing {
    name: String,
    area: String,
    remark: String,
}

impl Loads {
    /// A `load` of this `node`, which covers these `columns`.
    pub fn add(&mut self, load: &Load, node: &NodeState, columns: Range<usize>) {
        let host = words::line(&load.host, 60);
        let mut add = |name: String, capacity: Option<Memory>, value: u64| {
            if self.0.len() < MOST_ROWS || self.0.contains_key(&name) {
                let row = self.0.entry(name).or_insert(Row { capacity, columns: vec![None; COLUMNS] });
                row.capacity = row.capacity.max(capacity);
                row.columns[columns.clone()].iter_mut().for_each(|most| *most = Some(value).max(*most));
            }
        };
        add(
            format!("{host} memory"),
            Some(node.budget.map_or(load.memory, |budget| budget.memory)),
            load.memory.0,
        );
        let known = Inventory::deserialize(&node.facts).map(|inventory| inventory.gpus).unwrap_or_default();
        for gpu in &load.gpus {
            let Some(found) = known.iter().find(|found| found.gpu.uuid == gpu.uuid.0) else { continue };
            let (uuid, name) = (Some(gpu.uuid.clone()), found.gpu.name.clone());
            let name = words::devices(&[Device { host: host.clone(), kind: DeviceKind::Cuda, uuid, name }]);
            if let Some(percent) = gpu.busy_percent {
                add(format!("{host} {name} load"), None, percent.into());
            }
            if let Some(memory) = gpu.memory {
                add(format!("{host} {name} memory"), Some(Memory(found.gpu.memory)), memory.0);
            }
        }
    }

    pub fn draw(self) -> Vec<Drawing> {
        let draw = |(name, Row { capacity, columns }): (String, Row)| {
            let (full, values) = (capacity.map_or(100, |it| it.0.max(1)) as f64, columns.iter().flatten());
            let remark = match capacity {
                Some(capacity) => format!("{} of {capacity}", Memory(values.copied().max().unwrap_or(0))),
                None => format!("{}% busy", values.clone().sum::<u64>() / values.count().max(1) as u64),
            };
            Drawing {
                name,
                remark,
                area: timeline::area(columns.iter().map(|it| it.unwrap_or(0) as f64 / full)),
            }
        };
        self.0.into_iter().map(draw).collect()
    }
}
