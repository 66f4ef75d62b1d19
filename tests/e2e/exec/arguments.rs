//! What a program is given, and what is refused before it starts.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::{assert_failed, exec, with_items};
use crate::support::{Finish, Finished, Scratch};

#[test]
fn a_hostile_value_is_one_unchanged_argument() {
    let (scratch, value) = (Scratch::new(), r#"$(touch x); "a b" {id}"#);
    scratch.write("items.jsonl", json!({"id": "a", "v": value}).to_string());
    scratch.tallyho(&exec("--stdout said -- printf [%s] {v} ${HOME} {{v}}")).exits(0);
    assert_eq!(scratch.read("run/outputs/a/said"), format!("[{value}][${{HOME}}][{{v}}]"));
    assert!(!scratch.path("x").exists());
}

#[test]
fn a_column_can_be_named_by_its_heading() {
    let scratch = Scratch::new();
    scratch.write("scans.csv", "Scan File,Time (s)\nb.raw,007\n");
    scratch
        .tallyho("exec scans.csv --out run --stdout said -- echo '{Scan File:stem}' '{Time (s)}'")
        .exits(0);
    assert_eq!(scratch.read("run/outputs/1/said"), "b 007\n");
}

#[test]
fn a_hostile_id_writes_nothing_outside_the_run_folder() {
    let scratch = with_items(&["../../x"]);
    scratch.tallyho(&exec("-- touch {out}/made")).exits(0);
    let artifact = scratch.records("run")[0]["artifacts"][0]["path"].as_str().unwrap().to_owned();
    assert!(
        scratch.path("run").join(artifact).canonicalize().unwrap().starts_with(scratch.path("run/outputs"))
    );
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2);
}

#[test]
fn the_environment_describes_the_attempt() {
    let scratch = with_items(&["a"]);
    scratch
        .write("job.sh", r#"[ "$TALLYHO_ATTEMPT" = 2 ] && cat && pwd && [ "$1" = "$TALLYHO_OUT" ] && env"#);
    let mut command = scratch.command(&exec("--retries 1 --stdout env -- sh job.sh {out}"));
    command.env("OMP_NUM_THREADS", "7").env("MKL_NUM_THREADS", "3").env_remove("OPENBLAS_NUM_THREADS");
    Finished::from(command.finish()).exits(0);
    let printed = scratch.read("run/outputs/a/env");
    for line in [
        scratch.path("").canonicalize().unwrap().to_str().unwrap(),
        r#"TALLYHO_ITEM={"id":"a"}"#,
        "TALLYHO_ITEM_ID=a",
        "APPTAINERENV_TALLYHO_ATTEMPT=2",
        "OMP_NUM_THREADS=7",
        "MKL_NUM_THREADS=3",
        "OPENBLAS_NUM_THREADS=7",
    ] {
        assert!(printed.lines().any(|printed| printed == line), "{line} is not in {printed}");
    }
}

#[test]
fn threads_are_limited_to_the_cpus_of_the_worker() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("job.sh", "echo $OMP_NUM_THREADS; env -u OMP_NUM_THREADS nproc");
    let mut command =
        scratch.command("exec items.jsonl --out run --device cpu --workers 2 --stdout n -- sh job.sh");
    Finished::from(command.env_remove("OMP_NUM_THREADS").finish()).exits(0);
    let printed = scratch.read("run/outputs/a/n");
    assert_eq!(printed.lines().next().unwrap(), printed.lines().last().unwrap());
}

#[test]
fn what_cannot_work_is_refused_before_anything_starts() {
    let scratch = Scratch::new();
    scratch.write("items.jsonl", "{\"a\": 1, \"b\": 1}\n{\"a\": 2}\n");
    scratch.write("plain.sh", "true");
    for (name, content) in
        [("dos.sh", "#!/bin/sh\r\n"), ("lost.sh", "#!/no/such/shell\n"), ("bare.sh", "true")]
    {
        fs::set_permissions(scratch.write(name, content), fs::Permissions::from_mode(0o755)).unwrap();
    }
    for (arguments, cause) in [
        ("-- no-such-program", "does not exist"),
        ("-- sh missing.sh", "missing.sh does not exist"),
        ("-- ./plain.sh", "chmod +x"),
        ("-- ./dos.sh", "Windows line ends"),
        ("-- ./lost.sh", "/no/such/shell"),
        ("-- ./bare.sh", "no #! line"),
        ("-- 'echo {{a}}'", "separate words"),
        ("-- 'echo {a}'", "separate words"),
        ("--validator /tmp -- true", "tallyho build /tmp"),
        ("-- A=1 true", "-- env"),
        ("-- {a}", "cannot come from the manifest"),
        ("-- echo {b}", "\"b\""),
        ("--depends gone.py -- true", "gone.py"),
        ("--stdout ../up -- true", "plain file name"),
        ("--output {state}/x -- true", "which is not kept"),
        ("--shell true -- true", "cannot be used with"),
        ("--resident -- echo {a}", "cannot hold a placeholder"),
        ("--resident --stdout x -- true", "cannot be used with"),
    ] {
        scratch.tallyho(&exec(arguments)).exits(2).says(cause);
        assert!(!scratch.path("run").exists(), "{arguments}");
    }
}

#[test]
fn a_dry_run_shows_commands_and_warns_of_foreign_spellings() {
    let scratch = with_items(&["a b"]);
    let printed = scratch.tallyho(&exec("--dry-run -- touch {id} {} > x")).exits(0);
    printed.says("touch 'a b'").says("write {item}").says("--stdout NAME");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);
}

#[test]
fn a_value_too_large_for_an_argument_fails_alone() {
    let scratch = Scratch::new();
    scratch.write("items.jsonl", format!("{}\n{}\n", json!({"v": "x".repeat(200_000)}), json!({"v": "x"})));
    scratch.tallyho(&exec("-- true {v}")).exits(1);
    let outcomes = scratch.records("run");
    assert_failed(&outcomes[0], "bad-input", "128 KiB");
    assert_eq!(outcomes[1]["status"], "succeeded");
}
