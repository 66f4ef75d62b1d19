//! Values stay text: `--shell`, and placeholders in an interpreter's code.

use serde_json::json;

use super::{assert_failed, exec, with_items};
use crate::support::{Finish, Finished, Scratch};

const HOSTILE: &str = "a  b; $(touch x) `touch x` '\"\\ * {id}\nc";

fn with_value(value: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "items.jsonl",
        format!("{}\n{}\n", json!({"id": "a", "v": "plain"}), json!({"id": "b", "v": value})),
    );
    scratch
}

fn shell(scratch: &Scratch, flags: &str, script: &str) -> Finished {
    scratch.command(&format!("exec items.jsonl --device cpu {flags} --shell")).arg(script).finish().into()
}

#[test]
fn a_value_that_an_interpreter_would_run_is_refused_with_the_safe_form() {
    let scratch = with_value(HOSTILE);
    for (command, safe) in [
        ("sh -c 'echo {v}'", "--shell"),
        ("env A=1 bash -euo pipefail -c 'echo \"{v:stem}\"'", "\"$1\""),
        ("python3 -c 'print({v})'", "sys.argv[1]"),
        ("perl -e 'print \"{v}\"'", "env VALUE={v}"),
        ("awk 'BEGIN { print {v} }'", "env VALUE={v}"),
    ] {
        scratch.tallyho(&exec(&format!("-- {command}"))).exits(2).says("line 2").says(safe);
    }
    assert!(!scratch.path("run").exists() && !scratch.path("x").exists());
}

#[test]
fn inert_values_may_stand_in_code() {
    let scratch = with_value("night-2/b_17.fits");
    let finished = scratch.tallyho(&exec("-- sh -c 'echo {v} > {out}/said'")).exits(0);
    assert!(!finished.stderr.contains("warning"), "{}", finished.stderr);
    assert_eq!(scratch.read("run/outputs/b/said"), "night-2/b_17.fits\n");
}

#[test]
fn a_run_folder_with_a_space_cannot_make_a_script_overwrite_another_file() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("my", "precious");
    let command = "-- sh -c 'echo x > {out}/x'";
    scratch
        .tallyho(&format!("exec items.jsonl --out 'my run' {command}"))
        .exits(2)
        .says("{out}")
        .says("--shell");
    scratch.tallyho(&exec(&format!("--limit 1 {command}"))).exits(3);
    std::fs::rename(scratch.path("run"), scratch.path("my run")).unwrap();
    scratch.tallyho("resume 'my run'").exits(2).says("{out}");
    assert_eq!(scratch.read("my"), "precious");
}

#[test]
fn in_a_shell_script_each_value_is_one_word_however_it_is_quoted() {
    for value in [HOSTILE, ""] {
        let scratch = with_value(value);
        let script = r#"show() { printf '[%s]' {v} "<{v}>" '<{v}>' "$(printf %s {v})" x{v}; } # it's {v}
            show > {out}/said; cat >> {out}/said <<END
{v} {{v}} $#
END"#;
        shell(&scratch, "--out 'my run'", script).exits(0);
        let expected = format!("[{value}][<{value}>][<{value}>][{value}][x{value}]{value} {{v}} 0\n");
        assert_eq!(scratch.read("my run/outputs/b/said"), expected);
        assert!(!scratch.path("x").exists());
    }
}

#[test]
fn where_the_shell_would_run_even_a_variable_the_value_must_be_inert() {
    let scratch = with_value("a[$(touch x)]");
    for script in [
        "echo $(( {v} + 1 ))",
        "if [[ {v} -gt 1 ]]; then :; fi",
        "true | python3 -c 'print({v})'",
        "eval echo {v}",
        "cmd=\"echo {v}\"; bash -c \"$cmd\"",
        "echo \"echo {v}\" | bash",
        "${PYTHON:-python3} -c \"print({v})\"",
        "python3 <<END\nprint({v})\nEND",
    ] {
        shell(&scratch, "--out run", script).exits(2).says("{v} stands in the code");
    }
    scratch.tallyho("exec --range 4..4 --out run --stdout n --shell 'echo $(( {item} * 2 ))'").exits(0);
    assert_eq!(scratch.read("run/outputs/1/n"), "8\n");
}

#[test]
fn a_failure_anywhere_in_a_script_fails_the_item() {
    for script in ["zcat {id} | wc -l > {out}/n", "false | true; echo done", "n=$(false; echo 1); echo $n"] {
        let scratch = with_items(&["a"]);
        shell(&scratch, "--out run", script).exits(1);
        assert_failed(&scratch.records("run")[0], "exit", "status 1");
    }
}

#[test]
fn a_dry_run_and_the_report_show_the_script_as_it_was_written() {
    let scratch = with_value("a b");
    shell(&scratch, "--out run --dry-run", "echo {v} | wc").exits(0).says("b: echo 'a b' | wc");
    shell(&scratch, "--out run", "echo {v} | wc").exits(0);
    assert!(scratch.read("run/report.html").contains("echo {v} | wc"));
}

#[test]
fn a_column_named_state_keeps_its_placeholder() {
    let scratch = Scratch::new();
    scratch.write("towns.csv", "town,State\nAlbany,New York\n");
    scratch.tallyho("exec towns.csv --out run -- sh -c 'echo {state}'").exits(2).says("New York");
    scratch.tallyho("exec towns.csv --out run --stdout said -- echo {state}").exits(0).says("$TALLYHO_STATE");
    assert_eq!(scratch.read("run/outputs/1/said"), "New York\n");
}
