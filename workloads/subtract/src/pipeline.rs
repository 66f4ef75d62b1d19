//! One pair, from its files to its candidates.

use tallyho_sdk::{
    Result,
    arrays::Header,
    compute::{Buffer, Formula},
    timed,
};

use crate::{
    adaptive, cuphoton,
    frame::{self, Frame},
    input::{Exposure, Item, Region},
    leftover::{self, Leftover},
    math::Point,
    options::{Options, Solver},
    outputs, preview,
    record::{self, Quality, Record},
    search::{self, Candidate, Saturated, Search},
    stars::{FWHM_PER_SIGMA, Field},
    table,
    wcs::Coordinates,
};

/// The default solver's quality can be told only once the residual has its variance.
enum Fit {
    Plain(Quality),
    Adaptive(adaptive::Fitted),
}

pub fn run(item: &Item, options: &Options) -> Result<Record> {
    let exposures = timed("load", || Exposure::pair(item))?;
    let region = Region::new(&exposures, options)?;
    // cuPhoton's solvers take the pixels as they are, and are done with them before they are loaded to be searched.
    let plain =
        (options.solver != Solver::Adaptive).then(|| cuphoton::subtract(item, &exposures, &region, options));
    let plain = plain.transpose()?;

    let (reference, _) = Frame::load(&exposures[0], &region, options)?;
    let (target, nonpositive_variance_count) = Frame::load(&exposures[1], &region, options)?;
    let mut frames = [reference, target];
    let mut field = timed("stars", || Field::new(&frames));
    let saturated = timed("stars", || Saturated::find(&frames, &field));
    let headers = exposures.each_ref().map(|exposure| region.header(&exposure.image));
    let (coordinates, wcs_fault) = locate(&headers, region.shape(), &mut field);

    let (mut difference, fit) = if let Some((difference, quality)) = plain {
        (difference, Fit::Plain(quality))
    } else {
        let fit_mask = item.fit_mask.as_ref().map(|file| region.fit_mask(file)).transpose()?;
        let (difference, fitted) = adaptive::subtract(&frames, &field, fit_mask, &region, options)?;
        (difference, Fit::Adaptive(fitted))
    };

    timed("search", || frame::measure_gain(&mut frames, &difference));
    let mut planes = std::mem::take(&mut difference.planes);
    let search = timed("search", || Search::new(&frames, &field, &difference));
    let (candidates, stars) = timed("search", || find(&search, &field, &saturated));
    let variance = timed("search", || search::variance(&frames, &difference));
    let (quality, chosen) = match fit {
        Fit::Plain(quality) => (quality, None),
        Fit::Adaptive(fitted) => (
            timed("statistics", || fitted.quality(&difference, &variance, options, &mut planes)),
            Some(fitted.chosen),
        ),
    };
    timed("write", || {
        outputs::write(&frames, &difference, &variance, &planes, &headers[1], options);
        table::write(&candidates, coordinates.as_ref());
        table::write_stamps(&candidates, &search, &variance, outputs::noise_element(&frames));
        leftover::save(&stars, search.reach());
        if options.preview {
            preview::write(&search, &candidates);
        }
    });

    let [reference, target] = [0, 1].map(|image| frame::Found {
        fwhm: field.sigma(image).map(|sigma| FWHM_PER_SIGMA * sigma),
        ..frames[image].found.clone()
    });
    Ok(Record {
        candidates: candidates.len(),
        clean_candidates: candidates.iter().filter(|candidate| candidate.flags.is_empty()).count(),
        solver: options.solver,
        convolved: difference.convolved,
        quality,
        nonpositive_variance_count,
        bad_pixels_subtracted: if chosen.is_some() {
            0
        } else {
            bad_pixels_subtracted(&frames, &difference.residual)
        },
        shape: region.shape().into(),
        filter_fwhm: FWHM_PER_SIGMA * search.sigma,
        noise_scale: search.noise_scale,
        unevenness: search.unevenness,
        leftover: Leftover::of(&stars, search.sigma),
        registration: field.registration,
        chosen,
        reference,
        target,
        wcs_fault,
        hot_spots: record::hot_spots(&candidates, &search),
    })
}

/// The target's coordinates, or else the reference's, with what is wrong with them. Notes how far the two are apart.
fn locate(
    headers: &[Header; 2],
    shape: (usize, usize),
    field: &mut Field,
) -> (Option<Coordinates>, Option<String>) {
    let [reference, target] = headers.each_ref().map(Coordinates::of);
    if let (Ok(Some(reference)), Ok(Some(target))) = (&reference, &target) {
        let offset = target.offset(reference, Point::of_pixel((shape.0 / 2, shape.1 / 2)));
        (field.registration.wcs_offset_degrees, field.registration.wcs_offset_pixels) = offset.unzip();
    }
    let has_tables = ["CPDIS1", "D2IMDIS1"].iter().any(|key| headers[1].text(key).is_some());
    match target {
        Ok(Some(target)) => {
            (Some(target), has_tables.then(|| "its distortion tables are not applied".to_owned()))
        }
        Ok(None) => (reference.ok().flatten(), None),
        Err(cause) => (None, Some(cause)),
    }
}

/// The candidates, and the stars on which only the subtraction can have left anything.
fn find(search: &Search, field: &Field, saturated: &[Saturated]) -> (Vec<Candidate>, Vec<leftover::Star>) {
    let mut candidates: Vec<Candidate> = search.peaks().iter().map(|peak| search.candidate(peak)).collect();
    let mut stars = leftover::cut(search, field);
    stars.retain(|star| !candidates.iter().any(|candidate| star.is_hidden_by(candidate, search.sigma)));
    let leftover = Leftover::of(&stars, search.sigma);
    for candidate in &mut candidates {
        candidate.flag_if_left_by_a_star(leftover);
    }
    candidates.extend(saturated.iter().filter_map(|source| source.candidate(search)));
    candidates.sort_by(|a, b| b.significance.abs().total_cmp(&a.significance.abs()));
    candidates.truncate(search::MOST_CANDIDATES);
    (candidates, stars)
}

fn bad_pixels_subtracted([reference, target]: &[Frame; 2], residual: &Buffer) -> u64 {
    let mut formula = Formula::new(residual.shape());
    let planes = [
        (1.0, [formula.read(&reference.bad)]),
        (1.0, [formula.read(&target.bad)]),
        (0.0, [formula.read(residual)]),
    ];
    let bad = formula.sum(planes);
    let bad = formula.within(bad, 1.0, 2.0);
    formula.moments([bad])[0].count
}
