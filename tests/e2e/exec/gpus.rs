//! Programs on emulated GPUs.

use std::collections::BTreeSet;

use super::{assert_failed, exec, python, with_items};
use crate::support::{Finish, Finished, Scratch};

fn on_gpus(scratch: &Scratch, count: &str, arguments: &str) -> Finished {
    scratch.emulated(count).args(shlex::split(arguments).unwrap()).finish().into()
}

#[test]
fn an_item_sees_only_its_own_gpus() {
    let scratch = with_items(&["a", "b"]);
    // Each waits for the other, so they cannot share a worker.
    scratch.write(
        "job.sh",
        r#"touch $1; until [ -e a ] && [ -e b ]; do sleep 0.02; done
        printf '{"visible": "%s"}' "$CUDA_VISIBLE_DEVICES" > "$TALLYHO_RECORD""#,
    );
    on_gpus(&scratch, "4", "exec items.jsonl --out run --gpus-per-item 2 -- sh job.sh {id}").exits(0);
    let mut all = BTreeSet::new();
    for outcome in scratch.records("run") {
        let uuids = outcome["devices"].as_array().unwrap().iter().map(|gpu| gpu["uuid"].as_str().unwrap());
        let indices = outcome["record"]["visible"].as_str().unwrap();
        assert!(["0,1", "2,3"].contains(&indices), "{indices}");
        let mut devices = scratch.emulated("4");
        devices.env("CUDA_VISIBLE_DEVICES", indices).arg("devices");
        let listed = Finished::from(devices.finish()).stdout;
        assert!(uuids.clone().all(|uuid| listed.contains(uuid)), "{listed}");
        all.extend(uuids.map(str::to_owned));
    }
    assert_eq!(all.len(), 4);
}

#[test]
fn several_gpus_for_an_item_are_refused_where_there_are_too_few() {
    let scratch = with_items(&["a"]);
    on_gpus(&scratch, "1", "exec items.jsonl --out run --gpus-per-item 2 -- true")
        .exits(2)
        .says("--gpus-per-item");
    scratch.tallyho(&exec("--gpus-per-item 2 -- true")).exits(2).says("--gpus-per-item");
}

#[test]
fn the_driver_tells_a_poisoned_context_from_an_ordinary_exception() {
    let scratch = with_items(&["a", "raise", "b", "fault"]);
    scratch.write("gpus.py", include_str!("gpus.py"));
    on_gpus(&scratch, "1", &format!("exec items.jsonl --out run --resident -- {} gpus.py", python()))
        .exits(1);
    let outcomes = scratch.records("run");
    assert_failed(&outcomes[1], "guest", "no result");
    assert_eq!(outcomes[0]["record"], outcomes[2]["record"]);
    assert_eq!((&outcomes[3]["status"], &outcomes[3]["attempt"]), (&"succeeded".into(), &2.into()));
    assert_ne!(outcomes[0]["record"], outcomes[3]["record"]);
}
