use serde_json::Value;

use super::Batch;
use crate::support::{BINARY, Finish, Finished, checkout, skip};

/// Runs a shell script, in which `$T` is tallyho.
fn script(batch: &Batch, wrapper: &[&str], script: &str) -> Finished {
    let mut command = batch.program("env");
    command.args(wrapper).args(["sh", "-c", script]).env("T", BINARY).finish().into()
}

/// Checks the printed summary of a term that the disk stopped.
#[track_caller]
fn assert_blameless(printed: &str) {
    let summary: Value = serde_json::from_str(printed).unwrap();
    assert_eq!((&summary["stop_reason"], &summary["counts"]["failed"]), (&"disk-full".into(), &0.into()));
    assert!(summary["stop_detail"].as_str().unwrap().contains("/run"), "{summary}");
}

#[test]
fn a_full_disk_blames_no_item_and_resume_works_once_there_is_room() {
    let batch = Batch::new(r#"head -c 200000 /dev/zero > "$out/file""#);
    let private = ["unshare", "--map-root-user", "--mount"];
    std::fs::create_dir(batch.path("run")).unwrap();
    let mount = "mount -t tmpfs -o size=1m tmpfs run";
    if script(&batch, &private, mount).code != Some(0) {
        return skip("this user may not mount a small file system");
    }
    let exec = Batch::exec(12, "--workers 2 --json");
    let steps = format!(
        "{mount}; $T {exec} > full; echo $?; mount -o remount,size=9m run; $T resume run --json > roomy; echo $?"
    );
    assert_eq!(script(&batch, &private, &steps).stdout, "3\n0\n");
    assert_blameless(&batch.read("full"));
    assert!(batch.read("roomy").contains(r#""succeeded": 12"#));
}

#[test]
fn a_journal_that_cannot_grow_stops_the_run_and_loses_nothing_accepted() {
    let batch = Batch::new("");
    let stopped = script(&batch, &[], &format!("ulimit -f 24; $T {}", Batch::exec(60, "--workers 2 --json")));
    assert_blameless(&stopped.exits(3).says("0001.jsonl").stdout);
    let accepted = batch.records("run");
    assert!(!accepted.is_empty());
    batch.take_ran();
    batch.tallyho("resume run").exits(0);
    assert_eq!(batch.ran().len() + accepted.len(), 60);
}

#[test]
fn a_quota_that_is_hit_at_sync_stops_the_run_and_the_summary_is_printed() {
    for outputs in ["", r#": > "$out/file""#] {
        let batch = Batch::new(&format!("{outputs}\n[ \"$item $TALLYHO_ATTEMPT\" != '3 1' ] || : > over"));
        let source = checkout().join("tests/e2e/lifecycle/quota.c");
        assert!(
            batch
                .program("cc")
                .args(["-shared", "-fPIC", "-o", "quota.so"])
                .arg(source)
                .finish()
                .status
                .success()
        );
        let run = |arguments: &str| -> Finished {
            let mut command = batch.command(arguments);
            command.env("LD_PRELOAD", batch.path("quota.so")).env("QUOTA_SWITCH", batch.path("over"));
            command.finish().into()
        };
        assert_blameless(&run(&Batch::exec(6, "--workers 1 --json")).exits(3).says("not stored").stdout);
        assert_blameless(&run("resume run --json").exits(3).stdout);
        std::fs::remove_file(batch.path("over")).unwrap();
        run("resume run").exits(0);
        batch.assert_counts(6, 0, 0);
    }
}

#[test]
fn an_output_folder_that_was_left_read_only_is_published() {
    let batch = Batch::new(r#": > "$out/file"; chmod 555 "$out""#);
    // Root may move any folder, unless it gives that up.
    let as_user = ["setpriv", "--bounding-set=-dac_override"];
    let wrapper: &[&str] = if rustix::process::geteuid().is_root() { &as_user } else { &[] };
    script(&batch, wrapper, &format!("$T {} && $T resume run --redo all", Batch::exec(1, ""))).exits(0);
    assert!(batch.path("run/outputs/1/file").exists());
}

#[test]
fn an_attempt_that_filled_the_disk_is_not_accepted_though_it_exits_with_0() {
    let (private, mount) = (["unshare", "--map-root-user", "--mount"], "mount -t tmpfs -o size=2m tmpfs run");
    let fill = r#"head -c 3000000 /dev/zero > "$out/file""#;
    for (body, succeeded_or_failed) in [
        (format!("{fill} 2> /dev/null; true"), "0 0"),
        (
            format!("{fill} 2> /dev/null; trap 'truncate -s 9 \"$out/file\"; exit 0' TERM; sleep 600 & wait"),
            "0 0",
        ),
        (
            format!(
                "said=$({fill} 2>&1 || head -c 1 /dev/zero 2>&1 > /dev/full); truncate -s 9 \"$out/file\"; echo \"$said\""
            ),
            "0 ",
        ),
    ] {
        let batch = Batch::new(&body);
        std::fs::create_dir(batch.path("run")).unwrap();
        if script(&batch, &private, mount).code != Some(0) {
            return skip("this user may not mount a small file system");
        }
        let printed = script(&batch, &private, &format!("{mount}; $T {}", Batch::exec(1, "--json"))).stdout;
        let counts = &serde_json::from_str::<Value>(&printed).unwrap()["counts"];
        assert!(
            format!("{} {}", counts["succeeded"], counts["failed"]).starts_with(succeeded_or_failed),
            "{body}: {printed}"
        );
    }
}
