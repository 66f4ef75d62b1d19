//! `{state}`: checkpoints that outlive an attempt.

use rustix::process::Signal;

use super::{await_file, codes, exec, python, with_items};
use crate::support::{Scratch, wait_until};

/// Notes each attempt in its state, and then does what the file `mode` says.
const JOB: &str = r#"echo $TALLYHO_ATTEMPT >> "$1/attempts"
[ -L "$1/last" ] || ln -s "$1/attempts" "$1/last"
case $(cat mode) in
    fail) exit 1 ;;
    hang) : > begun; exec sleep 600 ;;
esac
cat "$TALLYHO_STATE/last" > "$2/attempts""#;

fn failed_once() -> Scratch {
    let scratch = with_items(&["a"]);
    scratch.write("job.sh", JOB);
    scratch.write("mode", "fail");
    scratch.tallyho(&exec("-- sh job.sh {state} {out}")).exits(1);
    scratch.write("mode", "");
    scratch
}

#[test]
fn it_survives_a_failure_a_stop_and_a_kill_and_goes_when_the_item_succeeds() {
    let scratch = failed_once();
    scratch.write("mode", "hang");
    for signal in [Signal::TERM, Signal::KILL] {
        let running = scratch.start("resume run --redo failed");
        await_file(&scratch, "begun");
        running.signal(signal);
        running.wait();
        std::fs::remove_file(scratch.path("begun")).unwrap();
    }
    scratch.write("mode", "");
    scratch.tallyho("resume run").exits(0);
    assert_eq!(scratch.read("run/outputs/a/attempts"), "1\n2\n3\n4\n");
    assert!(!scratch.path("run/state").exists());

    scratch.tallyho("resume run --redo all").exits(0);
    assert_eq!(scratch.read("run/outputs/a/attempts"), "5\n");
}

#[test]
fn each_item_has_its_own_and_keeps_its_path_from_retry_to_retry() {
    let scratch = with_items(&["none", "a", "b"]);
    scratch.write(
        "job.sh",
        r#"[ $1 = none ] && exit; echo "$1 $2" >> "$2/seen"; [ $TALLYHO_ATTEMPT = 3 ] && uniq -c "$2/seen""#,
    );
    scratch.tallyho(&exec("--retries 2 --stdout seen -- sh job.sh {id} {state}")).exits(0);
    for id in ["a", "b"] {
        let seen = scratch.read(&format!("run/outputs/{id}/seen"));
        assert!(seen.trim().starts_with(&format!("3 {id} ")) && seen.lines().count() == 1, "{seen}");
    }
}

#[test]
fn a_checkpoint_of_another_version_is_used_only_when_asked() {
    for (flag, attempts) in [("--redo stale", "2\n"), ("--keep-stale", "1\n2\n")] {
        let scratch = failed_once();
        scratch.write("job.sh", format!("{JOB}\n# Mended."));
        scratch
            .tallyho("resume run --redo failed")
            .exits(2)
            .says("{state} of 1 unfinished item; job.sh has changed");
        scratch.tallyho(&format!("resume run --redo failed {flag}")).exits(0);
        assert_eq!(scratch.read("run/outputs/a/attempts"), attempts);
        assert_eq!(scratch.path("run/superseded/0002/state").exists(), flag == "--redo stale");
    }
}

#[test]
fn an_outcome_that_went_on_from_the_checkpoint_of_an_earlier_edit_is_stale() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "job.sh",
        r#"[ $TALLYHO_ATTEMPT = 1 ] || exit 0; : > "$1/saved"; echo '# Edited.' >> job.sh; exit 1
"#,
    );
    scratch.tallyho(&exec("--retries 1 -- sh job.sh {state}")).exits(1);
    assert_eq!(codes(&scratch.records("run")[0], "problems"), ["program-changed"]);
}

#[test]
fn a_checkpoint_of_another_input_is_used_only_when_asked() {
    let scratch = Scratch::new();
    scratch.write("a.dat", "old");
    scratch.tallyho(r#"exec --glob '*.dat' --out run -- sh -c 'ls "$0"; : > "$0/saved"; grep -q newer "$1"' {state} {item}"#).exits(1);
    scratch.write("a.dat", "newer");
    scratch.tallyho("resume run --redo failed").exits(2).says("input-changed");
    scratch.tallyho("resume run --redo stale").exits(0);
    assert_eq!(scratch.tallyho("logs run 1").stdout, "");
}

#[test]
fn a_late_attempt_of_an_earlier_term_cannot_write_into_it() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "job.sh",
        r#"echo $TALLYHO_ATTEMPT >> "$1/log"; echo "$1" > new; mv new state-$TALLYHO_ATTEMPT
        until [ -e go-$TALLYHO_ATTEMPT ]; do sleep 0.01; done; cp -R "$1/." "$2""#,
    );
    let running = scratch.start(&exec("-- sh job.sh {state} {out}"));
    await_file(&scratch, "state-1");
    // This stands for a process on a node that was cut off, with a file open and a path in hand.
    let old = std::path::PathBuf::from(scratch.read("state-1").trim());
    let mut open = std::fs::File::options().append(true).open(old.join("log")).unwrap();
    drop(running);
    let resumed = scratch.start("resume run");
    await_file(&scratch, "state-2");
    std::io::Write::write_all(&mut open, b"late\n").unwrap();
    std::fs::create_dir_all(&old).and_then(|()| std::fs::write(old.join("late"), "")).unwrap();
    scratch.write("go-2", "");
    resumed.wait().exits(0);
    assert_eq!(scratch.read("run/outputs/a/log"), "1\n2\n");
    assert!(!scratch.path("run/outputs/a/late").exists());
}

#[test]
fn a_resident_program_saves_as_it_is_stopped_and_goes_on() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "train.py",
        "import pathlib, time, tallyho\n\
         def train(item):\n    saved = item.state / 'step'\n    if saved.exists():\n        return {'from': saved.read_text()}\n    \
         try:\n        pathlib.Path('begun').touch()\n        time.sleep(600)\n    finally:\n        saved.write_text('40')\n\
         tallyho.serve(train)\n",
    );
    let mut running = scratch.start(&exec(&format!("--resident -- {} train.py", python())));
    await_file(&scratch, "begun");
    running.signal(Signal::TERM);
    wait_until("the run has ended", || running.has_ended());
    scratch.tallyho("resume run").exits(0);
    assert_eq!(scratch.records("run")[0]["record"]["from"], "40");
}
