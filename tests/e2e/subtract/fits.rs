//! What the solvers find, on the CPU and on an emulated GPU.

use std::fs::File;

use serde_json::{Value, json};

use super::{Device, merged, pair, python, records, subtract, subtract_on, with_images};
use crate::support::{BINARY, Finish, Finished, Scratch, checkout, shared_data};

/// Runs the pairs on both kinds of device, and holds every number and pixel against `plain.py`.
fn assert_matches_plain_least_squares(pairs: &[Value], options: Value) {
    assert_matches_and_exits(0, pairs, options);
}

fn assert_matches_and_exits(code: i32, pairs: &[Value], options: Value) {
    let scratch = with_images(&[]);
    let all = json!({"planes": ["residual", "matched", "background", "fit_mask"], "output_format": "npy"});
    let options = merged(all, options);
    for device in [Device::Cpu, Device::EmulatedGpu] {
        subtract_on(device, &scratch, pairs, &options).exits(code);
        let outcomes = scratch.write("outcomes.jsonl", scratch.tallyho("records run").exits(0).stdout);
        let mut plain = python(&scratch);
        plain.arg(checkout().join("tests/e2e/subtract/plain.py")).args(["run", &options.to_string()]);
        let compared = Finished::from(plain.stdin(File::open(outcomes).unwrap()).finish()).exits(0);
        assert_eq!(compared.stdout, "agrees\n".repeat(pairs.len()));
    }
}

fn holed() -> Value {
    json!({"reference": "holed_reference.npy", "target": "holed_target.npy", "variance": "holed_variance.npy"})
}

#[test]
fn the_constant_kernel_is_the_least_squares_one_around_holes_and_under_a_mask() {
    let masked = merged(holed(), json!({"fit_mask": "fit_mask.npy"}));
    assert_matches_plain_least_squares(
        &[pair(json!({})), holed(), masked],
        json!({"planes": ["residual", "fit_mask"]}),
    );
}

#[test]
fn an_oblong_kernel_conserves_flux_on_a_crop_with_bit_masks_and_a_curved_background() {
    let masks = json!({"reference_mask": "bits.npy", "target_mask": "bits.npy", "fit_mask": "fit_mask.npy"});
    let options = json!({
        "kernel_height": 9, "kernel_width": 13, "basis_sigmas": [0.8, 2], "basis_degrees": [3, 2],
        "flux_conserve": true, "background_degree": 2, "mask_policy": "strict",
        "crop_y0": 3, "crop_x0": 5, "crop_height": 66, "crop_width": 71,
    });
    assert_matches_plain_least_squares(&[pair(masks)], options);
}

#[test]
fn a_kernel_of_one_pixel_is_a_scale() {
    let options = json!({"kernel_height": 1, "kernel_width": 1, "basis_sigmas": [1], "basis_degrees": [0]});
    // It cannot match the seeing, which the validator finds.
    assert_matches_and_exits(1, &[holed()], options);
}

#[test]
fn the_varying_kernel_takes_the_same_sweeps_as_plain_alternation() {
    let listed = pair(json!({"variance": "variance.npy", "fit_positions": "positions.npy"}));
    let options = json!({
        "solver": "spatial-als", "flux_conserve": true, "background_degree": 1, "als_tolerance": 1e-4,
        "kernel_height": 11, "kernel_width": 9, "basis_sigmas": [1.2, 2.5], "basis_degrees": [1, 0],
    });
    assert_matches_plain_least_squares(&[holed(), listed], options);
}

#[test]
fn a_perfect_fit_converges_at_once() {
    let scratch = with_images(&[]);
    let options = json!({
        "solver": "spatial-als", "kernel_height": 1, "kernel_width": 1, "basis_sigmas": [1], "basis_degrees": [0],
    });
    subtract(&scratch, &[pair(json!({"target": "same.npy"}))], &options).exits(0);
    let record = &records(&scratch)[0];
    assert_eq!((&record["iterations"], &record["converged"]), (&json!(1), &json!(true)));
    assert!((record["flux_scale"].as_f64().unwrap() - 0.5).abs() < 1e-12, "{record}");
}

#[test]
fn stamps_go_to_the_brightest_stars_that_are_apart_and_inside() {
    let scratch = with_images(&[]);
    let options = json!({"auto_stamp_mask": true, "auto_stamp_size": 15, "auto_stamp_count": 3, "auto_peak_percentile": 97, "kernel_height": 9, "kernel_width": 9});
    subtract(&scratch, &[pair(json!({}))], &options).exits(0);
    let record = &records(&scratch)[0];
    assert_eq!(record["stamps"], json!([[20, 20], [50, 62], [45, 30]]));
    assert_eq!(record["fit_pixel_count"], 3 * 15 * 15);
}

#[test]
fn the_planted_transient_is_the_hottest_spot_and_is_red_in_the_preview() {
    let scratch = with_images(&[]);
    subtract(&scratch, &[pair(json!({"variance": "variance.npy"}))], &json!({"preview": true})).exits(0);
    let spot = &records(&scratch)[0]["hot_spots"][0];
    assert_eq!((&spot["y"], &spot["x"]), (&json!(34), &json!(44)), "{spot}");
    assert!(spot["peak"].as_f64().unwrap() > 100.0 && spot["pixel_count"].as_u64().unwrap() > 9, "{spot}");

    let file = std::io::BufReader::new(File::open(scratch.path("run/outputs/1/preview.png")).unwrap());
    let mut picture = png::Decoder::new(file).read_info().unwrap();
    let mut pixels = vec![0; picture.output_buffer_size().unwrap()];
    let frame = picture.next_frame(&mut pixels).unwrap();
    // The residual is the last panel, four times enlarged, with row 0 at the bottom.
    let at = |y: usize, x: usize| {
        let (row, column) = (frame.height as usize - 4 * y - 2, frame.width as usize - 4 * (83 - x) + 2);
        &pixels[row * frame.line_size + 3 * column..][..3]
    };
    assert_eq!(at(34, 44), [255, 80, 60]);
    assert!(at(58, 40).iter().all(|&shade| shade < 100), "empty sky is {:?}", at(58, 40));
}

#[test]
fn real_pairs_give_the_published_results() {
    let Some(data) = shared_data() else { return };
    let scratch = Scratch::new();
    let mut check = python(&scratch);
    check.arg(data.join("check.py")).arg(BINARY);
    // Unoptimised, the large images and the many sweeps take minutes.
    if cfg!(debug_assertions) {
        check.args(["--only", "decam"]);
    }
    Finished::from(check.finish()).exits(0).says("decam_mef_masklite: agrees");
}
