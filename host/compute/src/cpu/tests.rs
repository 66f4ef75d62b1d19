//! Every operator against plain loops, with the native instructions and with the portable ones.

use proptest::prelude::*;

use super::*;
use crate::{Element, Layout};

/// Random images, a formula with every kind of step, and what plain loops make of it.
struct Example {
    compute: Compute,
    formula: Formula,
    expected: Vec<Vec<f64>>,
    random: fastrand::Rng,
}

impl Example {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // Tiny images, and ones that end about where a strip or a band does.
        let shapes = [(1..12, 1..40), (1..12, 185..215), (60..72, 1..30)];
        let (rows, columns) = random.choice(shapes).unwrap();
        let (rows, columns) = (random.usize(rows), random.usize(columns));
        let isa = if seed.is_multiple_of(2) { Isa::detect() } else { Isa::Portable };
        let compute = Compute { isa, ..Compute::new(None, 1 << 30) };
        let mut example =
            Self { compute, formula: Formula { rows, columns, steps: vec![] }, expected: vec![], random };
        example.add_steps();
        example
    }

    fn numbers(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| self.random.f64() * 2.0 - 0.7).collect()
    }

    fn taps(&mut self, count: usize, kind: usize) -> Vec<f64> {
        let taps = self.numbers(count);
        let sign = [1.0, -1.0, 1.0, 0.0][kind % 4];
        taps.iter().zip(taps.iter().rev()).map(|(a, b)| a + sign * b).collect()
    }

    fn buffer(&mut self, element: Element) -> BufferId {
        self.compute
            .create(Layout { element, rows: self.formula.rows, columns: self.formula.columns })
            .unwrap()
    }

    fn image(&mut self) -> BufferId {
        let mut values = self.numbers(self.formula.rows * self.formula.columns);
        for hole in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].into_iter().take(values.len() / 50) {
            let at = self.random.usize(..values.len());
            values[at] = hole;
        }
        let id = self.buffer(Element::F64);
        self.compute.values_mut(id).unwrap().copy_from_slice(&values);
        id
    }

    fn add_steps(&mut self) {
        let (source, other) = (self.image(), self.image());
        let (height, width) = (2 * self.random.usize(..3) + 1, 2 * self.random.usize(..10) + 1);
        let mut steps = vec![
            Step::Read(other),
            Step::AlongX(self.numbers(self.formula.columns)),
            Step::AlongY(self.numbers(self.formula.rows)),
            Step::Convolve(source, Taps::Full((0..height).map(|_| self.numbers(width)).collect())),
        ];
        for first in 0..self.random.usize(1..7) {
            let along_y = self.taps(height, first);
            for kind in 0..if first == 0 { self.random.usize(1..10) } else { 1 } {
                steps.push(Step::Convolve(
                    source,
                    Taps::Separable { along_y: along_y.clone(), along_x: self.taps(width, kind) },
                ));
            }
        }
        steps.push(Step::Convolve(
            other,
            Taps::Separable { along_y: self.numbers(1), along_x: self.numbers(3) },
        ));
        // Convolutions of one image share its staged rows, whatever their sizes.
        steps.push(Step::Convolve(
            source,
            Taps::Separable { along_y: self.numbers(7), along_x: self.numbers(5) },
        ));
        for map in [Map::Absolute, Map::Within(-0.2, 0.9), Map::Fill(3.0)] {
            steps.push(Step::Map(self.random.usize(..steps.len()), map));
        }
        steps.push(Step::Map(0, Map::Reciprocal));
        let mut terms =
            vec![Term { coefficient: 2.0, factors: vec![0] }, Term { coefficient: 0.5, factors: vec![2, 0] }];
        terms
            .extend((0..4).map(|count| Term { coefficient: -1.5, factors: self.planes(count, steps.len()) }));
        steps.push(Step::Sum(terms));
        for step in &steps {
            let plane =
                (0..self.formula.rows * self.formula.columns).map(|at| self.plainly(step, at)).collect();
            self.expected.push(plane);
        }
        self.formula.steps = steps;
    }

    fn planes(&mut self, count: usize, below: usize) -> Vec<Plane> {
        (0..count).map(|_| self.random.usize(..below)).collect()
    }

    fn product(&self, factors: &[Plane], at: usize) -> f64 {
        factors.iter().map(|&plane| self.expected[plane][at]).product()
    }

    fn plainly(&self, step: &Step, at: usize) -> f64 {
        let Formula { rows, columns, .. } = self.formula;
        let (y, x) = (at / columns, at % columns);
        let pixels = step.buffer().map_or(&[][..], |id| self.compute.buffers[&id].values::<f64>().unwrap());
        let convolve = |height: usize, width: usize, tap: &dyn Fn(usize, usize) -> f64| {
            if y < height / 2 || y + height / 2 >= rows || x < width / 2 || x + width / 2 >= columns {
                return f64::NAN;
            }
            let pixel = |v, u| pixels[(y + height / 2 - v) * columns + x + width / 2 - u];
            (0..height * width).map(|n| tap(n / width, n % width) * pixel(n / width, n % width)).sum()
        };
        let value = match step {
            Step::Read(_) => pixels[at],
            Step::AlongX(values) => values[x],
            Step::AlongY(values) => values[y],
            Step::Convolve(_, Taps::Separable { along_y, along_x }) => {
                convolve(along_y.len(), along_x.len(), &|v, u| along_y[v] * along_x[u])
            }
            Step::Convolve(_, Taps::Full(taps)) => convolve(taps.len(), taps[0].len(), &|v, u| taps[v][u]),
            Step::Sum(terms) => {
                terms.iter().map(|term| term.coefficient * self.product(&term.factors, at)).sum()
            }
            Step::Map(plane, map) => match (*map, self.expected[*plane][at]) {
                (Map::Reciprocal, value) => value.recip(),
                (Map::Absolute, value) => value.abs(),
                (Map::Within(low, high), value) if (low..=high).contains(&value) => value,
                (Map::Within(..), _) => f64::NAN,
                (Map::Fill(instead), value) if value.is_nan() => instead,
                (Map::Fill(_), value) => value,
            },
        };
        if value.is_finite() { value } else { f64::NAN }
    }
}

