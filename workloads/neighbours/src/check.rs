//! The validator: measures a sample again, from the files and by the plain formula.

use std::{collections::BTreeMap, ops::Range};

use tallyho_sdk::{Findings, Outcome, Result, arrays::Element};

use crate::{
    DISTANCES, INDICES, Item, Options, Record,
    vectors::{Vectors, distance},
};

/// So many queries, spread over the item, are each held against so many values of the reference.
const QUERIES: usize = 16;
const STRETCH: usize = 1 << 20;
/// A distance was rounded to float32.
const TOLERANCE: f64 = f32::EPSILON as f64;

pub fn sample(outcome: &Outcome<Record>, findings: &mut Findings) -> Result<()> {
    let (Item { queries }, Options { reference, k }) = (outcome.item()?, outcome.options()?);
    let (queries, reference) = (Vectors::open(&queries)?, Vectors::open(&reference)?);
    let (indices, distances) = (outcome.output(INDICES).array()?, outcome.output(DISTANCES).array()?);
    for (name, array, element) in
        [(INDICES, &indices, Element::Int64), (DISTANCES, &distances, Element::Float32)]
    {
        if array.shape() != [queries.count, k] || array.element() != element {
            findings.error("wrong-shape", format!("{name} is not {} × {k} of {element:?}", queries.count));
            return Ok(());
        }
    }

    let stretch = stretch(outcome.id(), &reference);
    let others = reference.read(stretch.clone())?;
    for query in (0..queries.count).step_by(queries.count.div_ceil(QUERIES).max(1)) {
        let (vector, own) = (queries.read(query..query + 1)?, query..query + 1);
        let (rows, stated) = (indices.read_rows::<i64>(own.clone())?, distances.read_rows::<f64>(own)?);
        let listed = BTreeMap::from_iter(
            rows.iter().map(|&row| usize::try_from(row).unwrap_or(usize::MAX)).zip(&stated),
        );
        if listed.len() < k || listed.keys().any(|&row| row >= reference.count) || !stated.is_sorted() {
            findings
                .error("bad-list", format!("query {query} has no {k} different rows in ascending distance"));
            continue;
        }
        for (&row, &&stated) in &listed {
            let measured = distance(&vector, &reference.read(row..row + 1)?);
            if is_less(measured, stated) || is_less(stated, measured) {
                findings.error(
                    "wrong-distance",
                    format!("query {query} is {measured} from row {row}, not {stated}"),
                );
            }
        }
        let mut unlisted =
            stretch.clone().zip(others.chunks(reference.width)).filter(|(row, _)| !listed.contains_key(row));
        if let Some((row, _)) = unlisted.find(|(_, other)| is_less(distance(&vector, other), stated[k - 1])) {
            findings.error(
                "missed-neighbour",
                format!("row {row} is nearer to query {query} than row {}", rows[k - 1]),
            );
        }
    }
    Ok(())
}

/// All rows of a small reference. Of a large one, each item takes others.
fn stretch(id: &str, reference: &Vectors) -> Range<usize> {
    let length = reference.count.min(STRETCH / reference.width);
    let hash =
        id.bytes().fold(0_usize, |hash, byte| hash.wrapping_add(byte.into()).wrapping_mul(0x9e37_79b9));
    let start = hash % (reference.count - length + 1);
    start..start + length
}

fn is_less(a: f64, b: f64) -> bool {
    a * (1.0 + TOLERANCE) + f64::from(f32::MIN_POSITIVE) < b
}
