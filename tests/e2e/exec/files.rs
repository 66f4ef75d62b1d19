//! A program's inputs, outputs and record.

use serde_json::json;

use super::{assert_failed, exec, with_items};
use crate::support::{BINARY, Finish, Finished, Scratch};

#[test]
fn a_bad_record_fails_only_its_item_with_the_cause() {
    let scratch = with_items(&["good", "none", "list", "cut", "large", "fifo", "folder", "failed", "after"]);
    scratch.write(
        "job.sh",
        r#"case $1 in
            good) echo '{"n": 1, "x": NaN}' > "$2" ;;
            list) echo '[1]' > "$2" ;;
            cut) echo '{"n":' > "$2" ;;
            large) truncate -s 1G "$2" ;;
            fifo) mkfifo "$2" ;;
            folder) mkdir -p "$2/deep" ;;
            failed) echo '{"step": 3}' > "$2"; echo diverged >&2; exit 7 ;;
        esac"#,
    );
    scratch.tallyho(&exec("-- sh job.sh {id} {record}")).exits(1);
    let outcomes = scratch.records("run");
    assert_eq!(outcomes[0]["record"], json!({"n": 1, "x": null}));
    for clean in [&outcomes[1], &outcomes[8]] {
        assert_eq!((&clean["status"], &clean["record"]), (&json!("succeeded"), &json!({})));
    }
    let causes = ["not a JSON object", "not valid JSON", "1 MiB", "not a regular file", "not a regular file"];
    for (outcome, cause) in outcomes[2..].iter().zip(causes) {
        assert_failed(outcome, "bad-record", cause);
    }
    assert_failed(&outcomes[7], "exit", "status 7; its output ends:\ndiverged");
    assert_eq!(outcomes[7]["record"], json!({"step": 3}));
}

#[test]
fn a_special_file_among_the_outputs_fails_only_its_item() {
    let scratch = with_items(&["fifo", "link", "swapped", "after"]);
    scratch.write("elsewhere/secret", "not an output");
    scratch.write(
        "job.sh",
        r#"case $1 in
            fifo) mkfifo "$2/pipe" ;;
            link) ln -s "$PWD/elsewhere/secret" "$2/alias" ;;
            swapped) rmdir "$2" && ln -s "$PWD/elsewhere" "$2" ;;
            after) echo fine > "$2/result" ;;
        esac"#,
    );
    scratch.tallyho(&exec("-- sh job.sh {id} {out}")).exits(1);
    let outcomes = scratch.records("run");
    for (outcome, cause) in outcomes.iter().zip(["pipe", "alias", ""]) {
        assert_failed(outcome, "bad-output", cause);
    }
    assert_eq!(outcomes[3]["artifacts"].as_array().unwrap().len(), 1);
    assert_eq!(scratch.read("elsewhere/secret"), "not an output");
}

