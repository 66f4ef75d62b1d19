//! An input file: which arrays it must hold, and reading some of its stamps.

use std::ops::Range;

use tallyho_sdk::{
    Error, File, Result,
    arrays::{Array, Element},
};

use crate::{
    model::{Geometry, PARAMETERS},
    stamp::{Raw, Stamp},
};

/// Three planes of 128². A chunk of such stamps still fits a validator's default memory.
const VALUE_LIMIT: u64 = 3 * 128 * 128;

pub struct Input {
    pub geometry: Geometry,
    pub images: Array,
    ids: Array,
    initial: Option<Array>,
    mask: Option<Broadcast>,
    variance: Option<Broadcast>,
}

pub struct Candidate {
    pub id: String,
    /// Or why it cannot be fitted.
    pub stamp: Result<Stamp, &'static str>,
}

impl Input {
    pub fn open(file: &File) -> Result<Self> {
        let (images, ids) = (file.part("images")?, file.part("candidate_id")?);
        let names: Vec<_> = file.parts()?.into_iter().map(|part| part.name).collect();
        // By name, so that a member that is no array is an error and not merely absent.
        let optional =
            |name: &str| names.iter().any(|known| known == name).then(|| file.part(name)).transpose();
        let misshapen = |name: &str, array: &Array, wanted: &str| {
            Error::bad_input(format!(
                "{file}: {name} has the shape {:?}, and must have {wanted}",
                array.shape()
            ))
        };

        let (count, geometry) = match *images.shape() {
            [count, height, width] => (count, Geometry { planes: 1, height, width }),
            [count, planes @ 3, height, width] => (count, Geometry { planes, height, width }),
            _ => {
                return Err(misshapen(
                    "images",
                    &images,
                    "[stamps, rows, columns] or [stamps, 3, rows, columns]",
                ));
            }
        };
        let values =
            images.shape()[1..].iter().fold(1_u64, |values, &side| values.saturating_mul(side as u64));
        if !(1..=VALUE_LIMIT).contains(&values) {
            return Err(misshapen("images", &images, &format!("1 to {VALUE_LIMIT} values for each stamp")));
        }
        if ids.shape() != [count] {
            return Err(misshapen("candidate_id", &ids, &format!("[{count}]")));
        }
        let initial = optional("initial")?;
        if let Some(initial) = initial.as_ref().filter(|initial| initial.shape() != [count, PARAMETERS]) {
            return Err(misshapen("initial", initial, &format!("[{count}, {PARAMETERS}]")));
        }
        let broadcast = |name: &str| {
            let Some(array) = optional(name)? else { return Ok(None) };
            let wanted = format!("that of images, {:?}, or that of one stamp", images.shape());
            let each = has_stamp_axis(array.shape(), images.shape())
                .ok_or_else(|| misshapen(name, &array, &wanted))?;
            Ok::<_, Error>(Some(Broadcast { array, each }))
        };
        let (mask, variance) = (broadcast("mask")?, broadcast("variance")?);
        Ok(Self { geometry, images, ids, initial, mask, variance })
    }

    pub fn count(&self) -> usize {
        self.ids.shape()[0]
    }

    pub fn has_variance(&self) -> bool {
        self.variance.is_some()
    }

    /// Has the host go through the numbers once. Only a whole array can be held against its checksum.
    pub fn verify(&self) -> Result<()> {
        let broadcasts = self.mask.iter().chain(&self.variance).map(|broadcast| &broadcast.array);
        let ids = Some(&self.ids).filter(|ids| ids.element() != Element::Text);
        let mut arrays = [&self.images].into_iter().chain(&self.initial).chain(broadcasts).chain(ids);
        arrays.try_for_each(|array| array.statistics().map(drop))
    }

    pub fn candidates(&self, rows: Range<usize>) -> Result<Vec<Candidate>> {
        let values = self.geometry.values();
        let data = self.images.read_rows::<f64>(rows.clone())?;
        let initial = self.initial.as_ref().map(|array| array.read_rows::<f64>(rows.clone())).transpose()?;
        let read =
            |broadcast: &Option<Broadcast>| broadcast.as_ref().map(|b| b.read(rows.clone())).transpose();
        let (mask, variance) = (read(&self.mask)?, read(&self.variance)?);
        let candidate = |(index, (id, data))| {
            let [mask, variance] =
                [&mask, &variance].map(|read| read.as_ref().map(|read| read.of(index, values)));
            let initial = initial.as_ref().map(|initial| &initial.as_chunks().0[index]);
            let raw = Raw { data, mask: mask.as_deref(), variance: variance.as_deref(), initial };
            Candidate { id, stamp: Stamp::new(self.geometry, raw) }
        };
        let ids = self.ids.read_rows::<String>(rows.clone())?;
        Ok(ids.into_iter().zip(data.chunks(values)).enumerate().map(candidate).collect())
    }
}

/// A mask or variance, which may be shared by all stamps, all planes or all pixels.
struct Broadcast {
    array: Array,
    /// Whether each stamp has its own.
    each: bool,
}

/// Whether an array of this shape differs from stamp to stamp, or `None` if it does not suit `images`.
fn has_stamp_axis(shape: &[usize], images: &[usize]) -> Option<bool> {
    let plane = &images[images.len() - 2..];
    match shape {
        [] => Some(false),
        // With three stamps of three planes, [3, rows, columns] is taken to be one for each stamp.
        [count, rest @ ..] if *count == images[0] && (rest == &images[1..] || rest == plane) => Some(true),
        [1, rest @ ..] if rest == &images[1..] => Some(false),
        _ => (shape == plane || shape == &images[1..]).then_some(false),
    }
}

impl Broadcast {
    fn read(&self, rows: Range<usize>) -> Result<Blocks> {
        let (count, values) =
            if self.each { (rows.len(), self.array.read_rows(rows)?) } else { (1, self.array.read()?) };
        Ok(Blocks { count, values })
    }
}

/// One block of values for each stamp of a chunk, or one for all.
struct Blocks {
    count: usize,
    values: Vec<f64>,
}

impl Blocks {
    /// This stamp's block, repeated to give `length` values.
    fn of(&self, stamp: usize, length: usize) -> Vec<f64> {
        let size = self.values.len() / self.count;
        self.values[stamp % self.count * size..][..size].repeat(length / size)
    }
}
