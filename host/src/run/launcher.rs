//! The choice between this machine and a Slurm allocation.

use std::{env, process, thread, time::Duration};

use tallyho_core::{
    model::{Job, Refusal, text},
    rundir::{RunDir, control::Listening},
};

use super::Exit;
use crate::{
    launch::{
        Cluster, addresses,
        slurm::{Allocation, BatchJob, Phase, Submission},
    },
    node::program,
};

/// Refuses to work on a run outside the job that is waiting to do so.
pub fn check_not_queued(dir: &RunDir, submission: &Submission) -> Result<(), Refusal> {
    let job = submission.job.as_ref().filter(|job| !job.is_cancelled(dir));
    job.map(BatchJob::standing)
        .filter(|standing| standing.phase == Phase::Queued)
        .map_or(Ok(()), |standing| Err(already_submitted(dir, standing)))
}

pub fn already_submitted(dir: &RunDir, standing: impl std::fmt::Display) -> Refusal {
    Refusal::new(format!("{} has been submitted already: {standing}", dir.given().display()))
        .hint(format!("wait for it, or stop it with `{}`", dir.command("cancel")))
}

const NODE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct LaunchChoice {
    pub scope: Scope,
    pub interface: Option<String>,
    pub node_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Inside an allocation all of it, and elsewhere this machine.
    #[default]
    Auto,
    Local,
    Allocation,
}

impl LaunchChoice {
    pub fn node_timeout(&self) -> Duration {
        self.node_timeout.unwrap_or(NODE_TIMEOUT)
    }

    /// An item that runs tallyho itself has its worker's devices, not the allocation.
    fn is_local(&self) -> bool {
        self.scope == Scope::Local || (self.scope == Scope::Auto && env::var_os("TALLYHO_ITEM_ID").is_some())
    }

    /// Refuses to be one of several coordinators under `srun`. Only the first task says so.
    pub fn check_alone(&self) -> Result<(), Refusal> {
        let Some((task, tasks)) = Allocation::task_among_several().filter(|_| !self.is_local()) else {
            return Ok(());
        };
        if task > 0 {
            // Some sites kill a whole step at its first bad exit.
            thread::sleep(Duration::from_secs(1));
            process::exit(Exit::Refused as i32);
        }
        let mut words =
            Vec::from_iter(env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
        program::conceal(&mut words);
        let words = words.iter().map(|word| text::shell_word(word));
        let (words, nodes) = (
            Vec::from_iter(words).join(" "),
            Allocation::current().ok().flatten().map_or(1, |job| job.shares.len()),
        );
        Err(Refusal::new(format!("srun has started {tasks} copies of tallyho, which starts its own agents"))
            .hint(format!(
                "inside an allocation, leave out srun: tallyho {words}\n  \
                 or else: tallyho submit --nodes {nodes} {words}"
            )))
    }

    /// Refuses what no allocation could make right.
    pub fn check(&self, job: &Job) -> Result<(), Refusal> {
        if self.is_local() { self.check_local(job, "this run is to stay on one machine") } else { Ok(()) }
    }

    fn check_local(&self, job: &Job, why: &str) -> Result<(), Refusal> {
        if job.mpi().is_some() {
            return Err(Refusal::new(format!("--mpi has Slurm start the ranks, but {why}")).hint(
                "use `tallyho submit` or salloc; without Slurm, leave out --mpi and run `mpirun -n RANKS PROGRAM`",
            ));
        }
        let flags = [
            ("--launcher slurm cannot be met", self.scope == Scope::Allocation),
            ("--interface would be ignored", self.interface.is_some()),
            ("--node-timeout would be ignored", self.node_timeout.is_some()),
        ];
        flags
            .iter()
            .find(|(_, given)| *given)
            .map_or(Ok(()), |(what, _)| Err(Refusal::new(format!("{what}: {why}"))))
    }

    /// For a member of a shared run: the allocation to lend, unless this machine is all there is.
    pub fn allocation(&self) -> Result<Option<Allocation>, Refusal> {
        match if self.is_local() { None } else { Allocation::current()? } {
            None if self.scope == Scope::Allocation => {
                Err(Refusal::new("--launcher slurm cannot be met: this is not inside a Slurm allocation"))
            }
            Some(allocation) if !allocation.is_at_hand() => allocation.confirm().map(Some),
            at_hand => Ok(at_hand),
        }
    }

    /// Any member may come to coordinate, so it must have the interface.
    pub fn listening(&self) -> Result<Listening, Refusal> {
        addresses(self.interface.as_deref())?;
        Ok(Listening { interface: self.interface.clone(), silence: self.node_timeout() })
    }

    /// The allocation to spread over, unless this machine is all there is.
    pub fn cluster(&self, job: &Job) -> Result<Option<Cluster>, Refusal> {
        if self.is_local() {
            return self.check(job).map(|()| None);
        }
        let Some(allocation) = Allocation::current()? else {
            return self.check_local(job, "this is not inside a Slurm allocation").map(|()| None);
        };
        if allocation.is_at_hand() && self.check_local(job, "").is_ok() {
            return Ok(None);
        }
        Cluster::new(allocation, self.interface.as_deref(), self.node_timeout()).map(Some)
    }
}
