//! Reads a cut-out of a buffer, or a sample of it.

use crate::{BufferId, Compute, Error, Result, Scalar, with_scalar};

/// The most values in a grid, which no quota counts: 128 MiB.
const LIMIT: u64 = 1 << 24;
/// The side of the largest cut-out that is brought into the cache ahead.
const FETCHED: usize = 128;

/// Evenly spaced rows or columns, some of which may lie outside the buffer.
#[derive(Clone, Copy, Debug)]
pub struct Series {
    pub first: i32,
    pub step: u32,
    pub count: u32,
}

impl Series {
    /// Each index, or None where it is not below `length`.
    fn inside(self, length: usize) -> impl Iterator<Item = Option<usize>> {
        let index =
            move |at: u32| (u64::from(at) * u64::from(self.step)).checked_add_signed(self.first.into());
        (0..self.count).map(move |at| index(at).map(|index| index as usize).filter(|&index| index < length))
    }
}

impl Compute {
    /// The values where these rows meet these columns, row by row, with NaN for what is outside.
    pub fn read_grid(&mut self, id: BufferId, rows: Series, columns: Series) -> Result<Vec<f64>> {
        if u64::from(rows.count.max(1)) * u64::from(columns.count.max(1)) > LIMIT {
            let (rows, columns) = (rows.count, columns.count);
            return Err(Error::Misuse(format!("a grid may have {LIMIT} values, not {rows}×{columns}")));
        }
        with_scalar!(self.layout(id)?.element, T => self.gather::<T>(id, rows, columns))
    }

    fn gather<T: Scalar>(&mut self, id: BufferId, rows: Series, columns: Series) -> Result<Vec<f64>> {
        let (layout, isa) = (self.layout(id)?, self.isa);
        let inside: Vec<usize> = columns.inside(layout.columns).flatten().collect();
        let columns: Vec<usize> =
            columns.inside(layout.columns).map(|column| column.unwrap_or(usize::MAX)).collect();
        let values = self.values::<T>(id)?;
        let mut grid = Vec::with_capacity(rows.count as usize * columns.len());
        let row =
            |row: Option<usize>| row.map_or(&[][..], |row| &values[row * layout.columns..][..layout.columns]);
        // The rows lie far apart, so waiting for one after the other would take longer than copying them.
        if let (Some(&first), Some(&last)) = (inside.first(), inside.last())
            && last - first < FETCHED
        {
            for values in rows.inside(layout.rows).take(FETCHED).map(row) {
                isa.prefetch(bytemuck::cast_slice(values.get(first..=last).unwrap_or_default()));
            }
        }
        for values in rows.inside(layout.rows).map(row) {
            grid.extend(
                columns.iter().map(|&column| values.get(column).map_or(f64::NAN, |&value| value.to_float())),
            );
        }
        Ok(grid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Element, Layout};

    #[test]
    fn a_grid_is_missing_outside_the_buffer_and_has_a_limit() {
        let mut compute = Compute::new(None, 1 << 30);
        let id = compute.create(Layout { element: Element::U8, rows: 3, columns: 4 }).unwrap();
        compute.values_mut::<u8>(id).unwrap().copy_from_slice(&Vec::from_iter(0..12));
        let series = |first, step, count| Series { first, step, count };
        let grid = compute.read_grid(id, series(-1, 2, 3), series(2, 1, 3)).unwrap();
        assert_eq!(format!("{grid:?}"), "[NaN, NaN, NaN, 6.0, 7.0, NaN, NaN, NaN, NaN]");
        let far = compute.read_grid(id, series(i32::MAX, u32::MAX, 2), series(i32::MIN, u32::MAX, 2));
        assert!(far.unwrap().iter().all(|value| value.is_nan()));
        assert!(compute.read_grid(id, series(0, 1, 0), series(0, 0, u32::MAX)).is_err());
    }
}
