//! What a failing kernel or a failing GPU costs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{KERNELS, Machine, assert_failed, buffer, sound_item, uuid_of};

fn faulting_item() -> Value {
    json!({"kernel": "poke", "arguments": [{"zeros": 1}, {"u64": 1 << 20}]})
}

fn quarantined(machine: &Machine) -> Value {
    machine.scratch.summary("run")["warning_counts"]["device-quarantined"].clone()
}

#[test]
fn an_item_that_faults_in_its_kernel_fails_alone() {
    let machine = Machine::new("1");
    let mut items = vec![sound_item(); 20];
    items[2] = faulting_item();
    machine.launch(KERNELS, &items, "").exits(1);
    let mut outcomes = machine.outcomes();
    let blamed = outcomes.remove(2);
    assert_failed(&blamed, "device", &["in the kernel poke", "CUDA_ERROR_ILLEGAL_ADDRESS"]);
    assert_eq!(blamed["attempt"], 3);
    assert_eq!(outcomes.len(), 19);
    assert!(outcomes.iter().all(|outcome| buffer(outcome, 0) == [2.0, 4.0, 6.0] && outcome["attempt"] == 1));
    assert_eq!(quarantined(&machine), Value::Null);
}

#[test]
fn a_fault_is_blamed_on_its_item_even_if_that_never_waits_for_the_kernel() {
    let machine = Machine::new("1");
    machine
        .launch(KERNELS, &[json!({"kernel": "insist", "arguments": [{"i32": 0}]}), sound_item()], "")
        .exits(1);
    let outcomes = machine.outcomes();
    assert_failed(&outcomes[0], "device", &["CUDA_ERROR_ASSERT", "value > 0"]);
    assert_eq!((&outcomes[1]["status"], &outcomes[1]["attempt"]), (&json!("succeeded"), &json!(1)));
}

#[test]
fn a_gpu_that_fails_everything_is_quarantined_and_its_items_finish_elsewhere() {
    let machine = Machine::new("4 --fault 1:ecc");
    // The healthy GPUs are kept busy, so that the faulty one gets its three failures.
    let slow = vec![json!({"kernel": "wait", "arguments": [{"i32": 1}]}); 9];
    machine.launch(KERNELS, &[slow, vec![sound_item(); 12]].concat(), "").exits(0);
    let (summary, faulty) = (machine.scratch.summary("run"), &machine.uuids("")[1]);
    assert_eq!((&summary["counts"]["succeeded"], quarantined(&machine)), (&json!(21), json!(1)));
    assert!(summary["warnings"][0]["message"].as_str().unwrap().contains(faulty), "{summary}");
    assert!(machine.outcomes().iter().all(|outcome| uuid_of(outcome) != *faulty));
}

#[test]
fn a_gpu_that_computes_wrongly_fails_its_probe() {
    let machine = Machine::new("2 --fault 0:wrong");
    // The healthy GPU's first item lasts until the other has failed three.
    let script = "if [ $CUDA_VISIBLE_DEVICES = 0 ]; then echo >> failures; exit 1; fi
        until [ $(cat failures | wc -l) -ge 3 ]; do sleep 0.01; done";
    machine.scratch.write("item.sh", script);
    machine.scratch.write("items.jsonl", "{}\n".repeat(8));
    machine
        .tallyho("exec items.jsonl --out run --item-timeout 60s -- sh item.sh")
        .exits(0)
        .says("results wrong");
    assert_eq!(quarantined(&machine), 1);
}

#[test]
fn items_that_fail_everywhere_quarantine_no_gpu() {
    let machine = Machine::new("4 --calls calls");
    machine.launch(KERNELS, &vec![faulting_item(); 5], "").exits(1);
    assert_eq!(machine.scratch.summary("run")["counts"]["failed"], 5);
    assert_eq!(quarantined(&machine), Value::Null);
    assert!(
        machine.calls("cuLaunchKernel") > 15,
        "some GPU was probed, besides the three attempts of each item"
    );
}

#[test]
fn a_gpu_that_cannot_start_leaves_the_work_to_the_others() {
    let machine = Machine::new("2 --fault 0:dead");
    machine.launch(KERNELS, &vec![sound_item(); 4], "").says("CUDA_ERROR_ECC_UNCORRECTABLE");
    let used = BTreeSet::from_iter(machine.outcomes().iter().map(uuid_of));
    assert_eq!(used, BTreeSet::from([machine.uuids("").remove(1)]));
    assert_eq!(machine.scratch.summary("run")["counts"]["succeeded"], 4);
}

#[test]
fn a_hung_kernel_costs_one_attempt() {
    let machine = Machine::new("1 --fault 0:hang:idle");
    let hung = json!({"kernel": "idle", "arguments": [{"zeros": 1}]});
    machine.launch(KERNELS, &[hung, sound_item()], "--item-timeout 2s").exits(1);
    let outcomes = machine.outcomes();
    assert_failed(&outcomes[0], "timeout", &[]);
    assert_eq!(outcomes[0]["attempt"], 1);
    assert_eq!(buffer(&outcomes[1], 0), [2.0, 4.0, 6.0]);
}

#[test]
fn running_out_of_memory_on_a_whole_gpu_names_the_sizes() {
    let large = |mebibytes: usize| json!({"kernel": "idle", "arguments": [{"zeros": mebibytes << 17}]});
    let shared = Machine::new("1 --memory 20 --calls calls");
    shared.launch(KERNELS, &[large(10), large(8), large(19)], "--workers-per-gpu 2").exits(1);
    let outcomes = shared.outcomes();
    assert_failed(&outcomes[2], "memory", &["out of GPU memory", "19.0 MiB", "quota is 18.0 MiB"]);
    assert_eq!(Vec::from_iter(outcomes.iter().map(|outcome| outcome["attempt"].clone())), [2, 1, 2]);
    assert!(shared.calls("cuStreamCreate") <= 3);

    // What the first item left in the pool must make way for the second.
    let crowded = Machine::new("1 --fault 0:crowded");
    let small = |count: usize| json!({"kernel": "idle", "arguments": [{"zeros": count}]});
    crowded.launch(KERNELS, &[small(100_000), small(90_000), large(2)], "").exits(1);
    let outcomes = crowded.outcomes();
    assert_eq!(outcomes[1]["status"], "succeeded");
    assert_failed(&outcomes[2], "memory", &["2.0 MiB", "the GPU has only", "KiB free"]);
}
