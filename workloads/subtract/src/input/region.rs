//! The part of the images that is used, and loading that part of each plane.

use tallyho_sdk::{
    Error, File, Result,
    arrays::{Array, Header, Window},
    compute::{Buffer, Formula},
};

use super::{Exposure, Image, Kind};
use crate::options::{MaskPolicy, Options};

/// The mask planes that `hsc-masklite` takes for bad. A mask's header has their bit numbers.
const MASKLITE: [&str; 9] =
    ["BAD", "SAT", "INTRP", "CR", "EDGE", "SUSPECT", "NO_DATA", "CROSSTALK", "UNMASKEDNAN"];

pub struct Region {
    /// The target's rows and columns.
    whole: [usize; 2],
    crop: Option<Window>,
}

impl Region {
    pub fn new([reference, target]: &[Exposure; 2], options: &Options) -> Result<Self> {
        let whole = target.image.array.shape();
        let region = Self { whole: [whole[0], whole[1]], crop: options.crop() };
        let ([height, width], (rows, columns)) = (region.whole, region.shape());
        let (top, left) = region.crop.map_or((0, 0), |crop| (crop.row, crop.column));
        if rows > height.saturating_sub(top) || columns > width.saturating_sub(left) {
            return Err(Error::bad_input(format!(
                "a crop of {rows}×{columns} from row {top}, column {left} does not fit images of {height}×{width}"
            )));
        }
        region.expect("reference", &reference.image.array)?;
        Ok(region)
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.crop.map_or(self.whole.into(), |crop| (crop.rows, crop.columns))
    }

    pub fn check_kernel(&self, [height, width]: [usize; 2]) -> Result<()> {
        let (rows, columns) = self.shape();
        if height > rows || width > columns {
            let message = format!("the {height}×{width} kernel is larger than the {rows}×{columns} image");
            return Err(Error::bad_input(message));
        }
        Ok(())
    }

    /// The image's cards, with its coordinates moved to the crop.
    pub fn header(&self, image: &Image) -> Header {
        let (top, left) = self.crop.map_or((0, 0), |crop| (crop.row, crop.column));
        image.header.cropped(top, left)
    }

    pub fn pixels(&self, image: &Image) -> Result<Buffer> {
        image.array.load(self.crop)
    }

    /// A variance, however the plane states it.
    pub fn variance(&self, plane: &Image) -> Result<Buffer> {
        self.expect("variance", &plane.array)?;
        let variance = plane.array.load(self.crop)?;
        if let Kind::Noise(noise) = plane.kind {
            noise.make_variance(&variance);
        }
        Ok(variance)
    }

    /// The mask that the policy calls for, and a buffer that is missing on its bad pixels.
    pub fn bad_pixels(&self, exposure: &Exposure, policy: MaskPolicy) -> Result<Option<(Image, Buffer)>> {
        let role = exposure.role.name();
        let mask = match policy {
            MaskPolicy::None => return Ok(None),
            _ => exposure.mask()?,
        };
        let Some(mask) = mask else {
            return match policy {
                MaskPolicy::Auto => Ok(None),
                _ => Err(Error::bad_input(format!(
                    "mask_policy needs a mask for the {role}, but its file has no image named MASK; \
                     give {role}_mask or {role}_mask_hdu"
                ))),
            };
        };
        self.expect(&format!("{role}'s mask"), &mask.array)?;
        let bit =
            |name: &str| mask.header.number(&format!("MP_{name}")).filter(|bit| (0.0..64.0).contains(bit));
        let lacking: Vec<String> =
            MASKLITE.iter().filter(|name| bit(name).is_none()).map(|name| format!("MP_{name}")).collect();
        let named = MASKLITE.into_iter().filter_map(bit).fold(0, |bits, bit| bits | 1 << bit as u32);
        let bits = match policy {
            MaskPolicy::Strict => u64::MAX,
            // Masks that name their bits also mark what is merely a source.
            MaskPolicy::Auto if named != 0 => named,
            // In this telescope's masks the lowest bit sums up the others, most of which are only remarks.
            MaskPolicy::Auto if mask.header.text("TELESCOP").as_deref() == Some("JWST") => 1,
            MaskPolicy::Auto => u64::MAX,
            _ if lacking.is_empty() => named,
            _ => {
                let lacking = lacking.join(", ");
                return Err(Error::bad_input(format!(
                    "hsc-masklite needs the bit numbers {lacking} in the header of the {role}'s mask"
                )));
            }
        };
        let bad = mask.array.load_mask(bits, self.crop)?;
        Ok(Some((mask, bad)))
    }

    /// It may have the shape of the crop, or of the whole image.
    pub fn fit_mask(&self, file: &File) -> Result<Buffer> {
        let array = file.image(None)?;
        let crop = if array.shape() == <[usize; 2]>::from(self.shape()) {
            None
        } else {
            self.expect("fit_mask", &array).map(|()| self.crop)?
        };
        let mask = array.load(crop)?;
        let mut formula = Formula::new(mask.shape());
        let values = formula.read(&mask);
        let flags = [0.0, 1.0].map(|flag| formula.within(values, flag, flag));
        let [zeros, ones] = formula.moments(flags);
        match mask.shape().0 as u64 * mask.shape().1 as u64 - zeros.count - ones.count {
            0 => Ok(mask),
            others => Err(Error::bad_input(format!(
                "the fit_mask {file} has {others} values that are neither 0 nor 1"
            ))),
        }
    }

    fn expect(&self, what: &str, array: &Array) -> Result<()> {
        let ([height, width], shape) = (self.whole, array.shape());
        if shape == self.whole {
            return Ok(());
        }
        Err(Error::bad_input(format!(
            "the {what} is {}×{}, but the target is {height}×{width}",
            shape[0], shape[1]
        )))
    }
}
