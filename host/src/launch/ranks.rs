//! Tells the workers and ranks of `--mpi` what they need of Slurm.

use std::{env, ffi::OsStr, io, iter};

use anyhow::Context;
use tallyho_core::rundir::LaunchRef;

use super::slurm::{self, Contact, step};
use crate::{
    node::{
        agent::RankLauncher,
        worker::{self, RankPlace},
    },
    protocol::{devices::SlotPlan, worker::RankSetup},
};

pub struct RankSteps {
    pub contact: Contact,
    pub launch: LaunchRef,
}

impl RankLauncher for RankSteps {
    fn socket(&self) -> String {
        self.contact.socket_name(&slurm::node_name())
    }

    fn setup(&self, slot: &SlotPlan) -> io::Result<RankSetup> {
        let place = |rank: &SlotPlan| Some((rank.devices.first()?.clone(), rank.cpus.clone()));
        let (ranks, job) = (Vec::from_iter(slot.ranks.iter().filter_map(place)), &self.contact.shares);
        let shares = ranks.iter().map(|(device, _)| job.iter().find(|share| share.node == device.host));
        let shares: Vec<_> =
            shares.collect::<Option<_>>().ok_or(io::Error::other("a node is not in the job"))?;
        let srun = step::ranks(job, &shares, &self.launch)?;
        Ok(RankSetup {
            command: iter::once(srun.get_program()).chain(srun.get_args()).map(OsStr::to_owned).collect(),
            variables: srun
                .get_envs()
                .map(|(name, value)| (name.to_owned(), value.map(OsStr::to_owned)))
                .collect(),
            refusals: step::REFUSALS.map(String::from).into(),
            socket: self.socket(),
            joining: self.contact.joining(),
            silence: self.contact.silence,
            ranks,
        })
    }
}

pub fn main() -> anyhow::Result<()> {
    let (launch, number) = (LaunchRef::from_arguments()?, |name| env::var(name).ok()?.parse::<u32>().ok());
    let (rank, size) =
        number("SLURM_PROCID").zip(number("SLURM_NTASKS")).context("srun did not start this rank")?;
    let socket = Contact::read(&launch)?.socket_name(&slurm::node_name());
    worker::rank_main(&launch, RankPlace { rank, size, socket })
}
