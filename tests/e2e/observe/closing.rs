use std::fs;

use super::{batch, exec};
use crate::support::{Finished, Scratch};

/// Runs the command that `printed` offers for this purpose, as a shell would take its line.
fn follow(scratch: &Scratch, printed: &str, purpose: &str) -> Finished {
    let line = printed.lines().find(|line| line.ends_with(purpose)).unwrap_or_else(|| panic!("{printed}"));
    scratch.tallyho(line.trim().strip_prefix("tallyho ").unwrap())
}

#[test]
fn failures_are_grouped_by_cause_and_the_next_commands_work() {
    let body = r#"[ -e mended ] || case $id in
        *dark*) echo "reading $id"; echo "ValueError: only ${#id} stars in /data/$id.fits" >&2; exit 1 ;;
        big) echo MemoryError; exit 1 ;;
    esac"#;
    let scratch = batch(&["fine", "big", "-it's dark", "dark-2", "darker"], body);
    let printed = scratch.tallyho(&exec("--workers 1")).exits(1).stdout;
    let causes = "4 failed items
  3  exit: sh exited with status 1: ValueError: only 10 stars in /data/-it's dark.fits
     items -it's dark (shown above), dark-2, darker
  1  exit: sh exited with status 1: MemoryError
     item big
";
    assert!(
        printed.starts_with("failed: 1 of 5 items succeeded, 4 failed\n") && printed.contains(causes),
        "{printed}"
    );
    follow(&scratch, &printed, "read a failed item's output").exits(0).says("reading -it's dark");
    scratch.write("mended", "");
    let again = follow(&scratch, &printed, "run the failed items again").exits(0);
    again.says("passed: all 5 items succeeded").says("ran 4 items").says("report:  run/report.html");
}

#[test]
fn a_broken_validator_is_answered_with_an_audit_and_a_bad_record_with_a_redo() {
    let scratch = batch(&["a", "b"], "");
    scratch.write("checks.wasm", "not a component");
    scratch.write("schema.json", r#"{"required": ["flux"]}"#);
    let printed = scratch.tallyho(&exec("--validator checks.wasm --record-schema schema.json")).exits(1);
    let printed = printed.says("2  validator-malformed:").says("2  record-schema:");
    let printed = printed
        .says("tallyho audit run --validator checks=FIXED.wasm")
        .says("tallyho resume run --redo flagged");
    follow(&scratch, &printed.stdout, "or judge without it").exits(1).says("the audit found 2 problems");
}

#[test]
fn no_text_of_an_item_can_steer_the_terminal() {
    let body = r#"printf '\033]0;title\007\302\233 2J%s\n' "$id"; exit 1"#;
    let scratch = batch(&["a\u{1b}[2J\u{9b}\u{202e}\nb"], body);
    for arguments in [&exec("-vv"), "status run", "status run --json", "trace run", "audit run --json"] {
        let printed = scratch.tallyho(arguments);
        let all = printed.stdout + &printed.stderr;
        assert!(
            !all.contains(|c: char| c == '\u{202e}' || (c.is_control() && c != '\n')),
            "{arguments}: {all:?}"
        );
        assert!(all.contains("2J") || arguments.ends_with("--json"), "{arguments}: {all}");
    }
}

#[test]
fn a_report_that_cannot_be_written_is_only_a_warning() {
    let scratch = batch(&["a"], "mkdir run/report.html");
    let printed = scratch.tallyho(&exec("")).exits(0).says("warning: there is no report");
    assert!(!printed.stdout.contains("report.html"), "{printed:?}");
    scratch.tallyho("report run").exits(2).says("--out");
    scratch.tallyho("report run --out run/summary.json").exits(2).says("does not end in .html");
    scratch.tallyho("report run --out page.html").exits(0).says("page.html");
    assert!(fs::metadata(scratch.path("page.html")).unwrap().len() > 0);
}
