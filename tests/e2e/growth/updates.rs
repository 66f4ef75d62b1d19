use std::fs;

use serde_json::{Value, json};

use super::{NIGHTLY, Project, ids};
use crate::support::{Finish, Finished, Scratch, checkout};

#[test]
fn new_and_changed_rows_run_and_those_that_are_gone_are_retired() {
    let project = Project::finished("id,value a,1 b,2 c,3 d,4");
    project.update("id,value new,5 a,1 b,edited d,4").exits(0).says("1 added, 1 changed, 1 retired");
    assert_eq!(project.take_ran(), "5 edited");
    assert_eq!(project.outcomes(), "a,1 b,edited d,4 new,5");
    assert_eq!(project.records("run")[1]["attempt"], 2);
    assert_eq!(project.read("run/outputs/b/value"), "edited\n");
    assert_eq!(project.read("run/superseded/0002/outputs/b/value"), "2\n");
    assert_eq!(project.read("run/superseded/0002/outputs/c/value"), "3\n");
    assert!(!project.path("run/outputs/c").exists());
    assert_eq!(project.summary("run")["retired"], 1);
    for command in [
        "logs run b --attempt 1",
        "logs run c",
        "status run",
        "report run",
        "trace run",
        "audit run",
        NIGHTLY,
    ] {
        project.tallyho(command).exits(0);
    }
    assert_eq!((project.take_ran(), &project.summary("run")["warning_counts"]), (String::new(), &json!({})));

    project.update("id,value a,1 b,edited c,3 d,4 new,5").exits(0).says("1 added");
    assert_eq!((&*project.take_ran(), &*ids(&project, "run")), ("3", "a b c d new"));
}

#[test]
fn rows_without_ids_keep_their_numbers_and_no_number_is_used_twice() {
    let project = Project::finished("value x y y z");
    project.update("value top z y x y").exits(0);
    assert_eq!((&*project.take_ran(), &*project.outcomes()), ("top", "1,x 2,y 3,y 4,z 5,top"));
    project.update("value z y x other").exits(0);
    assert_eq!((&*project.take_ran(), &*project.outcomes()), ("other", "1,x 2,y 4,z 6,other"));
}

#[test]
fn the_order_of_columns_and_the_format_of_the_manifest_change_nothing() {
    let project = Project::finished("id,value,note a,1,x b,2,y");
    project.update("note,value,id y,2,b x,1,a").exits(0);
    project.write(
        "rows.json",
        r#"[{"id": "a", "note": "x", "value": "1"}, {"id": "b", "note": "y", "value": "2"}]"#,
    );
    project.tallyho("resume run --update rows.json").exits(0);
    assert_eq!(project.take_ran(), "");
    project.write(
        "rows.json",
        r#"[{"id": "a", "note": "x", "value": "1"}, {"id": "b", "note": "z", "value": "2"}]"#,
    );
    project.tallyho("resume run --update").exits(0);
    assert_eq!(project.take_ran(), "2");
}

#[test]
fn a_glob_is_read_again_from_where_it_was_typed_and_a_changed_file_runs_again() {
    let scratch = Scratch::new();
    for name in ["b", "c", "d"] {
        scratch.write(&format!("in/{name}.txt"), name);
    }
    scratch.tallyho("exec --glob 'in/*.txt' --out run --stdout copy -- cat {item}").exits(0);
    scratch.write("in/a.txt", "a");
    scratch.write("in/c.txt", "longer");
    let mut command = scratch.command("resume ../run --update");
    Finished::from(command.current_dir(scratch.path("in")).finish()).exits(0).says("1 added, 1 changed");
    let attempts = Vec::from_iter(scratch.records("run").iter().map(|outcome| outcome["attempt"].clone()));
    assert_eq!(attempts, [1, 2, 1, 1]);
    assert_eq!((&*scratch.read("run/outputs/2/copy"), &*scratch.read("run/outputs/4/copy")), ("longer", "a"));
}