#[track_caller]
fn assert_close(got: f64, expected: f64, scale: f64) {
    let both_missing = !got.is_finite() && expected.is_nan();
    assert!(
        both_missing || (got - expected).abs() <= 1e-11 * (scale + expected.abs()),
        "{got}, not {expected}"
    );
}

fn plain_quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
    sorted.sort_by(f64::total_cmp);
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let position = last as f64 * fraction;
    let (lower, upper) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    lower + (upper - lower) * position.fract()
}

fn image(compute: &mut Compute, columns: usize, values: &[f64]) -> (BufferId, Formula) {
    let rows = values.len() / columns;
    let id = compute.create(Layout { element: Element::F64, rows, columns }).unwrap();
    compute.values_mut(id).unwrap().copy_from_slice(values);
    (id, Formula { rows, columns, steps: vec![Step::Read(id)] })
}

proptest! {
    #![proptest_config(crate::seeded_cases(32))]

    #[test]
    fn stored_planes_match_plain_loops(seed: u64) {
        let mut example = Example::new(seed);
        let last = example.expected.len() - 1;
        // With only the last plane asked for, most steps are needed only through others or not at all.
        for planes in [0..=last, last..=last] {
            let outputs: Vec<_> = planes.map(|plane| (plane, example.buffer(Element::F64))).collect();
            example.compute.evaluate(&example.formula, &outputs, &[]).unwrap();
            for (plane, output) in outputs {
                for (got, expected) in example.compute.values(output).unwrap().iter().zip(&example.expected[plane]) {
                    assert_close(*got, *expected, 100.0);
                }
            }
        }
    }

    #[test]
    fn gram_matrices_match_plain_loops(seed: u64, count in 1usize..9) {
        let mut example = Example::new(seed);
        let steps = example.expected.len();
        let mut columns = vec![vec![], vec![2], vec![1, 2], vec![2, 1, 2]];
        columns.extend((0..count).map(|n| example.planes(1 + n % 3, steps)));
        let weight = example.random.usize(..steps);
        let gram = example.compute.gram(&example.formula, weight, &columns).unwrap();

        let (side, mut pixels) = (columns.len(), 0);
        let mut sums = vec![0.0; side * side];
        for (at, &weight) in example.expected[weight].iter().enumerate() {
            let row: Vec<f64> = columns.iter().map(|column| example.product(column, at)).collect();
            if weight >= 0.0 && row.iter().all(|value| value.is_finite()) {
                pixels += 1;
                sums.iter_mut().enumerate().for_each(|(n, sum)| *sum += weight * row[n / side] * row[n % side]);
            }
        }
        assert_eq!(gram.count, pixels);
        for (n, (got, expected)) in gram.sums.iter().zip(&sums).enumerate() {
            assert_close(*got, *expected, (sums[n / side * (side + 1)] * sums[n % side * (side + 1)]).sqrt() + 1.0);
        }
    }

    #[test]
    fn moments_match_plain_loops(seed: u64) {
        let mut example = Example::new(seed);
        let planes = example.planes(4, example.expected.len());
        for (got, &plane) in example.compute.evaluate(&example.formula, &[], &planes).unwrap().iter().zip(&planes) {
            let values: Vec<f64> = example.expected[plane].iter().copied().filter(|v| v.is_finite()).collect();
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            assert_eq!(got.count, values.len() as u64);
            assert_close(got.mean, mean, 100.0);
            assert_close(got.variance(), values.iter().map(|v| (v - mean).powi(2)).sum::<f64>() / values.len() as f64, 100.0);
            assert_close(got.minimum, plain_quantile(&values, 0.0), 100.0);
            assert_close(got.maximum, plain_quantile(&values, 1.0), 100.0);
        }
    }

    /// A slope makes the sampled rows unlike the others, and few levels make ties.
    #[test]
    fn quantiles_are_exact_even_when_the_sample_misleads(
        seed: u64,
        rows in 1usize..80,
        slope in prop::sample::select(vec![0.0, 50.0]),
        levels in prop::sample::select(vec![3, 1000]),
    ) {
        let (mut random, mut compute) = (fastrand::Rng::with_seed(seed), Compute::new(None, 1 << 30));
        let mut values: Vec<f64> = (0..rows * 200).map(|at| f64::from(random.u32(..levels)) + slope * (at / 200) as f64).collect();
        values[..3].copy_from_slice(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        let (_, formula) = image(&mut compute, 200, &values);
        for fraction in [0.0, 0.5, 0.995, 1.0] {
            assert_eq!(compute.quantile(&formula, 0, fraction).unwrap(), plain_quantile(&values, fraction));
        }
    }

    #[test]
    fn running_medians_match_sorting_each_box(seed: u64, rows in 1usize..56, columns in 1usize..56, reach in 0usize..3) {
        let (mut random, mut compute, side) = (fastrand::Rng::with_seed(seed), Compute::new(None, 1 << 30), 2 * reach + 1);
        let values: Vec<f64> = (0..rows * columns).map(|_| f64::from(random.i8(..))).collect();
        let (source, _) = image(&mut compute, columns, &values);
        let out = compute.running_median(source, side).unwrap();
        for (at, &got) in compute.values::<f64>(out).unwrap().iter().enumerate() {
            let near = |centre: usize, step: usize, length: usize| (centre + step).saturating_sub(reach).min(length - 1);
            let pixel = |n| values[near(at / columns, n / side, rows) * columns + near(at % columns, n % side, columns)];
            assert_eq!(got, plain_quantile(&(0..side * side).map(pixel).collect::<Vec<_>>(), 0.5));
        }
    }
}

#[test]
fn a_small_spread_survives_a_huge_mean() {
    let mut compute = Compute::new(None, 1 << 30);
    let (_, formula) = image(&mut compute, 500, &[1e12 - 1.0, 1e12 + 1.0].repeat(500));
    assert_close(compute.evaluate(&formula, &[], &[0]).unwrap()[0].variance(), 1.0, 0.0);
}

#[test]
fn narrow_elements_saturate_and_are_read_back() {
    let mut compute = Compute::new(None, 1 << 30);
    let (wide, formula) = image(&mut compute, 4, &[-3.5, 1.25, 300.0, f64::NAN]);
    for (element, expected) in [
        (Element::U8, "[0.0, 1.0, 255.0, 0.0]"),
        (Element::I32, "[-3.0, 1.0, 300.0, 0.0]"),
        (Element::F32, "[-3.5, 1.25, 300.0, NaN]"),
    ] {
        let layout = compute.layout(wide).unwrap();
        let (narrow, back) =
            (compute.create(Layout { element, ..layout }).unwrap(), compute.create(layout).unwrap());
        compute.evaluate(&formula, &[(0, narrow)], &[]).unwrap();
        compute
            .evaluate(&Formula { steps: vec![Step::Read(narrow)], ..formula.clone() }, &[(0, back)], &[])
            .unwrap();
        assert_eq!(format!("{:?}", compute.values::<f64>(back).unwrap()), expected);
    }
}

#[test]
fn a_bad_formula_is_refused_with_its_step_and_the_cause() {
    let mut compute = Compute::new(None, 1 << 30);
    let (source, formula) = image(&mut compute, 3, &[1.0; 6]);
    let (small, _) = image(&mut compute, 2, &[1.0; 2]);
    for (step, cause) in [
        (Step::Read(small), "step 0 of a formula has a buffer of 1×2 f64, but the formula is 2×3"),
        (Step::AlongX(vec![1.0]), "1 values for 3 columns"),
        (Step::AlongY(vec![]), "0 values for 2 rows"),
        (Step::Convolve(source, Taps::Separable { along_y: vec![1.0; 2], along_x: vec![1.0] }), "2×1 taps"),
        (Step::Convolve(source, Taps::Full(vec![])), "0×0 taps"),
        (Step::Convolve(source, Taps::Full(vec![vec![1.0], vec![], vec![1.0]])), "differ in length"),
        (Step::Convolve(source, Taps::Full(vec![vec![1.0]])), "a buffer that it convolves"),
        (Step::Map(0, Map::Absolute), "does not come before it"),
    ] {
        let error = compute
            .evaluate(&Formula { steps: vec![step], ..formula.clone() }, &[(0, source)], &[])
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(compute.evaluate(&formula, &[], &[1]).is_err());
    assert!(compute.quantile(&formula, 0, f64::NAN).is_err());
    assert!(compute.running_median(source, 2).is_err());
    assert!(compute.evaluate(&formula, &[(0, small)], &[]).is_err());
}

#[test]
fn strips_without_weight_are_skipped_without_disturbing_the_rest() {
    let (mut compute, rows, columns) = (Compute::new(None, 1 << 30), 70, 200);
    let pixels: Vec<f64> = (0..rows * columns).map(|at| (at % 97) as f64).collect();
    let chosen =
        |at: &usize| [2, 3, 9, 65].contains(&(at / columns)) && (*at % columns < 5) == (*at < 5 * columns);
    let weights: Vec<f64> = (0..rows * columns).map(|at| if chosen(&at) { 1.0 } else { f64::NAN }).collect();
    let ((source, _), (_, mut formula)) =
        (image(&mut compute, columns, &pixels), image(&mut compute, columns, &weights));
    formula.steps.push(Step::Convolve(source, Taps::Full(vec![vec![1.0], vec![0.0], vec![2.0]])));
    let square = |at: usize| (pixels[at + columns] + 2.0 * pixels[at - columns]).powi(2);
    let expected: f64 = (0..rows * columns).filter(chosen).map(square).sum();
    assert_eq!(compute.gram(&formula, 0, &[vec![1]]).unwrap().sums, [expected]);
}
