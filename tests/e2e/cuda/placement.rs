//! Which devices are found, and which worker gets which.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{KERNELS, Machine, sound_item, uuid_of};
use crate::support::{Finish, Scratch};

/// Runs items that each wait until `count` have started, and so need that many workers. Gives the UUID of each
/// outcome, having checked that it is all that the item's program could see.
fn occupy(machine: &Machine, variables: &str, count: usize, flags: &str) -> Vec<String> {
    let script = format!(
        r#"touch started/$TALLYHO_ITEM_ID
        until [ $(ls started | wc -l) -ge {count} ]; do sleep 0.01; done
        echo "{{\"sees\": \"$CUDA_VISIBLE_DEVICES\"}}" > "$TALLYHO_RECORD""#
    );
    for folder in ["run", "started"] {
        let _ = std::fs::remove_dir_all(machine.scratch.path(folder));
    }
    std::fs::create_dir(machine.scratch.path("started")).unwrap();
    machine.scratch.write("item.sh", script);
    machine.scratch.write("items.jsonl", "{}\n".repeat(count));
    machine
        .tallyho(&format!("{variables} exec items.jsonl --out run --item-timeout 60s {flags} -- sh item.sh"))
        .exits(0);
    let outcomes = machine.outcomes();
    for outcome in &outcomes {
        let sees = outcome["record"]["sees"].as_str().unwrap();
        assert_eq!(machine.uuids(&format!("CUDA_VISIBLE_DEVICES={sees}")), [uuid_of(outcome)]);
        assert!(sees.starts_with("MIG-") || sees.parse::<u32>().is_ok(), "{sees}");
    }
    sorted(outcomes.iter().map(uuid_of))
}

fn sorted(uuids: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut uuids = Vec::from_iter(uuids.into_iter().map(Into::into));
    uuids.sort();
    uuids
}

#[test]
fn indices_uuids_and_prefixes_all_place_work_and_outcomes_name_the_uuid() {
    let machine = Machine::new("4");
    let all = machine.uuids("");
    let granted = format!("CUDA_VISIBLE_DEVICES=3,{},{}", all[0], &all[2][..12]);
    assert_eq!(machine.uuids(&granted), [&*all[3], &all[0], &all[2]]);
    assert_eq!(occupy(&machine, &granted, 3, ""), sorted([&all[0], &all[2], &all[3]]));
}

#[test]
fn only_granted_gpus_are_used() {
    let machine = Machine::new("8");
    let all = machine.uuids("");
    assert_eq!(BTreeSet::from_iter(&all).len(), 8);
    assert_eq!(occupy(&machine, "CUDA_VISIBLE_DEVICES=4,6", 2, ""), sorted([&all[4], &all[6]]));
    assert_eq!(machine.uuids("CUDA_VISIBLE_DEVICES=0,2,-1,1"), [&*all[0], &all[2]]);
}

#[test]
fn an_empty_grant_means_no_gpu() {
    let machine = Machine::new("8");
    machine
        .tallyho("CUDA_VISIBLE_DEVICES= devices")
        .exits(0)
        .says("on the CPU, as CUDA_VISIBLE_DEVICES is set but empty");
    machine.scratch.write("items.jsonl", "{}\n");
    machine
        .tallyho("CUDA_VISIBLE_DEVICES= exec items.jsonl --out run --device cuda -- true")
        .exits(2)
        .says("set but empty");
    assert!(!machine.scratch.path("run").exists());
}

#[test]
fn each_mig_slice_is_a_device_and_its_card_is_not() {
    let machine = Machine::new("2 --mig 0:4");
    let all = machine.uuids("");
    assert_eq!(Vec::from_iter(all.iter().map(|uuid| &uuid[..3])), ["MIG", "MIG", "MIG", "MIG", "GPU"]);
    assert_eq!(occupy(&machine, "CUDA_VISIBLE_DEVICES=0", 4, ""), sorted(&all[..4]));
    assert_eq!(
        machine.uuids(&format!("CUDA_VISIBLE_DEVICES={},{},9,1", all[3], all[1])),
        [&*all[3], &all[1]]
    );

    let slices = Machine::new("1 --mig 0:4");
    slices.prepare(KERNELS, &[sound_item()]);
    let run = "run launcher.wasm items.jsonl --out run --trust-kernels";
    slices.tallyho(&format!("CUDA_VISIBLE_DEVICES={} {run}", all[2])).exits(0);
    assert_eq!(uuid_of(&slices.outcomes()[0]), all[2]);
}

#[test]
fn every_gpu_is_used_before_any_is_shared() {
    let machine = Machine::new("2");
    let all = machine.uuids("");
    assert_eq!(occupy(&machine, "", 3, "--workers 3"), sorted([&all[0], &all[1], &all[0]]));
    assert_eq!(occupy(&machine, "", 4, "--workers-per-gpu 2"), sorted([&all[..], &all[..]].concat()));
}

