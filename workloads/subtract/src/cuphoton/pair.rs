//! A pair's images in buffers, cropped and masked, with the pixels that may be fitted.

use tallyho_sdk::{
    Error, File, Result,
    arrays::Element,
    compute::{Buffer, Formula},
};

use crate::{
    engine::Operands,
    input::{Exposure, Item, Region},
    options::Options,
};

pub struct Pair {
    pub reference: Buffer,
    pub target: Buffer,
    pub variance: Option<Buffer>,
    /// How often each pixel counts in the fit; once unless given.
    pub selection: Option<Buffer>,
    /// Set when the selection was a list.
    pub positions: Option<Positions>,
}

pub struct Positions {
    pub rows: u64,
    pub distinct: u64,
}

impl Pair {
    pub fn load(item: &Item, exposures: &[Exposure; 2], region: &Region, options: &Options) -> Result<Self> {
        let [reference, target] = exposures;
        region.check_kernel(options.kernel_shape())?;
        let noise = if target.has_given_noise() { target.noise()? } else { None };
        let mut pair = Self {
            variance: noise.map(|plane| region.variance(&plane)).transpose()?,
            reference: region.pixels(&reference.image)?,
            target: region.pixels(&target.image)?,
            selection: item.fit_mask.as_ref().map(|file| region.fit_mask(file)).transpose()?,
            positions: None,
        };
        if let Some(file) = &item.fit_positions {
            pair.select_positions(file, options)?;
        }
        if let Some((_, bad)) = region.bad_pixels(reference, options.mask_policy())? {
            blank(&bad, [&pair.reference]);
        }
        if let Some((_, bad)) = region.bad_pixels(target, options.mask_policy())? {
            blank(&bad, [&pair.target].into_iter().chain(&pair.variance));
        }
        Ok(pair)
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.target.shape()
    }

    pub fn operands(&self) -> Operands<'_> {
        Operands {
            source: &self.reference,
            goal: &self.target,
            variance: self.variance.as_ref(),
            selection: self.selection.as_ref(),
        }
    }

    fn select_positions(&mut self, file: &File, options: &Options) -> Result<()> {
        let refuse = |cause: String| Err(Error::bad_input(format!("the fit_positions in {file} {cause}")));
        let array = file.array()?;
        if !matches!(array.shape(), &[rows, 2] if rows > 0) || array.element() == Element::Boolean {
            return refuse(format!(
                "must be rows of two integers, not {:?} of {:?}",
                array.shape(),
                array.element()
            ));
        }
        let ((rows, columns), [kernel_height, kernel_width]) = (self.shape(), options.kernel_shape());
        let inside = |value: f64, length: usize, side: usize| {
            value.fract() == 0.0 && ((side / 2) as f64..(length - side / 2) as f64).contains(&value)
        };
        let mut positions = Vec::new();
        for (row, &[y, x]) in array.read::<f64>()?.as_chunks().0.iter().enumerate() {
            if !inside(y, rows, kernel_height) || !inside(x, columns, kernel_width) {
                return refuse(format!(
                    "have ({y}, {x}) in row {row}, which is no pixel with the whole kernel inside the image"
                ));
            }
            positions.push((y as usize, x as usize));
        }
        positions.sort_unstable();
        let mut selection = Buffer::zeros(rows, columns);
        for in_row in positions.chunk_by(|a, b| a.0 == b.0) {
            let mut repeats = vec![0.0; columns];
            in_row.iter().for_each(|&(_, x)| repeats[x] += 1.0);
            selection.write_rows(in_row[0].0, &repeats);
        }
        let distinct = positions.chunk_by(PartialEq::eq).count() as u64;
        (self.selection, self.positions) =
            (Some(selection), Some(Positions { rows: positions.len() as u64, distinct }));
        Ok(())
    }
}

/// Makes each image missing where `bad` is.
fn blank<'a>(bad: &Buffer, images: impl IntoIterator<Item = &'a Buffer>) {
    for image in images {
        let mut formula = Formula::new(image.shape());
        let (values, bad) = (formula.read(image), formula.read(bad));
        let kept = formula.where_present(values, [bad]);
        formula.store(kept, image);
    }
}
