//! What the workload's validator finds.

use serde_json::{Value, json};

use super::{pair, python, subtract, with_images};
use crate::support::{Finish, Finished, Scratch};

/// The validator's own codes among an outcome's `problems` or `warnings`.
fn findings(outcome: &Value, among: &str) -> Vec<String> {
    let all = outcome[among].as_array().into_iter().flatten();
    all.filter_map(|problem| Some(problem["finding"].as_str()?.to_owned())).collect()
}

fn only_outcome(scratch: &Scratch) -> Value {
    scratch.records("run").remove(0)
}

#[test]
fn a_poor_fit_is_a_warning_until_the_user_sets_a_limit() {
    let scratch = with_images(&[]);
    subtract(&scratch, &[pair(json!({"variance": "flat.npy"}))], &json!({})).exits(0);
    let others = ["uneven-background", "variance-rescaled"];
    assert_eq!(findings(&only_outcome(&scratch), "warnings"), [&["poor-fit"], &others[..]].concat());
    scratch.tallyho("audit run --validator-set max_reduced_chi2=10").exits(1).says("max_reduced_chi2 is 10");
    scratch
        .tallyho("audit run --validator-set max_reduced_chi2=abc")
        .exits(1)
        .says(r#"max_reduced_chi2="abc" cannot be used"#)
        .says(r#"validators are given max_reduced_chi2="abc""#)
        .says("tallyho audit run --validator-set max_reduced_chi2=VALUE");
    scratch.tallyho("resume run --redo flagged --dry-run").exits(0).says("would run 0 of 1");
    scratch.tallyho("audit run --validator-set max_reduced_chi2=1e6").exits(0);
    assert_eq!(findings(&only_outcome(&scratch), "warnings"), others);
}

#[test]
fn a_misspelt_limit_is_refused_and_not_passed_over() {
    let scratch = with_images(&[]);
    subtract(&scratch, &[pair(json!({}))], &json!({})).exits(0);
    let summary = scratch.summary("run");
    for command in ["audit run", "run subtract pairs.json --out other"] {
        scratch
            .tallyho(&format!("{command} --validator-set max_residual_ratio=9 --validator-set max_chi2=1"))
            .exits(2)
            .says("--validator-set max_chi2 would be ignored")
            .says("max_reduced_chi2, max_residual_ratio");
    }
    assert_eq!(scratch.summary("run"), summary);
    assert!(!scratch.path("other").exists());
    scratch.tallyho("inspect subtract").exits(0).says("max_residual_ratio");
}

#[test]
fn a_fit_that_did_not_converge_is_kept_and_fails_the_audit() {
    let scratch = with_images(&[]);
    subtract(&scratch, &[pair(json!({}))], &json!({"solver": "spatial-als", "als_iterations": 1})).exits(1);
    let outcome = only_outcome(&scratch);
    assert_eq!((&outcome["status"], &outcome["record"]["converged"]), (&json!("succeeded"), &json!(false)));
    assert_eq!(findings(&outcome, "problems"), ["not-converged"]);
}

#[test]
fn outputs_that_disagree_with_their_record_are_found_by_rereading_them() {
    let scratch = with_images(&[]);
    let cases = [
        ("kernel", "a * 1.001", "wrong-kernel-sum"),
        ("kernel", "a * np.nan", "not-finite"),
        ("kernel", "a[1:]", "wrong-shape"),
        ("residual", "a * 1.001", "wrong-residual"),
        ("residual", "a.T.copy()", "wrong-shape"),
        ("residual", "np.nan_to_num(a)", "wrong-pixel-count"),
        ("residual", "np.nan_to_num(a, nan=np.inf)", "not-finite"),
    ];
    subtract(&scratch, &vec![pair(json!({})); cases.len()], &json!({"output_format": "npy"})).exits(0);
    let mut code = String::from("import numpy as np\n");
    for (id, (plane, change, _)) in (1..).zip(cases) {
        code += &format!("p = 'run/outputs/{id}/{plane}.npy'; a = np.load(p); np.save(p, {change})\n");
    }
    Finished::from(python(&scratch).args(["-c", &code]).finish()).exits(0);
    scratch.tallyho("audit run").exits(1);
    for (outcome, (_, _, code)) in scratch.records("run").iter().zip(cases) {
        assert!(findings(outcome, "problems").contains(&code.to_owned()), "{code}: {}", outcome["problems"]);
    }
}

#[test]
fn a_wild_pixel_is_a_warning_outside_the_fit_and_fails_the_item_inside_it() {
    let scratch = with_images(&[]);
    let pairs = [
        pair(json!({"target": "wild.npy", "fit_mask": "fit_mask.npy"})),
        pair(json!({"target": "wild.npy"})),
    ];
    subtract(&scratch, &pairs, &json!({})).exits(1);
    let outcomes = scratch.records("run");
    assert_eq!(outcomes[0]["problems"], json!([]));
    assert!(findings(&outcomes[0], "warnings").contains(&"wild-pixel".to_owned()), "{}", outcomes[0]);
    assert!(outcomes[1]["error"]["message"].as_str().unwrap().contains("overflows"), "{}", outcomes[1]);
}
