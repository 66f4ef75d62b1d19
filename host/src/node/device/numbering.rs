//! Names whole cards by their indices, since vLLM and others read `CUDA_VISIBLE_DEVICES` as numbers.

use tallyho_compute::driver::{Unavailable, VISIBLE_DEVICES};
use tallyho_core::model::{DEVICE_ORDER, DeviceUuid};
use tokio::sync::OnceCell;

use super::probe::{ask_with, cards};
use crate::protocol::devices::{Question, Survey};

/// All the cards that this process may open, in the order of NVML.
#[derive(Default)]
pub struct Numbering(OnceCell<Vec<DeviceUuid>>);

impl Numbering {
    /// The indices of these GPUs, if a process that is given them really gets just these.
    pub async fn indices(&self, gpus: &[DeviceUuid]) -> Option<String> {
        if gpus.is_empty() || gpus.iter().any(|gpu| gpu.0.starts_with("MIG-")) {
            return None;
        }
        let all = self.0.get_or_init(all_cards).await;
        let index = |gpu| all.iter().position(|card| card == gpu).map(|index| index.to_string());
        let indices = gpus.iter().map(index).collect::<Option<Vec<_>>>()?.join(",");
        (seen_with(Some(&indices)).await? == gpus).then_some(indices)
    }
}

/// NVML answers sooner, and also where one card is broken or sliced.
async fn all_cards() -> Vec<DeviceUuid> {
    match cards().await {
        cards if cards.is_empty() => seen_with(None).await.unwrap_or_default(),
        cards => cards.into_iter().map(|card| DeviceUuid(card.uuid)).collect(),
    }
}

async fn seen_with(visible: Option<&str>) -> Option<Vec<DeviceUuid>> {
    let variables = [(VISIBLE_DEVICES, visible), (DEVICE_ORDER.0, Some(DEVICE_ORDER.1))];
    let survey: Result<Survey, Unavailable> = ask_with(Question::Gpus, &variables).await.ok()?;
    survey.ok()?.gpus.into_iter().map(|gpu| Some(DeviceUuid(gpu.ok()?.uuid))).collect()
}
