//! What the journal knows of a node's machine, in words.

use serde::Deserialize;
use serde_json::Value;

use super::words;
use crate::protocol::devices::Inventory;

/// Names and values. Facts that another release stored in another shape give none.
pub fn of_node(facts: &Value) -> impl Iterator<Item = (&'static str, String)> + use<> {
    let facts = Inventory::deserialize(facts).map(|node| {
        let compiler = node.compiler.and_then(Result::ok).map(|compiler| compiler.version.to_string());
        let mut names = Vec::from_iter(node.gpus.iter().map(|gpu| gpu.gpu.name.as_str()));
        names.sort_unstable();
        let gpus =
            Vec::from_iter(names.chunk_by(|a, b| a == b).map(|same| format!("{} × {}", same.len(), same[0])));
        [
            ("cpu", Some(format!("{}, {}", node.cpu_name, words::count(node.cores as u64, "core")))),
            ("memory", (node.memory.size.0 > 0).then(|| node.memory.to_string())),
            ("gpus", (!gpus.is_empty()).then(|| gpus.join(", "))),
            ("driver", node.driver.map(|version| format!("CUDA {version}"))),
            ("nvrtc", compiler),
        ]
    });
    facts.into_iter().flatten().filter_map(|(name, value)| Some((name, value?)))
}
