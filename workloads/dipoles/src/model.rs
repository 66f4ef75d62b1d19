//! A dipole: two elliptical Gaussian lobes of one shape and height, one positive and one negative.

use std::f64::consts::{FRAC_PI_2, PI};

use wide::f64x2;

pub const PARAMETERS: usize = 8;
pub const NAMES: [&str; PARAMETERS] =
    ["amplitude", "sigma_x", "sigma_y", "theta", "x_pos", "y_pos", "x_neg", "y_neg"];

pub type Vector = [f64; PARAMETERS];
pub type Matrix = [Vector; PARAMETERS];

/// How much of the positive and of the negative lobe each plane of a stamp shows.
pub const PLANES: [[f64; 2]; 3] = [[1.0, -1.0], [1.0, 0.0], [0.0, 1.0]];

/// The shape of every stamp in a file.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// 1 for a difference alone, or 3 with the two images that it was made from.
    pub planes: usize,
    pub height: usize,
    pub width: usize,
}

impl Geometry {
    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    pub fn values(self) -> usize {
        self.planes * self.pixels()
    }

    /// The x and y of a pixel, from the stamp's centre.
    pub fn place(self, pixel: usize) -> [f64; 2] {
        let centred = |index: usize, length: usize| index as f64 - (length - 1) as f64 / 2.0;
        [centred(pixel % self.width, self.width), centred(pixel / self.width, self.height)]
    }
}

/// The point that the solver moves: the parameters, with logarithms for the widths so that they stay positive.
pub fn to_point(mut parameters: Vector) -> Vector {
    (parameters[1], parameters[2]) = (parameters[1].ln(), parameters[2].ln());
    parameters
}

/// The parameters at a point, with θ in [−π/2, π/2).
pub fn to_parameters(mut point: Vector) -> Vector {
    (point[1], point[2]) = (point[1].exp(), point[2].exp());
    point[3] = (point[3] + FRAC_PI_2).rem_euclid(PI) - FRAC_PI_2;
    point
}

/// The model's values in all planes. This is the plain formula, against which the fast paths are checked.
pub fn render(geometry: Geometry, parameters: &Vector) -> Vec<f64> {
    let [amplitude, sigma_x, sigma_y, theta, x_pos, y_pos, x_neg, y_neg] = *parameters;
    let (sin, cos) = theta.sin_cos();
    let ([left, top], scale_x, scale_y) = (geometry.place(0), sigma_x.recip(), sigma_y.recip());
    // Each holds the positive lobe and the negative one.
    let (x0, y0) = (f64x2::from_array([x_pos, x_neg]), f64x2::from_array([y_pos, y_neg]));
    let mut lobes = Vec::with_capacity(geometry.pixels());
    for row in 0..geometry.height {
        lobes.extend((0..geometry.width).map(|column| {
            let (dx, dy) = (left + column as f64 - x0, top + row as f64 - y0);
            let (along, across) = ((dx * cos + dy * sin) * scale_x, (dy * cos - dx * sin) * scale_y);
            (amplitude * (-0.5 * (along * along + across * across)).exp()).to_array()
        }));
    }
    let mut values = Vec::with_capacity(geometry.values());
    for [a, b] in &PLANES[..geometry.planes] {
        values.extend(lobes.iter().map(|[positive, negative]| a * positive + b * negative));
    }
    values
}
