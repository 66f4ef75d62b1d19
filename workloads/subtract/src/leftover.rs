//! What a subtraction leaves on the stars. The worker cuts them out, and the validator measures them again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tallyho_sdk::{
    Error, File, Result,
    arrays::{self, NewArray},
};

use crate::{
    input::Role,
    math::{Patch, Point, robust},
    search::{Candidate, Flag, Search, THRESHOLD},
    stars::{Field, shape::Shape},
};

pub const FILE: &str = "stars.npz";
const MOST_STARS: usize = 150;

/// A star that changed by this share or more, and left only its own shape, is a variable.
const VARIABLE: f64 = 0.1;

pub struct Star {
    pub place: Point,
    /// What the matched filter sees of it in the reference, in the target's units.
    light: f64,
    residual: Patch,
    significance: Patch,
}

/// Of the brightest stars that have a residual.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Leftover {
    pub stars: usize,
    /// Those that changed by a tenth or more, as a point source.
    pub variable: usize,
    /// The others that have a peak beyond 5 sigma.
    pub spoilt: usize,
    /// The median share of a bright star's light that is left at its worst place, as far as it is beyond the noise.
    pub typical: f64,
}

/// The reference's stars, whether the target has them or not.
pub fn cut(search: &Search, field: &Field) -> Vec<Star> {
    let (reference, role) = (&search.frames[Role::Reference as usize], Role::Reference as usize);
    let (size, factor) = (field.sigma(role), search.difference.factors()[role]);
    let is_star = |sigma: f64| size.is_none_or(|size| (0.75..1.2).contains(&(sigma / size)));
    let stars = reference.sources.iter().filter(|source| is_star(source.sigma)).map(|source| Star {
        place: source.place,
        light: factor * source.flux / 2.0,
        residual: Patch::cut(&search.difference.residual, source.place.pixel(), search.reach()),
        significance: search.significance_around(source.place.pixel(), search.reach()),
    });
    stars.filter(|star| star.significance.at(0, 0).is_finite()).take(MOST_STARS).collect()
}

impl Star {
    /// Whether something else than the subtraction is to blame for a peak near it.
    pub fn is_hidden_by(&self, candidate: &Candidate, sigma: f64) -> bool {
        // Fainter than this share of a star, a point beside it is more likely a piece of a ring than a source.
        const LEAST_NEIGHBOUR: f64 = 0.02;
        let sigmas = (candidate.place - self.place).length() / sigma;
        let is_bright = candidate.flux.abs() > LEAST_NEIGHBOUR * 2.0 * self.light;
        let is_neighbour = candidate.flags.is_empty() && is_bright && sigmas > 0.5;
        let has_cause = candidate.flags.iter().any(|flag| matches!(flag, Flag::CosmicRay | Flag::NearMask));
        sigmas < 7.0 && (is_neighbour || has_cause)
    }
}

impl Leftover {
    /// `sigma` is the matched filter's.
    pub fn of(stars: &[Star], sigma: f64) -> Self {
        let (mut variable, mut peaks) = (0, Vec::new());
        // The share that is left of each star, and whether it is a variable.
        let mut shares = Vec::new();
        for star in stars {
            let present = || star.significance.pixels().filter(|(_, value)| value.is_finite());
            let Some((at, peak)) = present().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs())) else { continue };
            let place = Point::of_pixel(star.place.pixel()) + at;
            // A peak further out is a neighbour's, as is one that a brighter star has claimed.
            if at.length() > 5.0 * sigma || peaks.contains(&place) {
                shares.extend((peak.abs() < THRESHOLD).then_some((0.0, false)));
                continue;
            }
            let share = (Shape::of(&star.residual, at, sigma).response / star.light).abs();
            let is_alone = present().all(|(_, other)| -peak.signum() * other < (0.25 * peak.abs()).max(4.0));
            let is_centred = (place - star.place).length() <= 0.75 + sigma / 2.0;
            let is_variable = peak.abs() >= THRESHOLD && share >= VARIABLE && is_alone && is_centred;
            variable += usize::from(is_variable);
            peaks.extend((peak.abs() >= THRESHOLD).then_some(place));
            // The worst of two dozen places has up to 4 sigma from noise alone.
            shares.push((share * (1.0 - (4.0 / peak).powi(2)).max(0.0).sqrt(), is_variable));
        }
        // So many stars do not vary at once.
        if variable > 2 && 4 * variable > stars.len() {
            variable = 0;
        }
        let steady = shares.into_iter().filter(|(_, is_variable)| !is_variable || variable == 0);
        let typical = robust::median(steady.map(|(share, _)| share).take((stars.len() / 4).max(9))).max(0.0);
        Self { stars: stars.len(), variable, spoilt: peaks.len() - variable, typical }
    }
}

pub fn save(stars: &[Star], reach: usize) {
    let (count, side) = (stars.len(), 2 * reach + 1);
    let column =
        |value: fn(&Star) -> f64| NewArray::floats(&[count], Vec::from_iter(stars.iter().map(value)));
    let cube = |patch: fn(&Star) -> &Patch| {
        NewArray::floats(
            &[count, side, side],
            Vec::from_iter(stars.iter().flat_map(|star| patch(star).values.clone())),
        )
    };
    let members = [
        column(|star| star.place.x).named("x"),
        column(|star| star.place.y).named("y"),
        column(|star| star.light).named("light"),
        cube(|star| &star.residual).named("residual"),
        cube(|star| &star.significance).named("significance"),
    ];
    arrays::write(FILE, members);
}

pub fn load(file: &File) -> Result<Vec<Star>> {
    let read = |name: &str| file.part(name)?.read::<f64>();
    let (x, y, light) = (read("x")?, read("y")?, read("light")?);
    let (residual, significance) = (read("residual")?, read("significance")?);
    let side = file.part("residual")?.shape().last().map_or(1, |side| side | 1);
    let (count, area) = (x.len(), side * side);
    if [y.len() * area, light.len() * area, residual.len(), significance.len()] != [count * area; 4] {
        return Err(Error::new(format!("the members of {file} differ in their lengths")));
    }
    let patch = |all: &[f64], at: usize| Patch {
        reach: (side / 2, side / 2),
        values: all[at * area..][..area].to_vec(),
    };
    let star = |at: usize| Star {
        place: Point { x: x[at], y: y[at] },
        light: light[at],
        residual: patch(&residual, at),
        significance: patch(&significance, at),
    };
    Ok((0..count).map(star).collect())
}
