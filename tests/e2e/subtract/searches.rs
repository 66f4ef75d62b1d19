//! From files to candidates, on scenes whose truth is known. `searches.py` makes and judges them.

use std::fs::File;

use serde_json::{Value, json};

use super::{Device, python, records, run_pairs};
use crate::{
    arrays::{passes, script},
    support::{BINARY, Finish, Finished, Scratch, shared_data},
};

fn made(case: &str) -> Scratch {
    let scratch = Scratch::new();
    passes(script(&scratch, "subtract/searches.py").args([case, "make"]));
    scratch
}

#[track_caller]
fn check(scratch: &Scratch, case: &str) {
    let outcomes = scratch.write("outcomes.jsonl", scratch.tallyho("records run").stdout);
    let mut check = script(scratch, "subtract/searches.py");
    check.args([case, "check"]).stdin(File::open(outcomes).unwrap());
    Finished::from(check.finish()).exits(0).says("holds");
}

#[track_caller]
fn holds(case: &str, options: Value, exit: i32) -> Scratch {
    let scratch = made(case);
    let finished = run_pairs(Device::Cpu, &scratch, &options);
    check(&scratch, case);
    finished.exits(exit);
    scratch
}

#[test]
fn the_model_follows_the_scene_and_only_what_was_planted_is_a_clean_candidate() {
    holds("scenes", json!({}), 0);
}

#[test]
fn saturation_and_gain_need_no_cards_and_what_is_no_point_source_is_flagged() {
    let scratch = holds("defects", json!({}), 0);
    scratch.tallyho("run dipoles --glob run/outputs/*/stamps.npz --out fits --device cpu").exits(0);
    let column = |file: &str, holds: fn(&str) -> bool| Vec::from_iter(scratch.read(file).lines().map(holds));
    assert_eq!(
        column("fits/results/fits.csv", |row| row.ends_with(",true")),
        column("run/results/candidates.csv", |row| row.contains("dipole"))
    );
}

#[test]
fn planes_are_told_apart_by_their_names_in_any_order() {
    holds("planes", json!({}), 1);
}

#[test]
fn masks_and_borders_of_zeros_are_used_unasked() {
    holds("bad_pixels", json!({}), 0);
}

#[test]
fn each_ccd_is_an_item_with_its_own_planes_and_the_inherited_cards() {
    holds("ccds", json!({}), 1);
}

#[test]
fn sky_positions_are_astropys_also_after_a_crop() {
    holds("coordinates", json!({"crop_y0": 6, "crop_x0": 9, "crop_height": 160, "crop_width": 176}), 0);
}

#[test]
fn a_misregistered_pair_or_another_field_fails_with_the_offset_under_every_solver() {
    let spatial = json!({"solver": "spatial-als", "spatial_degree": 0, "als_tolerance": 0.1});
    for options in [json!({}), json!({"solver": "constant"}), spatial] {
        holds("misregistered", options, 1);
    }
}

#[test]
fn where_nothing_changed_there_is_no_clean_candidate() {
    holds("nothing_changed", json!({}), 1);
}

#[test]
fn a_flipped_bit_fails_the_item_and_an_edited_header_is_a_warning() {
    holds("checksums", json!({}), 1);
}

#[test]
fn the_emulated_gpu_gives_the_cpus_candidates() {
    let scratch = made("two_pairs");
    let [cpu, gpu] = [Device::Cpu, Device::EmulatedGpu].map(|device| {
        run_pairs(device, &scratch, &json!({})).exits(0);
        check(&scratch, "two_pairs");
        scratch.read("run/results/candidates.csv")
    });
    assert_eq!(cpu, gpu);
}

#[test]
fn options_overrule_what_the_solver_would_choose() {
    let scratch = made("two_pairs");
    let chosen = json!({
        "kernel_height": 15, "kernel_width": 17, "basis_sigmas": [0.8, 1.6], "basis_degrees": [4, 2],
        "spatial_degree": 1, "background_degree": 2,
    });
    let options = json!({"convolve": "reference", "auto_stamp_count": 9, "auto_stamp_size": 19});
    run_pairs(Device::Cpu, &scratch, &super::merged(options, chosen.clone()));
    for record in records(&scratch) {
        assert_eq!(super::merged(record["chosen"].clone(), chosen.clone()), record["chosen"]);
        assert_eq!(
            (&record["convolved"], &record["chosen"]["stamp_size"]),
            (&json!("reference"), &json!(19))
        );
        assert!((1..=9).contains(&record["stamps"].as_array().unwrap().len()), "{record}");
    }
}

#[test]
fn the_published_scenes_and_real_pairs_pass() {
    let Some(data) = shared_data() else { return };
    let scratch = Scratch::new();
    let judge = |name: &str, arguments: &[&str]| {
        let mut judge = python(&scratch);
        Finished::from(judge.arg("-B").arg(data.join(name)).arg(BINARY).args(arguments).finish()).exits(0)
    };
    // Unoptimised, all of them take minutes, so tests/release-check runs the rest.
    judge("score.py", &["--only", "saturated"]).says("1 of 1 scenes pass");
    judge("real_pairs.py", &[]).says("5 of 5 real pairs pass");
}
