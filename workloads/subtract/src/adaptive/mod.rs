//! The default solver: a kernel that varies over the image, fitted on stamps (Alard 2000), in a model that follows
//! the pair's seeing and its stars.

mod apply;
mod basis;
mod model;
mod quality;
mod stamps;

use basis::Basis;
use model::Problem;
pub use quality::Fitted;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stamps::Cutter;
use tallyho_sdk::{Error, Result, compute::Buffer, timed};

use crate::{
    frame::Frame,
    input::{Region, Role},
    math::{Point, basis::pairs},
    options::{MOST_UNKNOWNS, Options},
    stars::Field,
    subtraction::Difference,
};

/// For stars of this sigma, the basis has these sigmas, and the kernel and a stamp have these reaches.
const SEEING: f64 = 2.0;
const SIGMAS: [f64; 4] = [0.7, 1.5, 3.0, 6.0];
const KERNEL_REACH: f64 = 10.0;
const STAMP_REACH: f64 = 12.0;
const STAMPS: usize = 200;
/// The stamps that each degree of variation needs.
const STAMPS_FOR_DEGREE: [usize; 4] = [0, 7, 30, 150];
/// With fewer stamps than this, the basis has lower degrees.
const FEW_STAMPS: usize = 4;
const FEW_DEGREES: [usize; 4] = [2, 2, 1, 0];

/// What the default solver chose, or was told.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Chosen {
    pub kernel_height: usize,
    pub kernel_width: usize,
    pub basis_sigmas: Vec<f64>,
    pub basis_degrees: Vec<usize>,
    pub spatial_degree: usize,
    pub background_degree: usize,
    pub stamp_size: usize,
    /// Stamps that were left out, as their flux ratio or their χ² stood out.
    pub stamps_rejected: usize,
    /// Of the kernel.
    pub unknowns: usize,
}

/// Fits the pair under the phase `solve`, and subtracts under `apply`.
pub fn subtract(
    frames: &[Frame; 2],
    field: &Field,
    fit_mask: Option<Buffer>,
    region: &Region,
    options: &Options,
) -> Result<(Difference, Fitted)> {
    let convolved = options.convolve.unwrap_or_else(|| sharper(frames, field));
    let (source, goal) = (&frames[convolved as usize], &frames[convolved.other() as usize]);
    let mut chosen = choose(field, region.shape(), options);
    let kernel_shape = [chosen.kernel_height, chosen.kernel_width];
    region.check_kernel(kernel_shape)?;
    let offset = absorbable_offset(frames, field, kernel_shape)?;
    let (offset, flux_ratio) = match convolved {
        Role::Reference => (offset, field.flux_ratio()),
        Role::Target => (Point::default() - offset, field.flux_ratio().recip()),
    };

    let (basis, stamps, model) = timed("solve", || {
        let reach = chosen.stamp_size / 2;
        let stars = field.stars.iter().map(|star| star[convolved.other() as usize].place).collect();
        let cutter = Cutter { source, goal, fit_mask: fit_mask.as_ref(), offset, flux_ratio, reach, stars };
        let gather = |chosen: &Chosen| {
            let gaussians = chosen.basis_sigmas.iter().copied().zip(chosen.basis_degrees.iter().copied());
            let basis = Basis::new(kernel_shape, &gaussians.collect::<Vec<_>>());
            (cutter.evidence(&basis, options.auto_stamp_count.unwrap_or(STAMPS)), basis)
        };
        let (mut stamps, mut basis) = gather(&chosen);
        if stamps.len() < FEW_STAMPS && options.basis_degrees.is_none() {
            chosen.basis_degrees = FEW_DEGREES[..chosen.basis_sigmas.len()].into();
            (stamps, basis) = gather(&chosen);
        }
        if stamps.is_empty() {
            return Err(no_stamps(frames, fit_mask.is_some()));
        }
        let count = stamps.len();
        let mut problem = Problem::new(region.shape(), &basis, stamps, flux_ratio);
        problem.reject_by_flux_ratio();
        let most = highest_degree(problem.kept().count(), &basis);
        let model = problem.solve(options.spatial_degree.map_or(0..=most, |degree| degree..=degree));
        let model = model.filter(|model| model.weights[(0, 0)] > 0.0 && model.weights.sum().is_finite());
        let model = model.ok_or_else(|| {
            Error::bad_input(format!("no kernel with a positive sum fits the {count} stamps"))
        })?;
        (chosen.spatial_degree, chosen.unknowns) = (model.degree, model.unknowns);
        let kept: Vec<_> = problem.kept().map(|stamp| stamp.place).collect();
        chosen.stamps_rejected = count - kept.len();
        Ok((basis, kept, model))
    })?;

    let (difference, valid, background_degree) =
        timed("apply", || apply::apply(frames, convolved, &basis, &model, options));
    chosen.background_degree = background_degree;

    Ok((difference, Fitted { chosen, stamps, fit_mask, condition: model.condition, valid }))
}

