//! The search on a GPU, by the kernels of `search.cu`.

use tallyho_sdk::compute::{Buffer, Launch};

use crate::{
    Nearest,
    vectors::{Piece, ranges, rounding},
};

/// As in `search.cu`.
const TILE: u32 = 64;
/// Rows of the reference in one pass. Their estimates for a batch of queries take 256 MiB.
const ROWS_AT_ONCE: usize = 1 << 16;

/// As in `search.cu`.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::NoUninit)]
struct Pass {
    first_index: i64,
    shrink: f64,
    first_row: u32,
    rows: u32,
    queries: u32,
    width: u32,
}

pub fn search(queries: &Piece, reference: &[Piece], k: usize) -> Nearest {
    let (count, none) = (queries.count(), Nearest::none(queries.count(), k));
    let mut indices = Buffer::from_slice(count, k, &none.indices);
    let mut distances = Buffer::from_slice(count, k, &none.distances);
    let mut estimates = Buffer::<f32>::zeros(count, reference[0].count().min(ROWS_AT_ONCE));
    for piece in reference {
        for rows in ranges(piece.count(), ROWS_AT_ONCE) {
            let pass = Pass {
                first_index: (piece.first + rows.start) as i64,
                shrink: 1.0 - rounding(piece.width()),
                first_row: rows.start as u32,
                rows: rows.len() as u32,
                queries: count as u32,
                width: piece.width() as u32,
            };
            Launch::new("estimate", [pass.rows.div_ceil(TILE), pass.queries.div_ceil(TILE), 1], [16, 16, 1])
                .structure(pass)
                .input(&queries.values)
                .input(&piece.values)
                .output(&mut estimates)
                .start();
            Launch::new("keep_nearest", [pass.queries, 1, 1], [32, 1, 1])
                .structure(pass)
                .input(&queries.values)
                .input(&piece.values)
                .input(&estimates)
                .output(&mut indices)
                .output(&mut distances)
                .start();
        }
    }
    Nearest { indices: indices.to_vec(), distances: distances.to_vec() }
}
