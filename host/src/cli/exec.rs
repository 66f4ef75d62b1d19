//! The arguments that describe the program of `exec`.

use std::path::PathBuf;

use tallyho_core::model::{Mpi, MpiSlots, Program};

use crate::run::JobRequest;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Program")]
pub struct ProgramArgs {
    /// A field that names an input file: it is resolved, checked, weighed and readable by validators
    #[arg(long = "input", value_name = "FIELD")]
    inputs: Vec<String>,

    /// A file or folder that the program must write, such as 'fits/{id}.npz' or '{out}/model.pt'
    #[arg(long = "output", value_name = "TEMPLATE")]
    outputs: Vec<String>,

    /// Keep what the program prints as the output NAME
    #[arg(long, value_name = "NAME", conflicts_with = "resident")]
    stdout: Option<String>,

    /// A file or folder that counts as part of the program, so that a change to it is noticed
    #[arg(long, value_name = "PATH")]
    depends: Vec<PathBuf>,

    /// Start the program once for each worker and send it items; in Python, call tallyho.serve(function)
    #[arg(long)]
    resident: bool,

    /// Under Slurm: run each item as an MPI program with this many ranks, each on a GPU or core of any node
    #[arg(long, value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..=8192))]
    #[arg(conflicts_with_all = ["resident", "gpus_per_item", "cpus_per_item", "memory_per_item", "node_memory"])]
    mpi: Option<u32>,

    /// How ranks get their PMIx slots [default: step]
    #[arg(long, value_enum, value_name = "HOW", requires = "mpi")]
    mpi_slots: Option<SlotsArg>,

    /// In place of a program: a bash script in which each placeholder is one word, and any failure fails the item
    #[arg(long, value_name = "SCRIPT", conflicts_with = "command")]
    shell: Option<String>,

    /// The program and its arguments, with {FIELD}, {FIELD:name|stem|dir}, {id}, {out}, {state} and {record}
    #[arg(last = true, required_unless_present = "shell", value_name = "PROGRAM")]
    command: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum SlotsArg {
    /// A Slurm step for each item
    Step,
    /// A step for many items, where steps are rationed
    Inherit,
}

impl ProgramArgs {
    pub fn job(self) -> JobRequest {
        let Self { inputs, outputs, stdout, depends, resident, shell, command, .. } = self;
        let slots = match self.mpi_slots {
            None | Some(SlotsArg::Step) => MpiSlots::Step,
            Some(SlotsArg::Inherit) => MpiSlots::Inherit,
        };
        let mpi = self.mpi.map(|ranks| Mpi { ranks, slots });
        let typed =
            Program { command, shell, inputs, outputs, stdout, depends, resident, mpi, ..Program::default() };
        JobRequest::Program(typed)
    }
}
