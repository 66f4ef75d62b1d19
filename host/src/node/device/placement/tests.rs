use proptest::prelude::*;
use tallyho_compute::driver::{Gpu, Unavailable, Version};

use tallyho_core::model::{Cpus, Memory};

use super::*;
use crate::protocol::devices::{MemoryBudget, NodeGpu};

fn node(host: &str, cores: usize, uuids: &[&str]) -> Inventory {
    let gpu = |uuid: &&str| {
        let uuid = (*uuid).to_owned();
        let gpu = Gpu {
            uuid,
            name: "Card".into(),
            memory: 1,
            capability: Version(8, 0),
            pci_address: None,
            is_exclusive: false,
        };
        NodeGpu { gpu, near: Vec::new(), stranger: None }
    };
    Inventory {
        host: host.into(),
        cpu_name: "Chip".into(),
        cpus: (0..cores).collect(),
        cores,
        pinned: Vec::new(),
        memory: MemoryBudget { size: Memory(1000), ..MemoryBudget::default() },
        gpus: uuids.iter().map(gpu).collect(),
        expects_gpus: false,
        missing: uuids.is_empty().then(|| Unavailable::new("there is no driver", "install it")),
        driver: None,
        compiler: None,
    }
}

/// Each slot's UUIDs.
fn uuids(placement: &Placement) -> Vec<String> {
    placement.slots.iter().map(|slot| crate::node::device::worker_environment(slot).remove(0).1).collect()
}

fn refusal(nodes: &[Inventory], settings: Settings) -> String {
    place(nodes, &settings).unwrap_err().message
}

#[test]
fn nodes_take_turns_and_every_gpu_is_used_before_any_is_shared() {
    let nodes = [node("a", 8, &["a0", "a1"]), node("b", 8, &["b0"])];
    let placement = place(&nodes, &Settings { workers: Some(4), ..Settings::default() }).unwrap();
    assert_eq!(uuids(&placement), ["a0", "b0", "a1", "b0"]);

    assert_eq!(placement.note, "4 workers on 3 GPUs (Card) of 2 nodes");
}

#[test]
fn an_items_gpus_are_on_one_node() {
    let nodes = [node("a", 8, &["a0", "a1", "a2"]), node("b", 8, &["b0"])];
    let placement =
        place(&nodes, &Settings { gpus_per_item: "2".parse().ok(), ..Settings::default() }).unwrap();
    assert_eq!(uuids(&placement), ["a0,a1"]);
    assert_eq!(placement.note, "1 worker on 2 of 4 GPUs (Card) of 1 node");
    let message = refusal(&nodes, Settings { gpus_per_item: "4".parse().ok(), ..Settings::default() });
    assert_eq!(message, "--gpus-per-item is 4, but no node has more than 3 GPUs");
}

#[test]
fn a_quota_limits_the_workers_but_not_where_they_run() {
    let placement = place(&[Inventory { cores: 2, ..node("a", 4, &[]) }], &Settings::default()).unwrap();
    assert_eq!(Vec::from_iter(placement.slots.iter().map(|slot| slot.cpus.clone())), [[0, 1], [2, 3]]);
    assert_eq!(placement.note, "2 workers on the CPU, as there is no driver");
}

#[test]
fn two_agents_that_each_see_one_gpu_must_not_see_the_same() {
    let apart = place(&[node("a", 1, &["x"]), node("a", 1, &["y"])], &Settings::default()).unwrap();
    assert_eq!((apart.slots.len(), apart.problems.len()), (2, 0));
    let same = place(&[node("a", 1, &["x"]), node("a", 1, &["x"])], &Settings::default()).unwrap();

    assert_eq!(Vec::from_iter(same.problems.iter().map(|problem| problem.code)), [Code::DeviceDuplicate]);
}

