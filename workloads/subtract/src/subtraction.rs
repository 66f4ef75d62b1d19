//! What every solver gives.

use tallyho_sdk::compute::Buffer;

use crate::{input::Role, math::Patch, options::OutputPlane};

/// One image, convolved, has been taken from the other, the goal.
pub struct Difference {
    /// Target minus reference, in the target's units and at the goal's resolution. NaN where it is not valid.
    pub residual: Buffer,
    pub convolved: Role,
    /// It leads to the target's units, as does the goal's factor.
    pub kernel: Kernel,
    pub goal_factor: f64,
    pub planes: Planes,
}

/// The images that the options ask for beside the residual.
pub type Planes = Vec<(OutputPlane, Buffer)>;

/// A kernel that varies over the image.
pub struct Kernel {
    pub degree: usize,
    /// One for each of [`Surface::monomials`](crate::math::Surface::monomials).
    pub terms: Vec<Patch>,
}

impl Difference {
    pub fn central_kernel(&self) -> Patch {
        self.kernel.terms[0].clone()
    }

    /// What each image was multiplied by, the reference first.
    pub fn factors(&self) -> [f64; 2] {
        let mut factors = [self.goal_factor; 2];
        factors[self.convolved as usize] = self.kernel.terms[0].sum();
        factors
    }
}