#[test]
fn a_range_and_a_grid_grow() {
    let project = Project::new("");
    for (source, field, ran) in [
        ("--range 3..4 --out a", "item", "3 4"),
        ("--range 1..5 --out a", "item", "1 2 5"),
        ("--grid x=1,2 --grid y=a --out b", "x}{y", "1a 2a"),
        ("--grid x=1,2 --grid y=b,a --out b", "x}{y", "1b 2b"),
    ] {
        project.tallyho(&format!("exec {source} --update -- sh item.sh {{{field}}}")).exits(0);
        assert_eq!(project.take_ran(), ran);
    }
    project.tallyho("resume b --update").exits(0);
    assert_eq!(project.take_ran(), "");
}

#[test]
fn a_dry_run_lists_the_changes_and_makes_none() {
    let project = Project::finished("id,value a,1 b,2 c,3");
    project.rows("id,value a,1 b,5 d,4");
    let listed = project.tallyho("resume run --update --dry-run").exits(0).says("would run 2 of 3 items");
    listed
        .says("add 1 item:\n  d")
        .says("change 1 item:\n  b")
        .says("retire 1 item:\n  c")
        .says("sh item.sh 5");
    let plan: Value =
        serde_json::from_str(&project.tallyho("resume run --update --dry-run --json").stdout).unwrap();
    assert_eq!(plan["update"], json!({"added": ["d"], "changed": ["b"], "retired": ["c"]}));
    assert!(!project.path("run/updates").exists() && !project.path("run/journal/0002.jsonl").exists());
}

#[test]
fn retiring_most_of_a_run_must_be_confirmed_and_retiring_all_is_refused() {
    let project = Project::finished("id,value a,1 b,2 c,3");
    project.update("id,value a,1").exits(2).says("2 of the run's 3 items").says("--yes");
    project.tallyho("resume run --redo stale").exits(2).says("--yes");
    project.rows("id,value");
    project.tallyho("resume run --update --yes").exits(2).says("it has no items");
    assert_eq!(project.outcomes(), "a,1 b,2 c,3");
    project.rows("id,value a,1");
    project.tallyho("resume run --update --yes").exits(0);
    assert_eq!(project.outcomes(), "a,1");
}

#[test]
fn a_different_job_or_a_faulty_source_is_refused_and_changes_nothing() {
    let project = Project::finished("id,value a,1");
    project.rows("id,value a,1 b,2");
    for (line, cause) in [
        ("exec rows.csv --out run --update -- sh item.sh {id}", "its command differs"),
        ("exec rows.csv --out run --update --stdout x -- sh item.sh {value}", "--stdout"),
        ("run minimal rows.csv --out run --update", "different job"),
        ("exec rows.csv --out run -- sh item.sh {value}", "--update"),
        ("resume run rows.csv", "add --update"),
        ("resume run --update absent.csv", "does not exist"),
        ("resume run --update --from run", "from itself"),
    ] {
        project.tallyho(line).exits(2).says(cause);
    }
    project.update("id,value a,1 b,2 b,3").exits(2).says("line 4: duplicate id");
    project.write("item.sh", "true");
    project.update("id,value a,1 b,2").exits(2).says("program-changed");
    assert!(!project.path("run/journal/0002.jsonl").exists());
}

#[test]
fn a_workload_keeps_its_options_and_an_item_that_failed_its_schema_can_be_mended() {
    let scratch = Scratch::new();
    scratch.write("a.txt", "one\ntwo\n");
    scratch.write("rows.jsonl", "{\"id\": \"a\", \"input\": \"a.txt\"}\n{\"id\": \"b\", \"input\": 7}\n");
    let line = "run minimal rows.jsonl --out run --update --on-bad-input fail --set find=one";
    scratch.tallyho(line).exits(1).says("--update");
    scratch.tallyho(&line.replace("=one", "=two")).exits(2).says("its option find is \"one\"");
    scratch.write(
        "rows.jsonl",
        "{\"id\": \"a\", \"input\": \"a.txt\"}\n{\"id\": \"b\", \"input\": \"a.txt\"}\n",
    );
    scratch.tallyho(line).exits(0).says("1 changed");
    assert_eq!(scratch.records("run")[0]["attempt"], 1);
}

