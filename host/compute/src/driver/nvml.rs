//! Lists MIG slices through NVML, as CUDA may show a process only one of them.

use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub uuid: String,
    /// Their UUIDs. Empty unless it is in MIG mode.
    pub slices: Vec<String>,
}

/// Every card that this process may open, whatever `CUDA_VISIBLE_DEVICES` says. `None` without NVML.
pub fn cards() -> Option<Vec<Card>> {
    let nvml = Nvml::init().ok()?;
    // The count includes cards that this process has no right to open.
    let cards = (0..nvml.device_count().ok()?).filter_map(|index| nvml.device_by_index(index).ok());
    Some(cards.filter_map(|card| Some(Card { uuid: card.uuid().ok()?, slices: slices(&card) })).collect())
}

fn slices(card: &Device) -> Vec<String> {
    // Any of the places may be vacant.
    let places = 0..card.mig_device_count().unwrap_or(0);
    places.filter_map(|index| card.mig_device_by_index(index).ok()?.uuid().ok()).collect()
}
