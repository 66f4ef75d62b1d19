//! A native program that the user typed after `exec --`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// The program and its arguments, with their placeholders, and with a mark in the place of each secret.
    pub command: Vec<String>,
    /// The script of `--shell`, which `command` runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_secrets: bool,
    /// Where `exec` was typed.
    pub cwd: PathBuf,
    /// Fields that name input files.
    pub inputs: Vec<String>,
    /// Templates of the files and folders that the program must write.
    pub outputs: Vec<String>,
    /// The output that keeps its stdout.
    pub stdout: Option<String>,
    /// Files and folders that count as part of the program, beside those that are found.
    pub depends: Vec<PathBuf>,
    /// It starts once for each worker, not for each item.
    pub resident: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mpi: Option<Mpi>,
}

/// Each item is an MPI program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mpi {
    pub ranks: u32,
    pub slots: MpiSlots,
}

/// Where ranks get their PMIx slots from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MpiSlots {
    /// A Slurm step for each item
    #[default]
    Step,
    /// A step for many items, where steps are rationed
    Inherit,
}
