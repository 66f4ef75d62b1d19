//! Tiles that hold their bytes as they are (`NOCOMPRESS`), which cfitsio cannot read in the form that astropy writes.
//!
//! Each is wrapped as a gzip stream, so that they take the way of all other tiles.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::header::Header;
use crate::arrays::Cause;

/// Adds the wrapped tiles to the heap of `table`, and makes its rows and its header point to them.
pub fn wrap(header: &mut Header, table: &mut Vec<u8>) -> Result<(), Cause> {
    let damaged = || Cause::Content("its table of uncompressed tiles is damaged".to_owned());
    let size = |key: &str| header.size(key)?.map(|size| size as usize).ok_or_else(damaged);
    let (row, rows) = (size("NAXIS1")?, size("NAXIS2")?);
    let rows_end = row.checked_mul(rows).filter(|&end| end <= table.len()).ok_or_else(damaged)?;
    let heap = size("THEAP").unwrap_or(rows_end);
    // The first cell of a row is the tile's length and its place in the heap.
    let word = match (header.text("TTYPE1").as_deref(), header.text("TFORM1")) {
        (Some("COMPRESSED_DATA"), Some(form)) if form.contains("PB") && row >= 8 => 4,
        (Some("COMPRESSED_DATA"), Some(form)) if form.contains("QB") && row >= 16 => 8,
        _ => return Err(damaged()),
    };
    let mut unread = table.len();
    for cell in (0..rows_end).step_by(row) {
        let number =
            |at: usize| table[at..at + word].iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let (length, place) = (number(cell), number(cell + word));
        if length == 0 {
            continue;
        }
        unread = unread.checked_sub(length).ok_or_else(damaged)?;
        let tile = table.get(heap.saturating_add(place)..).and_then(|rest| rest.get(..length));
        let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
        encoder.write_all(tile.ok_or_else(damaged)?)?;
        let wrapped = encoder.finish()?;
        for (at, number) in [(cell, wrapped.len()), (cell + word, table.len() - heap)] {
            table[at..at + word].copy_from_slice(&(number as u64).to_be_bytes()[8 - word..]);
        }
        table.extend(wrapped);
    }
    header.replace("PCOUNT", table.len() - rows_end);
    header.replace("ZCMPTYPE", "'GZIP_1'");
    Ok(())
}
