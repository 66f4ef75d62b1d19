//! The pixels that stand out most from those around them, in either direction.

use super::simd::{Isa, vectorised};

/// Pixels that are passed over together when none is high enough.
const RUN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peak {
    pub row: usize,
    pub column: usize,
    pub value: f64,
}

/// The `most` strongest, in falling order and then in the order of the pixels. Of equal neighbours the first counts.
pub fn peaks(isa: Isa, image: &[f64], width: usize, reach: usize, least: f64, most: usize) -> Vec<Peak> {
    let height = image.len() / width;
    let beats = |other: usize, at: usize| {
        let (size, own) = (image[other].abs(), image[at].abs());
        size.is_finite() && (size > own || (size == own && other < at))
    };
    let is_peak = |row: usize, column: usize, reach: usize| {
        let columns = column.saturating_sub(reach)..width.min(column + reach + 1);
        let mut rows = row.saturating_sub(reach)..height.min(row + reach + 1);
        !rows.any(|y| columns.clone().any(|x| beats(y * width + x, row * width + column)))
    };
    let (mut found, mut columns) = (Vec::new(), Vec::new());
    for (row, values) in image.chunks(width).enumerate() {
        crests(isa, values, least, reach > 0, &mut columns);
        // Most crests lie on a slope, which their nearest neighbours show.
        let peaks = columns
            .drain(..)
            .filter(|&column| is_peak(row, column, reach.min(1)) && is_peak(row, column, reach));
        found.extend(peaks.map(|column| Peak { row, column, value: values[column] }));
        if found.len() > 2 * most {
            keep_strongest(&mut found, most);
        }
    }
    keep_strongest(&mut found, most);
    found
}

vectorised! {
    /// The columns that are high enough and, if `only_crests`, no lower than the next one.
    fn crests<S>(_simd, row: &[f64], least: f64, only_crests: bool, columns: &mut Vec<usize>) {
        let is_high = |value: f64| (value.abs() >= least) & (value.abs() < f64::INFINITY);
        for (start, run) in (0..).step_by(RUN).zip(row.chunks(RUN)) {
            if run.iter().map(|&value| u64::from(is_high(value))).sum::<u64>() == 0 {
                continue;
            }
            let rises = |column: usize| row.get(column + 1).is_some_and(|&next| is_high(next) && next.abs() > row[column].abs());
            columns.extend((start..start + run.len()).filter(|&column| is_high(row[column]) && !(only_crests && rises(column))));
        }
    }
}

fn keep_strongest(peaks: &mut Vec<Peak>, most: usize) {
    peaks.sort_by(|a, b| b.value.abs().total_cmp(&a.value.abs()));
    peaks.truncate(most);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peaks_of_either_sign_are_found_once_beside_missing_pixels_and_at_edges() {
        let mut image = vec![0.0; 7 * 40];
        let planted = [(0, 0, 3.0), (3, 10, -9.0), (3, 12, 8.0), (5, 30, 4.0), (5, 31, 4.0), (6, 39, 1.9)];
        for (row, column, value) in planted.into_iter().chain([(1, 1, f64::NAN), (4, 30, f64::INFINITY)]) {
            image[row * 40 + column] = value;
        }
        let found = |reach, most| {
            Vec::from_iter(
                peaks(Isa::detect(), &image, 40, reach, 2.0, most).iter().map(|p| (p.row, p.column)),
            )
        };
        assert_eq!(found(2, 9), [(3, 10), (5, 30), (0, 0)]);
        assert_eq!(found(1, 2), [(3, 10), (3, 12)]);
    }
}
