//! What a program leaves running when it exits.

use super::{assert_failed, codes, exec, pid_in, with_items};
use crate::support::{Finish, is_running};

#[test]
fn a_compressor_in_the_background_is_waited_for() {
    let scratch = with_items(&["a"]);
    scratch.tallyho(&exec(r#"-- bash -c 'seq 300000 > >(sleep 0.3; gzip > "$1/x.gz")' sh {out}"#)).exits(0);
    let unpacked = scratch.program("zcat").arg("run/outputs/a/x.gz").finish().stdout;
    assert_eq!(String::from_utf8(unpacked).unwrap().lines().count(), 300_000);
    assert!(codes(&scratch.records("run")[0], "warnings").is_empty());
}

#[test]
fn a_job_that_has_yet_to_open_its_file_is_waited_for() {
    let scratch = with_items(&["a"]);
    scratch.write("later.sh", r#"sleep 0.3; echo late > "$TALLYHO_OUT/late""#);
    scratch.tallyho(&exec("-- sh -c 'sh later.sh &'")).exits(0);
    assert_eq!(scratch.read("run/outputs/a/late"), "late\n");
}

#[test]
fn a_writer_that_outlasts_the_grace_time_fails_its_item_and_no_other() {
    let scratch = with_items(&["writer", "witness"]);
    scratch.write(
        "job.sh",
        r#"if [ "$1" = witness ]; then ! kill -0 "$(cat pid)"; exit; fi
        (setsid sh -c 'echo $$ > pid; echo begun; exec sleep 600' > "$2/result" &)
        until [ -s "$2/result" ]; do :; done"#,
    );
    scratch.tallyho(&exec("--grace 300ms -- sh job.sh {id} {out}")).exits(1);
    let outcomes = scratch.records("run");
    assert_failed(&outcomes[0], "bad-output", "still had the output result open for writing");
    assert_eq!(outcomes[1]["status"], "succeeded");
    assert_eq!(scratch.read("run/failed/writer/result"), "begun\n");
}

#[test]
fn a_helper_that_writes_nothing_is_killed_at_once_and_named() {
    let scratch = with_items(&["a"]);
    scratch
        .tallyho(&exec("--grace 1h -- sh -c 'sleep 600 & echo $! > pid'"))
        .exits(0)
        .says("leftover-killed");
    let pid = pid_in(&scratch, "pid");
    assert!(!is_running(pid));
    let name = format!("sleep (process {pid})");
    assert!(scratch.records("run")[0]["warnings"][0]["message"].as_str().unwrap().contains(&name));
    scratch.tallyho("logs run a").exits(0).says(&name);
}

#[test]
fn a_writer_that_fails_or_a_job_that_never_finishes_fails_the_item() {
    for (job, cause) in [
        (r#"(echo part; sleep 0.3; exit 7) > "$TALLYHO_OUT/x" & sleep 0.1"#, "exited with status 7"),
        (r#"(sleep 600; echo late > "$TALLYHO_OUT/x") &"#, "was still at work"),
        ("sleep 600 > undeclared.dat & sleep 0.1", "undeclared.dat open for writing"),
    ] {
        let scratch = with_items(&["a"]);
        scratch.write("job.sh", job);
        scratch.tallyho(&exec("--grace 2s -- sh job.sh")).exits(1);
        assert_failed(&scratch.records("run")[0], "bad-output", cause);
    }
}

#[test]
fn a_monitor_that_the_script_ends_itself_does_no_harm() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("job.sh", r#"sleep 600 > "$TALLYHO_OUT/load" & sleep 0.1; kill -$1 $!"#);
    scratch.tallyho(&exec("-- sh job.sh TERM")).exits(0);
    scratch.tallyho("exec --range 1..4 --out other --device cpu -- sh job.sh KILL").exits(0);
}

#[test]
fn a_failed_process_substitution_fails_the_item() {
    for (script, code) in
        [("wc -l <(zcat absent.gz)", 1), ("seq 9 > >(gzip --bad > {out}/x)", 1), ("head -1 <(yes {id})", 0)]
    {
        let scratch = with_items(&["a"]);
        scratch.tallyho(&exec(&format!("--shell '{script}'"))).exits(code);
    }
}

#[test]
fn a_filter_outlives_the_program_that_saves_at_a_stop() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "train.py",
        "import signal, sys, time\n\
         def save(*_):\n    time.sleep(0.3); print('saving'); sys.exit()\n\
         signal.signal(signal.SIGTERM, save); time.sleep(600)",
    );
    scratch.tallyho(&exec("--item-timeout 2s --shell 'python3 train.py | tee {out}/said'")).exits(1);
    assert_eq!(scratch.read("run/failed/a/said"), "saving\n");
}
