//! The flags that say how a term runs its items, and the forms of times and sizes.

use std::time::Duration;

use clap::value_parser;

use super::devices::PlacementArgs;
use crate::run::Work;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct WorkArgs {
    #[command(flatten)]
    placement: PlacementArgs,
    /// End an attempt after this long: 90s, 10m, 1h30m, or none [default: none]
    #[arg(long, value_name = "T", value_parser = timeout, allow_hyphen_values = true, help_heading = "Failures")]
    item_timeout: Option<Timeout>,
    /// How long a program has between SIGTERM and SIGKILL, or to finish what it writes [default: 10s]
    #[arg(long, value_name = "T", value_parser = grace, allow_hyphen_values = true, help_heading = "Failures")]
    grace: Option<Duration>,
    /// How often to try an item again after its own error [default: 0]
    #[arg(long, value_name = "N", help_heading = "Failures")]
    retries: Option<u32>,
    /// Start nothing more once so many items have failed, or none [default: none]
    #[arg(long, value_name = "N", value_parser = most_failures, help_heading = "Failures")]
    max_failures: Option<MostFailures>,
    /// A trial: run the first N pending items and leave the rest for `resume`
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Items")]
    limit: Option<u32>,
    /// Notice changed inputs by their content, not by their size and time
    #[arg(long, help_heading = "Audit")]
    hash_inputs: bool,
    /// Allow the CUDA kernels of a workload that is not bundled; they are not sandboxed
    #[arg(long, help_heading = "Placement")]
    trust_kernels: bool,
    #[command(flatten)]
    finalize: FinalizeArgs,
    /// Record host calls, transfers and kernels of the first N attempts, for `tallyho trace`
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Output")]
    profile_first: Option<u32>,
    /// Check everything, list every fault, print the plan and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the summary as JSON instead of text
    #[arg(long, help_heading = "Output")]
    pub json: bool,
}

impl WorkArgs {
    pub fn work(&self) -> Work {
        let Self { grace, retries, limit, hash_inputs, trust_kernels, profile_first, dry_run, .. } = *self;
        Work {
            placement: self.placement.workers(),
            item_timeout: self.item_timeout.map(|timeout| timeout.0),
            max_failures: self.max_failures.map(|most| most.0),
            finalize_partial: self.finalize.finalize_partial,
            skips_finalizer: false,
            grace,
            retries,
            limit,
            hash_inputs,
            trust_kernels,
            profile_first,
            dry_run,
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct FinalizeArgs {
    /// Run the workload's finalizer on the good items, even if others failed or have problems
    #[arg(long, help_heading = "Audit")]
    pub finalize_partial: bool,
}

#[derive(Clone, Copy, Debug)]
struct Timeout(Option<Duration>);

fn timeout(text: &str) -> Result<Timeout, String> {
    if text == "none" { Ok(Timeout(None)) } else { duration(text).map(Some).map(Timeout) }
}

fn grace(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { duration(text) }
}

#[derive(Clone, Copy, Debug)]
struct MostFailures(Option<u32>);

fn most_failures(text: &str) -> Result<MostFailures, String> {
    match text.parse() {
        _ if text == "none" => Ok(MostFailures(None)),
        Ok(most @ 1..) => Ok(MostFailures(Some(most))),
        _ => Err("give a number from 1, which stops at the first failure, or none".into()),
    }
}

/// A time such as `90s` or `1h30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const RANGE: std::ops::RangeInclusive<Duration> =
        Duration::from_millis(1)..=Duration::from_hours(24 * 366);
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.filter(|time| RANGE.contains(time))
        .ok_or_else(|| "give a time from a millisecond to a year, such as 90s, 10m or 1h30m".into())
}

/// A number of bytes such as `512MiB` or `2G`.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse().ok().map(|size: bytesize::ByteSize| size.as_u64());
    bytes
        .filter(|bytes| (1_000_000..=1 << 40).contains(bytes))
        .ok_or_else(|| "give a size from 1MB to 1TiB with its unit, such as 512MiB or 2GiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, millis) in
            [("90s", 90_000), ("1h30m", 5_400_000), ("1.5s", 1500), ("2", 2000), ("250ms", 250)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
    }

    #[test]
    fn times_and_sizes_that_make_no_sense_are_refused() {
        for text in ["1e308", "NaN", "inf", "0", "0s", "-1", "-1s", "", "soon", "99999999999999999999h"] {
            assert!(duration(text).is_err() && size(text).is_err(), "{text}");
        }
    }
}
