use serde_json::json;

use super::{NIGHTLY, Project, ids};
use crate::support::Scratch;

const SECOND: &str = "exec --from run --out second --update --stdout copy -- cat {outputs}/value";

#[test]
fn a_second_stage_gets_what_has_passed_with_its_fields_its_record_and_its_outputs() {
    let project = Project::new("id,value a,1 b,bad c,flagged d,22");
    project.tallyho(&NIGHTLY.replace("--update", "--rule 'record.length < 5'")).exits(1);
    project.tallyho("waive run b c --reason known").exits(0);
    project.tallyho(SECOND).exits(0).says("left out 2 of its 4 items: 1 failed, 1 with audit problems");
    assert_eq!((&*ids(&project, "second"), &*project.read("second/outputs/d/copy")), ("a d", "22\n"));
    let outputs = project.path("run/outputs/d").canonicalize().unwrap();
    assert_eq!(
        project.records("second")[1]["item"],
        json!({"id": "d", "value": "22", "length": 2, "outputs": outputs})
    );
}

#[test]
fn a_redo_or_a_finding_upstream_fails_the_audit_until_an_update_follows() {
    let project = Project::finished("id,value a,1 b,22 c,3");
    project.tallyho(SECOND).exits(0);
    project.tallyho("audit second").exits(0);

    project.write("again", "a");
    project.tallyho("resume run --redo-ids again").exits(0);
    project.tallyho("audit second").exits(1).says("upstream-changed").says("1 item is changed (a)");
    project.tallyho("resume second").exits(2);
    project.tallyho(SECOND).exits(0).says("1 changed");

    project.tallyho("audit run --rule 'record.length < 2'").exits(1);
    project.tallyho("audit second").exits(1).says("1 item is gone (b)");
    project.tallyho("resume second --update").exits(0).says("1 retired");

    project.update("id,value a,1 b,22 c,3 d,4").exits(1);
    project.tallyho("audit second").exits(0).says("1 item is new (d)");
    project.tallyho(SECOND).exits(0);
    assert_eq!(ids(&project, "second"), "a c d");
}

#[test]
fn each_makes_an_item_of_every_output_that_matches() {
    let scratch = Scratch::new();
    let script = "mkdir {out}/deep; echo {id} | tee {out}/x.txt {out}/deep/y.txt; [ {id} = 2 ] || touch {out}/only.bin";
    scratch.tallyho(&format!("exec --range 1..2 --out run --shell '{script}'")).exits(0);
    scratch.tallyho("exec --from run --each '**/*.txt' --out all -- cat {item}").exits(0);
    assert_eq!(ids(&scratch, "all"), "1-deep-y.txt 1-x.txt 2-deep-y.txt 2-x.txt");
    scratch.tallyho("run minimal --from run --each x.txt --out counted").exits(0);
    assert_eq!(
        (&*ids(&scratch, "counted"), &scratch.records("counted")[0]["record"]["lines"]),
        ("1 2", &json!(1))
    );
    scratch
        .tallyho("exec --from run --each '*.bin' --out some -- cat {item}")
        .exits(0)
        .says("1 without an output that matches");
    scratch
        .tallyho("exec --from run --each '*.npz' --out none -- cat {item}")
        .exits(2)
        .says("2 without an output");
    scratch.tallyho("exec --from nowhere --out none -- true").exits(2).says("not a run folder");
}

#[test]
fn dipoles_are_fitted_to_the_stamps_of_a_subtraction_and_follow_it() {
    let scratch = Scratch::new();
    scratch.tallyho("demo --out night --device cpu --limit 1").exits(3);
    let line = "run dipoles --from night --each stamps.npz --out fits --device cpu --update";
    scratch.tallyho(line).exits(0).says("not finished");
    let (first, rows) = (scratch.records("fits"), scratch.read("fits/results/fits.csv").lines().count());
    scratch.tallyho("resume night --limit 1").exits(3);
    scratch.tallyho(line).exits(0).says("added");
    assert_eq!(scratch.records("fits")[..first.len()], first);
    assert!(scratch.read("fits/results/fits.csv").lines().count() > rows);
}

#[test]
fn outcomes_that_wait_for_a_rule_over_the_whole_run_retire_nothing() {
    let project = Project::new("id,value a,1 b,2 c,3");
    project.write("rules.yaml", "unique: [item.value]\n");
    project.tallyho(&NIGHTLY.replace("--update", "--rules rules.yaml")).exits(0);
    project.tallyho(SECOND).exits(0);
    project.rows("id,value a,1 b,2 c,3 d,4 e,5");
    project.tallyho("resume run --update --limit 1").exits(3);
    project.tallyho(SECOND).exits(0).says("4 not judged");
    assert_eq!(ids(&project, "second"), "a b c");
}

#[test]
fn a_third_stage_takes_nothing_that_rests_on_what_the_first_has_withdrawn() {
    let project = Project::new("id,value a,1 b,2 c,3");
    project.write("item.sh", "true");
    let second = "exec --from run --out second --update -- true";
    let third = "exec --from second --out third --update -- true";
    project.tallyho(NIGHTLY).exits(0);
    project.tallyho(second).exits(0);
    project.tallyho(third).exits(0);
    project.update("id,value a,edited b,2 c,3").exits(0);
    project.tallyho("audit third").exits(1).says("1 item is gone (a)");
    project
        .tallyho("exec --from third --out fourth -- true")
        .exits(0)
        .says("1 made of outcomes that an earlier");
    assert_eq!(ids(&project, "fourth"), "b c");

    project.tallyho("resume second --keep-stale").exits(0);
    project.tallyho("audit third").exits(0);
    project.tallyho(second).exits(0);
    project.tallyho(third).exits(0).says("1 changed");
    assert_eq!(project.records("third")[0]["item"]["value"], "edited");
}

#[test]
fn a_record_loses_no_field_to_the_names_that_a_stage_gives() {
    let scratch = Scratch::new();
    scratch.write("item.sh", r#"echo '{"id": "x", "outputs": [1, 2]}' > "$TALLYHO_RECORD""#);
    scratch.tallyho("exec --range 1..1 --out run -- sh item.sh").exits(0);
    scratch.tallyho("exec --from run --out second -- true").exits(0);
    let item = &scratch.records("second")[0]["item"];
    assert_eq!(json!([item["id"], item["record_id"], item["record_outputs"]]), json!(["1", "x", [1, 2]]));
}