/// Sharpening would magnify noise. Between equals, smoothing the noisier image would let it bias the kernel.
fn sharper(frames: &[Frame; 2], field: &Field) -> Role {
    // The share of its width that an image gains by being a factor e less noisy, and the most that it can gain.
    const GAIN: f64 = 0.03;
    const MOST: f64 = 0.04;
    let widths = field.sigma_or_usual(Role::Target as usize) / field.sigma_or_usual(Role::Reference as usize);
    let noises = frames[1].sky.sigma / (field.flux_ratio() * frames[0].sky.sigma);
    // What cannot be told apart leaves the usual direction.
    if widths + (GAIN * noises.ln()).clamp(-MOST, MOST) < 0.99 { Role::Target } else { Role::Reference }
}

fn choose(field: &Field, (rows, columns): (usize, usize), options: &Options) -> Chosen {
    let [reference, target] = [0, 1].map(|image| field.sigma_or_usual(image));
    let (broader, matching) = (reference.max(target), (reference * reference - target * target).abs().sqrt());
    // Equal seeing needs less than its width. The rim that a kernel costs is kept small, as far as the match allows.
    let wanted = (broader / SEEING).min((broader + matching) / SEEING / 1.6);
    let affordable = (rows.min(columns) as f64 / 300.0).max(1.3).max(matching / SEEING);
    // Undersampled stars have wings and ring under resampling, so the kernel never shrinks with them by much.
    let scale = wanted.min(affordable).max(0.85);
    let side = |reach: f64| 2 * (reach * scale).round().min(150.0) as usize + 1;
    // Half of a small image keeps a residual.
    let kernel = |length: usize| side(KERNEL_REACH).min((length / 2) | 1);
    let sigmas = SIGMAS.map(|sigma| (sigma * scale * 100.0).round() / 100.0);
    Chosen {
        kernel_height: options.kernel_height.unwrap_or(kernel(rows)),
        kernel_width: options.kernel_width.unwrap_or(kernel(columns)),
        basis_sigmas: options
            .basis_sigmas
            .clone()
            .unwrap_or(sigmas[..options.degrees().len().min(sigmas.len())].into()),
        basis_degrees: options.degrees().into(),
        spatial_degree: 0,
        background_degree: 0,
        stamp_size: options.auto_stamp_size.unwrap_or(side(STAMP_REACH).min((rows.min(columns) / 2) | 1)),
        stamps_rejected: 0,
        unknowns: 0,
    }
}

fn highest_degree(stamps: usize, basis: &Basis) -> usize {
    let fits = |&degree: &usize| {
        stamps >= STAMPS_FOR_DEGREE[degree] && basis.count() * pairs(degree).count() <= MOST_UNKNOWNS
    };
    (0..STAMPS_FOR_DEGREE.len()).rfind(fits).unwrap_or(0)
}

/// Of the target from the reference. What the kernel makes of a smaller one is for the audit to see.
fn absorbable_offset(frames: &[Frame; 2], field: &Field, [height, width]: [usize; 2]) -> Result<Point> {
    let (registration, most) = (&field.registration, (height.min(width) as f64 / 4.0).max(1.0));
    match registration.offset() {
        Some(offset) if offset.length() <= most => Ok(offset),
        Some(_) => Err(Error::bad_input(format!(
            "the pair is misregistered: {}, which is more than the kernel absorbs; resample one image onto the other",
            registration.describe()
        ))),
        None if registration.is_another_field() => Err(Error::bad_input(registration.describe())),
        None => Err(Error::bad_input(format!(
            "{}{}. {WITHOUT_STARS}",
            registration.describe(),
            bad_shares(frames)
        ))),
    }
}

const WITHOUT_STARS: &str = "solver=constant fits all pixels, and needs no stars";

fn no_stamps(frames: &[Frame; 2], has_fit_mask: bool) -> Error {
    let within = if has_fit_mask { " within the fit_mask" } else { "" };
    let shares = bad_shares(frames);
    Error::bad_input(format!(
        "no source{within} is far enough from edges and bad pixels for a stamp{shares}. {WITHOUT_STARS}"
    ))
}

/// Names the likely cause when sources are lacking.
fn bad_shares(frames: &[Frame; 2]) -> String {
    let mut text = String::new();
    for (role, frame) in [Role::Reference, Role::Target].into_iter().zip(frames) {
        let ((rows, columns), found) = (frame.pixels.shape(), &frame.found);
        let percent = |count: u64| 100.0 * count as f64 / (rows as f64 * columns as f64);
        if percent(found.bad_pixel_count) >= 1.0 {
            let (bad, zeros, role) =
                (percent(found.bad_pixel_count), percent(found.zero_pixel_count), role.name());
            text +=
                &format!("; {bad:.0}% of the {role} is blank, masked, saturated or zero ({zeros:.0}% zero)");
        }
    }
    text
}
