//! Runs that share a machine.

use serde_json::json;

use super::{on_gpus, with_rows};
use crate::support::{Finish, Finished, Running, wait_until};

#[test]
fn runs_that_start_together_take_different_gpus_and_a_third_says_that_it_shares() {
    let scratch = with_rows([]);
    let start = |name: &str| {
        scratch.write(&format!("{name}.jsonl"), json!({"until": name}).to_string());
        Running::start(&mut on_gpus(
            &scratch,
            "2",
            &format!("exec {name}.jsonl --out run-{name} -- python3 use.py"),
        ))
    };
    let runs = ["a", "b"].map(start);
    wait_until("both run", || ["a", "b"].iter().all(|name| scratch.path(format!("{name}.awaited")).exists()));
    scratch.write("c", "");
    start("c").wait().exits(0).says("device-shared").says("is shared with another run (process ");
    for (run, name) in runs.into_iter().zip(["a", "b"]) {
        scratch.write(name, "");
        assert!(!run.wait().exits(0).stdout.contains("device-shared"));
    }
    assert_ne!(scratch.records("run-a")[0]["record"]["gpus"], scratch.records("run-b")[0]["record"]["gpus"]);
}

#[test]
fn a_gpu_that_any_other_process_uses_comes_last() {
    let scratch = with_rows([json!({})]);
    scratch.write("other.jsonl", json!({"gpu_mb": 5, "until": "over"}).to_string());
    let mut other = on_gpus(&scratch, "2 --share cards", "exec other.jsonl --out other -- python3 use.py");
    // So only NVML can tell of it.
    let other = Running::start(other.env("TALLYHO_NEIGHBOURS", "others"));
    wait_until("it holds its GPU", || scratch.path("over.awaited").exists());
    let tallyho =
        |arguments| Finished::from(on_gpus(&scratch, "2 --share cards", arguments).finish()).exits(0);
    tallyho("devices").says("which holds 5.0 MiB");
    tallyho("exec items.jsonl --out run -- python3 use.py");
    assert_eq!(scratch.records("run")[0]["record"]["gpus"], "1");
    scratch.write("over", "");
    other.wait().exits(0);
}

#[test]
fn nobody_is_pinned_to_another_runs_cpus_and_a_lone_item_has_them_all() {
    let scratch = with_rows([json!({"sleep": 0.2}), json!({"sleep": 0.2})]);
    let cpus = |run| {
        Vec::from_iter(scratch.records(run).iter().map(|it| it["record"]["cpus"].as_array().unwrap().clone()))
    };
    scratch.tallyho("exec items.jsonl --out lone --limit 1 -- python3 use.py").exits(3);
    let all = cpus("lone").remove(0);
    assert_eq!(all.len(), rustix::thread::sched_getaffinity(None).unwrap().count() as usize);

    scratch.write("first.jsonl", json!({"until": "over"}).to_string());
    let first = scratch.start("exec first.jsonl --out first --cpus-per-item 1 -- python3 use.py");
    wait_until("it runs", || scratch.path("over.awaited").exists());
    scratch.tallyho("exec items.jsonl --out one --workers 1 -- python3 use.py").exits(0);
    scratch.tallyho("exec items.jsonl --out two --workers 2 -- python3 use.py").exits(0);
    scratch.write("over", "");
    first.wait().exits(0);
    let taken = cpus("first").remove(0).remove(0);
    assert!(!cpus("one")[0].contains(&taken));
    assert!(cpus("two").iter().all(|own| *own == all || !own.contains(&taken)));
}
