//! A source's centre, size and shape, from its moments under a round Gaussian.

use crate::math::{Patch, Point};

/// Sums of a patch under a Gaussian of height 1. Missing pixels are left out.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Σ weight·value, as if no pixel were missing.
    pub response: f64,
    /// How far the source lies from the Gaussian's centre.
    pub offset: Point,
    /// 0 for a source of the Gaussian's size, −1 for one pixel, and 1 for a plateau.
    pub excess_size: f64,
    /// Along the axes and along the diagonals: 0 for a round source, and up to 1 for a line.
    pub elongation: Point,
}

impl Shape {
    /// `centre` counts from the patch's middle.
    pub fn of(patch: &Patch, centre: Point, sigma: f64) -> Self {
        let line = |reach: usize, centre: f64| -> Vec<[f64; 2]> {
            let offsets = (0..=2 * reach).map(|at| (at as f64 - reach as f64 - centre) / sigma);
            offsets.map(|t| [t, (-0.5 * t * t).exp()]).collect()
        };
        let (along_y, along_x) = (line(patch.reach.0, centre.y), line(patch.reach.1, centre.x));
        let [mut sum, mut x, mut y, mut xx, mut yy, mut xy, mut missing] = [0.0; 7];
        for (row, &[v, down]) in patch.rows().zip(&along_y).filter(|(_, [v, _])| v.abs() < 4.5) {
            let [mut plain, mut first, mut second] = [0.0; 3];
            for (value, &[u, across]) in row.iter().zip(&along_x) {
                if value.is_finite() {
                    let weighted = across * value;
                    (plain, first, second) =
                        (plain + weighted, first + weighted * u, second + weighted * u * u);
                } else {
                    missing += (down * across).powi(2);
                }
            }
            (sum, x, y) = (sum + down * plain, x + down * first, y + down * plain * v);
            (xx, yy, xy) = (xx + down * second, yy + down * plain * v * v, xy + down * first * v);
        }
        let present = 1.0 - missing / (std::f64::consts::PI * sigma * sigma);
        Self {
            response: sum / present.max(0.2),
            // The weight pulls a source of its own size halfway to its centre.
            offset: Point { x: 2.0 * sigma * x / sum, y: 2.0 * sigma * y / sum },
            excess_size: (xx + yy) / sum - 1.0,
            elongation: Point { x: (xx - yy) / sum, y: 2.0 * xy / sum },
        }
    }
}

/// Moves a Gaussian of a fixed size onto the source near the patch's middle. None if it drifts further than `leash`.
pub fn centre(patch: &Patch, sigma: f64, leash: f64) -> Option<Point> {
    let mut centre = Point::default();
    for _ in 0..4 {
        centre = centre + Shape::of(patch, centre, sigma).offset;
        if centre.length() > leash || centre.length().is_nan() {
            return None;
        }
    }
    Some(centre)
}

/// The centre and the sigma of the round Gaussian that fits best. None if there is none near the patch's middle.
pub fn fit(patch: &Patch, mut sigma: f64) -> Option<(Point, f64)> {
    let mut centre = Point::default();
    for _ in 0..20 {
        let shape = Shape::of(patch, centre, sigma);
        let size = shape.excess_size.clamp(-0.6, 0.6);
        (centre, sigma) = (centre + shape.offset, sigma * ((1.0 + size) / (1.0 - size)).sqrt());
        let is_near = centre.length() < 1.5 + sigma;
        if !(shape.response > 0.0 && is_near && (0.35..patch.reach.0 as f64).contains(&sigma)) {
            return None;
        }
        if size.abs() < 2e-3 && shape.offset.length() < 5e-3 {
            return Some((centre, sigma));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gaussian_between_pixels_gives_back_its_centre_and_size() {
        let line = |centre: f64| {
            Vec::from_iter((-12..=12).map(|t| (-0.5 * ((f64::from(t) - centre) / 2.3).powi(2)).exp()))
        };
        let (centre, sigma) = fit(&Patch::outer(&line(0.4), &line(-1.3)), 1.5).unwrap();
        assert!((centre - Point { x: -1.3, y: 0.4 }).length() < 0.01 && (sigma - 2.3).abs() < 0.01);
        assert!(fit(&Patch::outer(&[1.0; 25], &[1.0; 25]), 1.5).is_none());
    }
}
