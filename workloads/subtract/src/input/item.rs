//! One pair of a manifest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tallyho_sdk::{Error, File, Result, arrays::Selector};

use super::Role;
use crate::options::{MaskPolicy, Options, Solver};

/// An HDU is given by its number from 0 or by its name.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Item {
    /// The earlier image, or template.
    pub reference: File,
    /// The image from which it is subtracted, registered to it.
    pub target: File,
    /// The target's variance, or by its name its inverse variance, weight or error. Unless given, the default
    /// solver looks in the target's own file, and the others take 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variance: Option<File>,
    /// The same for the reference, under the default solver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_variance: Option<File>,
    /// The reference's bit mask; in the reference's own file unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_mask: Option<File>,
    /// The target's bit mask; in the target's own file unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_mask: Option<File>,
    /// 1 or true on the pixels that may be fitted, and 0 elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fit_mask: Option<File>,
    /// For spatial-als: the (y, x) of each pixel to fit, one a row. A repeat counts again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fit_positions: Option<File>,
    /// Found by its name unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_hdu: Option<Selector>,
    /// Found by its name unless given. Without it, each CCD in the file becomes an item.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_hdu: Option<Selector>,
    /// Found by its name unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variance_hdu: Option<Selector>,
    /// Found by its name unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_variance_hdu: Option<Selector>,
    /// Found by its name unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_mask_hdu: Option<Selector>,
    /// Found by its name unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_mask_hdu: Option<Selector>,
    /// Which CCD of its entry this item is. Planning sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ccd: Option<String>,
}

/// The fields that concern one of the two images.
pub struct Fields<'a> {
    pub image: &'a File,
    pub hdu: Option<&'a Selector>,
    pub variance: Plane<'a>,
    pub mask: Plane<'a>,
    pub both_images: [&'a File; 2],
    /// Whether the item is one of several that were made of an entry.
    pub is_ccd: bool,
}

/// The two fields that name a further plane of an image.
pub struct Plane<'a> {
    pub name: &'static str,
    pub file: Option<&'a File>,
    pub hdu: Option<&'a Selector>,
}

impl Item {
    /// Refuses fields that contradict each other or the options.
    pub fn check(&self, options: &Options) -> Result<()> {
        let is_adaptive = options.solver == Solver::Adaptive;
        let by_stamps = !is_adaptive && options.auto_stamp_mask == Some(true);
        let regions = [self.fit_mask.is_some(), self.fit_positions.is_some(), by_stamps];
        let has_mask = self.reference_mask.is_some() || self.target_mask.is_some();
        let has_mask_hdu = self.reference_mask_hdu.is_some() || self.target_mask_hdu.is_some();
        let has_reference_variance =
            self.reference_variance.is_some() || self.reference_variance_hdu.is_some();
        Err(Error::new(if !is_adaptive && self.variance_hdu.is_some() && self.variance.is_none() {
            "variance_hdu needs variance, the file that it is in"
        } else if !is_adaptive && has_reference_variance {
            "reference_variance needs the option solver=adaptive"
        } else if regions.iter().filter(|&&given| given).count() > 1 {
            "only one of fit_mask, fit_positions and the option auto_stamp_mask can choose the fitted pixels"
        } else if self.fit_positions.is_some() && options.solver != Solver::SpatialAls {
            "fit_positions needs the option solver=spatial-als"
        } else if (has_mask || has_mask_hdu) && options.mask_policy() == MaskPolicy::None {
            "a bit mask needs the option mask_policy=strict or mask_policy=hsc-masklite"
        } else {
            return Ok(());
        }))
    }

    pub(super) fn fields(&self, role: Role) -> Fields<'_> {
        fn plane<'a>(name: &'static str, file: &'a Option<File>, hdu: &'a Option<Selector>) -> Plane<'a> {
            Plane { name, file: file.as_ref(), hdu: hdu.as_ref() }
        }
        let (image, hdu, variance, mask) = match role {
            Role::Reference => (
                &self.reference,
                &self.reference_hdu,
                plane("reference_variance", &self.reference_variance, &self.reference_variance_hdu),
                plane("reference_mask", &self.reference_mask, &self.reference_mask_hdu),
            ),
            Role::Target => (
                &self.target,
                &self.target_hdu,
                plane("variance", &self.variance, &self.variance_hdu),
                plane("target_mask", &self.target_mask, &self.target_mask_hdu),
            ),
        };
        let (both_images, is_ccd) = ([&self.reference, &self.target], self.ccd.is_some());
        Fields { image, hdu: hdu.as_ref(), variance, mask, both_images, is_ccd }
    }
}
