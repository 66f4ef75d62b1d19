//! A program that is edited in the life of a run.

use serde_json::{Value, json};

use super::{await_file, exec, python, with_items};
use crate::support::{Finish, Finished, Scratch};

fn script(version: u32) -> String {
    format!(r#"echo '{{"version": {version}}}' > "$TALLYHO_RECORD""#)
}

fn versions(scratch: &Scratch) -> Value {
    scratch.records("run").iter().map(|outcome| outcome["record"]["version"].clone()).collect()
}

/// A run whose script was edited after the first of its two items.
fn edited_between_terms() -> Scratch {
    let scratch = with_items(&["a", "b"]);
    scratch.write("job.sh", script(1));
    scratch.tallyho(&exec("--limit 1 -- sh job.sh")).exits(3);
    scratch.write("job.sh", script(2));
    scratch
}

#[test]
fn resume_asks_what_to_do_with_the_results_of_an_edited_script() {
    let scratch = edited_between_terms();
    scratch
        .tallyho("resume run")
        .exits(2)
        .says("job.sh has changed")
        .says("--redo stale")
        .says("--keep-stale");
    scratch.tallyho("resume run --redo stale").exits(0);
    assert_eq!(versions(&scratch), json!([2, 2]));
}

#[test]
fn stale_results_can_be_kept() {
    let scratch = edited_between_terms();
    scratch.tallyho("resume run --keep-stale").exits(0);
    assert_eq!(versions(&scratch), json!([1, 2]));
}

#[test]
fn an_edit_in_mid_run_cannot_mix_results_silently() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("part.sh", script(1));
    scratch.write("next", script(2));
    scratch.write("job.sh", ". ./part.sh; cp next part.sh");
    scratch.tallyho(&exec("--depends part.sh -- sh job.sh")).exits(1).says("program-changed");
    assert_eq!(versions(&scratch), json!([1, 2]));

    scratch.tallyho("resume run --redo stale").exits(0);
    assert_eq!(versions(&scratch), json!([2, 2]));
    assert_eq!(scratch.records("run")[1]["attempt"], 1);
}

#[test]
fn a_data_file_among_the_arguments_may_change() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("tally.txt", "");
    scratch.tallyho(&exec(r#"-- sh -c 'echo ran >> "$0"' tally.txt"#)).exits(0);
    assert_eq!(scratch.read("tally.txt"), "ran\nran\n");
    assert_eq!(scratch.summary("run")["warning_counts"], json!({}));
}

/// A wrapper, a script, a package, settings and a log, after a trial of one item.
fn project() -> Scratch {
    let scratch = with_items(&["a", "b", "c"]);
    for (name, content) in [
        (
            "bin/job.sh",
            format!(
                "here=$(dirname \"$0\"); echo $SEED $SSH_TTY $HF_TOKEN\n{} \"$here/fit.py\" \"$@\"",
                python()
            ),
        ),
        (
            "bin/fit.py",
            "import os, sys\nfrom model import net\nos.getenv('RATE')\nopen(sys.argv[-1], 'a').write('ran')"
                .into(),
        ),
        ("bin/model/net.py", "from . import layers".into()),
        ("bin/model/layers.py", String::new()),
        ("bin/other.py", String::new()),
        ("fit.yaml", "rate: 1".into()),
        ("words.txt", "a".into()),
        ("assets/a.txt", String::new()),
        ("token.txt", "old".into()),
        ("history", "begun".into()),
    ] {
        scratch.write(name, content);
    }
    let command = "--limit 1 --depends assets -- sh bin/job.sh --config=fit.yaml words.txt --token-file token.txt history";
    in_shell(&scratch, &exec(command), &[]).exits(3);
    scratch
}

fn in_shell(scratch: &Scratch, arguments: &str, changed: &[(&str, &str)]) -> Finished {
    let usual = [("SEED", "lucky-seven"), ("SSH_TTY", "/dev/pts/1"), ("HF_TOKEN", "old")];
    scratch.command(arguments).env_remove("RATE").envs(usual).envs(changed.iter().copied()).finish().into()
}

#[test]
fn all_that_the_program_is_made_of_counts_and_is_named() {
    let scratch = project();
    for name in ["bin/fit.py", "bin/model/layers.py", "fit.yaml", "words.txt", "assets/a.txt"] {
        let before = scratch.read(name);
        scratch.write(name, format!("{before}\n#"));
        in_shell(&scratch, "resume run", &[]).exits(2).says(&format!("{name} has changed"));
        scratch.write(name, before);
    }
    in_shell(&scratch, "resume run", &[("SEED", "8")]).exits(2).says("the variable SEED has changed");
    in_shell(&scratch, "resume run", &[("RATE", "2")]).exits(2).says("the variable RATE is now set");
    scratch.write("assets/b.txt", "");
    in_shell(&scratch, "resume run", &[]).exits(2).says("assets/b.txt is new");
    std::fs::remove_file(scratch.path("assets/b.txt")).unwrap();
    in_shell(&scratch, "resume run", &[]).exits(0);
    let found = scratch.program("grep").args(["-rl", "lucky-seven", "run", "--exclude-dir=logs"]).finish();
    assert_eq!(String::from_utf8(found.stdout).unwrap(), "");
}

#[test]
fn nothing_else_does() {
    let scratch = project();
    for name in ["bin/other.py", "bin/notes.yaml", "token.txt", "history", "assets/.a.txt.swp"] {
        scratch.write(name, "another");
    }
    in_shell(&scratch, "resume run", &[("SSH_TTY", "/dev/pts/2"), ("HF_TOKEN", "new"), ("UNRELATED", "1")])
        .exits(0);
    // Nor do the variables of whoever audits.
    scratch.tallyho("audit run").exits(0);
    scratch.tallyho("resume run").exits(0);
    assert_eq!(scratch.summary("run")["warning_counts"], json!({}));
}

#[test]
fn another_virtual_environment_or_package_is_another_program() {
    let scratch = with_items(&["a", "b"]);
    for name in ["one", "two"] {
        Finished::from(scratch.program(python()).args(["-m", "venv", "--without-pip", name]).finish())
            .exits(0);
    }
    let packages =
        scratch.path("one/lib").read_dir().unwrap().next().unwrap().unwrap().path().join("site-packages");
    std::fs::create_dir(packages.join("fits-1.0.dist-info")).unwrap();
    let path = |name: &str| format!("{}:/usr/bin:/bin", scratch.path(name).join("bin").display());
    let with = |name: &str, arguments: &str| in_shell(&scratch, arguments, &[("PATH", &path(name))]);
    scratch.write("job.sh", "python -c pass");
    with("one", &exec("--limit 1 -- sh job.sh")).exits(3);
    with("two", "resume run").exits(2).says("the environment of python has changed");
    std::fs::rename(packages.join("fits-1.0.dist-info"), packages.join("fits-2.0.dist-info")).unwrap();
    with("one", "resume run").exits(2).says("the package fits has changed");
    std::fs::rename(packages.join("fits-2.0.dist-info"), packages.join("fits-1.0.dist-info")).unwrap();
    std::fs::create_dir(packages.join("plots-1.0.dist-info")).unwrap();
    with("one", "resume run").exits(0);
}

#[test]
fn settings_that_are_edited_in_mid_run_cannot_mix_results() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("fit.toml", "rate = 1");
    scratch.write("job.sh", ": > begun; until [ -e go ]; do sleep 0.01; done");
    let running = scratch.start(&exec("-- sh job.sh fit.toml"));
    await_file(&scratch, "begun");
    scratch.write("fit.toml", "rate = 2");
    scratch.write("go", "");
    running.wait().exits(1).says("fit.toml has changed");
    assert_eq!(scratch.summary("run")["problem_counts"], json!({"program-changed": 1}));
}

