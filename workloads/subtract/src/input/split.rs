//! Makes an item of each CCD of a pair.

use tallyho_sdk::Planned;

use super::{Item, contents::Contents};

/// A file that cannot be read stays one item, which fails with the cause and can be run again once it is mended.
pub fn split(id: &str, item: Item) -> Vec<Planned<Item>> {
    let is_chosen = item.target_hdu.is_some() || item.reference_hdu.is_some();
    let contents = if is_chosen { None } else { Contents::of(&item.target).ok() };
    let ccds = contents.map(|contents| contents.science()).unwrap_or_default();
    if ccds.len() < 2 || Contents::is_ambiguous(&ccds) {
        return vec![Planned::new(id, item)];
    }
    let plan = |ccd: &super::Image| {
        let name = ccd.suffix(&ccds);
        let item =
            Item { target_hdu: Some(ccd.array.part().into()), ccd: Some(name.clone()), ..item.clone() };
        Planned::new(format!("{id}-{name}"), item).with_weight(8.0 * ccd.array.count() as f64)
    };
    ccds.iter().map(plan).collect()
}
