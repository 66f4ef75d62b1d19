//! From what an item needs to what its slot takes of a node.

use serde::{Deserialize, Serialize};

use crate::model::{Gpus, Need, Portion};

/// How the flags have settled what needs leave open, for nodes that came together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Density {
    /// An item that says nothing of GPUs has one.
    pub on_gpus: bool,
    /// How many workers share a core, or a GPU that each would otherwise have whole.
    pub sharers: u32,
    /// Over all those nodes.
    pub most_workers: u32,
}

/// What a class asks of a slot. Each node makes its own [`Shape`] of it.
pub type Wish = (Need, Company);

/// What a slot takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub gpus: u32,
    pub portion: Portion,
    /// The most slots that its node may have, itself included.
    pub company: u32,
}

/// The most workers that an item may share with, its own included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Company {
    pub on_node: u32,
    pub on_gpu: u32,
}

impl Company {
    pub const ANY: Self = Self { on_node: u32::MAX, on_gpu: u32::MAX };
}

impl Density {
    pub fn shape(self, need: Need, company: Company) -> Shape {
        let gpus = need.gpus.unwrap_or(if self.on_gpus { Gpus::ONE } else { Gpus::NONE });
        let share = match gpus {
            Gpus::NONE => gpus,
            _ if gpus.is_fraction() => gpus.max(Gpus::split_among(company.on_gpu)),
            _ => Gpus::split_among(self.sharers.min(company.on_gpu)),
        };
        let (cpus, memory) = (need.cpus.map_or(0, |cpus| cpus.0), need.memory.unwrap_or_default());
        Shape { gpus: gpus.count(), portion: Portion { share, cpus, memory }, company: company.on_node }
    }
}