#[test]
fn a_log_does_not_make_a_killed_run_stale() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("history", "earlier");
    scratch.write(
        "job.sh",
        r#"echo $2 >> "$1"; [ "$2 $TALLYHO_ATTEMPT" != "b 1" ] || { : > begun; exec sleep 600; }"#,
    );
    let running = scratch.start(&exec("-- sh job.sh history {id}"));
    await_file(&scratch, "begun");
    drop(running);
    scratch.tallyho("resume run").exits(0);
}

#[test]
fn parts_are_found_as_projects_name_them() {
    for (command, source, edited) in [
        ("env PYTHONPATH=src python3 fit.py", "import part", "src/part.py"),
        ("sh job.sh", "import part", "src/part.py"),
        ("make run", "", "fit.py"),
        ("python3 -um fit", "", "fit.py"),
        ("python3 fit.py", "('-m', 'src.part')", "src/part.py"),
        ("python3 fit.py", "('conf', 'base.yaml')", "conf/base.yaml"),
        ("python3 fit.py --config conf/next_token.yaml", "", "conf/base.yaml"),
        ("python3 fit.py --config conf/next_token.yaml", "", "src/part.py"),
        ("python3 fit.py --config-dir conf", "", "conf/base.yaml"),
    ] {
        let scratch = with_items(&["a", "b"]);
        scratch.write("fit.py", source);
        scratch.write(
            "job.sh",
            "root=$(pwd); export PYTHONPATH=$root/src:$PYTHONPATH; PY=${PY:-python3}; $PY -m fit",
        );
        scratch.write("Makefile", "run:\n\t@python3 fit.py\n");
        scratch.write("conf/next_token.yaml", "_base_: base.yaml\n_target_: src.part.Model\n");
        ["src/part.py", "conf/base.yaml"].iter().for_each(|name| drop(scratch.write(name, "")));
        scratch.tallyho(&exec(&format!("--limit 1 -- {command}"))).exits(3);
        scratch.write(edited, "x = 2");
        scratch.tallyho("resume run").exits(2).says(&format!("{edited} has changed"));
    }
}
