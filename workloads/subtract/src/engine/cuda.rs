//! The engine on a GPU: it sizes and launches the kernels of `kernels.cu`.

use std::ops::Range;

use tallyho_sdk::compute::{Buffer, Gram, Launch};

use super::{Column, Engine, Filters, Operands, Residual, Source, Spread, Stamp, Sums, Term};
use crate::math::{
    Patch,
    basis::{Polynomials, padded},
};

const THREADS: usize = 256;
const TILE_WIDTH: usize = 64;
const TILE_HEIGHT: usize = 16;
/// What every GPU gives a block without being asked, in float64 values.
const SHARED_VALUES: usize = 48 << 7;
/// The most values in a band's planes: 512 MiB.
const BAND_VALUES: usize = 64 << 20;
/// Blocks that share a reduction. It is not taken from the device, so that sums repeat on any GPU.
const REDUCING_BLOCKS: usize = 512;

pub struct Cuda<'a> {
    images: Images<'a>,
    convolution: Convolution,
    /// A row for each plane of a band: the convolutions, then the sums.
    planes: Option<Buffer>,
    /// The rows whose convolutions `planes` holds. An image of one band is convolved only once.
    convolved: Range<usize>,
}

impl<'a> Cuda<'a> {
    pub fn new(operands: Operands<'a>, filters: &Filters, polynomials: &Polynomials) -> Self {
        let images =
            Images { operands, powers_x: table(&polynomials.along_x), powers_y: table(&polynomials.along_y) };
        Self { images, convolution: Convolution::new(filters), planes: None, convolved: 0..0 }
    }

    /// Makes each band's planes in turn, and hands them to `finish`.
    fn for_each_band(&mut self, sums: &Sums, mut finish: impl FnMut(&Images, &Buffer, &Range<usize>)) {
        let (height, width) = self.images.operands.shape();
        let count = self.convolution.count + sums.0.len();
        if self.planes.as_ref().is_none_or(|planes| planes.shape().0 < count) {
            let rows = (BAND_VALUES / count / width).clamp(1, height);
            (self.planes, self.convolved) = (Some(Buffer::zeros(count, rows * width)), 0..0);
        }
        let combination = Combination::new(sums, self.convolution.count);
        let planes = self.planes.as_mut().expect("they were just made");
        let rows = planes.shape().1 / width;
        for band in (0..height).step_by(rows).map(|top| top..height.min(top + rows)) {
            if self.convolved != band {
                self.convolution.launch(self.images.operands.source, &band, planes);
                self.convolved = band.clone();
            }
            if let Some(combination) = &combination {
                combination.launch(&self.images, &band, planes);
            }
            finish(&self.images, planes, &band);
        }
    }
}

