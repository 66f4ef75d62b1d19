//! Slurm's forms for a length of time.

use std::time::Duration;

/// Reads `MIN`, `MIN:SEC`, `HOURS:MIN:SEC`, `DAYS-HOURS`, `DAYS-HOURS:MIN` or `DAYS-HOURS:MIN:SEC`.
pub fn parse(text: &str) -> Option<Duration> {
    let number =
        |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+')).map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let fields = clock.split(':').map(number).collect::<Option<Vec<_>>>()?;
    let (hours, minutes, seconds) = match (days, &fields[..]) {
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (None, &[minutes]) => (0, minutes, 0),
        _ => return None,
    };
    Some(Duration::from_secs(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds))
}

/// `time` as Slurm writes it, rounded up to a second.
pub fn format(time: Duration) -> String {
    let seconds = time.as_millis().div_ceil(1000);
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    match seconds / 86_400 {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_slurms_forms_keeps_its_meaning() {
        for (text, full) in [
            ("90", "01:30:00"),
            ("5:30", "00:05:30"),
            ("36:00:01", "1-12:00:01"),
            ("2-3", "2-03:00:00"),
            ("2-3:04", "2-03:04:00"),
            ("0-3:04:05", "03:04:05"),
        ] {
            assert_eq!(parse(text).map(format).as_deref(), Some(full));
        }
        assert!(["", "4h", "-1", "1-", "1:2:3:4", "1.5", "+1"].into_iter().all(|text| parse(text).is_none()));
    }
}
