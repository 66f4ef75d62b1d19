//! How much of a star's light the matched filter sees, so that its response becomes a flux.
//!
//! The filter is a Gaussian and stars are not. So each star's response is held against all its light, and a
//! polynomial through those shares follows the seeing over the image.

use super::{Source, shape::Shape};
use crate::{
    frame::Frame,
    math::{Patch, Point, Sample, Surface, robust},
};

/// In the filter's sigmas: up to where a star's pixels are summed, where rings follow them, and where the sky is.
const CORE: f64 = 2.5;
const APERTURE: f64 = 5.0;
const WINGS: f64 = 9.0;
const SKY: f64 = 11.0;
const MOST_STARS: usize = 80;
/// The share of a flux that no star pins down.
const LEAST_ERROR: f64 = 0.01;
/// Likewise with a single star. Among a few, compact galaxies cannot be told from stars.
const GALAXY_ERROR: f64 = 0.25;

/// Of a point source of unit flux, under a Gaussian of height 1.
pub struct Response {
    within_aperture: Surface,
    /// The light beyond the aperture, over that within.
    wings: f64,
    pub relative_error: f64,
    /// What stars have under the filter.
    pub elongation: Point,
}

struct Measured {
    share: Sample,
    wings: f64,
    elongation: Point,
}

impl Response {
    pub fn new(frame: &Frame, stars: impl Iterator<Item = Source>, sigma: f64) -> Self {
        let shape = frame.pixels.shape();
        let stars: Vec<Measured> =
            stars.filter_map(|star| measure(frame, star, sigma)).take(MOST_STARS).collect();
        let shares: Vec<Sample> = stars.iter().map(|star| star.share).collect();
        let precision = shares.iter().map(|share| (share.value / share.error).powi(2)).sum::<f64>().sqrt();
        if precision < 10.0 {
            // That of a Gaussian, which usual wings make some 15% too high.
            let within_aperture = Surface::constant(shape, 0.5);
            return Self { within_aperture, wings: 0.0, relative_error: 0.15, elongation: Point::default() };
        }
        let (within_aperture, scatter) = Surface::fit_clipped(shape, 0..=(shares.len() / 12).min(2), &shares);
        let typical = |value: &dyn Fn(&Measured) -> f64| {
            robust::weighted_median(stars.iter().map(|star| (value(star), star.share.error.powi(-2))))
        };
        Self {
            within_aperture,
            wings: typical(&|star| star.wings).clamp(0.0, 0.3),
            relative_error: LEAST_ERROR
                .hypot(2.0 * scatter / precision)
                .max(GALAXY_ERROR / stars.len() as f64),
            elongation: Point {
                x: typical(&|star| star.elongation.x),
                y: typical(&|star| star.elongation.y),
            },
        }
    }

    pub fn at(&self, place: Point) -> f64 {
        self.within_aperture.at(place).clamp(0.1, 0.9) / (1.0 + self.wings)
    }
}

fn measure(frame: &Frame, star: Source, sigma: f64) -> Option<Measured> {
    let patch = Patch::cut(&frame.pixels, star.place.pixel(), (SKY * sigma).ceil() as usize);
    let centre = star.place - Point::of_pixel(star.place.pixel());
    // A ring is half a sigma wide. Its median stands for all its pixels, which keeps the neighbours out.
    let ring = |sigmas: f64| (2.0 * sigmas) as usize;
    let mut rings = vec![Vec::new(); ring(SKY)];
    for (place, value) in patch.pixels() {
        if let Some(values) = rings.get_mut(ring((place - centre).length() / sigma)) {
            values.push(value);
        }
    }
    let sky = robust::median(rings[ring(WINGS)..].concat());
    let light = |from: f64, to: f64| -> f64 {
        let rings = rings[ring(from)..ring(to)].iter().filter(|values| !values.is_empty());
        rings.map(|values| (robust::median(values.iter().copied()) - sky) * values.len() as f64).sum()
    };
    let core: f64 = rings[..ring(CORE)].iter().flatten().map(|value| value - sky).sum();
    let total = core + light(CORE, APERTURE);
    let wings = light(APERTURE, WINGS) / total;
    let shape = Shape::of(&patch.map(|value| value - sky), centre, sigma);
    let noise = 1.6 * frame.sky.sigma * APERTURE * sigma * std::f64::consts::PI.sqrt() / total;
    let share =
        Sample { place: star.place, value: shape.response / total, error: 0.45 * noise.hypot(LEAST_ERROR) };
    (total > 0.0 && noise < 0.3 && wings.is_finite()).then_some(Measured {
        share,
        wings,
        elongation: shape.elongation,
    })
}
