//! `inspect` and `doctor`.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{BINARY, Finish, Finished, Scratch, checkout};

#[test]
fn inspect_tells_the_same_of_a_name_and_of_its_file() {
    let scratch = Scratch::new();
    let bytes = std::fs::read(checkout().join("host/bundled/workloads/minimal.wasm")).unwrap();
    scratch.write("copy.wasm", &bytes);
    let printed = scratch.tallyho("inspect minimal --json").exits(0).stdout;
    assert_eq!(scratch.tallyho("inspect copy.wasm --json").stdout, printed);
    let found: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(found["sha256"], hex::encode(Sha256::digest(&bytes)));
    assert_eq!((&found["name"], &found["item_fields"][0]["type"]), (&json!("minimal"), &json!("input file")));
    let shown = scratch.tallyho("inspect minimal").exits(0).says("tallyho:checks/validator@1.1.0");
    shown.says("write its item's outputs").says("find  text  optional");

    scratch.write("cut.wasm", &bytes[..bytes.len() / 2]);
    scratch.tallyho("inspect cut.wasm").exits(2).says("truncated");
    scratch.tallyho("inspect minmal").exits(2).says("one of: ").says("minimal");
}

#[test]
fn a_pinned_workload_or_validator_is_taken_only_with_that_hash() {
    let scratch = Scratch::new();
    let bytes = std::fs::read(checkout().join("host/bundled/workloads/minimal.wasm")).unwrap();
    scratch.write("copy.wasm", &bytes);
    scratch.write("items.jsonl", "{}\n");
    let (right, wrong) = (hex::encode(Sha256::digest(&bytes)), "0".repeat(64));
    let commands = [
        "inspect copy.wasm@sha256:HASH",
        "run copy.wasm@sha256:HASH items.jsonl --device cpu --out a",
        "run copy.wasm@sha256:HASH items.jsonl --device cpu --out a --update",
        "audit a --validator other=copy.wasm@sha256:HASH",
        "run minimal@sha256:HASH items.jsonl --device cpu --out b --validator copy.wasm@sha256:HASH",
    ];
    for command in commands {
        let pinned = |hash: &str| scratch.tallyho(&command.replace("HASH", hash));
        pinned(&wrong).exits(2).says(&format!("is not the file that was pinned: its sha256 is {right}"));
        pinned(&right[..12]).exits(2).says("not 64 hexadecimal digits");
        pinned(&right.to_uppercase()).exits(0);
    }
    assert_eq!(scratch.summary("b")["validators"][1]["name"], "copy");
}

/// The status and the details of each subject, on a machine that has no other program.
fn doctor(scratch: &Scratch, emulator: &str, cache: &str) -> impl Fn(&str) -> String {
    let line = format!(
        "{emulator} env PATH=/nowhere TALLYHO_GUEST_CARGO= TALLYHO_CACHE={cache} \"$0\" doctor --json"
    );
    let mut command = scratch.program("bash");
    command.args(["-c", &line, BINARY]);
    let report: Value = serde_json::from_str(&Finished::from(command.finish()).exits(0).stdout).unwrap();
    move |subject| {
        let check =
            report["checks"].as_array().unwrap().iter().find(|check| check["subject"] == subject).unwrap();
        format!("{} {}", check["status"].as_str().unwrap(), check["details"])
    }
}

#[test]
fn doctor_pairs_each_lack_with_its_remedy() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    let found = doctor(&scratch, "", "$PWD/file/cache");
    for (subject, status, remedy) in [
        ("Slurm", "absent", "module load"),
        ("Rust guests", "absent", "rustup"),
        ("Python guests", "absent", "pip install"),
        ("cache", "failed", "TALLYHO_CACHE"),
    ] {
        assert!(found(subject).starts_with(status) && found(subject).contains(remedy), "{}", found(subject));
    }
}

#[test]
fn doctor_tries_each_emulated_gpu() {
    let scratch = Scratch::new();
    let healthy = doctor(&scratch, "\"$0\" emulate 2 --", "$PWD/cache");
    for subject in ["driver", "NVRTC", "devices", "cache"] {
        assert!(healthy(subject).starts_with("ok"), "{}", healthy(subject));
    }
    assert_eq!(healthy("devices").matches("GPU-").count(), 2);
    let devices = doctor(&scratch, "\"$0\" emulate 2 --fault 1:wrong --", "$PWD/cache")("devices");
    assert!(
        devices.starts_with("failed") && devices.matches("fails a test kernel").count() == 1,
        "{devices}"
    );
}
