//! Tells of events as they are journalled: with `-v` of workers and of attempts that went wrong, with `-vv` of all.

use tallyho_core::model::{
    Device,
    event::{Ended, Event, Fate, Slot},
};

pub fn tell(event: &Event) {
    match event {
        Event::Node { host, .. } => tracing::debug!("the node {host} has joined"),
        Event::NodeLeft { host } => tracing::debug!("the node {host} has left"),
        Event::Slot(Slot { slot, worker, devices, log, .. }) => {
            let devices = || Vec::from_iter(devices.iter().map(Device::to_string)).join(", ");
            tracing::debug!("slot {} is worker {worker}, with {} and logs/{log}", slot.0, devices());
        }
        Event::SlotClosed { slot, reason } => tracing::debug!("slot {} is closed: {reason}", slot.0),
        Event::SlotFreed { slot } => tracing::debug!("slot {} has made way", slot.0),
        Event::Refused { attempt } => tracing::debug!("a late result of attempt {attempt} is refused"),
        Event::Updated(update) => {
            tracing::debug!("update {} is taken, from {}", update.number, update.origin)
        }
        Event::Ended(ended) => tell_end(ended),
        Event::Capture(_) => tracing::debug!("a capture begins"),
        Event::CaptureEnded { .. } => tracing::debug!("the capture has ended"),
        Event::CaptureRefused { reason, .. } => tracing::debug!("a request to profile is refused: {reason}"),
        _ => {}
    }
}

fn tell_end(Ended { id, worker, fate, result, .. }: &Ended) {
    let verb = match fate {
        Fate::Accepted => "failed",
        Fate::Retried => "failed, and will be tried again,",
        Fate::Lost | Fate::Orphaned => "was lost",
        Fate::Interrupted => "was interrupted",
    };
    match &result.error {
        Some(error) => tracing::debug!("item {id} {verb} on {worker}: {error}"),
        None if *fate != Fate::Accepted => tracing::debug!("item {id} {verb} on {worker}"),
        None => tracing::trace!("item {id} succeeded on {worker} in {:.3} s", result.wall_sec),
    }
}
