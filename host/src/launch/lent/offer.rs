//! What is lent, and whether this node can stand in for the others.

use std::{path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::{DeviceChoice, Past, Refusal, Settings, Snapshot, Term, VERSION, Versions, text},
    rundir::{Launch, control::Listening},
};

use crate::{
    launch::slurm::{self, Share},
    node::{device, program},
    protocol::{
        agent::{Loan, NodeId},
        devices::Inventory,
    },
};

/// The one argument of a lent agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// Absolute.
    pub dir: PathBuf,
    pub member: String,
    /// Earlier terms are none of its business, even if one that died has left its invitation.
    pub since: Term,
    /// Empty outside an allocation.
    pub shares: Vec<Share>,
    /// The run's, with what the user has said for this machine or job. Only those about devices count.
    pub settings: Settings,
    /// The run's work has been on GPUs, and nobody has asked for the CPU.
    pub needs_gpus: bool,
    pub listening: Listening,
}

impl Offer {
    /// Looks at this node. None if `--workers` leaves no worker for it.
    pub async fn loan(&self, launch: &Launch) -> anyhow::Result<Option<Loan>> {
        let host = slurm::node_name();
        check_sameness(launch)
            .map_err(|cause| Refusal { message: format!("{host} cannot join: {cause}"), ..cause })?;
        let Some(settings) = self.settings_here(launch, &host) else { return Ok(None) };
        let mut inventory =
            Inventory { host, ..device::discover(settings.device, settings.node_memory).await? };
        let share = self.shares.iter().find(|share| share.node == inventory.host);
        // Not every site confines a job to its CPUs.
        inventory.cores = share.map_or(inventory.cores, |share| share.cpus.min(inventory.cores));
        let placement = device::place_job(std::slice::from_ref(&inventory), &launch.job, &settings)?;
        if self.needs_gpus && settings.device == DeviceChoice::Auto && inventory.gpus.is_empty() {
            let message = format!("{} cannot join: the run works on GPUs, and it has none", inventory.host);
            return Err(Refusal::new(message).hint("to lend its CPUs all the same, add --device cpu").into());
        }
        let (node, member) = (NodeId(fastrand::u32(1 << 20..u32::MAX)), self.member.clone());
        Ok(Some(Loan {
            node,
            member,
            inventory,
            density: placement.density,
            note: placement.note,
            is_returning: false,
        }))
    }

    /// The nodes of an allocation divide `--workers` among themselves.
    fn settings_here(&self, launch: &Launch, host: &str) -> Option<Settings> {
        let place = self.shares.iter().position(|share| share.node == host).unwrap_or(0) as u32;
        let nodes = self.shares.len().max(1) as u32;
        let workers = self.settings.workers.map(|all| all / nodes + u32::from(place < all % nodes));
        let Settings { device, workers_per_gpu, node_memory, .. } = self.settings;
        let settings = Settings { device, workers, workers_per_gpu, node_memory, ..launch.settings.clone() };
        (workers != Some(0)).then_some(settings)
    }
}

/// All of a run's outcomes must come from one version of its program.
fn check_sameness(launch: &Launch) -> Result<(), Refusal> {
    if launch.version != VERSION {
        let message =
            format!("it has tallyho {VERSION}, and the run is being worked on by {}", launch.version);
        return Err(Refusal::new(message).hint("use the same tallyho on all machines"));
    }
    let Some((job, Snapshot { fingerprint, written, .. })) =
        launch.job.program().zip(launch.program.as_ref())
    else {
        return Ok(());
    };
    let mut versions = Versions::default();
    versions.written.clone_from(written);
    versions.push(fingerprint.clone());
    // Items are running, so data that has changed is taken to be what they write.
    let here = program::survey(job, Past { versions, ran_until: Some(SystemTime::now() + CLOCKS_APART) })?;
    match &fingerprint.differences(&here.fingerprint, &here.written)[..] {
        [] => Ok(()),
        differences => {
            let list = text::clip(&differences.join("; "), 500).into_owned();
            Err(Refusal::new(format!("its program is not the run's: {list}")).hint(
                "give it the same files, environment and variables as the machine that started the run",
            ))
        }
    }
}

const CLOCKS_APART: std::time::Duration = std::time::Duration::from_hours(24);
