//! Runs one of Slurm's commands to its end.

use std::{
    io,
    process::{Command, Stdio},
};

use super::environment;
use crate::node::process::tree;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot run {0}: {1}")]
    NotRun(String, io::Error),
    /// What it printed, which starts with its name.
    #[error("{0}")]
    Failed(String),
}

impl ClientError {
    /// Slurm forgets a job some minutes after its end.
    pub fn is_unknown_job(&self) -> bool {
        matches!(self, Self::Failed(said) if said.contains("Invalid job id"))
    }
}

/// One of the commands that look at or change a job, free of the defaults that the user has set for them.
pub fn command(name: &str) -> Command {
    let mut command = Command::new(name);
    command.stdin(Stdio::null());
    environment::remove(&mut command, |name| name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_"));
    command
}

/// What it printed to stdout. Warnings, such as those of a site's submit filter, are passed on.
pub fn output(command: &mut Command) -> Result<String, ClientError> {
    let name = command.get_program().to_string_lossy().into_owned();
    let spawned = tree::spawn_spared(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let output = spawned.and_then(|(child, _spared)| child.wait_with_output());
    let output = output.map_err(|error| ClientError::NotRun(name.clone(), error))?;
    let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    if !output.status.success() {
        return Err(ClientError::Failed(if said.is_empty() {
            format!("{name}: {}", output.status)
        } else {
            said
        }));
    }
    if !said.is_empty() {
        tracing::info!("{said}");
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
