//! What cannot be fitted is refused with its cause: before the run where the manifest shows it, else alone.

use serde_json::{Value, json};

use super::{pair, subtract, with_images};
use crate::support::Scratch;

/// Each pair fails as bad input, with a message that holds its text.
#[track_caller]
fn assert_each_fails(scratch: &Scratch, options: Value, cases: &[(Value, &str)]) {
    let pairs: Vec<Value> = cases.iter().map(|(fields, _)| pair(fields.clone())).collect();
    subtract(scratch, &pairs, &options).exits(1);
    let outcomes = scratch.records("run");
    assert_eq!(outcomes.len(), cases.len());
    for (outcome, (_, cause)) in outcomes.iter().zip(cases) {
        let error = &outcome["error"];
        assert!(
            error["kind"] == "bad-input" && error["message"].as_str().unwrap().contains(cause),
            "{cause}: {error}"
        );
    }
}

#[test]
fn contradictions_are_refused_before_any_folder_is_made() {
    let scratch = Scratch::new();
    scratch.write("reference.npy", "");
    scratch.write("target.npy", "");
    for (fields, options, cause) in [
        (json!({}), json!({"kernel_width": 14}), "kernel_width must be odd"),
        (json!({}), json!({"basis_sigmas": [1, 2]}), "equally long, not 2 and 3"),
        (json!({}), json!({"basis_sigmas": [1, 0, 2]}), "above 0"),
        (json!({}), json!({"basis_degrees": [1, -1, 2]}), "basis_degrees"),
        (json!({}), json!({"crop_y0": 0}), "a crop needs all"),
        (json!({}), json!({"auto_peak_percentile": 100}), "auto_peak_percentile"),
        (json!({}), json!({"als_iterations": 3}), "als_iterations needs solver=spatial-als"),
        (json!({}), json!({"convolve": "target"}), "convolve needs solver=adaptive"),
        (json!({}), json!({"solver": "adaptive", "flux_conserve": false}), "needs solver=constant or"),
        (json!({}), json!({"solver": "adaptive", "auto_peak_percentile": 99}), "needs solver=constant or"),
        (json!({"reference_variance": "target.npy"}), json!({}), "needs the option solver=adaptive"),
        (json!({}), json!({"solver": "spatial-als", "kernel_height": 5}), "6 lines"),
        (json!({}), json!({"basis_degrees": [40, 40, 0]}), "unknowns"),
        (json!({"varience": "target.npy"}), json!({}), "varience"),
        (json!({"variance_hdu": 1}), json!({}), "variance_hdu needs variance"),
        (json!({"target_mask_hdu": 1}), json!({}), "needs the option mask_policy"),
        (json!({"fit_positions": "target.npy"}), json!({}), "needs the option solver"),
        (json!({"fit_mask": "target.npy"}), json!({"auto_stamp_mask": true}), "only one of"),
    ] {
        subtract(&scratch, &[pair(fields)], &options).exits(2).says(cause);
        assert!(!scratch.path("run").exists());
    }
}

#[test]
fn images_that_define_no_fit_fail_their_item_with_the_cause() {
    let scratch = with_images(&["fits"]);
    let cases = [
        (json!({"reference": "small.npy"}), "the reference is 9×40, but the target is 70×83"),
        (json!({"variance": "small.npy"}), "the variance is 9×40"),
        (json!({"fit_mask": "small.npy"}), "the fit_mask is 9×40"),
        (json!({"reference": "small.npy", "target": "small.npy"}), "kernel is larger than the 9×40 image"),
        (json!({"fit_mask": "variance.npy"}), "neither 0 nor 1"),
        (json!({"fit_mask": "nothing.npy"}), "selects no valid pixel"),
        (json!({"fit_mask": "few.npy"}), "5 distinct pixels cannot fix 11 unknowns"),
        (json!({"target": "blank.npy"}), "no pixel is valid"),
        (json!({"reference": "flat.npy"}), "ill-conditioned"),
        (json!({"variance": "twice.fits"}), "has HDU 1 (VAR), HDU 2 (VARIANCE); choose with variance_hdu"),
    ];
    assert_each_fails(&scratch, json!({}), &cases);

    let fits = json!({"reference": "reference.fits", "target": "target.fits", "target_mask": "bits.npy"});
    let masks = [
        (json!({}), "give reference_mask"),
        (json!({"reference": "ccd_reference.fits"}), "no image named MASK"),
        (fits, "MP_BAD, MP_SAT"),
    ];
    assert_each_fails(&scratch, json!({"mask_policy": "hsc-masklite"}), &masks);

    let positions = [
        (json!({"fit_positions": "edge_positions.npy"}), "(2, 30) in row 1"),
        (json!({"fit_positions": "small.npy"}), "rows of two integers"),
        (
            json!({"fit_positions": "positions.npy", "reference": "holed_reference.npy"}),
            "are not valid pixels",
        ),
    ];
    assert_each_fails(&scratch, json!({"solver": "spatial-als"}), &positions);

    let stamps = [
        (json!({"target": "blank.npy"}), "no pixel is usable"),
        (json!({"reference": "flat.npy", "target": "flat.npy"}), "no peak"),
    ];
    assert_each_fails(&scratch, json!({"auto_stamp_mask": true}), &stamps);
    let crop = json!({"crop_y0": 30, "crop_x0": 0, "crop_height": 41, "crop_width": 83});
    assert_each_fails(&scratch, crop, &[(json!({}), "does not fit images of 70×83")]);
    assert_each_fails(&scratch, json!({"basis_sigmas": [2, 2, 6]}), &[(json!({}), "ill-conditioned")]);
}
