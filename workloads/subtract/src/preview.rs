//! A picture of the reference, the target and the residual, side by side with row 0 at the bottom.
//!
//! The residual is shown as the matched filter sees it. Red is brighter in the target, blue fainter. The most
//! significant candidates are ringed: yellow without a flag, and grey with one.

use std::ops::Range;

use tallyho_sdk::arrays::write_png;

use crate::search::{Candidate, Search};

/// The most pixels along a panel's side, and the few shades, keep two dozen previews within a few megabytes.
const PANEL: usize = 400;
const SHADES: f64 = 24.0;
const GAP: usize = 6;
const CAPTION: usize = 20;
const RING_RADIUS: f64 = 9.0;
const MOST_RINGS: usize = 50;

type Colour = [u8; 3];
const PAPER: Colour = [16, 16, 20];
const MISSING: Colour = [60, 60, 66];
const INK: Colour = [230, 230, 230];
const CLEAN: Colour = [255, 214, 0];
const FLAGGED: Colour = [150, 150, 160];

/// RGB, top row first.
struct Picture {
    rows: usize,
    columns: usize,
    pixels: Vec<Colour>,
}

/// Its (row, column) in a panel.
struct Ring([usize; 2], Colour);

pub fn write(search: &Search, candidates: &[Candidate]) {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    // A mean would dilute a star in a large image until nothing is left of it.
    let extreme = |values: &[f64]| {
        values.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(f64::NAN)
    };
    let shape = search.difference.residual.shape();
    let [reference, target] =
        search.frames.each_ref().map(|frame| Panel::of(shape, |rows| frame.pixels.read_rows(rows), mean));
    let significance = Panel::of(shape, |rows| search.significance_of_rows(rows), extreme);
    let (clean, flagged): (Vec<_>, Vec<_>) =
        candidates.iter().partition(|candidate| candidate.flags.is_empty());
    let ring = |candidate: &Candidate| {
        Ring(significance.place(candidate.pixel), if candidate.flags.is_empty() { CLEAN } else { FLAGGED })
    };
    let rings: Vec<Ring> = clean.into_iter().chain(flagged).take(MOST_RINGS).map(ring).collect();

    let (rows, columns) = (CAPTION + significance.rows, 3 * significance.columns + 2 * GAP);
    let mut picture = Picture { rows, columns, pixels: vec![PAPER; rows * columns] };
    let left = |panel: usize| panel * (significance.columns + GAP);
    picture.paste(left(0), "REFERENCE", &reference, reference.greys(), &[]);
    picture.paste(left(1), "TARGET", &target, target.greys(), &rings);
    picture.paste(left(2), "RESIDUAL", &significance, red_or_blue, &rings);
    write_png("preview.png", picture.rows, picture.columns, picture.pixels.as_flattened());
}

fn red_or_blue(sigmas: f64) -> Colour {
    let strength = ((sigmas.abs() - 1.5) / 7.0).clamp(0.0, 1.0);
    let full: Colour = if sigmas > 0.0 { [255, 80, 60] } else { [70, 150, 255] };
    std::array::from_fn(|at| shade(24, full[at], strength))
}

fn shade(none: u8, full: u8, strength: f64) -> u8 {
    (f64::from(none) + f64::from(full - none) * (strength * SHADES).round() / SHADES) as u8
}

/// An image at the size at which it is shown.
struct Panel {
    rows: usize,
    columns: usize,
    shrink: usize,
    enlarge: usize,
    values: Vec<f64>,
}

impl Panel {
    /// Shrinks or enlarges by a whole factor. `merge` makes one value of a block's finite ones.
    fn of(
        (height, width): (usize, usize),
        read: impl Fn(Range<usize>) -> Vec<f64>,
        merge: impl Fn(&[f64]) -> f64,
    ) -> Self {
        let (shrink, enlarge) = (height.max(width).div_ceil(PANEL), (PANEL / height.max(width)).max(1));
        let (rows, columns) = (height.div_ceil(shrink) * enlarge, width.div_ceil(shrink) * enlarge);
        let (mut values, mut block) = (Vec::with_capacity(rows * columns), Vec::new());
        for top in (0..rows).rev().map(|row| row / enlarge * shrink) {
            let band = read(top..height.min(top + shrink));
            for left in (0..columns).map(|column| column / enlarge * shrink) {
                block.clear();
                block.extend(
                    band.chunks(width)
                        .flat_map(|row| &row[left..width.min(left + shrink)])
                        .filter(|v| v.is_finite()),
                );
                values.push(merge(&block));
            }
        }
        Self { rows, columns, shrink, enlarge, values }
    }

    /// An inverse hyperbolic sine from the sky to the brightest stars.
    fn greys(&self) -> impl Fn(f64) -> Colour {
        let mut sorted: Vec<f64> = self.values.iter().copied().filter(|value| value.is_finite()).collect();
        sorted.sort_by(f64::total_cmp);
        let quantile =
            |fraction: f64| sorted.get((sorted.len() as f64 * fraction) as usize).copied().unwrap_or(0.0);
        let (sky, bright) = (quantile(0.5), quantile(0.998));
        let knee = (3.0 * (sky - quantile(0.16))).max((bright - sky) / 100.0).max(f64::MIN_POSITIVE);
        let top = ((bright - sky) / knee).asinh().max(1.0);
        move |value| [shade(8, 255, (((value - sky) / knee).asinh() / top).clamp(0.0, 1.0)); 3]
    }

    /// Where a pixel of the image is shown.
    fn place(&self, (row, column): (usize, usize)) -> [usize; 2] {
        let shown = |at: usize| at / self.shrink * self.enlarge + self.enlarge / 2;
        [self.rows - 1 - shown(row), shown(column)]
    }
}

fn distance(a: [usize; 2], b: [usize; 2]) -> f64 {
    ((a[0].abs_diff(b[0]).pow(2) + a[1].abs_diff(b[1]).pow(2)) as f64).sqrt()
}

impl Picture {
    fn paste(
        &mut self,
        left: usize,
        caption: &str,
        panel: &Panel,
        colour: impl Fn(f64) -> Colour,
        rings: &[Ring],
    ) {
        for (at, &value) in panel.values.iter().enumerate() {
            let place = [at / panel.columns, at % panel.columns];
            let ring = rings.iter().find(|ring| (distance(ring.0, place) - RING_RADIUS).abs() < 0.7);
            let shown = if value.is_finite() { colour(value) } else { MISSING };
            self.pixels[(CAPTION + place[0]) * self.columns + left + place[1]] =
                ring.map_or(shown, |ring| ring.1);
        }
        for (index, letter) in caption.bytes().enumerate() {
            for (y, x) in (0..10).flat_map(|y| (0..6).map(move |x| (y, x))) {
                let column = 2 + 8 * index + x;
                if glyph(letter) >> (14 - y / 2 * 3 - x / 2) & 1 == 1 && column < panel.columns {
                    self.pixels[(5 + y) * self.columns + left + column] = INK;
                }
            }
        }
    }
}

/// Five rows of three dots, an octal digit each.
fn glyph(letter: u8) -> u16 {
    match letter {
        b'A' => 0o25755,
        b'C' => 0o34443,
        b'D' => 0o65556,
        b'E' => 0o74647,
        b'F' => 0o74644,
        b'G' => 0o34553,
        b'I' => 0o72227,
        b'L' => 0o44447,
        b'N' => 0o75555,
        b'R' => 0o65655,
        b'S' => 0o34216,
        b'T' => 0o72222,
        b'U' => 0o55557,
        _ => 0,
    }
}
