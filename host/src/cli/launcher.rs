//! The flags that say where agents run, and the choice between this machine and a Slurm allocation.

use std::{env, process, thread, time::Duration};

use super::{Exit, flags};
use crate::{
    coordinator::Cluster,
    model::{Job, Refusal, text},
    program,
    slurm::Allocation,
};

const NODE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct LauncherArgs {
    /// Where to run [default: auto]
    #[arg(long, value_enum, value_name = "WHERE", help_heading = "Placement")]
    launcher: Option<Choice>,
    /// Under Slurm: the network interface, or address, at which the agents reach the coordinator [default: all]
    #[arg(long, value_name = "NAME", help_heading = "Placement")]
    interface: Option<String>,
    /// Under Slurm: give a node up after so much silence, or twice as much at the start [default: 30s]
    #[arg(long, value_name = "T", value_parser = node_timeout, help_heading = "Failures")]
    node_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Choice {
    /// Inside a Slurm allocation all of it, and elsewhere this machine
    Auto,
    /// This machine alone
    Local,
    /// A Slurm allocation, or an error
    Slurm,
}

fn node_timeout(text: &str) -> Result<Duration, String> {
    let time = flags::duration(text)?;
    if time < Duration::from_secs(1) { Err("give at least 1s".into()) } else { Ok(time) }
}

impl LauncherArgs {
    pub fn node_timeout(&self) -> Duration {
        self.node_timeout.unwrap_or(NODE_TIMEOUT)
    }

    /// An item that runs tallyho itself has its worker's devices, not the allocation.
    fn is_local(&self) -> bool {
        match self.launcher {
            None | Some(Choice::Auto) => env::var_os("TALLYHO_ITEM_ID").is_some(),
            Some(choice) => choice == Choice::Local,
        }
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
        let (words, nodes) =
            (Vec::from_iter(words).join(" "), env::var("SLURM_JOB_NUM_NODES").unwrap_or("1".into()));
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
            ("--launcher slurm cannot be met", self.launcher == Some(Choice::Slurm)),
            ("--interface would be ignored", self.interface.is_some()),
            ("--node-timeout would be ignored", self.node_timeout.is_some()),
        ];
        flags
            .iter()
            .find(|(_, given)| *given)
            .map_or(Ok(()), |(what, _)| Err(Refusal::new(format!("{what}: {why}"))))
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
