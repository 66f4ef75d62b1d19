//! What earlier releases made still opens and runs. `tests/fixtures/make` keeps a folder for each.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Finish, Finished, Scratch, checkout};

/// A copy of each release's folder.
fn releases() -> Vec<Scratch> {
    let entries = fs::read_dir(checkout().join("tests/fixtures")).unwrap();
    let folders = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let copies = Vec::from_iter(folders.map(|folder| {
        let scratch = Scratch::new();
        Finished::from(scratch.program("cp").arg("-r").arg(folder.join(".")).arg(".").finish()).exits(0);
        scratch
    }));
    assert!(!copies.is_empty());
    copies
}

/// Asserts that `now` has all that `then` had. Objects may have gained fields.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().for_each(|(name, then)| {
            let now = now.get(name).unwrap_or_else(|| panic!("{place}/{name} is gone"));
            assert_keeps(now, then, &format!("{place}/{name}"));
        }),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_keeps(now, then, place));
        }
        _ => assert_eq!(now, then, "at {place}"),
    }
}

#[test]
fn stored_runs_read_as_they_did() {
    for release in releases() {
        for name in ["workload", "program", "finalized"] {
            let (run, printed) = (format!("runs/{name}"), release.read(&format!("expected/{name}.jsonl")));
            let then = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
            assert_keeps(&release.records(&run).into(), &then, name);
            for command in ["status", "report", "trace"] {
                release.tallyho(&format!("{command} {run}")).exits(0);
            }
        }
        release.tallyho("logs runs/program 2 --attempt 1").exits(0).says("fitting 2");
    }
}

#[test]
fn stored_runs_are_audited_with_the_same_result() {
    for release in releases() {
        for (run, exit) in [("runs/workload", 3), ("runs/program", 1), ("runs/finalized", 0)] {
            let then = release.summary(run);
            release.tallyho(&format!("audit {run}")).exits(exit);
            for field in ["status", "counts", "problem_counts", "problems", "validators", "results"] {
                assert_keeps(&release.summary(run)[field], &then[field], field);
            }
        }
    }
}

#[test]
fn a_stored_run_is_resumed_and_nothing_is_redone() {
    for release in releases() {
        let before = release.records("runs/workload");
        release.tallyho("resume runs/workload").exits(1);
        let after = release.records("runs/workload");
        assert_eq!(after[..3], before);
        assert_eq!(after[3]["record"], json!({"count": 2, "sum": 21.0}));
    }
}

#[test]
fn a_stored_validator_judges_a_new_run() {
    for release in releases() {
        let program = r#"sh -c 'echo "{\"chi2\": $0}" > "$1"' {item} {record}"#;
        let exec = format!("exec --range 1..3 --out new --validator checks.wasm -- {program}");
        release.tallyho(&exec).exits(1).says("chi2 is 3.00");
        assert_eq!(release.summary("new")["problem_counts"], json!({"validator-finding": 1}));
    }
}

#[test]
fn a_stored_workload_runs_on_the_cpu_and_on_an_emulated_gpu() {
    for release in releases() {
        release.tallyho("run scale.wasm values.jsonl --out cpu --device cpu").exits(1);
        let mut command = release.emulated("1");
        command.args("run scale.wasm values.jsonl --out gpu --device cuda --trust-kernels".split(' '));
        Finished::from(command.finish()).exits(1);
        for run in ["cpu", "gpu"] {
            assert_eq!(release.read(&format!("{run}/outputs/last/scaled.txt")), "6\n8\n");
        }
    }
}

#[test]
fn a_stored_workload_plans_and_finalizes_a_new_run() {
    for release in releases() {
        let stored = &release.summary("runs/finalized")["validators"][0]["sha256"];
        let component = release.path("runs/finalized/components").join(stored.as_str().unwrap());
        fs::copy(component, release.path("stored.wasm")).unwrap();
        release.tallyho("run stored.wasm stamps.jsonl --out new --device cpu").exits(0);
        assert_eq!(release.read("new/results/fits.csv"), release.read("runs/finalized/results/fits.csv"));
    }
}
