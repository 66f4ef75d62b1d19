//! Knows a run's entries by their content, so that those without ids keep their numbers wherever they move.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    iter,
    path::PathBuf,
};

use serde_json::Value;
use tallyho_core::{
    ledger::Run,
    model::{AttemptId, Checksum, Item, ItemId, ItemIndex, Object},
};

use super::{Shape, frozen::Lineage};

/// Stands for all of an entry's fields but its id, in any order.
pub fn key(fields: &Object) -> Checksum {
    let mut fields = fields.clone();
    fields.remove("id");
    let mut fields = Value::Object(fields);
    fields.sort_all_objects();
    Checksum::of(fields.to_string().as_bytes())
}

/// Shows `see` the latest line of each id that the run has ever had, with its place and its index.
pub fn scan_latest(
    run: &Run,
    mut see: impl FnMut(ItemIndex, ItemIndex, &str) -> serde_json::Result<()>,
) -> anyhow::Result<()> {
    let mut places = vec![None; run.ledger.next_index().get()];
    for (place, index, _) in run.ledger.places() {
        places[index.get()] = Some(place);
    }
    run.items.scan(|index, line| match places.get(index.get()) {
        Some(&Some(place)) => see(place, index, line),
        _ => Ok(()),
    })
}

/// Those of the run's items that have an input in one of these `folders`.
pub fn within(run: &Run, folders: &[PathBuf]) -> anyhow::Result<Vec<ItemIndex>> {
    let mut found = Vec::new();
    scan_latest(run, |_, index, line| {
        let Item { inputs, .. } = serde_json::from_str::<Item>(line)?;
        if inputs.iter().any(|input| folders.iter().any(|folder| input.path.starts_with(folder))) {
            found.push(index);
        }
        Ok(())
    })?;
    Ok(found)
}

pub struct KnownEntries {
    /// The ids that no entry has been given yet, by key, then those that are not retired first, then by place.
    free: BTreeMap<(Checksum, bool, ItemIndex), ItemId>,
    active: HashMap<ItemId, Known>,
    /// No number is given to two different entries.
    last_number: u64,
    /// The shape of an entry, if the run has planned items whose lines do not name theirs.
    unnamed: Option<Shape>,
}

/// An entry that is not retired.
struct Known {
    key: Checksum,
    from: Option<AttemptId>,
    items: Vec<ItemIndex>,
}

impl KnownEntries {
    /// `planned` is the shape of an entry, if the run's workload has a plan.
    pub fn of(run: &Run, planned: Option<&Shape>) -> anyhow::Result<Self> {
        let mut known = Self { free: BTreeMap::new(), active: HashMap::new(), last_number: 0, unnamed: None };
        let mut latest = HashMap::new();
        scan_latest(run, |place, index, line| {
            let Lineage { entry, from } = serde_json::from_str(line)?;
            let (id, key) = match entry {
                Some(entry) => entry,
                None => known.entry_of(serde_json::from_str(line)?, planned),
            };
            let is_active = run.ledger.is_active(index);
            if is_active {
                known
                    .active
                    .entry(id.clone())
                    .or_insert(Known { key, from, items: Vec::new() })
                    .items
                    .push(index);
            }
            let found = (!is_active, Reverse(index), place, key);
            let best = latest.entry(id).or_insert(found);
            *best = found.min(*best);
            Ok(())
        })?;
        for (id, (is_retired, _, place, key)) in latest {
            known.last_number = known.last_number.max(id.as_str().parse::<u32>().unwrap_or(0).into());
            known.free.insert((key, is_retired, place), id);
        }
        Ok(known)
    }

    /// The id for an entry that has none.
    pub fn id_for(&mut self, fields: &Object) -> ItemId {
        for key in self.keys(fields) {
            let alike = (key, false, ItemIndex(0))..=(key, true, ItemIndex(u32::MAX));
            if let Some((_, id)) = self.free.extract_if(alike, |_, _| true).next() {
                return id;
            }
        }
        self.last_number += 1;
        ItemId::numbered(self.last_number)
    }

    /// The items of the entry with this id, if it has these fields.
    pub fn with_fields(&self, id: &ItemId, fields: &Object) -> Option<Vec<ItemIndex>> {
        self.active
            .get(id)
            .filter(|known| self.keys(fields).contains(&known.key))
            .map(|known| known.items.clone())
    }

    /// The items of the entry with this id, if it was made of this outcome.
    pub fn made_of(&self, id: &ItemId, from: AttemptId) -> Option<Vec<ItemIndex>> {
        self.active.get(id).filter(|known| known.from == Some(from)).map(|known| known.items.clone())
    }

    fn keys(&self, fields: &Object) -> Vec<Checksum> {
        iter::once(key(fields)).chain(self.unnamed.iter().map(|shape| rough_key(fields, shape))).collect()
    }

    /// The id and the key of the entry of an item whose line does not name one.
    fn entry_of(&mut self, Item { id, fields, .. }: Item, planned: Option<&Shape>) -> (ItemId, Checksum) {
        let Some(shape) = planned else { return (id, key(&fields)) };
        // Only in format 1. A plan as a rule adds `-PART` to the entry's id.
        self.unnamed.get_or_insert_with(|| shape.clone());
        let number = id.as_str().split_once('-').and_then(|(number, _)| number.parse().ok());
        (number.map_or(id, ItemId::numbered), rough_key(&fields, shape))
    }
}

/// Stands for what a plan leaves as it is: the inputs, or else the fields of the schema. It is never a [`key`].
fn rough_key(fields: &Object, shape: &Shape) -> Checksum {
    let has_inputs = shape.fields().any(|(_, field)| field.input);
    let mut fields = fields.clone();
    fields.retain(|name, _| if has_inputs { shape.field(name).input } else { shape.has(name) });
    Checksum::of(&key(&fields).digits())
}
