//! One image made ready: its bad pixels, its sky, its noise and its sources.

mod defects;
mod noise;
mod sky;

pub use defects::presence;
pub use noise::measure_gain;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sky::{Sky, background};
use tallyho_sdk::{
    Result,
    compute::{Buffer, Formula, Peak, Plane},
    timed,
};

use crate::{
    input::{Exposure, Image, Kind, Noise, Region},
    math::{Patch, Point, Surface},
    options::Options,
    stars::{self, Source},
};

pub struct Frame {
    /// Small defects are filled from their neighbours. The other bad pixels, the holes, are missing.
    pub pixels: Buffer,
    pub has_holes: bool,
    pub filled_pixel_count: u64,
    /// 1 on every bad pixel, and 0 elsewhere.
    pub bad: Buffer<u8>,
    /// It is positive everywhere.
    pub variance: Buffer,
    pub sky: Sky,
    /// How the sky's level varies, roughly.
    pub background: Surface,
    /// Whatever stands out from the sky, brightest first.
    pub peaks: Vec<Peak>,
    /// The brightest of those, measured.
    pub sources: Vec<Source>,
    /// The variance that was added for each unit of a source's light, where nothing told how much is right.
    guessed_photons: Option<f64>,
    pub found: Found,
}

/// What was found in one image of a pair.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    /// The HDU with the pixels.
    pub hdu: u32,
    /// The HDU that stated the noise. Null when the noise was measured.
    pub variance_hdu: Option<u32>,
    /// What that variance was multiplied by, because the sky's noise was of another order.
    pub variance_scale: f64,
    pub mask_hdu: Option<u32>,
    /// Electrons for each unit of light. Null when the variance plane has the sources' noise, or they have none.
    pub gain: Option<f64>,
    /// Whether it was measured on the stars, for lack of a card.
    pub gain_is_measured: bool,
    /// Pixels from here up are bad: just below the `SATURATE` card, or below the flat tops of stars.
    pub saturation: Option<f64>,
    pub sky: f64,
    pub sky_sigma: f64,
    /// Of the Gaussian that fits the stars best, in pixels. Null without stars.
    pub fwhm: Option<f64>,
    /// All that are blank, masked, without a variance, saturated, or among exact zeros.
    pub bad_pixel_count: u64,
    pub saturated_pixel_count: u64,
    pub zero_pixel_count: u64,
}

impl Frame {
    /// Also gives how many pixels have a variance of 0 or less.
    pub fn load(exposure: &Exposure, region: &Region, options: &Options) -> Result<(Self, u64)> {
        let (image, plane) = (&exposure.image, exposure.noise()?);
        let mut found = Found { hdu: image.array.part(), variance_scale: 1.0, ..Found::default() };
        found.variance_hdu = plane.as_ref().map(|plane| plane.array.part());
        let (pixels, stated, sky, background, mut defects) = timed("load", || -> Result<_> {
            let pixels = region.pixels(image)?;
            let stated = plane.as_ref().map(|plane| region.variance(plane)).transpose()?;
            let (mask, masked) = region.bad_pixels(exposure, options.mask_policy())?.unzip();
            found.mask_hdu = mask.map(|mask| mask.array.part());
            let mut defects = defects::Defects::find(&pixels, stated.as_ref(), masked);
            let sky = Sky::of(&pixels);
            let background = background(&pixels, sky.sigma, 20_000, 0..=3);
            defects.fill(&pixels, &background, sky);
            Ok((pixels, stated, sky, background, defects))
        })?;
        if let Some(stated) = &stated
            && plane.is_some_and(|plane| !matches!(plane.kind, Kind::Noise(_)))
        {
            let (measured, typical) = (sky.sigma * sky.sigma, noise::typical(stated));
            Noise::explaining(measured, typical, exposure.likely_noise()).make_variance(stated);
        }
        let (peaks, sources) = timed("stars", || {
            let peaks = stars::find_peaks(&pixels, sky);
            found.saturation = defects.saturate(&pixels, card(image, SATURATION_CARDS), &peaks, sky);
            let sources = stars::measure_brightest(&pixels, &peaks, sky);
            (peaks, sources)
        });
        (found.sky, found.sky_sigma) = (sky.level, sky.sigma);
        (found.bad_pixel_count, found.saturated_pixel_count, found.zero_pixel_count) =
            (defects.count, defects.saturated, defects.zeros);
        let mut frame = Self {
            has_holes: defects.count > defects.filled,
            filled_pixel_count: defects.filled,
            bad: defects.map,
            variance: stated.unwrap_or_else(|| Buffer::zeros(pixels.shape().0, pixels.shape().1)),
            pixels,
            sky,
            background,
            peaks,
            sources,
            guessed_photons: None,
            found,
        };
        timed("load", || frame.complete_variance(card(image, GAIN_CARDS)));
        Ok((frame, defects.nonpositive))
    }

    /// A cut-out less the sky, whose slope may matter even there.
    pub fn light_around(&self, place: (usize, usize), reach: (usize, usize)) -> Patch {
        let sky = |x: f64, y: f64| self.background.at(Point::of_pixel(place) + Point { x, y });
        let (level, rightwards, downwards) =
            (sky(0.0, 0.0), sky(0.5, 0.0) - sky(-0.5, 0.0), sky(0.0, 0.5) - sky(0.0, -0.5));
        let patch = Patch { reach, values: self.pixels.read_around(place, reach) };
        let mut values = Vec::with_capacity(patch.values.len());
        patch
            .pixels()
            .for_each(|(at, value)| values.push(value - level - at.x * rightwards - at.y * downwards));
        Patch { reach, values }
    }

    /// The light in the pixels that were filled, and 0 in all others.
    pub fn filled_light(&self) -> Buffer {
        let mut formula = Formula::new(self.pixels.shape());
        let (light, bad) = (self.light(&mut formula), formula.read(&self.bad));
        let filled = formula.sum([(1.0, [light, bad])]);
        formula.to_buffer(filled)
    }

    /// What is above the sky, and 0 elsewhere.
    fn light<'a>(&'a self, formula: &mut Formula<'a>) -> Plane {
        let (values, sky) = (formula.read(&self.pixels), self.background.plane(formula));
        let excess = formula.sum([(1.0, [values]), (-1.0, [sky])]);
        let excess = formula.within(excess, 0.0, f64::MAX);
        formula.fill(excess, 0.0)
    }
}

const GAIN_CARDS: &[&str] = &["EFFGAIN", "EGAIN", "GAIN", "CCDGAIN"];
const SATURATION_CARDS: &[&str] = &["SATURATE", "SATLEVEL", "SATURATION"];

fn card(image: &Image, keywords: &[&str]) -> Option<f64> {
    keywords.iter().filter_map(|keyword| image.header.number(keyword)).find(|value| *value > 0.0)
}
