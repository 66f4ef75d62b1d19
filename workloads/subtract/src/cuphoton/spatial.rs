//! A separable kernel that varies over the image, by alternating least squares.
//!
//! Along each axis the kernel's profile is a unit-sum line plus corrections whose weights are Chebyshev
//! polynomials of the position. With one profile fixed the model is linear in the other, so each sweep
//! solves for the profile along y and then for that along x.

use nalgebra::DMatrix;
use tallyho_sdk::{Error, Result, timed};

use super::{Background, Fit, Normal, Pair, Solution, check_pixels, expand, polynomial};
use crate::{
    engine::{self, Column, Engine, Filters, Source, Sums, Term},
    math::{
        Patch,
        basis::{Polynomials, blend, chebyshev, line_sum, lines, pairs},
    },
    options::{Als, Options},
    record::Sweeps,
};

const CONDITION_LIMIT: f64 = 1e14;

pub fn fit(pair: &Pair, options: &Options) -> Result<Fit> {
    let als = options.als();
    let (filters, polynomials) = timed("solve", || {
        let polynomials = Polynomials::chebyshev(pair.shape(), als.degree.max(options.background_degree()));
        basis(options).map(|filters| (filters, polynomials))
    })?;
    let mut engine = timed("solve", || engine::open(pair.operands(), &filters, &polynomials));
    let mut model = Model::new(filters.along_y.len(), als, options.background_degree());
    let sweeps = timed("solve", || model.converge(&mut *engine, pair, options))?;
    let residual = timed("apply", || {
        let mut sums = Sums::default();
        let images = model.fix(Axis::X, &mut sums);
        let residual = model.residual(&images, &mut sums);
        engine.residual(&sums, residual)
    });
    drop(engine);
    let kernel = Patch::outer(
        &model.at_centre(Axis::Y, &filters.along_y),
        &model.at_centre(Axis::X, &filters.along_x),
    );
    let background = Background { polynomials, coefficients: model.background };
    Ok(Fit { kernel, background, residual, condition: model.condition, sweeps: Some(sweeps) })
}

/// Every line along y with every line along x.
fn basis(options: &Options) -> Result<Filters> {
    let along_y = profile_lines(options.kernel_shape()[0], "kernel_height", options)?;
    let along_x = profile_lines(options.kernel_shape()[1], "kernel_width", options)?;
    let count = along_y.len();
    Ok(Filters {
        along_y,
        along_x,
        products: (0..count * count).map(|at| (at / count, at % count)).collect(),
    })
}

/// The unit-sum line, then the corrections with unit norm.
fn profile_lines(side: usize, option: &str, options: &Options) -> Result<Vec<Vec<f64>>> {
    let raw = lines(side, options.gaussians().into_iter());
    let mut lines = vec![blend(side, [(line_sum(&raw[0]).recip(), &raw[0])])];
    let dependent =
        || Error::bad_input(format!("the basis has lines that {side} pixels ({option}) cannot tell apart"));
    for line in &raw[1..] {
        let excess = if options.conserves_flux() { line_sum(line) } else { 0.0 };
        let line = blend(side, [(1.0, line), (-excess, &lines[0])]);
        let norm = line.iter().map(|value| value * value).sum::<f64>().sqrt();
        if !(norm > 1e-12 && norm.is_finite()) {
            return Err(dependent());
        }
        lines.push(blend(side, [(norm.recip(), &line)]));
    }
    let singular = DMatrix::from_vec(side, lines.len(), lines.concat()).singular_values();
    let independent = lines.len() <= side && singular.min() > singular.max() * side as f64 * f64::EPSILON;
    if independent { Ok(lines) } else { Err(dependent()) }
}

#[derive(Clone, Copy)]
enum Axis {
    Y,
    X,
}

struct Model {
    als: Als,
    lines: usize,
    background_degree: usize,
    /// The weight of the unit-sum line along y. Along x it is 1.
    scale: f64,
    /// By axis; then by correction, and within it by polynomial.
    corrections: [Vec<f64>; 2],
    background: Vec<f64>,
    /// The larger of the last sweep's two.
    condition: f64,
}

impl Model {
    fn new(lines: usize, als: Als, background_degree: usize) -> Self {
        let zeros = vec![0.0; (lines - 1) * pairs(als.degree).count()];
        let background = vec![0.0; pairs(background_degree).count()];
        Self {
            als,
            lines,
            background_degree,
            scale: 1.0,
            corrections: [zeros.clone(), zeros],
            background,
            condition: 0.0,
        }
    }

    fn converge(&mut self, engine: &mut dyn Engine, pair: &Pair, options: &Options) -> Result<Sweeps> {
        let (mut normal, count) = self.equations_along_y(engine);
        check_pixels(pair, count, options.unknowns())?;
        let (target, residual) = (normal.0.nrows() - 2, normal.0.nrows() - 1);
        // The objective that rounding alone leaves in a perfect fit.
        let additions =
            (options.kernel_shape()[0] * options.kernel_shape()[1] + self.background.len()) as f64;
        let rounding = (f64::EPSILON * additions).powi(2) * normal.0[(target, target)];

        let (mut iterations, mut previous) = (0, f64::NAN);
        loop {
            self.sweep(normal, engine)?;
            iterations += 1;
            // The next sweep's first pass over the pixels also measures this sweep's residual.
            normal = self.equations_along_y(engine).0;
            let penalty: f64 = self.corrections.iter().flatten().map(|weight| weight * weight).sum();
            let objective = normal.0[(residual, residual)] + self.als.regularization * penalty;
            let floor =
                Some(rounding * self.condition.max(1.0)).filter(|floor| floor.is_finite()).unwrap_or(0.0);
            let settled = (0.0..=self.als.tolerance * previous.max(floor)).contains(&(previous - objective));
            let converged = objective <= floor || (self.als.tolerance > 0.0 && settled);
            if converged || iterations == self.als.iterations {
                return Ok(Sweeps { iterations, converged, flux_scale: self.scale });
            }
            previous = objective;
        }
    }

