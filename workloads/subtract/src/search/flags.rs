//! Why a peak may not be a point source that changed.

use super::{Candidate, Search};
use crate::{
    input::Role,
    leftover::Leftover,
    math::{Patch, Point, robust},
    stars::shape::Shape,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flag {
    Dipole,
    CosmicRay,
    NearMask,
    BrightStar,
    Background,
    Extended,
    Sharp,
    Elongated,
    Saturated,
}

impl Flag {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dipole => "dipole",
            Self::CosmicRay => "cosmic-ray",
            Self::NearMask => "near-mask",
            Self::BrightStar => "bright-star",
            Self::Background => "background",
            Self::Extended => "extended",
            Self::Sharp => "sharp",
            Self::Elongated => "elongated",
            Self::Saturated => "saturated",
        }
    }
}

/// A shape differs from a star's when a moment is off by this much, and by this many of its errors more.
const SHAPE_SLACK: f64 = 0.2;
const SHAPE_SIGMAS: f64 = 3.0;

/// A peak, as it was measured.
pub struct Seen<'a> {
    pub peak: (usize, usize),
    /// From the peak.
    pub centre: Point,
    /// With the sign that makes the peak positive.
    pub residual: &'a Patch,
    pub shape: Shape,
    pub significance: f64,
}

impl Seen<'_> {
    pub fn flags(&self, search: &Search) -> Vec<Flag> {
        // Each of these moments has an error of about one over the significance.
        let tolerance = SHAPE_SLACK + SHAPE_SIGMAS / self.significance.abs();
        let tests = [
            (Flag::Dipole, self.has_opposite_lobe(search)),
            (Flag::CosmicRay, self.is_on_a_hit(search)),
            (Flag::NearMask, self.is_near_mask(search)),
            (Flag::Background, self.is_like_its_surroundings(search)),
            (Flag::Extended, self.shape.excess_size > tolerance),
            (Flag::Sharp, self.shape.excess_size < -tolerance),
            (Flag::Elongated, (self.shape.elongation - search.response.elongation).length() > tolerance),
        ];
        tests.into_iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag).collect()
    }

    fn has_opposite_lobe(&self, search: &Search) -> bool {
        let (own, reach) = (self.significance, 4.0 * search.sigma);
        let around = search.significance_around(self.peak, reach as usize);
        let least = (0.25 * own.abs()).max(3.5);
        around.pixels().any(|(at, other)| at.length() <= reach && -own.signum() * other > least)
    }

    /// The residual is raised or rough all around, as in a halo or along a spike, and the peak does not stand out.
    fn is_like_its_surroundings(&self, search: &Search) -> bool {
        // A ring holds few independent samples, so only a clear excess of their spread counts.
        const USUAL_SPREAD: f64 = 1.3;
        let around = search.significance_around(self.peak, 2 * search.reach());
        let ring = || {
            around
                .pixels()
                .step_by(3)
                .filter(|(at, _)| at.length() > 5.0 * search.sigma)
                .map(|(_, value)| value)
        };
        let level = robust::median(ring());
        let spread = robust::sigma(ring().map(|value| value - level)) / USUAL_SPREAD;
        self.significance.signum() * (self.significance - level) < 4.5 * spread.max(1.0)
    }

    /// The image with the excess has a pixel that towers over two opposite neighbours, as no star's can.
    fn is_on_a_hit(&self, search: &Search) -> bool {
        const SLACK: f64 = 0.6;
        const SIGMAS: f64 = 4.5;
        let image = if self.significance > 0.0 { Role::Target } else { Role::Reference } as usize;
        let (frame, reach) = (&search.frames[image], (1.5 * search.sigma).ceil() as isize);
        let patch = Patch::cut(&frame.pixels, self.peak, search.reach());
        let (level, variance) =
            (robust::median(patch.rim()), Patch::cut(&frame.variance, self.peak, search.reach()));
        // A star's core is sharper than the Gaussian that fits it.
        let falloff = SLACK * (-0.5 / (0.85 * search.sigmas[image]).powi(2)).exp();
        let towers = |y: isize, x: isize, (down, right): (isize, isize)| {
            let sides = |patch: &Patch| (patch.at(y - down, x - right) + patch.at(y + down, x + right)) / 2.0;
            let least = falloff * (falloff / SLACK).powi((down * right).abs() as i32);
            let noise = (least * least * variance.at(y, x) + sides(&variance) / 2.0).sqrt();
            least * (patch.at(y, x) - level) - (sides(&patch) - level).max(0.0) > SIGMAS * noise
        };
        let mut near = (-reach..=reach).flat_map(|y| (-reach..=reach).map(move |x| (y, x)));
        near.any(|(y, x)| {
            [(0, 1), (1, 0), (1, 1), (1, -1)].into_iter().any(|direction| towers(y, x, direction))
        })
    }

    /// A tenth of its surroundings is bad or has no residual. One stray pixel does not count.
    fn is_near_mask(&self, search: &Search) -> bool {
        let bad = search.frames.each_ref().map(|frame| Patch::cut(&frame.bad, self.peak, search.reach()));
        let (mut lost, mut all) = (0.0, 0.0);
        for (at, (place, value)) in self.residual.pixels().enumerate() {
            let weight = (-0.5 * ((place - self.centre).length() / (1.5 * search.sigma)).powi(2)).exp();
            all += weight;
            if value.is_nan() || bad.iter().any(|bad| bad.values[at] != 0.0) {
                lost += weight;
            }
        }
        lost > 0.1 * all
    }

    pub fn beside(&self, search: &Search) -> Beside {
        let under = search.frames.iter().zip(search.difference.factors()).map(|(frame, factor)| {
            let patch = Patch::cut(&frame.pixels, self.peak, search.reach());
            let level = robust::quantile(patch.rim(), 0.25);
            factor * Shape::of(&patch.map(|value| value - level), self.centre, 1.5 * search.sigma).response
        });
        let brightest_within = |sigmas: f64| {
            let is_near =
                |place: Point| (place - Point::of_pixel(self.peak)).length() < sigmas * search.sigma;
            let sources = &search.frames[search.difference.convolved as usize].sources;
            let flux = sources
                .iter()
                .filter(|source| is_near(source.place))
                .map(|source| source.flux)
                .fold(0.0, f64::max);
            search.difference.factors()[search.difference.convolved as usize] * flux / 2.0
        };
        let [under, near, far] =
            [under.fold(f64::INFINITY, f64::min), brightest_within(6.0), brightest_within(10.0)];
        let share = |light: f64| self.shape.response / light.max(0.0);
        Beside { under: share(under), near: share(near), far: share(far) }
    }
}

/// A peak's share of the light that both images have under it, and of the brightest source near it or further off.
#[derive(Default)]
pub struct Beside {
    under: f64,
    near: f64,
    far: f64,
}

impl Candidate {
    /// Flags it if it is no larger a part of a star than the subtraction may miss, going by the other stars.
    pub fn flag_if_left_by_a_star(&mut self, leftover: Leftover) {
        // Even a good kernel misses this much of a star, and of the halo beyond its reach.
        const CORE: f64 = 0.015;
        const HALO: f64 = 0.002;
        // Where more stars leave peaks than transients would meet by chance, it misses this much of their wings.
        const WINGS: f64 = 0.03;
        let Beside { under, near, far } = self.beside;
        let is_poor = leftover.spoilt >= 4 && 20 * leftover.spoilt >= leftover.stars
            || 4 * leftover.spoilt > leftover.stars.max(4);
        let typical = if is_poor { (3.0 * leftover.typical).min(0.3) } else { 0.0 };
        if under < CORE.max(typical) || far < HALO || is_poor && near < WINGS {
            self.flags.push(Flag::BrightStar);
        }
    }
}
