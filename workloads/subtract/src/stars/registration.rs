//! Whether two images show the same sources, and how far apart.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Source;
use crate::math::{Point, robust};

/// How far a source may lie from where the common offset puts it, in pixels.
const TOLERANCE: f64 = 2.5;
/// The brightest sources of each image, whose offsets are tried.
const VOTERS: usize = 60;
/// With fewer sources than this in an image, finding none of them in the other proves nothing.
const TELLING: usize = 5;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Registration {
    /// How many bright sources were measured in the reference and in the target.
    pub sources: [usize; 2],
    /// How many are in both.
    pub matched: usize,
    /// The median (x, y) by which they are moved in the target, in pixels. Null when no offset matches them.
    pub offset: Option<[f64; 2]>,
    /// Nine in ten are moved by no more than this. A rotation or another scale shows here.
    pub distance: Option<f64>,
    /// How far apart the two headers put the image's centre, in degrees and in pixels.
    pub wcs_offset_degrees: Option<f64>,
    pub wcs_offset_pixels: Option<f64>,
}

impl Registration {
    pub fn offset(&self) -> Option<Point> {
        self.offset.map(|[x, y]| Point { x, y })
    }

    /// Whether both have enough sources to show that they are not the same ones.
    pub fn is_another_field(&self) -> bool {
        self.offset.is_none() && self.sources.iter().all(|&count| count >= TELLING)
    }

    /// What was measured, as a sentence.
    pub fn describe(&self) -> String {
        let [reference, target] = self.sources;
        let stars = match (self.offset(), self.distance) {
            (Some(offset @ Point { x, y }), Some(distance)) => {
                let length = offset.length();
                let spread = if distance > length + 0.5 {
                    format!(", and some by {distance:.1} or more, as under a rotation")
                } else {
                    String::new()
                };
                format!("the target's stars are offset by {length:.1} pixels (x {x:+.1}, y {y:+.1}){spread}")
            }
            _ if self.is_another_field() => format!(
                "no offset matches the reference's {reference} bright sources with the target's {target}, so they \
                 show another field, or are rotated, mirrored or scaled"
            ),
            _ => format!("the images share no source: the reference has {reference} and the target {target}"),
        };
        match self.wcs_offset_degrees.zip(self.wcs_offset_pixels) {
            Some((degrees, _)) if degrees >= 0.1 => format!("{stars}; their WCS are {degrees:.1}° apart"),
            Some((_, pixels)) if pixels >= 1.0 => format!("{stars}; their WCS are {pixels:.1} pixels apart"),
            _ => stars,
        }
    }
}

/// Also gives the sources that are in both.
pub fn register(
    reference: &[Source],
    target: &[Source],
    shape: (usize, usize),
) -> (Registration, Vec<[Source; 2]>) {
    let places = |sources: &[Source]| Vec::from_iter(sources.iter().map(|source| source.place));
    let (from, to) = (places(reference), places(target));
    let moves = |pairs: &[(usize, usize)]| Vec::from_iter(pairs.iter().map(|&(a, b)| to[b] - from[a]));
    let middle = |moves: &[Point]| Point {
        x: robust::median(moves.iter().map(|by| by.x)),
        y: robust::median(moves.iter().map(|by| by.y)),
    };
    let settle = |guess: Point| partners(&from, &to, middle(&moves(&partners(&from, &to, guess))));
    let fewer = from.len().min(to.len()) as f64;
    let by_chance =
        (from.len() * to.len()) as f64 * 3.2 * TOLERANCE * TOLERANCE / (shape.0 as f64 * shape.1 as f64);
    let in_place = settle(Point::default());
    // Of the many offsets that are tried, one will match a few sources by chance.
    let moved = commonest_move(&from, &to).map(settle).unwrap_or_default();
    let is_real = |pairs: &[(usize, usize)], least: f64| pairs.len() as f64 >= least.max(0.15 * fewer);
    let pairs =
        if moved.len() > in_place.len() && is_real(&moved, 3.0 + 2.0 * by_chance + 4.0 * by_chance.sqrt()) {
            moved
        } else if is_real(&in_place, (0.5 + by_chance + 4.0 * by_chance.sqrt()).min(0.6 * fewer)) {
            in_place
        } else {
            Vec::new()
        };
    let (moves, has_pairs) = (moves(&pairs), !pairs.is_empty());
    let registration = Registration {
        sources: [from.len(), to.len()],
        matched: pairs.len(),
        offset: has_pairs.then(|| middle(&moves)).map(|Point { x, y }| [x, y]),
        distance: has_pairs.then(|| robust::quantile(moves.iter().map(|by| by.length()), 0.9)),
        wcs_offset_degrees: None,
        wcs_offset_pixels: None,
    };
    (registration, pairs.into_iter().map(|(a, b)| [reference[a], target[b]]).collect())
}

/// The index of each place in `from` that has one in `to` near where `offset` puts it, with that one's.
pub fn partners(from: &[Point], to: &[Point], offset: Point) -> Vec<(usize, usize)> {
    let mut by_row: Vec<usize> = (0..to.len()).collect();
    by_row.sort_by(|&a, &b| to[a].y.total_cmp(&to[b].y));
    let partner = |(at, &place): (usize, &Point)| {
        let wanted = place + offset;
        let first = by_row.partition_point(|&other| to[other].y < wanted.y - TOLERANCE);
        let mut band = by_row[first..].iter().take_while(|&&other| to[other].y <= wanted.y + TOLERANCE);
        Some((at, *band.find(|&&other| (to[other] - wanted).length() <= TOLERANCE)?))
    };
    from.iter().enumerate().filter_map(partner).collect()
}

/// The move that takes most of the brightest sources onto one of the others.
fn commonest_move(from: &[Point], to: &[Point]) -> Option<Point> {
    const CELL: f64 = 1.5;
    let mut votes = BTreeMap::<(i32, i32), u32>::new();
    for by in from.iter().take(VOTERS).flat_map(|&a| to.iter().take(VOTERS).map(move |&b| b - a)) {
        // A vote goes to each corner of its cell, so that none is split by a border.
        let (x, y) = ((by.x / CELL).floor() as i32, (by.y / CELL).floor() as i32);
        for corner in [(x, y), (x + 1, y), (x, y + 1), (x + 1, y + 1)] {
            *votes.entry(corner).or_default() += 1;
        }
    }
    let ((x, y), _) = votes.into_iter().max_by_key(|(_, count)| *count)?;
    Some(Point { x: f64::from(x) * CELL, y: f64::from(y) * CELL })
}
