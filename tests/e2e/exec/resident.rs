//! Programs that start once for each worker.

use serde_json::{Value, json};

use super::{assert_failed, exec, python, with_items};
use crate::support::{Finish, Finished, Scratch, checkout};

fn with_resident(ids: &[&str]) -> Scratch {
    let scratch = with_items(ids);
    scratch.write("resident.py", include_str!("resident.py"));
    scratch
}

fn serve(scratch: &Scratch, flags: &str) -> Finished {
    scratch.tallyho(&exec(&format!("{flags} --resident -- {} resident.py", python())))
}

fn pid(outcome: &Value) -> u64 {
    outcome["record"]["pid"].as_u64().unwrap_or_else(|| panic!("{outcome}"))
}

#[test]
fn an_exception_or_a_bad_record_costs_one_item_and_no_restart() {
    let scratch = with_resident(&["write", "raise", "list", "set", "é \"last\""]);
    serve(&scratch, "").exits(1);
    let outcomes = scratch.records("run");
    assert_eq!(scratch.read("run/outputs/write/result.txt"), "write");
    assert_eq!(outcomes[0]["record"]["fields"]["made"], "result.txt");
    assert!(outcomes[0]["timings_sec"]["write"].is_f64());
    assert_failed(&outcomes[1], "guest", "ZeroDivisionError: division by zero\nTraceback");
    assert_failed(&outcomes[2], "bad-record", "not a JSON object");
    assert_failed(&outcomes[3], "guest", "of type set");
    assert_eq!(outcomes[4]["record"]["fields"], json!({"id": "é \"last\""}));
    assert_eq!(pid(&outcomes[0]), pid(&outcomes[4]));
    assert_eq!(scratch.tallyho("logs run list").exits(0).stdout, "working on list\n");
}

#[test]
fn a_program_that_is_of_no_more_use_is_started_again() {
    let scratch = with_resident(&["a", "crash", "b", "large", "c", "background", "d"]);
    serve(&scratch, "--grace 1s").exits(1);
    let outcomes = scratch.records("run");
    assert_failed(&outcomes[1], "signal", "SIGSEGV");
    assert_failed(&outcomes[3], "bad-record", "1 MiB");
    assert_failed(&outcomes[5], "bad-output", "still had the output late.txt open");
    let pids: std::collections::BTreeSet<_> = outcomes.iter().step_by(2).map(pid).collect();
    assert_eq!(pids.len(), 4);
}

#[test]
fn a_declared_output_must_be_written_and_closed() {
    let scratch = with_resident(&["absent", "unclosed"]);
    serve(&scratch, "--output {id}.txt --grace 1s").exits(1);
    let outcomes = scratch.records("run");
    assert_failed(&outcomes[0], "bad-output", "did not write its --output");
    assert_failed(&outcomes[1], "bad-output", "unclosed.txt open for writing");
}

#[test]
fn a_forgotten_flag_is_named() {
    let scratch = with_resident(&["a"]);
    scratch.tallyho(&exec(&format!("-- {} resident.py", python()))).exits(1);
    assert_failed(&scratch.records("run")[0], "exit", "add --resident");
}

#[test]
fn a_program_that_could_not_start_can_be_mended_and_resumed() {
    let scratch = with_items(&["a"]);
    scratch.write("resident.py", "import no_such_module");
    serve(&scratch, "").exits(3).says("no_such_module");
    scratch.write("resident.py", include_str!("resident.py"));
    scratch.tallyho("resume run").exits(0);
}

#[test]
fn an_edit_does_not_reach_a_program_that_is_running() {
    let scratch = with_resident(&["edit", "after"]);
    serve(&scratch, "").exits(1).says("program-changed");
    assert_eq!(scratch.summary("run")["counts"]["succeeded"], 2);
    scratch.tallyho("resume run --redo stale").exits(0);
    assert!(scratch.records("run").iter().all(|outcome| outcome["attempt"] == 2));
}