#[test]
fn flags_that_cannot_be_honoured_are_refused() {
    let (bare, rich) = ([node("a", 2, &[])], [node("a", 2, &["x", "y"])]);
    let shared = Settings { workers_per_gpu: Some(2), ..Settings::default() };
    let cuda = Settings { device: DeviceChoice::Cuda, ..Settings::default() };
    assert_eq!(refusal(&bare, cuda), "--device cuda needs a GPU, and a has none: there is no driver");
    assert!(refusal(&bare, shared.clone()).starts_with("--workers-per-gpu needs a GPU"));
    assert!(
        refusal(&rich, Settings { device: DeviceChoice::Cpu, ..shared.clone() }).contains("--device cpu")
    );
    assert!(refusal(&rich, Settings { workers: Some(5), ..shared }).contains("room for only 4"));
    assert!(refusal(&bare, Settings { workers: Some(u32::MAX), ..Settings::default() }).contains("too many"));
}

#[test]
fn declared_cpus_and_memory_limit_the_workers_and_nothing_else_does() {
    let nodes = [node("a", 5, &["x", "y"])];
    let cpus =
        |settings| Vec::from_iter(place(&nodes, &settings).unwrap().slots.into_iter().map(|slot| slot.cpus));
    let quarters = Settings { gpus_per_item: "0.25".parse().ok(), ..Settings::default() };
    assert_eq!(cpus(quarters.clone()), [[0, 1, 2, 3, 4]; 8]);
    assert_eq!(
        cpus(Settings { cpus_per_item: Some(PerItem::Same(Cpus(2))), ..quarters.clone() }),
        [[0, 1], [2, 3]]
    );
    assert_eq!(cpus(Settings { memory_per_item: Some(PerItem::Same(Memory(300))), ..quarters }).len(), 3);
    let message = refusal(&nodes, Settings { cpus_per_item: "6".parse().ok(), ..Settings::default() });
    assert_eq!(message, "each item needs 6 CPUs, and no node has that: a has 2 GPUs, 5 CPUs and 1000 B free");
}

#[test]
fn what_neighbours_have_taken_is_left_to_them_while_there_is_enough() {
    let mut nodes = [Inventory { pinned: vec![0, 1], ..node("a", 4, &["x", "y", "z"]) }];
    nodes[0].gpus[0].stranger = Some("another".into());
    let with = |workers| place(&nodes, &Settings { workers: Some(workers), ..Settings::default() }).unwrap();
    assert_eq!(uuids(&with(2)), ["y", "z"]);
    assert_eq!(Vec::from_iter(with(2).slots.into_iter().map(|slot| slot.cpus)), [[2], [3]]);
    assert_eq!(Vec::from_iter(with(3).slots.into_iter().map(|slot| slot.cpus)), [[0, 1, 2, 3]; 3]);
}

proptest! {
    #![proptest_config(crate::seeded_cases(64))]

    #[test]
    fn load_is_even_and_cpu_shares_are_disjoint(gpus in prop::collection::vec(1..5usize, 1..4), workers in 1..16u32) {
        let nodes = Vec::from_iter(gpus.iter().enumerate().map(|(host, &gpus)| {
            let uuids = Vec::from_iter((0..gpus).map(|gpu| format!("{host}/{gpu}")));
            node(&host.to_string(), 16, &Vec::from_iter(uuids.iter().map(String::as_str)))
        }));
        let slots = place(&nodes, &Settings { workers: Some(workers), ..Settings::default() }).unwrap().slots;
        prop_assert_eq!(slots.len(), workers as usize);
        let mut taken = BTreeSet::new();
        for slot in &slots {
            let sharers = slots.iter().filter(|other| other.devices == slot.devices).count();
            prop_assert!(slot.portion.share.sharers() as usize >= sharers);
            prop_assert!(sharers <= slots.len().div_ceil(gpus.iter().sum()));
            prop_assert!(!slot.cpus.is_empty() && slot.cpus.iter().all(|&cpu| taken.insert((slot.node, cpu))));
        }
    }
}
