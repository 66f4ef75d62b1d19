//! Entries that need no file: `--range` and `--grid`.

use std::{fmt, str::FromStr};

use super::{Entry, Fault, ITEM_LIMIT, Node, Sink};

pub fn too_many() -> Fault {
    Fault::whole(format!("it gives more than the limit of {ITEM_LIMIT} items"))
        .hint("split it into several runs")
}

/// Whole numbers from `first` to `last`, both included. Leading zeros give them all the same width.
#[derive(Clone, Debug)]
pub struct Range {
    first: i64,
    last: i64,
    width: usize,
}

impl Range {
    pub(super) fn read(&self, sink: &mut dyn Sink) -> anyhow::Result<()> {
        let &Self { first, last, width } = self;
        if last.abs_diff(first) >= ITEM_LIMIT.into() {
            return Err(too_many().into());
        }
        let node = if width > 0 { Node::Cell } else { Node::Plain };
        (1..)
            .zip(first..=last)
            .try_for_each(|(number, n)| sink.entry(Entry::of_value(number, node(format!("{n:0width$}")))))
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "expected two whole numbers, such as 1..100; both ends are included".to_owned();
        let (first, last) = text.split_once("..").ok_or_else(malformed)?;
        let ends = [first.trim(), last.trim_start_matches('=').trim()];
        let [Ok(first), Ok(last)] = ends.map(str::parse) else { return Err(malformed()) };
        if first > last {
            return Err(format!("it is empty; did you mean {last}..{first}?"));
        }
        let padded = ends.iter().filter(|end| end.len() > 1 && end.starts_with('0'));
        Ok(Self { first, last, width: padded.map(|end| end.len().min(64)).max().unwrap_or(0) })
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last, width } = *self;
        write!(f, "{first:0width$}..{last:0width$}")
    }
}

/// One field of a grid, and the values that it takes.
#[derive(Clone, Debug)]
pub struct Axis {
    key: String,
    values: Vec<String>,
}

impl FromStr for Axis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
        let (key, values) = parts.ok_or("expected KEY=V1,V2, such as rate=0.1,0.01")?;
        let values: Vec<String> = values.split(',').map(|value| value.trim().to_owned()).collect();
        if values.iter().any(String::is_empty) {
            return Err("a value is empty".to_owned());
        }
        Ok(Self { key: key.trim().to_owned(), values })
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.values.join(","))
    }
}

/// Every combination of the axes' values. The last axis changes fastest.
pub fn grid(axes: &[Axis], sink: &mut dyn Sink) -> anyhow::Result<()> {
    for (at, axis) in axes.iter().enumerate() {
        if axes[..at].iter().any(|earlier| earlier.key == axis.key) {
            let fault = Fault::whole(format!("the key {:?} is given twice", axis.key));
            return Err(fault.hint("give all its values at once, with commas between them").into());
        }
    }
    let size = axes.iter().try_fold(1usize, |size, axis| size.checked_mul(axis.values.len()));
    let size = size.filter(|&size| size <= ITEM_LIMIT as usize).ok_or_else(too_many)?;
    for (line, index) in (1..).zip(0..size) {
        let mut stride = size;
        let field = |axis: &Axis| {
            stride /= axis.values.len();
            (axis.key.clone(), Node::Cell(axis.values[index / stride % axis.values.len()].clone()))
        };
        sink.entry(Entry::new(line, axes.iter().map(field).collect()))?;
    }
    Ok(())
}
