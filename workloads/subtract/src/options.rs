//! What is fitted and what is written. The names are cuPhoton's, and so are the defaults under its two solvers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tallyho_sdk::{Error, Result, arrays::Window};

use crate::{input::Role, math::basis::pairs};

/// The host's Gram operator takes 1024 columns.
pub const MOST_UNKNOWNS: usize = 1000;
/// The spatial solver convolves with the square of this many kernels.
const MOST_LINES: usize = 64;
/// The default solver keeps every stamp in memory.
const MOST_STAMPS: usize = 5000;

/// What is not given, the default solver chooses for each pair.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    /// `constant` and `spatial-als` reproduce cuPhoton, with its defaults.
    pub solver: Solver,
    /// For the default solver: the image that is convolved; the sharper unless given.
    pub convolve: Option<Role>,
    /// The kernel's rows; odd. It follows the seeing, and is 15 for cuPhoton's solvers.
    #[schemars(range(min = 1, max = 301))]
    pub kernel_height: Option<usize>,
    /// The kernel's columns; likewise.
    #[schemars(range(min = 1, max = 301))]
    pub kernel_width: Option<usize>,
    /// The standard deviation of each Gaussian of the kernel's basis, in pixels. They follow the seeing, and are
    /// 1.5,3,6 for cuPhoton's solvers.
    #[schemars(length(min = 1, max = 64))]
    pub basis_sigmas: Option<Vec<f64>>,
    /// The degree of the polynomial that multiplies each Gaussian: 4,2,2,0, and 2,1,0 for cuPhoton's solvers.
    #[schemars(length(min = 1, max = 64), inner(range(max = 40)))]
    pub basis_degrees: Option<Vec<usize>>,
    /// The degree of the background's polynomial: what the sky calls for, and 0 for cuPhoton's solvers.
    #[schemars(range(max = 40))]
    pub background_degree: Option<usize>,
    /// Put the kernel's whole sum in its first term. A varying kernel then has one sum everywhere. The default
    /// solver always does.
    pub flux_conserve: Option<bool>,

    /// Fit only on stamps around bright sources. The default solver always does.
    pub auto_stamp_mask: Option<bool>,
    /// A stamp's side; odd. It follows the seeing, and is 31 for cuPhoton's solvers.
    #[schemars(range(min = 3, max = 1001))]
    pub auto_stamp_size: Option<usize>,
    /// The most stamps: 200, and 5 for cuPhoton's solvers.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub auto_stamp_count: Option<usize>,
    /// For cuPhoton's solvers: a peak must rise above this percentile of the image less its sky; 99.5 unless given.
    #[schemars(extend("exclusiveMinimum" = 0, "exclusiveMaximum" = 100))]
    pub auto_peak_percentile: Option<f64>,
    /// Which bits of the images' masks make a pixel bad: `auto`, and `none` for cuPhoton's solvers.
    pub mask_policy: Option<MaskPolicy>,

    /// The first row of a crop. Give all four crop options, or none.
    pub crop_y0: Option<u32>,
    /// Its first column.
    pub crop_x0: Option<u32>,
    /// Its rows.
    #[schemars(range(min = 1))]
    pub crop_height: Option<u32>,
    /// Its columns.
    #[schemars(range(min = 1))]
    pub crop_width: Option<u32>,

    /// The degree with which the kernel varies: what the stars call for, and 2 for spatial-als.
    #[schemars(range(max = 40))]
    pub spatial_degree: Option<usize>,
    /// For spatial-als: the most sweeps; 30 unless given.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub als_iterations: Option<u32>,
    /// For spatial-als: it has converged when a sweep gains less than this fraction; 1e-6 unless given.
    #[schemars(range(min = 0))]
    pub als_tolerance: Option<f64>,
    /// For spatial-als: the ridge penalty on the kernel's corrections; 1e-6 unless given.
    #[schemars(range(min = 0))]
    pub als_regularization: Option<f64>,

    /// The images that are written beside kernel.npy.
    pub planes: Vec<OutputPlane>,
    /// Their format. FITS carries the target's header.
    pub output_format: Format,
    /// Also write preview.png, a picture of the reference, the target and the residual.
    pub preview: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            solver: Solver::Adaptive,
            convolve: None,
            kernel_height: None,
            kernel_width: None,
            basis_sigmas: None,
            basis_degrees: None,
            background_degree: None,
            flux_conserve: None,
            auto_stamp_mask: None,
            auto_stamp_size: None,
            auto_stamp_count: None,
            auto_peak_percentile: None,
            mask_policy: None,
            crop_y0: None,
            crop_x0: None,
            crop_height: None,
            crop_width: None,
            spatial_degree: None,
            als_iterations: None,
            als_tolerance: None,
            als_regularization: None,
            planes: vec![OutputPlane::Residual],
            output_format: Format::Fits,
            preview: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Solver {
    Adaptive,
    Constant,
    SpatialAls,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MaskPolicy {
    Auto,
    None,
    Strict,
    HscMasklite,
    // Another name for the one before. A serde alias would be missing from the schema.
    Masklite,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputPlane {
    Residual,
    Matched,
    Background,
    FitMask,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Fits,
    Npy,
}

/// The spatial solver's options, with their defaults.
#[derive(Clone, Copy)]
pub struct Als {
    pub degree: usize,
    pub iterations: u32,
    pub tolerance: f64,
    pub regularization: f64,
}

impl Options {
    pub fn mask_policy(&self) -> MaskPolicy {
        self.mask_policy.unwrap_or(if self.solver == Solver::Adaptive {
            MaskPolicy::Auto
        } else {
            MaskPolicy::None
        })
    }

    /// Each Gaussian's sigma and degree, for cuPhoton's solvers, as are the next four.
    pub fn gaussians(&self) -> Vec<(f64, usize)> {
        let sigmas = self.basis_sigmas.as_deref().unwrap_or(&[1.5, 3.0, 6.0]);
        sigmas.iter().copied().zip(self.degrees().iter().copied()).collect()
    }

    pub fn kernel_shape(&self) -> [usize; 2] {
        [self.kernel_height, self.kernel_width].map(|side| side.unwrap_or(15))
    }

    pub fn background_degree(&self) -> usize {
        self.background_degree.unwrap_or(0)
    }

    pub fn conserves_flux(&self) -> bool {
        self.flux_conserve == Some(true)
    }

    pub fn als(&self) -> Als {
        Als {
            degree: self.spatial_degree.unwrap_or(2),
            iterations: self.als_iterations.unwrap_or(30),
            tolerance: self.als_tolerance.unwrap_or(1e-6),
            regularization: self.als_regularization.unwrap_or(1e-6),
        }
    }

    pub fn crop(&self) -> Option<Window> {
        let (row, column) = (self.crop_y0? as usize, self.crop_x0? as usize);
        Some(Window { row, column, rows: self.crop_height? as usize, columns: self.crop_width? as usize })
    }

    /// Of the default solver, the most that these options allow.
    pub fn unknowns(&self) -> usize {
        let terms: usize = self.degrees().iter().map(|&degree| pairs(degree).count()).sum();
        let kernel = match self.solver {
            Solver::Adaptive => 1 + terms * pairs(self.spatial_degree.unwrap_or(0)).count(),
            Solver::Constant => terms,
            Solver::SpatialAls => 2 * (self.lines() - 1) * pairs(self.als().degree).count() + 1,
        };
        kernel + pairs(self.background_degree()).count()
    }

    pub fn file_name(&self, plane: OutputPlane) -> String {
        let stem = match plane {
            OutputPlane::Residual => "residual",
            OutputPlane::Matched => "matched",
            OutputPlane::Background => "background",
            OutputPlane::FitMask => "fit_mask",
        };
        format!("{stem}.{}", if self.output_format == Format::Fits { "fits" } else { "npy" })
    }

    /// Refuses what the schema lets through.
    pub fn check(&self) -> Result<()> {
        self.wrong_solver().or_else(|| self.fault()).map_or(Ok(()), |fault| Err(Error::new(fault)))
    }

    fn wrong_solver(&self) -> Option<String> {
        use Solver::{Adaptive, Constant, SpatialAls};
        const CUPHOTON: (&[Solver], &str) =
            (&[Constant, SpatialAls], "solver=constant or solver=spatial-als");
        const ALS: (&[Solver], &str) = (&[SpatialAls], "solver=spatial-als");
        const VARYING: (&[Solver], &str) = (&[Adaptive, SpatialAls], "solver=adaptive or solver=spatial-als");
        let rules = [
            ("convolve", self.convolve.is_some(), (&[Adaptive][..], "solver=adaptive")),
            ("flux_conserve=false", self.flux_conserve == Some(false), CUPHOTON),
            ("auto_stamp_mask=false", self.auto_stamp_mask == Some(false), CUPHOTON),
            ("auto_peak_percentile", self.auto_peak_percentile.is_some(), CUPHOTON),
            ("spatial_degree", self.spatial_degree.is_some(), VARYING),
            ("als_iterations", self.als_iterations.is_some(), ALS),
            ("als_tolerance", self.als_tolerance.is_some(), ALS),
            ("als_regularization", self.als_regularization.is_some(), ALS),
        ];
        let broken =
            rules.into_iter().find(|(_, given, (solvers, _))| *given && !solvers.contains(&self.solver));
        broken.map(|(option, _, (_, needed))| format!("the option {option} needs {needed}"))
    }

    fn fault(&self) -> Option<String> {
        let sides = [
            ("kernel_height", self.kernel_height),
            ("kernel_width", self.kernel_width),
            ("auto_stamp_size", self.auto_stamp_size),
        ];
        let even =
            sides.iter().find_map(|(name, side)| Some((name, side.filter(|side| side.is_multiple_of(2))?)));
        let crop = [self.crop_y0, self.crop_x0, self.crop_height, self.crop_width];
        // The default solver's last Gaussian, for the stars' wings, can be left out.
        let degrees = self.degrees().len();
        let usual = if self.solver == Solver::Adaptive { degrees.clamp(3, 4) } else { 3 };
        let sigmas = self.basis_sigmas.as_ref().map_or(usual, Vec::len);
        let (unknowns, lines) = (self.unknowns(), self.lines());
        let most_lines = self.kernel_shape().into_iter().fold(MOST_LINES, usize::min);
        Some(if let Some((name, side)) = even {
            format!("the option {name} must be odd, not {side}")
        } else if let Some(sigma) = self.basis_sigmas.iter().flatten().find(|&&sigma| sigma <= 0.0) {
            format!("the option basis_sigmas must hold numbers above 0, not {sigma}")
        } else if sigmas != degrees {
            format!(
                "the options basis_sigmas and basis_degrees must be equally long, not {sigmas} and {degrees}"
            )
        } else if self.crop().is_none() && crop.iter().any(Option::is_some) {
            "a crop needs all of the options crop_y0, crop_x0, crop_height and crop_width".into()
        } else if self.solver == Solver::SpatialAls && lines > most_lines {
            format!(
                "basis_degrees gives {lines} lines, and spatial-als can use {most_lines} with this kernel size"
            )
        } else if self.solver == Solver::Adaptive && self.auto_stamp_count > Some(MOST_STAMPS) {
            format!("the option auto_stamp_count can be at most {MOST_STAMPS}, but for solver=constant")
        } else if unknowns > MOST_UNKNOWNS {
            format!("the options give {unknowns} unknowns, and at most {MOST_UNKNOWNS} can be fitted")
        } else {
            return None;
        })
    }

    pub fn degrees(&self) -> &[usize] {
        let usual: &[usize] = match (self.solver, self.basis_sigmas.as_deref()) {
            (Solver::Adaptive, Some([_, _, _])) => &[4, 2, 2],
            (Solver::Adaptive, _) => &[4, 2, 2, 0],
            _ => &[2, 1, 0],
        };
        self.basis_degrees.as_deref().unwrap_or(usual)
    }

    /// The functions of one coordinate from which the basis is made.
    fn lines(&self) -> usize {
        self.degrees().iter().map(|degree| degree + 1).sum()
    }
}
