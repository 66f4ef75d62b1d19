//! How well the stamps were fitted, from the residual itself.

use tallyho_sdk::compute::Buffer;

use super::Chosen;
use crate::{
    engine::Spread,
    math::{Patch, Point, robust},
    options::{Options, OutputPlane},
    record::Quality,
    subtraction::{Difference, Planes},
};

pub struct Fitted {
    pub chosen: Chosen,
    /// The centres of those that were kept.
    pub(super) stamps: Vec<(usize, usize)>,
    pub(super) fit_mask: Option<Buffer>,
    pub(super) condition: f64,
    pub(super) valid: Spread,
}

impl Fitted {
    /// Also adds the plane of fitted pixels, if the options ask for it.
    pub fn quality(
        &self,
        difference: &Difference,
        variance: &Buffer,
        options: &Options,
        planes: &mut Planes,
    ) -> Quality {
        let ((rows, columns), reach) = (difference.residual.shape(), self.chosen.stamp_size / 2);
        let (mut is_fitted, mut values, mut chi2) = (vec![false; rows * columns], Vec::new(), 0.0);
        for &place in &self.stamps {
            let (residual, variance) =
                (Patch::cut(&difference.residual, place, reach), Patch::cut(variance, place, reach));
            let allowed = self.fit_mask.as_ref().map(|mask| Patch::cut(mask, place, reach));
            for (at, (offset, value)) in
                residual.pixels().enumerate().filter(|(_, (_, value))| value.is_finite())
            {
                let Point { x, y } = Point::of_pixel(place) + offset;
                let seen = &mut is_fitted[y as usize * columns + x as usize];
                if !*seen && allowed.as_ref().is_none_or(|allowed| allowed.values[at] == 1.0) {
                    *seen = true;
                    values.push(value);
                    chi2 += value * value / variance.values[at];
                }
            }
        }
        if options.planes.contains(&OutputPlane::FitMask) {
            let mut mask = Buffer::zeros(rows, columns);
            for (y, row) in is_fitted.chunks(columns).enumerate() {
                mask.write_rows(y, &row.iter().map(|&fitted| f64::from(fitted)).collect::<Vec<_>>());
            }
            planes.push((OutputPlane::FitMask, mask));
        }

        let count = values.len() as u64;
        let mean = values.iter().sum::<f64>() / count as f64;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count as f64;
        let median = robust::median(values.iter().copied());
        let deviation = robust::median(values.iter().map(|value| (value - median).abs()));
        let [reference, target] = difference.factors();
        Quality {
            chi2,
            dof: count.saturating_sub(self.chosen.unknowns as u64),
            fit_pixel_count: count,
            kernel_sum: reference / target,
            condition_number: self.condition,
            stamps: self.stamps.iter().map(|&place| place.into()).collect(),
            ..Quality::of_residual(Spread { count, mean, variance }, self.valid, median, deviation)
        }
    }
}