impl Engine for Cuda<'_> {
    fn gram(&mut self, sums: &Sums, columns: &[Column]) -> Gram {
        let (height, width) = self.images.operands.shape();
        let side = columns.len().div_ceil(4);
        let mut described: Vec<_> =
            columns.iter().map(|&c| describe(c, Source::One, self.convolution.count)).collect();
        described.resize(4 * side, describe(Source::One.into(), Source::One, 0));
        let described = table(&described);

        let squares = side * (side + 1) / 2;
        let lanes = 1 << (THREADS / squares).clamp(1, 32).ilog2();
        let tile = (SHARED_VALUES / (4 * side) - 1).min(THREADS);
        // Enough tiles for each block to repay its share of the final sum, and at most 32 MiB of those shares.
        let most = ((4 << 20) / (16 * squares * lanes)).clamp(1, REDUCING_BLOCKS);
        let blocks = (height.saturating_mul(width) / (8 * tile)).clamp(1, most);
        let (mut partials, mut counts) =
            (Buffer::zeros(16 * squares, blocks * lanes), Buffer::zeros(1, blocks * THREADS));
        self.for_each_band(sums, |images, planes, band| {
            let launch = grid("accumulate_gram", blocks, (squares * lanes).div_ceil(THREADS));
            let launch = launch.shared_bytes((4 * side * (tile | 1) * 8) as u32).input(planes);
            let launch = images.weights(images.band(launch, band)).input(&described);
            integers(launch, [side, tile, lanes]).output(&mut partials).output(&mut counts).start();
        });

        let (totals, count) = (add_rows(&partials), columns.len());
        let entry = |i: usize, j: usize| totals[(i / 4 * (i / 4 + 1) / 2 + j / 4) * 16 + i % 4 * 4 + j % 4];
        let sums = (0..count).flat_map(|i| (0..count).map(move |j| entry(i.max(j), i.min(j)))).collect();
        Gram { sums, count: add_rows(&counts)[0] as u64 }
    }

    fn residual(&mut self, sums: &Sums, residual: Source) -> Residual {
        let (height, width) = self.images.operands.shape();
        let image = self.image(sums, residual);
        let pixels = height as u64 * width as u64;
        let blocks = (pixels / (16 * THREADS as u64)).clamp(1, REDUCING_BLOCKS as u64) as usize;
        let measure = |[valid, fitted]: [f64; 2]| {
            let mut partials = Buffer::zeros(7, blocks * THREADS);
            let launch = self.images.weights(grid("sum_residual", blocks, 1).input(&image).value(pixels));
            launch.value(valid).value(fitted).output(&mut partials).start();
            add_rows(&partials)
        };
        // Squares are summed about the mean of a first pass, so a large mean costs no digits.
        let first = measure([0.0; 2]);
        let means = [first[1] / first[0], first[4] / first[3]];
        let second = measure(means);
        let spread = |sums: &[f64], mean| Spread { count: sums[0] as u64, mean, variance: sums[2] / sums[0] };
        Residual {
            image,
            valid: spread(&second, means[0]),
            fitted: spread(&second[3..], means[1]),
            chi2: second[6],
        }
    }

    fn image(&mut self, sums: &Sums, sum: Source) -> Buffer {
        let (height, width) = self.images.operands.shape();
        let (mut image, plane) = (Buffer::zeros(height, width), number(sum, self.convolution.count));
        self.for_each_band(sums, |images, planes, band| {
            let launch = grid("write_residual", (band.len() * width).div_ceil(THREADS), 1).input(planes);
            images.weights(images.band(launch, band)).value(plane).output(&mut image).start();
        });
        image
    }
}

/// Convolves as many stamps at once as fit a band, as one tall image.
pub fn stamp_grams(stamps: &[Stamp], filters: &Filters) -> Vec<Gram> {
    let Some([rows, columns]) = stamps.first().map(|stamp| stamp.source.shape()) else { return Vec::new() };
    let convolution = Convolution::new(filters);
    let (count, pixels, side) = (convolution.count, rows * columns, convolution.count + 2);
    let mut all = Vec::new();
    for stamps in stamps.chunks((BAND_VALUES / count / pixels).max(1)) {
        let stack = |patch: fn(&Stamp) -> &Patch| {
            let values: Vec<f64> = stamps.iter().flat_map(|stamp| &patch(stamp).values).copied().collect();
            Buffer::from_slice(stamps.len() * rows, columns, &values)
        };
        let (source, goal, weights) = (stack(|s| &s.source), stack(|s| &s.goal), stack(|s| &s.weight));
        let mut planes = Buffer::zeros(count, stamps.len() * pixels);
        convolution.launch(&source, &(0..stamps.len() * rows), &mut planes);
        let mut grams = Buffer::<f64>::zeros(stamps.len(), side * side + 1);
        let launch = grid("stamp_grams", stamps.len(), 1).input(&planes).input(&goal).input(&weights);
        integers(launch, [count, pixels, stamps.len() * pixels]).output(&mut grams).start();
        let gram = |row: &[f64]| Gram { sums: row[..side * side].to_vec(), count: row[side * side] as u64 };
        all.extend(grams.to_vec().chunks(side * side + 1).map(gram));
    }
    all
}

/// The arguments that several kernels share.
struct Images<'a> {
    operands: Operands<'a>,
    powers_x: Buffer,
    powers_y: Buffer,
}

impl Images<'_> {
    /// `BAND_PARAMETERS`.
    fn band<'l>(&'l self, launch: Launch<'l>, band: &Range<usize>) -> Launch<'l> {
        let (height, width) = self.operands.shape();
        let launch = launch.input(self.operands.goal).input(&self.powers_x).input(&self.powers_y);
        integers(launch, [height, width, band.start, band.len()])
    }

    /// `WEIGHT_PARAMETERS`. The goal stands in for an image that is absent, and is not read.
    fn weights<'l>(&'l self, launch: Launch<'l>) -> Launch<'l> {
        [self.operands.variance, self.operands.selection].into_iter().fold(launch, |launch, image| {
            launch.input(image.unwrap_or(self.operands.goal)).value(i32::from(image.is_some()))
        })
    }
}

struct Convolution {
    along_y: Buffer,
    along_x: Buffer,
    starts: Buffer<i32>,
    products: Buffer<i32>,
    count: usize,
}

