//! A patch of sky, and what a camera makes of it.

use std::{f64::consts::TAU, ops::Range};

use fastrand::Rng;

/// The side of an image, in pixels.
pub const SIDE: usize = 512;
const READ_NOISE: f64 = 5.0;

/// The covariance of an elliptical Gaussian, in square pixels. Blurring adds covariances.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Spread {
    pub fn round(sigma: f64) -> Self {
        Self::ellipse(sigma, sigma, 0.0)
    }

    pub fn ellipse(major: f64, minor: f64, angle: f64) -> Self {
        let (sin, cos) = angle.sin_cos();
        let (major, minor) = (major * major, minor * minor);
        Self {
            xx: major * cos * cos + minor * sin * sin,
            yy: major * sin * sin + minor * cos * cos,
            xy: (major - minor) * sin * cos,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self { xx: self.xx + other.xx, yy: self.yy + other.yy, xy: self.xy + other.xy }
    }
}

/// A star or a galaxy. Positions count pixels from 0, and flux is in electrons.
#[derive(Clone, Copy)]
pub struct Light {
    pub x: f64,
    pub y: f64,
    pub flux: f64,
    pub extent: Spread,
}

impl Light {
    /// Faint stars far outnumber bright ones.
    pub fn star(rng: &mut Rng) -> Self {
        let flux = (400.0 * (1.0 - rng.f64()).powf(-1.1)).min(8e4);
        Self::point(rng, 0.0, flux)
    }

    pub fn galaxy(rng: &mut Rng) -> Self {
        let size = between(rng, 2.0..6.0);
        let extent = Spread::ellipse(size, size * between(rng, 0.3..1.0), between(rng, 0.0..TAU));
        let flux = size * size * between(rng, 400.0..1500.0);
        Self { extent, ..Self::point(rng, 32.0, flux) }
    }

    /// A point source anywhere but within `margin` of an edge.
    pub fn point(rng: &mut Rng, margin: f64, flux: f64) -> Self {
        let [x, y] = [(); 2].map(|()| between(rng, margin..SIDE as f64 - margin));
        Self { x, y, flux, extent: Spread::default() }
    }

    fn draw(&self, image: &mut [f64]) {
        let Spread { xx, yy, xy } = self.extent;
        let determinant = xx * yy - xy * xy;
        let peak = self.flux / (TAU * determinant.sqrt());
        let around = |centre: f64, variance: f64| {
            let reach = 5.0 * variance.sqrt();
            (centre - reach) as usize..SIDE.min((centre + reach) as usize + 2)
        };
        for row in around(self.y, yy) {
            for column in around(self.x, xx) {
                let (dx, dy) = (column as f64 - self.x, row as f64 - self.y);
                let distance = (yy * dx * dx - 2.0 * xy * dx * dy + xx * dy * dy) / determinant;
                image[row * SIDE + column] += peak * (-0.5 * distance).exp();
            }
        }
    }
}

/// The conditions of one exposure.
pub struct Night {
    /// What the air adds to the telescope's own blur.
    pub seeing: Spread,
    pub transparency: f64,
    /// Electrons per pixel.
    pub sky: f64,
    /// What is left of the pointing error after registration, in pixels.
    pub offset: (f64, f64),
    /// How many exposures were averaged.
    pub depth: f64,
}

pub struct Exposure {
    pub image: Vec<f64>,
    pub variance: Vec<f64>,
}

impl Night {
    pub fn expose<'a>(&self, lights: impl IntoIterator<Item = &'a Light>, rng: &mut Rng) -> Exposure {
        // The share of the light and the width of the telescope's core, and of its wings.
        const OPTICS: [(f64, f64); 2] = [(0.85, 1.3), (0.15, 2.8)];
        let mut image = vec![self.sky; SIDE * SIDE];
        for light in lights {
            for (share, sigma) in OPTICS {
                let (x, y) = (light.x + self.offset.0, light.y + self.offset.1);
                let extent = light.extent.plus(self.seeing).plus(Spread::round(sigma));
                Light { x, y, flux: light.flux * self.transparency * share, extent }.draw(&mut image);
            }
        }
        // At these counts, photon noise is as good as Gaussian.
        let variance: Vec<f64> =
            image.iter().map(|level| (level + READ_NOISE * READ_NOISE) / self.depth).collect();
        for (pixel, variance) in image.iter_mut().zip(&variance) {
            *pixel += (-2.0 * variance * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
        }
        Exposure { image, variance }
    }
}

pub fn between(rng: &mut Rng, range: Range<f64>) -> f64 {
    range.start + (range.end - range.start) * rng.f64()
}
