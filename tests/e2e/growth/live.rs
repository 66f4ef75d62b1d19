use std::fs;

use super::{NIGHTLY, Project};
use crate::support::{Running, wait_until};

/// Starts a run in which the item with the value `slow` waits for [`release`].
fn held(rows: &str) -> (Project, Running) {
    let project = Project::new(rows);
    project.write("hold-slow", "");
    let run = project.start(NIGHTLY);
    wait_until("the slow item runs", || project.read("ran").contains("slow"));
    (project, run)
}

fn release(project: &Project) {
    fs::remove_file(project.path("hold-slow")).unwrap();
}

#[test]
fn a_live_run_takes_an_update_and_runs_it_beside_its_work() {
    let (project, run) = held("id,value a,slow");
    project.tallyho(NIGHTLY).exits(0).says("nothing is new");
    project.update("id,value a,slow b,2 c,3").exits(0).says("2 added");
    wait_until("the new items are done", || project.outcomes() == "b,2 c,3");
    project.update("id,value a,slow b,5").exits(0).says("1 changed, 1 retired");
    project.tallyho("resume run --update --redo all").exits(2).says("in use");
    release(&project);
    run.wait().exits(0);
    assert_eq!((&*project.take_ran(), &*project.outcomes()), ("2 3 5 slow", "a,slow b,5"));
    assert!(!project.path("run/outputs/c").exists() && !project.path("run/journal/0002.jsonl").exists());
}

#[test]
fn what_was_running_when_its_row_changed_does_not_become_the_outcome() {
    let (project, run) = held("id,value a,slow b,2");
    project.update("id,value a,quick b,2").exits(0);
    release(&project);
    run.wait().exits(0);
    assert_eq!((&*project.outcomes(), &*project.read("run/outputs/a/value")), ("a,quick b,2", "quick\n"));
    project.tallyho("audit run").exits(0);
}

#[test]
fn following_shows_each_line_with_its_id_as_it_comes_and_ends_with_the_run() {
    let project = Project::new("id,value a,1 b,slow");
    project.write("hold-slow", "");
    project.write(
        "item.sh",
        "echo begins $1\nwhile [ -e hold-$1 ]; do sleep 0.01; done\nprintf 'ends %s' $1 >&2",
    );
    let run = project.start(NIGHTLY);
    wait_until("the run is there", || {
        project.path("run/journal/0001.jsonl").exists() && project.path("run/summary.json").exists()
    });
    let mut command = project.program("sh");
    let follower =
        Running::start(command.args(["-c", "exec \"$0\" logs run --follow > seen", crate::support::BINARY]));
    wait_until("the running item's line is shown", || {
        fs::read_to_string(project.path("seen")).is_ok_and(|seen| seen.contains("b\tbegins slow\n"))
    });
    release(&project);
    run.wait().exits(0);
    follower.wait().exits(0);
    for shown in [project.read("seen"), project.tallyho("logs run").exits(0).stdout] {
        let mut lines = Vec::from_iter(shown.lines());
        lines.sort();
        assert_eq!(lines, ["a\tbegins 1", "a\tends 1", "b\tbegins slow", "b\tends slow"]);
    }
    assert_eq!(project.tallyho("logs run b --follow").exits(0).stdout, "begins slow\nends slow\n");
}

#[test]
fn what_a_retired_item_goes_on_to_write_is_set_aside_when_it_ends() {
    let project = Project::new("value slow 2 3");
    project.write("hold-slow", "");
    let line = "exec rows.csv --out run --workers 2 --update --output 'made-{value}' \
                --shell 'sh item.sh {value}; echo {value} >> made-{value}'";
    let run = project.start(line);
    wait_until("the slow item runs", || project.read("ran").contains("slow"));
    project.rows("value 2 3");
    project.tallyho(line).exits(0).says("1 retired");
    release(&project);
    run.wait().exits(0);
    assert_eq!(project.read("run/superseded/0001/outputs/1/made-slow"), "slow\n");
    assert!(!project.path("made-slow").exists());
}