impl Convolution {
    fn new(filters: &Filters) -> Self {
        let [height, width] = filters.shape();
        let flipped = |all: &[Vec<f64>], length: usize| {
            table(
                &all.iter()
                    .map(|taps| padded(taps, length).into_iter().rev().collect())
                    .collect::<Vec<Vec<f64>>>(),
            )
        };
        let (mut starts, mut products) = (vec![0], Vec::new());
        for filter in 0..filters.along_y.len() {
            let sharing = filters.products.iter().enumerate().filter(|(_, product)| product.0 == filter);
            products.extend(sharing.map(|(plane, product)| [product.1 as i32, plane as i32]));
            starts.push(products.len() as i32);
        }
        Self {
            along_y: flipped(&filters.along_y, height),
            along_x: flipped(&filters.along_x, width),
            starts: table(&[starts]),
            products: table(&products),
            count: products.len(),
        }
    }

    fn launch(&self, source: &Buffer, band: &Range<usize>, planes: &mut Buffer) {
        let (height, width) = source.shape();
        let ((filters, kernel_height), (_, kernel_width)) = (self.along_y.shape(), self.along_x.shape());
        let launch = grid("convolve_basis", width.div_ceil(TILE_WIDTH), band.len().div_ceil(TILE_HEIGHT));
        let launch = launch.shared_bytes((TILE_HEIGHT * (TILE_WIDTH + kernel_width - 1) * 8) as u32);
        let launch = integers(launch.input(source), [height, width, band.start, band.len()]);
        let launch = integers(launch.input(&self.along_y), [filters, kernel_height]);
        let launch = integers(launch.input(&self.along_x), [kernel_width]);
        launch.input(&self.starts).input(&self.products).output(planes).start();
    }
}

struct Combination {
    first: usize,
    starts: Buffer<i32>,
    terms: Buffer<i32>,
    coefficients: Buffer,
}

impl Combination {
    fn new(sums: &Sums, convolutions: usize) -> Option<Self> {
        let (mut starts, mut terms, mut coefficients) = (vec![0], Vec::new(), Vec::new());
        for sum in &sums.0 {
            for &Term(coefficient, column, other) in sum {
                terms.push(describe(column, other, convolutions));
                coefficients.push(coefficient);
            }
            starts.push(terms.len() as i32);
        }
        (!terms.is_empty()).then(|| Self {
            first: convolutions,
            starts: table(&[starts]),
            terms: table(&terms),
            coefficients: table(&[coefficients]),
        })
    }

    fn launch(&self, images: &Images, band: &Range<usize>, planes: &mut Buffer) {
        let launch = grid("combine_planes", (band.len() * images.operands.shape().1).div_ceil(THREADS), 1);
        let launch =
            integers(images.band(launch.output(planes), band), [self.first, self.starts.shape().1 - 1]);
        launch.input(&self.starts).input(&self.terms).input(&self.coefficients).start();
    }
}

/// A term or a column as the kernels read it.
fn describe(Column(source, (i, j)): Column, other: Source, convolutions: usize) -> [i32; 4] {
    [number(source, convolutions), number(other, convolutions), i as i32, j as i32]
}

fn number(source: Source, convolutions: usize) -> i32 {
    match source {
        Source::One => -1,
        Source::Goal => -2,
        Source::Convolved(index) => index as i32,
        Source::Sum(index) => (convolutions + index) as i32,
    }
}

fn add_rows(rows: &Buffer) -> Vec<f64> {
    let (count, length) = rows.shape();
    let mut totals = Buffer::zeros(1, count);
    let launch = Launch::new("add_rows", [count as u32, 1, 1], [32, 1, 1]);
    launch.input(rows).value(length as u32).output(&mut totals).start();
    totals.to_vec()
}

fn grid(kernel: &str, across: usize, down: usize) -> Launch<'_> {
    Launch::new(kernel, [across as u32, down as u32, 1], [THREADS as u32, 1, 1])
}

fn integers<const N: usize>(launch: Launch<'_>, values: [usize; N]) -> Launch<'_> {
    values.into_iter().fold(launch, |launch, value| launch.value(value as i32))
}

fn table<T: tallyho_sdk::compute::Element>(rows: &[impl AsRef<[T]>]) -> Buffer<T> {
    let values: Vec<T> = rows.iter().flat_map(|row| row.as_ref().iter().copied()).collect();
    Buffer::from_slice(rows.len(), values.len() / rows.len(), &values)
}
