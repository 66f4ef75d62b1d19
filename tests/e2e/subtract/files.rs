//! Which arrays of a file are read, and what the outputs carry.

use serde_json::{Value, json};

use super::{merged, pair, python, records, subtract, with_images};
use crate::support::{Finish, Finished};

fn fits_pair(fields: Value) -> Value {
    merged(json!({"reference": "reference.fits", "target": "target.fits"}), fields)
}

#[test]
fn a_16_bit_pair_under_a_bright_sky_is_subtracted_however_it_is_packed() {
    let scratch = with_images(&["fits"]);
    let packed = |suffix| json!({"reference": format!("ccd_reference.{suffix}"), "target": format!("ccd_target.{suffix}")});
    subtract(&scratch, &["npy", "fits", "fits.fz", "fits.gz"].map(packed), &json!({})).exits(0);
    let mut records = records(&scratch);
    for record in &mut records {
        // Tiles cannot be in the first HDU.
        (record["reference"]["hdu"], record["target"]["hdu"]) = (Value::Null, Value::Null);
    }
    assert!(records.iter().all(|record| *record == records[0]), "{records:?}");
    assert!((records[0]["kernel_sum"].as_f64().unwrap() - 0.9).abs() < 0.1, "{}", records[0]);
}

#[test]
fn the_variance_is_found_by_its_name_or_chosen_by_number_or_name() {
    let scratch = with_images(&["fits"]);
    let pairs = [
        pair(json!({"variance": "variance.npy", "variance_hdu": null, "fit_mask": null})),
        fits_pair(json!({"variance": "target.fits"})),
        fits_pair(json!({"variance": "errors.fits"})),
        fits_pair(json!({"variance": "weights.fits", "target": "weights.fits"})),
        fits_pair(json!({"variance": "target.fits", "variance_hdu": 4, "target_hdu": "sci"})),
        fits_pair(json!({"variance": "target.fits", "variance_hdu": "OTHER", "reference_hdu": 1})),
    ];
    subtract(&scratch, &pairs, &json!({})).exits(0);
    let chi2: Vec<f64> = records(&scratch).iter().map(|record| record["chi2"].as_f64().unwrap()).collect();
    for (chi2_of_item, times) in chi2.iter().zip([1.0, 1.0, 1.0, 1.0, 2.0, 2.0]) {
        assert!((chi2_of_item * times / chi2[0] - 1.0).abs() < 1e-9, "{chi2:?}");
    }
}

#[test]
fn masklite_takes_only_its_own_bits_for_bad() {
    let scratch = with_images(&["fits"]);
    let blanks = |policy: &str| {
        subtract(&scratch, &[fits_pair(json!({}))], &json!({"mask_policy": policy, "output_format": "npy"}))
            .exits(0);
        let code =
            "import numpy; print(numpy.isnan(numpy.load('run/outputs/1/residual.npy')[[12, 55], [40, 45]]))";
        Finished::from(python(&scratch).args(["-c", code]).finish()).exits(0).stdout
    };
    assert_eq!(blanks("strict"), "[ True  True]\n");
    assert_eq!(blanks("masklite"), "[ True False]\n");
}

#[test]
fn the_residual_carries_the_targets_coordinates_through_a_crop() {
    let scratch = with_images(&["fits"]);
    let crop = json!({"crop_y0": 4, "crop_x0": 10, "crop_height": 60, "crop_width": 64});
    subtract(&scratch, &[fits_pair(json!({}))], &crop).exits(0);
    let code = "from astropy.io import fits\n\
                data, header = fits.getdata('run/outputs/1/residual.fits', header=True)\n\
                print(data.shape, header['CTYPE1'], header['CRPIX1'], header['CRPIX2'] + 0.0, 'MP_BAD' in header)";
    Finished::from(python(&scratch).args(["-c", code]).finish()).says("(60, 64) RA---TAN 30.5 26.0 False");
}
