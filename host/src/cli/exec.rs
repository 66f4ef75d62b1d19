//! The arguments that describe the program of `exec`.

use std::path::PathBuf;

use crate::{
    model::{Mpi, MpiSlots, Program, Refusal, Secrets},
    program,
};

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

    /// Give each item this many GPUs of one node [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub gpus_per_item: Option<u32>,

    /// Under Slurm: run each item as an MPI program with this many ranks, each on a GPU or core of any node
    #[arg(long, value_name = "RANKS", value_parser = clap::value_parser!(u32).range(1..=8192))]
    #[arg(conflicts_with_all = ["resident", "gpus_per_item"])]
    mpi: Option<u32>,

    /// How ranks get their PMIx slots [default: step]
    #[arg(long, value_enum, value_name = "HOW", requires = "mpi")]
    mpi_slots: Option<MpiSlots>,

    /// In place of a program: a bash script in which each placeholder is one word, and any failure fails the item
    #[arg(long, value_name = "SCRIPT", conflicts_with = "command")]
    shell: Option<String>,

    /// The program and its arguments, with {FIELD}, {FIELD:name|stem|dir}, {id}, {out}, {state} and {record}
    #[arg(last = true, required_unless_present = "shell", value_name = "PROGRAM")]
    command: Vec<String>,
}

impl ProgramArgs {
    /// The program as typed, with its secrets apart. Whether it exists is left to [`program::survey`].
    pub fn program(&self) -> Result<(Program, Secrets), Refusal> {
        let cwd = std::env::current_dir()
            .map_err(|error| Refusal::new(format!("cannot tell the current folder: {error}")))?;
        let mut inputs = Vec::new();
        for field in &self.inputs {
            if !inputs.contains(field) {
                inputs.push(field.clone());
            }
        }
        let mut typed = Vec::from_iter(self.shell.iter().chain(&self.command).cloned());
        let secrets = program::conceal(&mut typed);
        let shell = self.shell.as_ref().and(typed.first().cloned());
        if shell.as_ref().is_some_and(|script| script.trim().is_empty()) {
            return Err(Refusal::new("the script of --shell is empty"));
        }
        let program = Program {
            command: shell.as_deref().map_or(typed, program::command_for),
            shell,
            has_secrets: !secrets.is_empty(),
            cwd,
            inputs,
            outputs: self.outputs.clone(),
            stdout: self.stdout.clone(),
            depends: self.depends.clone(),
            resident: self.resident,
            mpi: self.mpi.map(|ranks| Mpi { ranks, slots: self.mpi_slots.unwrap_or_default() }),
        };
        program::check(&program)?;
        if program.resident {
            program::ready_timeout()?;
        }
        Ok((program, secrets))
    }
}