#[test]
fn a_gpu_in_exclusive_mode_is_not_shared() {
    let machine = Machine::new("2 --fault 0:exclusive");
    let all = machine.uuids("");
    assert_eq!(occupy(&machine, "", 3, "--workers-per-gpu 2"), sorted([&all[0], &all[1], &all[1]]));
    machine.tallyho("devices --workers-per-gpu 2").exits(0).says("3 workers").says("exclusive mode");
}

#[test]
fn the_driver_is_loaded_before_a_toolkits_stub() {
    let machine = Machine::new("1");
    machine.scratch.write("stub.c", "int cuInit(unsigned flags) { return 34; }");
    assert!(
        machine
            .scratch
            .program("cc")
            .args(["-shared", "-o", "libcuda.so", "stub.c"])
            .finish()
            .status
            .success()
    );
    let stubbed = r#"sh -c 'LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH exec "$0" devices --device cuda'"#;
    let mut command = machine.scratch.command("emulate 1 --");
    command.args(shlex::split(stubbed).unwrap()).arg(crate::support::BINARY);
    crate::support::Finished::from(command.finish()).exits(0).says("Emulated GPU");
}

#[test]
fn a_worker_that_gets_another_gpu_than_its_own_is_given_no_work() {
    let machine = Machine::new("2 --fault 0:impostor");
    machine.scratch.write("items.jsonl", "{}\n".repeat(4));
    machine.tallyho("exec items.jsonl --out run -- sleep 0.1").exits(1);
    assert_eq!(machine.scratch.summary("run")["problem_counts"]["device-mismatch"], 1);
    assert_eq!(
        BTreeSet::from_iter(machine.outcomes().iter().map(|outcome| outcome["worker"].to_string())).len(),
        1
    );
}

#[test]
fn a_driver_that_crashes_does_not_take_the_command_with_it() {
    let machine = Machine::new("1 --fault 0:crash");
    machine.tallyho("devices").exits(2).says("none works").says("SIGABRT");
    machine.tallyho("devices --device cuda").exits(2).says("SIGABRT");
    machine.tallyho("exec --range 1..1 --out run -- true").exits(2).says("--device cpu");
    machine.tallyho("exec --range 1..1 --out run --device cpu -- true").exits(0);
}

#[test]
fn a_gpu_that_breaks_the_driver_is_left_out_and_the_others_work() {
    let (all, machine) = (Machine::new("3").uuids(""), Machine::new("3 --fault 1:crash"));
    machine.tallyho("devices").exits(0).says(&format!("the GPU {} is left out", all[1]));
    assert_eq!(occupy(&machine, "", 2, ""), sorted([&all[0], &all[2]]));
    assert_eq!(machine.uuids("CUDA_VISIBLE_DEVICES=1,2"), [&*all[2]]);
    machine.tallyho("CUDA_VISIBLE_DEVICES=7 devices").exits(2).says("gives no usable GPU");
}

#[test]
fn a_missing_driver_is_explained() {
    let scratch = Scratch::new();
    // The loader takes this empty file for the driver, and looks no further.
    scratch.write("libcuda.so", "");
    scratch.write("libcuda.so.1", "");
    let mut command = scratch.command("devices --device cuda");
    let finished = crate::support::Finished::from(command.env("LD_LIBRARY_PATH", scratch.path("")).finish());
    finished.exits(2).says("no NVIDIA driver is installed").says("install the NVIDIA driver");
    Machine::new("1 --driver 11020")
        .tallyho("devices --device cuda")
        .exits(2)
        .says("supports only CUDA 11.2");
}

#[test]
fn cpu_workers_keep_to_the_affinity_and_see_no_gpu() {
    let machine = Machine::new("1 --calls calls");
    let listed: Value =
        serde_json::from_str(&machine.tallyho("devices --device cpu --json").exits(0).stdout).unwrap();
    let cpus = Vec::from_iter(
        listed["workers"].as_array().unwrap().iter().flat_map(|worker| worker["cpus"].as_array().unwrap()),
    );
    assert_eq!(
        BTreeSet::from_iter(cpus.iter().map(|cpu| cpu.as_u64())).len(),
        cpus.len(),
        "shares are disjoint"
    );

    let last = cpus.last().unwrap();
    let mut pinned = machine.scratch.program("taskset");
    pinned.args(["-c", &last.to_string(), crate::support::BINARY, "devices", "--device", "cpu", "--json"]);
    let listed: Value = serde_json::from_slice(&pinned.finish().stdout).unwrap();
    assert_eq!(listed["workers"], serde_json::json!([{"gpus": [], "cpus": [last]}]));

    machine.scratch.write("items.jsonl", "{}\n");
    machine
        .tallyho(
            r#"exec items.jsonl --out run --device cpu -- sh -c 'test "${CUDA_VISIBLE_DEVICES-all}" = ""'"#,
        )
        .exits(0);
    assert!(!machine.scratch.path("calls").exists(), "the driver was never started");
}
