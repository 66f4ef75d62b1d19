//! Carries both images' variance through the subtraction, and through the matched filter after it.
//!
//! Noise under a filter has the variance convolved with the filter's square. Only that square's sum must be
//! exact, so it follows the kernel over the image, and its shape is the nearest separable one at the centre.

use tallyho_sdk::compute::{Buffer, Formula, Plane};

use crate::{
    frame::Frame,
    math::{Patch, Point, Sample, Surface, basis::normalised},
    subtraction::Difference,
};

/// The variance of the residual convolved with `line` along both axes. `[1.0]` gives that of its pixels.
pub fn variance<'a>(
    formula: &mut Formula<'a>,
    frames: &'a [Frame; 2],
    difference: &Difference,
    line: &[f64],
) -> Plane {
    let (source, goal) =
        (&frames[difference.convolved as usize], &frames[difference.convolved.other() as usize]);
    let of_goal = spread(formula, &goal.variance, Patch::outer(line, line));
    let goal_power = (difference.goal_factor * line.iter().map(|tap| tap * tap).sum::<f64>()).powi(2);
    let of_source = spread(formula, &source.variance, difference.central_kernel().blurred(line));
    let source_power = power(difference, line).plane(formula);
    formula.sum([(goal_power, vec![of_goal]), (1.0, vec![of_source, source_power])])
}

/// The variance's mean under the filter's square.
fn spread<'a>(formula: &mut Formula<'a>, variance: &'a Buffer, filter: Patch) -> Plane {
    let [along_y, along_x] = filter.map(|tap| tap * tap).margins().map(|margin| {
        // The last percent is not worth the taps.
        let (margin, mut cut, mut dropped) = (normalised(margin), 0, 0.0);
        while cut < margin.len() / 2 && dropped + margin[cut] + margin[margin.len() - 1 - cut] < 0.01 {
            dropped += margin[cut] + margin[margin.len() - 1 - cut];
            cut += 1;
        }
        normalised(margin[cut..margin.len() - cut].to_vec())
    });
    if along_y.len() * along_x.len() == 1 {
        formula.read(variance)
    } else {
        formula.separable(variance, &along_y, &along_x)
    }
}

/// The sum of the squares of the kernel convolved with `line`. Its degree is twice the kernel's.
fn power(difference: &Difference, line: &[f64]) -> Surface {
    let (shape, degree) = (difference.residual.shape(), difference.kernel.degree);
    let terms: Vec<Patch> = difference.kernel.terms.iter().map(|term| term.blurred(line)).collect();
    let steps = 2 * degree + 1;
    let sample = |at: usize| {
        let along = |step: usize, length: usize| (step * (length - 1)) as f64 / steps as f64;
        let place = Point { x: along(at % (steps + 1), shape.1), y: along(at / (steps + 1), shape.0) };
        let kernel =
            Patch::blend(terms[0].reach, Surface::monomials(shape, degree, place).into_iter().zip(&terms));
        Sample { place, value: kernel.dot(&kernel), error: 1.0 }
    };
    Surface::fit(shape, 2 * degree, &(0..(steps + 1).pow(2)).map(sample).collect::<Vec<_>>())
}
