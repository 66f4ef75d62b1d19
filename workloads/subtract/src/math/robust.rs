//! Statistics that a minority of wild values does not move. All leave out what is not finite.

/// A normal distribution's standard deviation over its median absolute deviation.
pub const SIGMA_PER_MAD: f64 = 1.4826;

/// Interpolates between the sorted values. NaN when there are none.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let position = last as f64 * fraction;
    let (_, &mut lower, above) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    if position.fract() == 0.0 {
        return lower;
    }
    let upper = above.iter().copied().reduce(f64::min).unwrap_or(lower);
    lower + (upper - lower) * position.fract()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// The standard deviation of values that scatter about 0.
pub fn sigma(values: impl IntoIterator<Item = f64>) -> f64 {
    SIGMA_PER_MAD * median(values.into_iter().map(f64::abs))
}

/// The value with half of the weight on either side, of (value, weight) pairs.
pub fn weighted_median(pairs: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let mut pairs: Vec<_> =
        pairs.into_iter().filter(|(value, weight)| (value * weight).is_finite()).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = pairs.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    for (value, weight) in pairs {
        left -= weight;
        if left <= 0.0 {
            return value;
        }
    }
    f64::NAN
}

/// The mean of the values within `reach` of their median, which is surer than that median.
pub fn clipped_mean(values: &[f64], reach: f64) -> f64 {
    let middle = median(values.iter().copied());
    let near = values.iter().filter(|value| (*value - middle).abs() <= reach);
    let (count, sum) = near.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    if count > 0.0 { sum / count } else { middle }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_and_wild_values_move_nothing() {
        let values = [4.0, f64::NAN, 1.0, 1e300, 2.0, f64::NEG_INFINITY];
        assert_eq!(median(values), 3.0);
        assert_eq!(clipped_mean(&values, 2.0), 7.0 / 3.0);
        assert_eq!(weighted_median([(1.0, 1.0), (9.0, 3.0), (2.0, 1.0), (f64::NAN, 9.0)]), 9.0);
        assert!(median([f64::NAN]).is_nan());
    }
}
