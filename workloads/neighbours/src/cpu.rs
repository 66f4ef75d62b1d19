//! The search on a CPU. The host's matrix product gives q·r, and the estimate is |q|² + |r|² − 2 q·r.

use crate::{
    Nearest,
    vectors::{Piece, distance, ranges, rounding},
};

/// So many rows of the reference at a time leave their products in the cache.
const TILE: usize = 256;
/// Estimates are looked through in groups, as nearly all are far off.
const GROUP: usize = 32;

pub fn search(queries: &Piece, reference: &[Piece], k: usize) -> Nearest {
    let (width, values) = (queries.width(), queries.values.to_vec());
    let mut nearest = Nearest::none(queries.count(), k);
    // With lengths that are short by all that rounding can add, no estimate is too large.
    let shorten = |norm: f64| norm * (1.0 - rounding(width)) - f64::from(f32::MIN_POSITIVE);
    for piece in reference {
        for tile in ranges(piece.count(), TILE) {
            let products =
                queries.values.matrix().times(piece.values.matrix().rows(tile.clone()).transposed());
            let halves =
                Vec::from_iter(piece.norms[tile.clone()].iter().map(|&norm| (shorten(norm) / 2.0) as f32));
            let rows = piece.values.read_rows(tile.clone());
            for (query, products) in products.to_vec().chunks(tile.len()).enumerate() {
                let limit = (nearest.farthest(query, k) - shorten(queries.norms[query])) / 2.0;
                for row in within((limit as f32).next_up(), &halves, products) {
                    let exact = distance(&values[query * width..][..width], &rows[row * width..][..width]);
                    nearest.offer(query, k, piece.first + tile.start + row, exact);
                }
            }
        }
    }
    nearest
}

/// The places at which `halves` less `products` is at most `limit`.
fn within(limit: f32, halves: &[f32], products: &[f32]) -> Vec<usize> {
    let is_near = |(half, product): (&f32, &f32)| half - product <= limit;
    let mut places = Vec::new();
    for (group, (halves, products)) in halves.chunks(GROUP).zip(products.chunks(GROUP)).enumerate() {
        let nearness = || halves.iter().zip(products).map(is_near);
        // Unlike `any`, this has no branch.
        if nearness().fold(false, |any, is_near| any | is_near) {
            places.extend(
                (group * GROUP..).zip(nearness()).filter_map(|(place, is_near)| is_near.then_some(place)),
            );
        }
    }
    places
}

impl Nearest {
    fn farthest(&self, query: usize, k: usize) -> f64 {
        self.distances[query * k + k - 1]
    }

    /// Rows must be offered in ascending order.
    fn offer(&mut self, query: usize, k: usize, row: usize, distance: f64) {
        let (indices, distances) =
            (&mut self.indices[query * k..][..k], &mut self.distances[query * k..][..k]);
        let place = distances.partition_point(|&nearer| nearer <= distance);
        if place < k {
            indices[place..].rotate_right(1);
            distances[place..].rotate_right(1);
            (indices[place], distances[place]) = (row as i64, distance);
        }
    }
}
