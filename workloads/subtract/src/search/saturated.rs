//! What changed so much that it saturates one image. It has no residual, so the filter cannot find it.

use super::{Candidate, Flag, Search};
use crate::{
    frame::Frame,
    input::Role,
    math::{Patch, Point},
    stars::Field,
};

/// The most of the saturated image's light that the other one may explain.
const EXPLAINED: f64 = 0.3;

/// A source that saturates the image `role`.
pub struct Saturated {
    role: Role,
    place: Point,
    /// What the reference and the target have around it. In the saturated one it is a lower bound.
    light: [f64; 2],
}

impl Saturated {
    /// It must come before the subtraction, which gives each image the other's holes.
    pub fn find(frames: &[Frame; 2], field: &Field) -> Vec<Self> {
        let reach = (5.0 * field.sigma_or_usual(0).max(field.sigma_or_usual(1))).ceil() as usize;
        let mut found: Vec<Self> = Vec::new();
        for role in [Role::Reference, Role::Target] {
            let frame = &frames[role as usize];
            let Some(level) = frame.found.saturation.filter(|_| frame.found.saturated_pixel_count > 0) else {
                continue;
            };
            // Peaks are found after all other bad pixels are blanked, and never this near to one.
            for part in frame.peaks.iter().filter_map(|peak| middle_of_holes(frame, peak.place, 5)) {
                let place = middle_of_holes(frame, part.pixel(), 2 * reach).unwrap_or(part);
                let around = |frame: &Frame| frame.light_around(place.pixel(), (reach, reach));
                let mut light = frames.each_ref().map(|frame| around(frame).sum());
                light[role as usize] = around(frame).map(|value| value.min(level - frame.sky.level)).sum();
                let is_new = found.iter().all(|known| (known.place - place).length() > reach as f64);
                if is_new && light[role.other() as usize].is_finite() {
                    found.push(Self { role, place, light });
                }
            }
        }
        found
    }

    /// Unless the other image explains it, or the filter has seen it.
    pub fn candidate(&self, search: &Search) -> Option<Candidate> {
        let Self { role, place, light } = *self;
        let (pixel, factors) = (place.pixel(), search.difference.factors());
        let [own, explained] =
            [role, role.other()].map(|image| factors[image as usize] * light[image as usize]);
        let has_residual = Patch::cut(&search.difference.residual, pixel, 0).at(0, 0).is_finite();
        if has_residual || explained > EXPLAINED * own {
            return None;
        }
        let flux = if role == Role::Target { own - explained } else { explained - own };
        let noise =
            factors[role as usize] * search.frames[role as usize].sky.sigma * (2 * search.reach() + 1) as f64;
        Some(Candidate {
            place,
            pixel,
            flux,
            flux_error: flux.abs(),
            significance: flux / noise,
            flags: vec![Flag::Saturated],
            beside: Default::default(),
        })
    }
}

/// Of the missing pixels within the image and within `reach` of `pixel`.
fn middle_of_holes(frame: &Frame, pixel: (usize, usize), reach: usize) -> Option<Point> {
    let (values, variances) =
        (Patch::cut(&frame.pixels, pixel, reach), Patch::cut(&frame.variance, pixel, reach));
    let holes = values
        .pixels()
        .zip(&variances.values)
        .filter(|((_, value), variance)| value.is_nan() && variance.is_finite());
    let holes = Vec::from_iter(holes.map(|((at, _), _)| at));
    let mean = |axis: fn(&Point) -> f64| holes.iter().map(axis).sum::<f64>() / holes.len() as f64;
    (!holes.is_empty()).then(|| Point::of_pixel(pixel) + Point { x: mean(|at| at.x), y: mean(|at| at.y) })
}
