//! One stamp, made ready to be fitted.

use wide::f64x2;

use crate::model::{Geometry, Vector};

/// The weight of each plane: the two single images together count as much as their difference.
const PLANE_WEIGHTS: [f64; 3] = [1.0, 0.5, 0.5];

/// Data and weights are scaled by powers of two, which is exact, so that no tolerance depends on their units.
pub struct Stamp {
    /// 0 where the weight is 0.
    pub data: Vec<f64>,
    pub weights: Vec<f64>,
    /// One unit of `data`, in the units of the input.
    pub data_unit: f64,
    /// One unit of `weights` times `data`, likewise.
    pub residual_unit: f64,
    /// The first guess at the parameters, in the units of `data`.
    pub start: Vector,
}

/// What the input holds for one stamp. All but `initial` have a value for every pixel of every plane.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a> {
    pub data: &'a [f64],
    pub mask: Option<&'a [f64]>,
    pub variance: Option<&'a [f64]>,
    pub initial: Option<&'a Vector>,
}

impl Stamp {
    /// The error says why the stamp cannot be fitted.
    pub fn new(geometry: Geometry, raw: Raw) -> Result<Self, &'static str> {
        let mut weights = weights(geometry, raw)?;
        let kept = |(&value, &weight): (&f64, &f64)| if weight == 0.0 { 0.0 } else { value };
        let mut data: Vec<f64> = raw.data.iter().zip(&weights).map(kept).collect();
        if !data.iter().all(|value| value.is_finite()) {
            return Err("an unmasked pixel is not finite");
        }
        // So high a peak keeps the cost above the solver's floor of 1 at any real noise level.
        let data_unit = rescale(&mut data, f64::from(1 << 20));
        let residual_unit = data_unit * rescale(&mut weights, 1.0);
        let start = match raw.initial {
            None => guess(geometry, &data, &weights),
            Some(&(mut given)) if given.iter().all(|v| v.is_finite()) && given[1] > 0.0 && given[2] > 0.0 => {
                given[0] /= data_unit;
                given
            }
            Some(_) => return Err("its initial parameters are not finite, or a width is not positive"),
        };
        Ok(Self { data, weights, data_unit, residual_unit, start })
    }

    /// χ² against a model in the units of the input.
    pub fn chi_square(&self, model: impl IntoIterator<Item = f64>) -> f64 {
        let scale = self.data_unit.recip();
        let residual = |((data, weight), model): ((&f64, &f64), f64)| weight * (model * scale - data);
        let sum: f64 = self.data.iter().zip(&self.weights).zip(model).map(residual).map(|r| r * r).sum();
        sum * self.residual_unit * self.residual_unit
    }

    /// χ² with no dipole at all.
    pub fn null_chi_square(&self) -> f64 {
        self.chi_square(std::iter::repeat(0.0))
    }

    /// How many sigmas the data have along the weaker side of a modelled difference, its positive or its negative.
    /// A single source, or noise, can be fitted well by two lobes, but has no second side.
    pub fn weaker_side(&self, difference: &[f64]) -> f64 {
        let signs = f64x2::from_array([1.0, -1.0]);
        let (scales, mut along, mut length) = (signs / self.data_unit, f64x2::ZERO, f64x2::ZERO);
        for ((&model, data), &weight) in difference.iter().zip(&self.data).zip(&self.weights) {
            let sides = scales * model;
            let sides = (sides & sides.simd_gt(f64x2::ZERO)) * weight;
            along += sides * (weight * data);
            length += sides * sides;
        }
        // A side without a pixel gives NaN, and counts as 0.
        let [positive, negative] = (signs * along / length.sqrt()).to_array().map(|side| side.max(0.0));
        positive.min(negative) * self.residual_unit
    }

    pub fn included(&self) -> usize {
        self.weights.iter().filter(|&&weight| weight != 0.0).count()
    }
}

fn weights(geometry: Geometry, raw: Raw) -> Result<Vec<f64>, &'static str> {
    let mut weights = Vec::with_capacity(geometry.values());
    for &weight in &PLANE_WEIGHTS[..geometry.planes] {
        weights.resize(weights.len() + geometry.pixels(), weight);
    }
    for (weight, &mask) in weights.iter_mut().zip(raw.mask.unwrap_or_default()) {
        if !mask.is_finite() {
            return Err("its mask is not finite");
        }
        *weight *= f64::from(mask != 0.0);
    }
    for (weight, &variance) in weights.iter_mut().zip(raw.variance.unwrap_or_default()) {
        match variance {
            _ if *weight == 0.0 => {}
            _ if variance > 0.0 && variance.is_finite() => *weight /= variance.sqrt(),
            _ => return Err("the variance of an unmasked pixel is not finite and positive"),
        }
    }
    if weights.iter().all(|&weight| weight == 0.0) {
        Err("all of its pixels are masked")
    } else {
        Ok(weights)
    }
}

/// Divides `values` by the power of two that brings the largest near `target`, and returns that power.
fn rescale(values: &mut [f64], target: f64) -> f64 {
    let largest =
        values.iter().fold(0.0, |largest, value| if value.abs() > largest { value.abs() } else { largest });
    if largest == 0.0 {
        return 1.0;
    }
    let unit = 2_f64.powi((largest / target).log2().clamp(-1000.0, 1000.0) as i32);
    values.iter_mut().for_each(|value| *value *= unit.recip());
    unit
}

/// Round lobes on the most significant pixel of each sign.
fn guess(geometry: Geometry, data: &[f64], weights: &[f64]) -> Vector {
    let peak = |plane: usize, sign: f64| {
        let pixels = data.chunks(geometry.pixels()).zip(weights.chunks(geometry.pixels())).nth(plane);
        let pixels = pixels.map(|(data, weights)| data.iter().zip(weights))?;
        let (mut place, mut score, mut height) = (0, f64::NEG_INFINITY, f64::NEG_INFINITY);
        for (pixel, (value, weight)) in pixels.enumerate().filter(|(_, (_, weight))| **weight != 0.0) {
            if sign * value * weight > score {
                (place, score) = (pixel, sign * value * weight);
            }
            if sign * value > height {
                height = sign * value;
            }
        }
        height.is_finite().then(|| (geometry.place(place), height))
    };
    // A lobe whose own plane is absent or wholly masked is looked for in the difference.
    let lobe = |plane, sign| peak(plane, 1.0).or_else(|| peak(0, sign)).unwrap_or_default();
    let (([x_pos, y_pos], positive), ([x_neg, y_neg], negative)) = (lobe(1, 1.0), lobe(2, -1.0));
    let sigma = (geometry.height.min(geometry.width) as f64 / 8.0).max(1.0);
    [positive.max(negative), sigma, sigma, 0.0, x_pos, y_pos, x_neg, y_neg]
}