#[test]
fn a_hang_costs_one_item() {
    let scratch = with_resident(&["hang", "after"]);
    serve(&scratch, "--item-timeout 2s").exits(1);
    let outcomes = scratch.records("run");
    assert_failed(&outcomes[0], "timeout", "");
    assert_eq!(outcomes[1]["status"], "succeeded");
}

#[test]
fn a_poisoned_context_gets_a_new_process_and_the_item_another_try() {
    let scratch = with_resident(&["a", "poison"]);
    serve(&scratch, "").exits(0);
    let outcomes = scratch.records("run");
    assert_eq!(outcomes[1]["attempt"], 2);
    assert_ne!(pid(&outcomes[0]), pid(&outcomes[1]));
}

/// The wrapper does to descriptors what `conda run` does, and to the environment what `apptainer --cleanenv` does.
#[test]
fn the_channel_survives_a_wrapper_and_a_long_path_with_a_colon() {
    let scratch = with_resident(&["a"]);
    scratch.write(
        "wrap.py",
        "import os, subprocess, sys\n\
         env = {k[13:]: v for k, v in os.environ.items() if k.startswith('APPTAINERENV_')}\n\
         sys.exit(subprocess.run([sys.executable, 'resident.py'], env=env, close_fds=True).returncode)",
    );
    let run = "12:00".repeat(40);
    scratch
        .tallyho(&format!("exec items.jsonl --out {run} --device cpu --resident -- {} wrap.py", python()))
        .exits(0);
}

#[test]
fn a_shell_can_speak_the_protocol() {
    let scratch = with_items(&["a", "b"]);
    scratch.write(
        "job.sh",
        r#"echo '{"protocol": 1}' > "$TALLYHO_CHANNEL/replies"
        while read -r request; do
            printf '%s, "record": %s}\n' "${request%%,*}" "$request" > "$TALLYHO_CHANNEL/replies"
        done < "$TALLYHO_CHANNEL/items""#,
    );
    scratch.tallyho(&exec("--resident -- sh job.sh")).exits(0);
    let request = &scratch.records("run")[1]["record"];
    assert_eq!((&request["item"], &request["attempt"]), (&json!({"id": "b"}), &json!(1)));
}

#[test]
fn a_program_that_never_gets_ready_is_explained_and_charges_no_item() {
    for (command, timeout, cause) in [
        ("sleep 600", "100ms", "not ready within 100ms"),
        ("sh -c 'echo no weights; exit 5'", "5m", "no weights"),
    ] {
        let scratch = with_items(&["a"]);
        let mut command = scratch.command(&exec(&format!("--resident -- {command}")));
        let finished = Finished::from(command.env("TALLYHO_READY_TIMEOUT", timeout).finish());
        finished.exits(3).says(cause).says("tallyho.serve").says("container");
        assert_eq!(scratch.summary("run")["counts"]["pending"], 1);
    }
}

#[test]
fn the_numpy_example_finds_every_chirp() {
    let (scratch, example) = (Scratch::new(), checkout().join("examples/chirps"));
    for name in ["chirps.py", "make_signals.py", "search.py"] {
        std::fs::copy(example.join(name), scratch.path(name)).unwrap();
    }
    Finished::from(scratch.program(python()).arg("make_signals.py").finish()).exits(0);
    let flags = "--input signal --resident";
    scratch.tallyho(&format!("exec signals.csv --out run {flags} -- {} search.py", python())).exits(0);
    let outcomes = scratch.records("run");
    assert_eq!(outcomes.len(), 20);
    for outcome in outcomes {
        let miss = |name: &str| {
            let truth: i64 = outcome["item"][format!("true_{name}")].as_str().unwrap().parse().unwrap();
            truth.abs_diff(outcome["record"][name].as_i64().unwrap())
        };
        assert!(miss("rate") <= 1 && miss("start") <= 16, "{outcome}");
        assert!(outcome["artifacts"][0]["path"].as_str().unwrap().ends_with("response.npy"));
    }
}
