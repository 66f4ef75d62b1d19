//! The spans of one attempt, fitted so that they nest. A viewer drops a span that half overlaps another.

use std::{
    cmp::Reverse,
    io::{self, Write},
    ops::Range,
};

use serde_json::json;
use tallyho_core::model::{AttemptId, Span};

use super::writer::{Track, Writer};

/// The host's spans go inside the attempt on its worker's track, and the GPU's on a track beside that.
pub fn write(
    out: &mut Writer<impl Write>,
    worker: Track,
    attempt: AttemptId,
    spans: &[Span],
    within: &Range<i64>,
) -> io::Result<()> {
    if spans.is_empty() {
        return Ok(());
    }
    let args = json!({"attempt": attempt.to_string()});
    let (gpu, host): (Vec<_>, Vec<_>) =
        spans.iter().partition(|span| matches!(&*span.category, "kernel" | "transfer"));
    for (span, time) in fit(host, within, true) {
        out.slice(worker, &span.category, &span.name, time, &args)?;
    }
    for (span, time) in fit(gpu, within, false) {
        let track = out.beside(worker)?;
        out.slice(track, &span.category, &span.name, time, &args)?;
    }
    Ok(())
}

/// Where rounding makes two overlap, the later is cut to lie inside the earlier if they `nest`, or else after it.
fn fit<'a>(mut spans: Vec<&'a Span>, within: &Range<i64>, nest: bool) -> Vec<(&'a Span, Range<i64>)> {
    spans.sort_by_key(|span| (span.start_us, Reverse(span.duration_us)));
    let place = |offset: u64| within.start.saturating_add_unsigned(offset).min(within.end);
    let mut ends: Vec<i64> = Vec::new();
    let fitted = |span: &'a Span| {
        let (start, end) = (place(span.start_us), place(span.start_us.saturating_add(span.duration_us)));
        while ends.pop_if(|end| *end <= start).is_some() {}
        let time = match ends.last() {
            Some(&outer) if nest => start..end.min(outer),
            Some(&before) => before..end.max(before),
            None => start..end,
        };
        ends.push(time.end);
        (span, time)
    };
    spans.into_iter().map(fitted).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(200))]

        #[test]
        fn any_spans_come_to_nest_inside_their_attempt(
            times in prop::collection::vec((0..120u64, prop_oneof![0..50u64, Just(u64::MAX)]), 0..12),
            nest: bool,
        ) {
            let span = |(start_us, duration_us)| Span { category: String::new(), name: String::new(), start_us, duration_us };
            let spans = Vec::from_iter(times.into_iter().map(span));
            let fitted = fit(spans.iter().collect(), &(1000..1100), nest);
            for (at, (_, earlier)) in fitted.iter().enumerate() {
                prop_assert!(1000 <= earlier.start && earlier.start <= earlier.end && earlier.end <= 1100);
                for (_, later) in &fitted[at + 1..] {
                    prop_assert!(later.start >= earlier.end || (nest && later.end <= earlier.end));
                }
            }
        }
    }
}