#[test]
fn a_declared_output_must_exist_and_is_audited_where_it_is() {
    let scratch = Scratch::new();
    scratch.write("data/scans.csv", "id,scan\na,a.raw\nb,b.raw\n");
    scratch.write("data/a.raw", "abc");
    scratch.write("data/b.raw", "");
    scratch.write("job.sh", r#"if [ -s "$1" ]; then cp "$1" "$2"; fi"#);
    let command = "--input scan --output {scan:stem}.fit -- sh job.sh {scan} {scan:stem}.fit";
    scratch.tallyho(&format!("exec data/scans.csv --out run --device cpu {command}")).exits(1);
    let outcomes = scratch.records("run");
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(
        outcomes[0]["artifacts"],
        json!([{"path": scratch.path("a.fit"), "bytes": 3, "sha256": sha256}])
    );
    assert_failed(&outcomes[1], "bad-output", "b.fit");

    scratch.write("a.fit", "abd");
    scratch.tallyho("audit run").exits(1);
    assert_eq!(scratch.summary("run")["problem_counts"], json!({"artifact-changed": 1}));
}

#[test]
fn nan_is_within_no_bound_of_a_schema() {
    let scratch = with_items(&["NaN", "Infinity", "null", "1"]);
    scratch.write(
        "schema.json",
        json!({"properties": {"loss": {"type": ["number", "null"], "minimum": 0}}}).to_string(),
    );
    scratch.write("job.sh", r#"echo "{\"loss\": $1}" > "$2""#);
    scratch.tallyho(&exec("--record-schema schema.json -- sh job.sh {id} {record}")).exits(1);
    scratch.tallyho("audit run").exits(1);
    let broken =
        scratch.records("run").into_iter().map(|outcome| outcome["problems"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(broken), [1, 1, 0, 0]);
}

#[test]
fn an_empty_input_cell_means_no_file() {
    let scratch = Scratch::new();
    scratch.write("sheets/a.fq", "");
    scratch.write("sheets/samples.csv", "id,second\na,a.fq\nb,\n");
    scratch
        .tallyho("exec sheets/samples.csv --out run --input second --stdout said -- printf [%s] {second}")
        .exits(0);
    assert_eq!(scratch.read("run/outputs/b/said"), "[]");
}

#[test]
fn an_undeclared_path_that_means_another_file_here_is_refused() {
    let scratch = Scratch::new();
    scratch.write("sheets/scans.csv", "scan\na.raw\n");
    scratch.write("a.raw", "ours");
    scratch.tallyho("exec sheets/scans.csv --out ours -- cat {scan}").exits(0);
    scratch.write("sheets/a.raw", "the manifest's");
    scratch
        .tallyho("exec sheets/scans.csv --out run -- cat {scan}")
        .exits(2)
        .says("line 2")
        .says("--input scan");
    scratch.tallyho("exec sheets/scans.csv --out built -- cat sheets/{scan}").exits(0);
    scratch.tallyho("exec sheets/scans.csv --out run --input scan --stdout said -- cat {scan}").exits(0);
    assert_eq!(scratch.read("run/outputs/1/said"), "the manifest's");
}

#[test]
fn a_pattern_survives_odd_names_loops_and_closed_folders() {
    use std::os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    };
    let scratch = Scratch::new();
    for name in
        ["data/a.dat", "data/deep/b.dat", "data/closed/c.dat", "data/.hidden/d.dat", "elsewhere/e.dat"]
    {
        scratch.write(name, "");
    }
    std::fs::write(scratch.path("data").join(std::ffi::OsStr::from_bytes(b"r\xe9sum\xe9.txt")), "").unwrap();
    for (target, link) in [("..", "data/deep/up"), ("self", "data/self"), ("../elsewhere", "data/linked")] {
        symlink(target, scratch.path(link)).unwrap();
    }
    let close = |mode| {
        std::fs::set_permissions(scratch.path("data/closed"), std::fs::Permissions::from_mode(mode)).unwrap()
    };
    close(0);
    // Root may read any folder, unless it gives that up.

    let as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"];
    let update = || {
        let mut command = scratch.program("env");
        command.args(as_user.iter().filter(|_| rustix::process::geteuid().is_root())).arg(BINARY);
        Finished::from(
            command.args("exec --glob data/**/*.dat --out run --update -- true".split(' ')).finish(),
        )
    };
    let finished = update();
    close(0o700);
    finished.exits(0).says("data/closed cannot be listed");
    let paths = scratch.records("run").into_iter().map(|outcome| outcome["item"]["item"].clone());
    assert_eq!(
        Vec::from_iter(paths),
        ["data/a.dat", "data/deep/b.dat", "data/linked/e.dat"].map(|name| json!(scratch.path(name)))
    );

    update().exits(0).says("1 added");
    close(0);
    let finished = update();
    close(0o700);
    finished.exits(0);
    assert_eq!(scratch.records("run").len(), 4, "what could not be seen was retired");
    scratch.tallyho("exec --glob 'data/*.txt' --out all -- true").exits(2).says("sum").says("not UTF-8");
}
