//! Numbers, times and other people's text, as every view spells them.

use std::borrow::Cow;

use tallyho_core::model::{ChangeCounts, Device, Job, text};

/// `1,234,567`.
pub fn number(number: impl Into<u64>) -> String {
    let mut digits = number.into().to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// "1 item", "2,000 items".
pub fn count(amount: impl Into<u64>, noun: &str) -> String {
    let amount = amount.into();
    format!("{} {noun}{}", number(amount), if amount == 1 { "" } else { "s" })
}

/// Any number to so many significant digits, or to all those before the point.
pub fn figure(value: f64, digits: usize) -> String {
    let size = value.abs();
    if size != 0.0 && !(1e-3..1e12).contains(&size) {
        return format!("{value:.*e}", digits.saturating_sub(1));
    }
    let decimals = if size == 0.0 { 0 } else { (digits as f64 - 1.0 - size.log10().floor()) as usize };
    let text = format!("{size:.decimals$}");
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (sign, whole) =
        (if value < 0.0 { "-" } else { "" }, number(whole.parse::<u64>().unwrap_or_default()));
    format!("{sign}{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
}

/// A length of time, to two or three digits.
pub fn time(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match seconds {
        ..0.000_999_5 => format!("{:.0} µs", seconds.max(0.0) * 1e6),
        ..0.009_95 => format!("{:.1} ms", seconds * 1e3),
        ..0.999_5 => format!("{:.0} ms", seconds * 1e3),
        ..9.95 => format!("{seconds:.1} s"),
        ..59.5 => format!("{whole} s"),
        ..3599.5 => format!("{}m {:02}s", whole / 60, whole % 60),
        _ if whole < 48 * 3600 => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
        _ => format!("{}d {}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// A time that is counting, in whole seconds so that it does not flicker.
pub fn clock(seconds: f64) -> String {
    if seconds < 10.0 { format!("{} s", seconds as u64) } else { time(seconds) }
}

/// A time in microseconds since 1970, to the second.
pub fn moment(at: i64) -> String {
    jiff::Timestamp::from_microsecond(at).unwrap_or_default().strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// The seconds between two times of one clock, which are in microseconds.
pub fn between(earlier: i64, later: i64) -> f64 {
    later.saturating_sub(earlier).max(0) as f64 / 1e6
}

/// Items in the unit of time that gives at least one.
pub fn rate(per_second: f64) -> String {
    let units = [(per_second, "s"), (per_second * 60.0, "min")];
    match units.into_iter().find(|&(rate, _)| rate >= 1.0).unwrap_or((per_second * 3600.0, "h")) {
        (rate @ ..9.95, unit) => format!("{rate:.1} items/{unit}"),
        (rate, unit) => format!("{} items/{unit}", number(rate.round() as u64)),
    }
}

/// `text` as one harmless line of about `limit` bytes at most.
pub fn line(text: &str, limit: usize) -> String {
    let line = text::printable(&text::clip(text, limit)).replace('\n', "\\n").replace('\t', " ");
    text::clip(&line, limit).into_owned()
}

/// The same JSON, with escapes for the characters that JSON allows and that could steer a terminal.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    if let Cow::Borrowed(_) = text::printable(json) {
        return json.into();
    }
    let inert = |c: char| match text::printable(c.encode_utf8(&mut [0; 4])) {
        Cow::Borrowed(_) => c.to_string(),
        Cow::Owned(_) => format!("\\u{:04x}", u32::from(c)),
    };
    json.chars().map(inert).collect()
}

/// What tells a slot's devices from the others of their host: `CPU`, or the starts of their UUIDs.
pub fn devices(devices: &[Device]) -> String {
    let start =
        |device: &Device| device.uuid.as_ref().map(|uuid| uuid.0.chars().take(12).collect::<String>());
    match (devices.first().and_then(start), devices.len()) {
        (None, _) => "CPU".into(),
        (Some(first), 1) => line(&first, 40),
        (Some(first), all) => format!("{} +{}", line(&first, 40), all - 1),
    }
}

/// What is done to each item: a workload and its version, or a command as it would be typed.
pub fn job(job: &Job) -> String {
    match job {
        Job::Workload(workload) => format!("{} {}", workload.component.name, workload.version),
        Job::Program(program) => {
            let mut words = program.shell.clone().map_or(program.command.clone(), |script| vec![script]);
            if !program.has_secrets {
                // A run of 0.1.0 has them in its command.
                crate::node::program::conceal(&mut words);
            }
            match program.shell {
                Some(_) => words.concat(),
                None => Vec::from_iter(words.iter().map(|word| text::shell_word(word))).join(" "),
            }
        }
    }
}

/// Such as "200 added, 20 changed", unless there are none.
pub fn changes(ChangeCounts { added, changed, retired }: ChangeCounts) -> Option<String> {
    let kinds = [(added, "added"), (changed, "changed"), (retired, "retired")].into_iter();
    let parts =
        kinds.filter(|&(count, _)| count > 0).map(|(count, kind)| format!("{} {kind}", number(count)));
    Some(Vec::from_iter(parts).join(", ")).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_rounded() {
        assert_eq!([0u32, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        let figures = [0.0, -3.0, 1.23456, -0.012_345_6, 999.99, 12_345.678, 1.5e-7, 2e300]
            .map(|value| figure(value, 4));
        assert_eq!(figures, ["0", "-3", "1.235", "-0.01235", "1,000", "12,346", "1.500e-7", "2.000e300"]);
    }

    #[test]
    fn a_time_never_rounds_up_to_the_next_unit() {
        let times = [0.000_04, 0.999_6, 59.7, 3599.7, 90_000.0, 200_000.0].map(time);
        assert_eq!(times, ["40 µs", "1.0 s", "1m 00s", "1h 00m", "25h 00m", "2d 7h"]);
    }

    #[test]
    fn slow_rates_take_a_longer_unit() {
        assert_eq!([12_000.4, 0.1, 0.001].map(rate), ["12,000 items/s", "6.0 items/min", "3.6 items/h"]);
    }
}
