//! The table of a pair's candidates, their stamps, and the table of a whole run.

use tallyho_sdk::{
    Outcomes, Result,
    arrays::{self, Element, NewArray},
    compute::Buffer,
    outputs::{self, csv_cell},
};

use crate::{
    math::Patch,
    record::Record,
    search::{Candidate, Search},
    wcs::Coordinates,
};

pub const TABLE: &str = "candidates.csv";
pub const STAMPS: &str = "stamps.npz";
const COLUMNS: &str = "candidate_id,x,y,ra,dec,flux,flux_error,significance,flags";
/// The largest stamps that `dipoles` reads.
const MOST_REACH: usize = 110;

pub fn write(candidates: &[Candidate], coordinates: Option<&Coordinates>) {
    let mut text = format!("{COLUMNS}\n");
    for (id, Candidate { place, flux, flux_error, significance, flags, .. }) in (1..).zip(candidates) {
        let sky = coordinates.and_then(|coordinates| coordinates.at(*place));
        let sky = sky.map_or(",".to_owned(), |[ra, dec]| format!("{ra:.9},{dec:.9}"));
        let flags = flags.iter().map(|flag| flag.name()).collect::<Vec<_>>().join(";");
        let (x, y, flux, flux_error) = (place.x, place.y, digits(*flux), digits(*flux_error));
        text += &format!("{id},{x:.3},{y:.3},{sky},{flux},{flux_error},{significance:.2},{flags}\n");
    }
    outputs::write(TABLE, text);
}

/// Six significant digits, spelled as shortly as can be.
fn digits(value: f64) -> String {
    format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value))
}

/// A cut-out of the residual around each candidate's peak, as `dipoles` reads them.
pub fn write_stamps(candidates: &[Candidate], search: &Search, variance: &Buffer, element: Element) {
    let reach = search.reach().clamp(10, MOST_REACH);
    let cube = |image: &Buffer| -> Vec<f64> {
        candidates.iter().flat_map(|candidate| Patch::cut(image, candidate.pixel, reach).values).collect()
    };
    let (images, mut variance) = (cube(&search.difference.residual), cube(variance));
    // A fit of a lobe sees the noise that the matched filter saw.
    variance.iter_mut().for_each(|variance| *variance *= search.noise_scale.powi(2));
    let mask: Vec<f64> = images.iter().map(|value| f64::from(value.is_finite())).collect();
    let (count, side) = (candidates.len(), 2 * reach + 1);
    let members = [
        NewArray::integers(&[count], Vec::from_iter(1..=count as i64)).named("candidate_id"),
        NewArray::floats(&[count, side, side], images).stored_as(element).named("images"),
        NewArray::floats(&[count, side, side], variance).stored_as(element).named("variance"),
        NewArray::floats(&[count, side, side], mask).stored_as(Element::Boolean).named("mask"),
    ];
    arrays::write(STAMPS, members);
}

/// Every item's rows, each behind its item's id.
pub fn merge(outcomes: Outcomes<Record>) -> Result<()> {
    outputs::write(TABLE, format!("id,{COLUMNS}\n"));
    for outcome in outcomes {
        let (id, table) = (csv_cell(outcome.id()), outcome.output(TABLE).read_to_string()?);
        outputs::append(TABLE, table.lines().skip(1).map(|row| format!("{id},{row}\n")).collect::<String>());
    }
    Ok(())
}
