use serde_json::json;

use super::Project;

#[test]
fn a_plain_resume_asks_about_edits_once() {
    let project = Project::finished("id,value a,1 b,2 c,3");
    project.rows("id,value a,1 b,5");
    let refused = project.tallyho("resume run").exits(2).says("source-changed");
    refused.says("1 item is changed (b), 1 item is gone (c)").says("--update").says("--keep-stale");
    project.tallyho("resume run --keep-stale").exits(0);
    project.rows("id,value a,1 b,5 d,4");
    project.tallyho("resume run").exits(0);
    assert_eq!((&*project.take_ran(), &*project.outcomes()), ("", "a,1 b,2 c,3"));
    project.rows("id,value a,1 b,6 d,4");
    project.tallyho("resume run").exits(2);
}

#[test]
fn redo_stale_takes_the_edits_and_leaves_new_rows() {
    let project = Project::finished("id,value a,1 b,2 c,3");
    project.rows("id,value a,1 b,5 d,4");
    project.tallyho("resume run --redo stale").exits(0).says("1 new item");
    assert_eq!((&*project.take_ran(), &*project.outcomes()), ("5", "a,1 b,5"));
    project.tallyho("resume run").exits(0).says("1 item is new (d)");

    let project = Project::finished("value x y z");
    project.rows("value x edited z");
    project.tallyho("resume run --redo stale").exits(0);
    assert_eq!(project.outcomes(), "1,x 3,z 4,edited");
}

#[test]
fn an_audit_mentions_any_change_and_a_source_that_is_gone_is_no_fault() {
    let project = Project::finished("id,value a,1 b,2");
    project.rows("id,value a,1 b,5");
    project.tallyho("audit run").exits(0).says("1 item is changed (b)");
    assert_eq!(project.summary("run")["warning_counts"], json!({"source-changed": 1}));
    std::fs::remove_file(project.path("rows.csv")).unwrap();
    for command in ["audit run", "resume run", "resume run --redo stale"] {
        project.tallyho(command).exits(0);
        assert_eq!(project.summary("run")["warning_counts"], json!({}));
    }
}

#[test]
fn a_source_that_cannot_be_read_can_be_passed_over() {
    let project = Project::finished("id,value a,1");
    project.rows("id,value a,1,2");
    project.tallyho("resume run").exits(2).says("rows.csv line 2").says("--keep-stale");
    project.tallyho("resume run --keep-stale").exits(0);
    project.tallyho("audit run").exits(0).says("can no longer be read");
}

#[test]
fn a_changed_program_is_named_beside_a_changed_source() {
    let project = Project::finished("id,value a,1 b,2");
    project.rows("id,value a,1 b,5");
    project.write("item.sh", project.read("item.sh") + "true\n");
    project.tallyho("resume run").exits(2).says("source-changed").says("program-changed");
    project.tallyho("resume run --redo all --keep-stale").exits(0);
    assert_eq!(project.take_ran(), "1 2");
}
