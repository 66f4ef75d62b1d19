//! What a resident program writes after a reply, and how it ends.

use rustix::process::Signal;

use super::{await_file, codes, exec, python, with_items};
use crate::support::{Finished, Scratch};

fn serve(scratch: &Scratch, flags: &str, source: &str) -> Finished {
    scratch.write("serve.py", format!("import os, pathlib, subprocess, sys, time, tallyho\n{source}"));
    scratch.tallyho(&exec(&format!("{flags} --resident -- {} serve.py", python())))
}

const STREAM: &str = "def work(item):\n    \
    if item.id == 'hang':\n        pathlib.Path('begun').touch()\n        time.sleep(600)\n    \
    if item.id == 'crash':\n        os._exit(9)\n    \
    print(item.id, file=rows)\n\
    with open('rows.txt', 'a') as rows:\n    tallyho.serve(work)\n";

#[test]
fn serve_returns_at_the_end_and_the_program_closes_its_files() {
    let scratch = with_items(&["a", "b"]);
    serve(&scratch, "", STREAM).exits(0);
    assert_eq!(scratch.read("rows.txt"), "a\nb\n");
}

#[test]
fn it_also_returns_at_a_timeout_and_at_a_stop() {
    let scratch = with_items(&["a", "hang", "b"]);
    serve(&scratch, "--item-timeout 2s", STREAM).exits(1);
    assert_eq!(scratch.read("rows.txt"), "a\nb\n");

    std::fs::remove_file(scratch.path("begun")).unwrap();
    let running = scratch.start("resume run --redo all --item-timeout none");
    await_file(&scratch, "begun");
    running.signal(Signal::TERM);
    running.wait().exits(3);
    assert_eq!(scratch.read("rows.txt"), "a\nb\na\n");
    assert_eq!(scratch.summary("run")["warning_counts"], serde_json::json!({}));
}

#[test]
fn a_crash_with_a_file_open_is_held_against_the_items_before_it() {
    let scratch = with_items(&["a", "crash", "b"]);
    serve(&scratch, "", STREAM).exits(1).says("rows.txt open");
    let outcomes = scratch.records("run");
    assert_eq!(
        (codes(&outcomes[0], "problems"), codes(&outcomes[2], "problems")),
        (vec!["resident-failed".into()], vec![])
    );
}

#[test]
fn so_is_a_kill_along_with_tallyho_unless_each_item_was_flushed() {
    for (source, code) in [(STREAM.to_owned(), 1), (STREAM.replace("file=rows", "file=rows, flush=True"), 0)]
    {
        let scratch = with_items(&["a", "hang"]);
        let source = source.replace("sleep(600)", "sleep(600 * (item.attempt == 1))");
        scratch.write("serve.py", format!("import pathlib, time, tallyho\n{source}"));
        let running = scratch.start(&exec(&format!("--resident -- {} serve.py", python())));
        await_file(&scratch, "begun");
        running.signal(Signal::KILL);
        running.wait();
        scratch.tallyho("resume run").exits(code);
        assert_eq!(codes(&scratch.records("run")[0], "problems").len(), code as usize);
    }
}

#[test]
fn a_program_that_then_fails_or_hangs_is_a_problem_until_its_items_are_redone() {
    for (ending, cause) in
        [("raise OSError('no footer')", "OSError: no footer"), ("time.sleep(600)", "had to be killed")]
    {
        let scratch = with_items(&["a", "b"]);
        let source =
            format!("tallyho.serve(lambda item: None)\nif not os.path.exists('mended'):\n    {ending}\n");
        serve(&scratch, "--grace 2s", &source).exits(1).says(cause);
        for command in ["audit run", "resume run"] {
            scratch.tallyho(command).exits(1).says("resident-failed");
        }
        scratch.write("mended", "");
        scratch.tallyho("resume run --redo flagged --grace 1m").exits(0);
    }
}

#[test]
fn a_late_write_is_not_the_next_items_and_does_not_pass() {
    for own in ["pass", "(item.out / 'own').touch()"] {
        let scratch = with_items(&["a", "b"]);
        let source = format!(
            "outs = []\ndef work(item):\n    {own}\n    for out in outs:\n        (out / 'late').write_text('of a')\n    \
             outs.append(item.out)\ntallyho.serve(work)\n"
        );
        serve(&scratch, "", &source).exits(1);
        let outcomes = scratch.records("run");
        assert_eq!(
            (codes(&outcomes[0], "problems"), codes(&outcomes[1], "problems")),
            (vec!["late-write".into()], vec![])
        );
        assert_eq!(scratch.read("run/failed/a/late"), "of a");
        assert!(!scratch.path("run/outputs/b/late").exists());
    }
}

#[test]
fn a_child_that_still_writes_at_the_reply_is_waited_for() {
    let scratch = with_items(&["a"]);
    let work =
        "lambda item: {'pid': subprocess.Popen(['sh', '-c', 'sleep 0.3; echo whole > x'], cwd=item.out).pid}";
    serve(&scratch, "", &format!("tallyho.serve({work})")).exits(0);
    assert_eq!(scratch.read("run/outputs/a/x"), "whole\n");
}

#[test]
fn a_program_that_opens_the_pipe_for_each_item_is_given_their_end_too() {
    let scratch = with_items(&["a", "b"]);
    scratch.write(
        "job.sh",
        r#"echo '{"protocol": 1}' > "$TALLYHO_CHANNEL/replies"
        while sleep 0.1; read -r request < "$TALLYHO_CHANNEL/items"; do
            printf '%s}\n' "${request%%,*}" > "$TALLYHO_CHANNEL/replies"
        done"#,
    );
    scratch.tallyho(&exec("--resident -- sh job.sh")).exits(0);
}
