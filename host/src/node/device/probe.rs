//! The short-lived child that talks to the driver for a process that must not, and both ends of its socket.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tallyho_compute::driver::{VISIBLE_DEVICES, nvml};
use tallyho_core::model::Device;

use crate::{
    node::process::{self, Child, Role},
    protocol::devices::Question,
};

/// A driver with no persistence daemon takes many seconds to start eight GPUs.
const PATIENCE: Duration = Duration::from_secs(60);

/// Puts a question to a new child, which sees the GPUs of `visible` or else those that this process would.
pub(super) async fn ask<T: DeserializeOwned>(question: Question, visible: Option<&str>) -> Result<T, String> {
    ask_with(question, visible.map(|value| (VISIBLE_DEVICES, Some(value))).as_slice()).await
}

/// The child has these variables set, or removed.
pub(super) async fn ask_with<T: DeserializeOwned>(
    question: Question,
    variables: &[(&str, Option<&str>)],
) -> Result<T, String> {
    let mut child = Child::spawn(Role::Probe, |command| {
        for &(name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    })
    .map_err(|error| format!("a probe cannot be started: {error}"))?;
    let exchange = async {
        child.sender.send(&question).await.ok()?;
        child.receiver.receive().await.ok()?
    };
    let answer = tokio::time::timeout(PATIENCE, exchange).await;
    // A process that is stuck in the driver cannot even be killed.
    let ended = tokio::time::timeout(Duration::from_secs(10), child.end()).await;
    match (answer, ended) {
        (Ok(Some(answer)), _) => Ok(answer),
        (Ok(None), Ok(Ok(status))) => Err(format!("the probe {}", process::describe_exit(status))),
        _ => Err(format!("the probe got no answer in {} s", PATIENCE.as_secs())),
    }
}

/// What NVML lists, which is nothing where it does not answer.
pub(super) async fn cards() -> Vec<nvml::Card> {
    ask(Question::Cards, None).await.unwrap_or_default()
}

/// Shows `take` what NVML says of these GPUs, several times a second, for as long as it answers.
pub async fn watch(uuids: Vec<String>, take: impl Fn(Vec<nvml::Reading>)) {
    let Ok(mut child) = Child::spawn(Role::Probe, |_| ()) else { return };
    let _ = child.sender.send(&Question::Readings(uuids)).await;
    while let Ok(Some(readings)) = child.receiver.receive().await {
        take(readings);
    }
}

/// Whether a fresh process can use this device: it must copy to it, run a kernel and get the right result.
pub async fn probe(device: &Device) -> Result<(), String> {
    let Some(uuid) = &device.uuid else { return Ok(()) };
    ask(Question::Health(uuid.0.clone()), Some(&uuid.0)).await?
}
