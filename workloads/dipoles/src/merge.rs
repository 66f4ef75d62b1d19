//! The finalizer: joins the chunks' fits into one table, and checks that they cover each input exactly once.

use std::{fmt::Write, ops::Range};

use tallyho_sdk::{
    Error, Outcomes, Result,
    outputs::{self, csv_cell},
};

use crate::{
    Chunk, Record,
    fit::{self, Fit},
    model::NAMES,
};

const TABLE: &str = "fits.csv";

pub fn merge(outcomes: Outcomes<Record>) -> Result<()> {
    let errors = NAMES.map(|name| format!("{name}_standard_error")).join(",");
    let rest = "chi_square,null_chi_square,degrees_of_freedom,evaluations,status,entry,candidate_index,\
                significance,significant";
    outputs::write(TABLE, format!("candidate_id,{},{errors},{rest}\n", NAMES.join(",")));

    let partial = outcomes.is_partial();
    let mut coverage = Coverage::default();
    for outcome in outcomes {
        let chunk: Chunk = outcome.item()?;
        coverage.add(&chunk.entry, chunk.rows(), chunk.total)?;
        let mut rows = String::new();
        for (index, fit) in chunk.rows().zip(fit::load(&outcome.output(fit::FILE), chunk.count)?) {
            write_row(&mut rows, &fit, &chunk.entry, index)?;
        }
        outputs::append(TABLE, rows);
    }

    let gaps = coverage.gaps();
    if partial {
        let row =
            |(entry, stamps): &Gap| format!("{},{},{}\n", csv_cell(entry), stamps.start, stamps.end - 1);
        outputs::write(
            "gaps.csv",
            format!("entry,first_index,last_index\n{}", gaps.iter().map(row).collect::<String>()),
        );
    } else if let Some((entry, stamps)) = gaps.first() {
        return Err(Error::new(format!("a gap: stamps {stamps:?} of {entry:?} have no fits")));
    }
    Ok(())
}

/// An entry, and some of its stamps that no chunk has.
type Gap = (String, Range<usize>);

/// Follows the chunks, of which those of one entry come together and in order.
#[derive(Default)]
struct Coverage {
    entry: String,
    /// The stamps of `entry` that are still to come.
    rest: Range<usize>,
    gaps: Vec<Gap>,
}

impl Coverage {
    fn add(&mut self, entry: &str, stamps: Range<usize>, total: usize) -> Result<()> {
        if self.entry != entry {
            self.skip_to(self.rest.end);
            (self.entry, self.rest) = (entry.to_owned(), 0..total);
        }
        if stamps.start < self.rest.start || stamps.end > self.rest.end {
            let rest = &self.rest;
            return Err(Error::new(format!(
                "an overlap: a chunk of {entry:?} has stamps {stamps:?}, but only {rest:?} are left"
            )));
        }
        self.skip_to(stamps.start);
        self.rest.start = stamps.end;
        Ok(())
    }

    fn gaps(mut self) -> Vec<Gap> {
        self.skip_to(self.rest.end);
        self.gaps
    }

    fn skip_to(&mut self, next: usize) {
        if self.rest.start < next {
            self.gaps.push((self.entry.clone(), self.rest.start..next));
        }
    }
}

fn write_row(out: &mut String, fit: &Fit, entry: &str, index: usize) -> std::fmt::Result {
    let next_cell = |out: &mut String, number: f64| {
        if number.is_finite() { write!(out, ",{number:?}") } else { write!(out, ",") }
    };
    out.push_str(&csv_cell(&fit.id));
    for number in
        fit.parameters.into_iter().chain(fit.standard_errors()).chain([fit.chi_square, fit.null_chi_square])
    {
        next_cell(out, number)?;
    }
    let (status, entry) = (fit.status.name(), csv_cell(entry));
    write!(out, ",{},{},{status},{entry},{index}", fit.degrees_of_freedom, fit.evaluations)?;
    next_cell(out, fit.significance)?;
    writeln!(out, ",{}", fit.is_significant())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(chunks: &[(&str, Range<usize>)]) -> Result<Vec<Gap>> {
        let mut coverage = Coverage::default();
        chunks.iter().try_for_each(|(entry, stamps)| coverage.add(entry, stamps.clone(), 10))?;
        Ok(coverage.gaps())
    }

    #[test]
    fn gaps_are_found_before_between_and_after_chunks() {
        assert_eq!(gaps(&[("a", 0..4), ("a", 4..10), ("b", 0..10)]), Ok(vec![]));
        let expected =
            [("a", 0..2), ("a", 4..5), ("a", 7..10), ("b", 9..10)].map(|(entry, gap)| (entry.into(), gap));
        assert_eq!(gaps(&[("a", 2..4), ("a", 5..7), ("b", 0..9)]), Ok(expected.into()));
    }

    #[test]
    fn an_overlap_is_an_error() {
        let error = gaps(&[("a", 0..6), ("a", 4..10)]).unwrap_err().to_string();
        assert!(error.contains("has stamps 4..10, but only 6..10 are left"), "{error}");
    }
}
