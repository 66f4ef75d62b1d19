//! Nothing that a program writes is lost, and every path to it still leads there.

use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::json;

use super::{assert_failed, await_file, codes, exec, with_items};
use crate::support::{Finish, Finished, skip};

#[test]
fn files_beside_the_output_folder_are_the_items_own() {
    let scratch = with_items(&["a", "b"]);
    scratch.write(
        "job.sh",
        r#"echo $1 > "$2.bam"; echo $1 > "$2/../up"; printf '{"bam": "%s"}' "$2.bam" > "$3""#,
    );
    scratch.tallyho(&exec("-- sh job.sh {id} {out} {record}")).exits(0).says("output-beside");
    for id in ["a", "b"] {
        assert_eq!(scratch.read(&format!("run/outputs/{id}/out.bam")), format!("{id}\n"));
        assert_eq!(scratch.read(&format!("run/outputs/{id}/up")), format!("{id}\n"));
    }
    assert_eq!(scratch.records("run")[0]["record"], json!({"bam": "out.bam"}));
    assert_eq!(codes(&scratch.records("run")[0], "warnings"), ["output-beside"]);
    scratch.tallyho("audit run").exits(0);
}

#[test]
fn the_files_of_every_failed_attempt_are_kept_and_the_error_leads_to_the_last() {
    let scratch = with_items(&["a"]);
    scratch.write("job.sh", r#"echo $TALLYHO_ATTEMPT > "$1/detail"; echo "see $1/detail"; exit 1"#);
    scratch.tallyho(&exec("--retries 1 -- sh job.sh {out}")).exits(1).says("run/failed/a/detail");
    assert_eq!(scratch.read("run/failed/a/detail"), "2\n");
    assert_eq!(scratch.read("run/superseded/0001/failed/a/detail"), "1\n");
    assert_failed(&scratch.records("run")[0], "exit", "its files are kept in failed/a/");
    assert!(!scratch.path("run/outputs").exists() && !scratch.path("run/staging").exists());
}

#[test]
fn the_files_of_an_attempt_that_nobody_saw_end_are_kept() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "job.sh",
        r#"[ -e begun ] || { echo half > "$1/part"; : > "$1.beside"; : > begun; exec sleep 600; }"#,
    );
    let running = scratch.start(&exec("-- sh job.sh {out}"));
    await_file(&scratch, "begun");
    drop(running);
    scratch.tallyho("resume run").exits(0);
    assert_eq!(scratch.read("run/failed/a/part"), "half\n");
    assert!(scratch.path("run/failed/a/out.beside").exists());
}

#[test]
fn links_within_the_folder_are_outputs_and_are_audited() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "job.sh",
        r#"cd "$1"; mkdir e2; echo weights > e2/model; echo other > e1
        ln -s e2/model last.ckpt; ln -s "$1/last.ckpt" e2/best; ln -s e2 latest"#,
    );
    scratch.tallyho(&exec("-- sh job.sh {out}")).exits(0);
    std::fs::rename(scratch.path("run"), scratch.path("moved")).unwrap();
    for name in ["last.ckpt", "e2/best", "latest/model"] {
        assert_eq!(scratch.read(&format!("moved/outputs/a/{name}")), "weights\n");
    }
    let artifacts = &scratch.records("moved")[0]["artifacts"];
    assert_eq!(
        (&artifacts[3]["link"], &artifacts[3]["sha256"]),
        (&json!("e2/model"), &artifacts[2]["sha256"])
    );
    scratch.tallyho("audit moved").exits(0);
    assert_eq!(scratch.summary("moved")["warning_counts"], json!({}));

    std::fs::remove_file(scratch.path("moved/outputs/a/last.ckpt")).unwrap();
    symlink("e1", scratch.path("moved/outputs/a/last.ckpt")).unwrap();
    scratch.tallyho("audit moved").exits(1).says("artifact-changed");
}

#[test]
fn a_link_that_leaves_the_folder_or_leads_nowhere_fails_its_item() {
    let scratch = with_items(&["out", "gone", "loop"]);
    scratch.write("job.sh", r#"cd "$2"; : > x; case $1 in out) ln -s ../../run.json l ;; gone) ln -s y l ;; loop) ln -s l l ;; esac"#);
    scratch.tallyho(&exec("-- sh job.sh {id} {out}")).exits(1);
    for (outcome, cause) in scratch.records("run").iter().zip(["leads out of", "nothing is there", "a loop"])
    {
        assert_failed(outcome, "bad-output", cause);
    }
}

#[test]
fn paths_in_a_record_lead_to_the_files_and_one_in_a_file_is_warned_of() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "job.sh",
        r#"echo "$1/x" > "$1/index"; : > "$1/x"
        printf '{"x": ["%s/x"], "in": "%s", "said": "saved %s/x", "n": 1.10}' "$1" "$1" "$1" > "$2""#,
    );
    scratch.tallyho(&exec("-- sh job.sh {out} {record}")).exits(0).says("outputs/a/index holds the path");
    let said = format!("saved {}", scratch.path("run/outputs/a/x").display());
    assert_eq!(scratch.records("run")[0]["record"], json!({"x": ["x"], "in": ".", "said": said, "n": 1.1}));
}

#[test]
fn each_attempt_has_an_empty_temporary_folder_within_the_users() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("tmp/mine", "");
    scratch.write(
        "job.sh",
        r#"ls -A "$TMPDIR"; dirname "$TMPDIR"; mkdir "$TMPDIR/d"; : > "$TMPDIR/d/f"; chmod 0 "$TMPDIR/d""#,
    );
    let mut command = scratch.command(&exec("--stdout said -- sh job.sh"));
    Finished::from(command.env("TMPDIR", scratch.path("tmp")).finish()).exits(0);
    assert_eq!(scratch.read("run/outputs/b/said").trim(), scratch.path("tmp").to_str().unwrap());
    assert_eq!(scratch.path("tmp").read_dir().unwrap().count(), 1);
}

#[test]
fn the_outputs_may_be_a_link_to_another_disk() {
    let (scratch, other) = (with_items(&["a", "b"]), tempfile::tempdir_in("/dev/shm").unwrap());
    if other.path().metadata().unwrap().dev() == scratch.path("").metadata().unwrap().dev() {
        return skip("there is no second file system");
    }
    std::fs::create_dir(scratch.path("run")).unwrap();
    symlink(other.path(), scratch.path("run/outputs")).unwrap();
    scratch.write("job.sh", r#"mkdir "$1/d"; echo $TALLYHO_ATTEMPT > "$1/d/n"; ln -s d/n "$1/last""#);
    scratch.tallyho(&exec("-- sh job.sh {out}")).exits(0);
    scratch.tallyho("resume run --redo all").exits(0);
    scratch.tallyho("audit run").exits(0);
    assert_eq!(std::fs::read_to_string(other.path().join("b/last")).unwrap(), "2\n");
    assert_eq!(scratch.read("run/superseded/0002/outputs/b/last"), "1\n");
    assert_eq!(other.path().read_dir().unwrap().count(), 2);
}