    fn sweep(&mut self, along_y: Normal, engine: &mut dyn Engine) -> Result<()> {
        let first = self.update(Axis::Y, along_y, 1)?;
        self.scale = first.coefficients[0];

        let mut sums = Sums::default();
        let images = self.fix(Axis::Y, &mut sums);
        let mut columns = self.columns(&images);
        columns.push(sums.add([Term::new(1.0, Source::Goal), Term::new(-1.0, images[0])]).into());
        let second = self.update(Axis::X, Normal::new(engine.gram(&sums, &columns)), 0)?;
        self.condition = first.condition.max(second.condition);
        Ok(())
    }

    /// For the scale, the corrections along y and the background; then the target, and the present residual.
    /// Also counts the fitted pixels.
    fn equations_along_y(&self, engine: &mut dyn Engine) -> (Normal, u64) {
        let mut sums = Sums::default();
        let images = self.fix(Axis::X, &mut sums);
        let mut columns = vec![images[0].into()];
        columns.extend(self.columns(&images));
        columns.extend([Source::Goal, self.residual(&images, &mut sums)].map(Column::from));
        let gram = engine.gram(&sums, &columns);
        let count = gram.count;
        (Normal::new(gram), count)
    }

    /// Solves for an axis's corrections, which start at the column `first`, and for the background.
    fn update(&mut self, axis: Axis, mut normal: Normal, first: usize) -> Result<Solution> {
        let corrections = first..first + self.corrections[axis as usize].len();
        corrections.clone().for_each(|at| normal.0[(at, at)] += self.als.regularization);
        let solution = normal.solve(corrections.end + self.background.len(), CONDITION_LIMIT)?;
        self.background = solution.coefficients[corrections.end..].to_vec();
        self.corrections[axis as usize] = solution.coefficients[corrections].to_vec();
        Ok(solution)
    }

    /// The reference convolved with the present profile along `axis`, and with each line along the other.
    fn fix(&self, axis: Axis, sums: &mut Sums) -> Vec<Source> {
        let mut weights = self.weights(axis, sums);
        // So it is at the start, and most convolutions are then not needed.
        if self.corrections[axis as usize].iter().all(|&weight| weight == 0.0) {
            weights.clear();
        }
        let image = |free: usize| {
            let convolved = |fixed: usize| match axis {
                Axis::Y => Source::Convolved(fixed * self.lines + free),
                Axis::X => Source::Convolved(free * self.lines + fixed),
            };
            let corrections =
                weights.iter().zip(1..).map(|(&weight, line)| Term::product(1.0, weight, convolved(line)));
            sums.add(corrections.chain([Term::new(self.leading(axis), convolved(0))]))
        };
        (0..self.lines).map(image).collect()
    }

    /// The columns of the free axis's corrections and of the background.
    fn columns(&self, images: &[Source]) -> Vec<Column> {
        let corrections = images[1..].iter().flat_map(|&image| expand(image, self.als.degree));
        corrections.chain(expand(Source::One, self.background_degree)).collect()
    }

    /// `images` have the profile along x fixed.
    fn residual(&self, images: &[Source], sums: &mut Sums) -> Source {
        let weights = self.weights(Axis::Y, sums);
        let corrections =
            weights.iter().zip(&images[1..]).map(|(&weight, &image)| Term::product(-1.0, weight, image));
        let sky = polynomial(-1.0, &self.background, self.background_degree);
        sums.add(
            corrections.chain(sky).chain([Term::new(-self.scale, images[0]), Term::new(1.0, Source::Goal)]),
        )
    }

    /// The weight of each correction, as an image.
    fn weights(&self, axis: Axis, sums: &mut Sums) -> Vec<Source> {
        self.fields(axis).map(|field| sums.add(polynomial(1.0, field, self.als.degree))).collect()
    }

    fn at_centre(&self, axis: Axis, lines: &[Vec<f64>]) -> Vec<f64> {
        let polynomials = || pairs(self.als.degree).map(|(i, j)| chebyshev(i, 0.0) * chebyshev(j, 0.0));
        let weights =
            self.fields(axis).map(|field| field.iter().zip(polynomials()).map(|(a, b)| a * b).sum());
        blend(lines[0].len(), [self.leading(axis)].into_iter().chain(weights).zip(lines))
    }

    fn fields(&self, axis: Axis) -> impl Iterator<Item = &[f64]> {
        self.corrections[axis as usize].chunks(pairs(self.als.degree).count())
    }

    fn leading(&self, axis: Axis) -> f64 {
        match axis {
            Axis::Y => self.scale,
            Axis::X => 1.0,
        }
    }
}