#[test]
fn inputs_that_were_cleared_away_retire_nothing_but_a_new_row_needs_its_file() {
    let scratch = Scratch::new();
    scratch.write("a.txt", "a");
    scratch.write("b.txt", "b");
    scratch.write("rows.csv", "file\na.txt\n");
    let line = "exec rows.csv --out run --update --input file -- cat {file}";
    scratch.tallyho(line).exits(0);
    fs::remove_file(scratch.path("a.txt")).unwrap();
    scratch.write("rows.csv", "file\nb.txt\na.txt\nc.txt\n");
    scratch.tallyho(line).exits(2).says("line 4");
    scratch.write("rows.csv", "file\nb.txt\na.txt\n");
    scratch.tallyho(line).exits(0);
    assert_eq!(ids(&scratch, "run"), "1 2");
}

#[test]
fn a_declared_output_is_set_aside_with_its_item() {
    let project = Project::new("id,value a,1 b,2 c,3");
    let line = "exec rows.csv --out run --update --output 'made/{id}' --shell 'mkdir -p made; echo {value} >> made/{id}'";
    project.tallyho(line).exits(0);
    project.rows("id,value a,1 b,5");
    project.tallyho(line).exits(0);
    assert_eq!((&*project.read("made/b"), &*project.read("run/superseded/0002/outputs/c/c")), ("5\n", "3\n"));
    assert!(!project.path("made/c").exists());
}

#[test]
fn a_declared_folder_keeps_its_tree_and_goes_even_if_its_item_has_no_outcome() {
    let project = Project::new("id,value a,1 b,2 c,3 d,4 e,5");
    let script = "mkdir -p made/{id}/x made/{id}/y; echo {id} | tee made/{id}/x/f made/{id}/y/f";
    let line = format!("exec rows.csv --out run --update --output 'made/{{id}}' --shell '{script}'");
    project.tallyho(&line).exits(0);
    project.write("again", "a\nd");
    project.tallyho("resume run --redo-ids again --limit 1").exits(3);
    project.rows("id,value a,1 b,2 c,3");
    project.tallyho(&line).exits(0);
    for id in ["d", "e"] {
        assert_eq!(project.read(&format!("run/superseded/0003/outputs/{id}/{id}/y/f")).trim(), id);
        assert!(!project.path(format!("made/{id}")).exists());
    }
}

#[test]
fn the_line_brings_its_checks_and_they_judge_old_items_too() {
    let project = Project::finished("id,value a,1 b,long");
    let line = NIGHTLY.replace("--update", "--update --rule 'record.length < 2'");
    project.tallyho(&line).exits(1);
    project.update("id,value a,1 b,2").exits(0);
    project.update("id,value a,1 b,2 c,long").exits(1);
    assert_eq!(project.take_ran(), "2 long");
}

#[test]
fn a_chunk_without_its_event_is_nothing_and_an_edited_chunk_is_refused() {
    let project = Project::finished("id,value a,1");
    let summary = project.read("run/summary.json");
    project.update("id,value a,1 b,2").exits(0);
    fs::remove_file(project.path("run/journal/0002.jsonl")).unwrap();
    project.write("run/summary.json", summary);
    assert_eq!(project.outcomes(), "a,1");
    project.tallyho(NIGHTLY).exits(0);
    assert_eq!(project.outcomes(), "a,1 b,2");

    let chunk = project.path("run/updates").read_dir().unwrap().next().unwrap().unwrap().path();
    fs::write(&chunk, fs::read_to_string(&chunk).unwrap().replace("\"2\"", "\"3\"")).unwrap();
    project.tallyho("status run").exits(2).says("has changed");
}

#[test]
fn a_run_of_the_first_format_is_updated_once_it_is_given_a_source() {
    let scratch = Scratch::new();
    Finished::from(
        scratch.program("cp").arg("-r").arg(checkout().join("tests/fixtures/0.1.0/.")).arg(".").finish(),
    )
    .exits(0);
    let before = scratch.records("runs/workload");
    scratch.tallyho("resume runs/workload --update").exits(2).says("MANIFEST");
    scratch.write("values.jsonl", scratch.read("values.jsonl") + "{\"id\": \"more\", \"values\": [1]}\n");
    scratch.tallyho("resume runs/workload --update values.jsonl").exits(1).says("1 added");
    let after = scratch.records("runs/workload");
    assert_eq!((&after[..3], &after[4]["status"]), (&before[..], &json!("succeeded")));
    scratch.tallyho("resume runs/workload --update").exits(1);
}
