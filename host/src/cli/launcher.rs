//! The flags that say where agents run.

use std::time::Duration;

use super::flags;
use crate::run::{LaunchChoice, Scope};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct LauncherArgs {
    /// Where to run [default: auto]
    #[arg(long, value_enum, value_name = "WHERE", help_heading = "Placement")]
    launcher: Option<Choice>,
    /// Under Slurm, or for join: the network interface, or address, at which the agents reach the coordinator [default: all]
    #[arg(long, value_name = "NAME", help_heading = "Placement")]
    interface: Option<String>,
    /// Under Slurm, or for join: give a node up after so much silence, or twice as much at the start [default: 30s]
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
    pub fn choice(self) -> LaunchChoice {
        let scope = match self.launcher {
            None | Some(Choice::Auto) => Scope::Auto,
            Some(Choice::Local) => Scope::Local,
            Some(Choice::Slurm) => Scope::Allocation,
        };
        LaunchChoice { scope, interface: self.interface, node_timeout: self.node_timeout }
    }
}
