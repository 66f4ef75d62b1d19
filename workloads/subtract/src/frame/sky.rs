//! The level and the noise of an image where it shows nothing, and how that level varies.

use std::ops::RangeInclusive;

use tallyho_sdk::compute::Buffer;

use crate::math::{Point, Sample, Surface, robust};

#[derive(Clone, Copy)]
pub struct Sky {
    pub level: f64,
    /// Of one pixel. It is positive.
    pub sigma: f64,
    /// A model has none but that of rounding.
    pub has_noise: bool,
}

impl Sky {
    pub fn of(image: &Buffer) -> Self {
        const ROWS: usize = 48;
        const VALUES: usize = 40_000;
        // Resampling ties a pixel's noise to its next neighbours'. Further apart, faint stars would count as noise.
        const APART: usize = 2;
        let (rows, columns) = image.shape();
        let (mut levels, mut steps) = (Vec::new(), Vec::new());
        let every = (ROWS * columns / VALUES) | 1;
        for y in (0..rows).step_by(rows.div_ceil(ROWS.max(VALUES / columns))) {
            let row = image.read_rows(y..y + 1);
            levels.extend(row.iter().step_by(every));
            let runs = row.windows(2 * APART + 1).step_by(every);
            steps.extend(runs.map(|run| 2.0 * run[APART] - run[0] - run[2 * APART]));
        }
        let level = robust::median(levels.iter().copied());
        let level = if level.is_nan() { 0.0 } else { level };
        let rough = robust::sigma(steps.iter().copied());
        // Whole counts put a median on a whole number, and a mean of squares between them.
        let near = steps.iter().filter(|step| step.abs() <= 3.5 * rough || rough == 0.0 && step.abs() <= 2.0);
        let (count, squares) = near.fold((0.0, 0.0), |(count, sum), step| (count + 1.0, sum + step * step));
        // An image without noise still has that of float32.
        let rounding = 1e-7 * robust::quantile(levels.iter().map(|value| value.abs()), 0.999);
        let sigma = f64::sqrt(squares / count / 6.0);
        Self { level, sigma: sigma.max(rounding).max(1e-100), has_noise: sigma > 10.0 * rounding }
    }
}

/// The smooth level under an image's sources, from the clipped means of blocks.
/// It looks at about `pixels` of them, whose noise is `sigma`.
pub fn background(image: &Buffer, sigma: f64, pixels: usize, degrees: RangeInclusive<usize>) -> Surface {
    const BLOCKS: usize = 24;
    let shape = image.shape();
    let step = (shape.0 * shape.1 / pixels).isqrt() | 1;
    let (values, rows, columns) = (image.read_every(step), shape.0.div_ceil(step), shape.1.div_ceil(step));
    let (height, width) = (rows.div_ceil(BLOCKS).max(8), columns.div_ceil(BLOCKS).max(8));
    let mut samples = Vec::new();
    for (top, left) in
        (0..rows).step_by(height).flat_map(|y| (0..columns).step_by(width).map(move |x| (y, x)))
    {
        let (mut block, mut middle) = (Vec::new(), Point::default());
        for (y, x) in
            (top..rows.min(top + height)).flat_map(|y| (left..columns.min(left + width)).map(move |x| (y, x)))
        {
            if values[y * columns + x].is_finite() {
                block.push(values[y * columns + x]);
                middle = middle + Point::of_pixel((y * step, x * step));
            }
        }
        let count = block.len() as f64;
        if 4 * block.len() >= (height * width).min(rows * columns / 4).max(4) {
            let place = Point { x: middle.x / count, y: middle.y / count };
            samples.push(Sample {
                place,
                value: robust::clipped_mean(&block, 3.0 * sigma),
                error: sigma / count.sqrt(),
            });
        }
    }
    // Each term needs several blocks.
    let most = (*degrees.end()).min((samples.len() / 3).isqrt()).max(*degrees.start());
    Surface::fit_clipped(shape, *degrees.start()..=most, &samples).0
}
