//! The arguments of `debug`, and what it says at the end.

use std::{ffi::OsString, path::PathBuf};

use tallyho_core::model::text;

use super::devices::DeviceArg;
use crate::{
    run::{self, Exit, Workers},
    view,
};

#[derive(Debug, clap::Args)]
pub struct DebugArgs {
    /// The run folder
    dir: PathBuf,
    /// The item's id
    #[arg(allow_negative_numbers = true)]
    id: String,
    /// What to run on [default: as the run does]
    #[arg(long, value_enum)]
    device: Option<DeviceArg>,
    /// Do not source the file that the run was submitted with
    #[arg(long)]
    no_setup: bool,
    /// A command to put before the program's, such as gdb --args
    #[arg(last = true)]
    wrapper: Vec<OsString>,
}

impl DebugArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let Self { dir, id, device, no_setup, wrapper } = self;
        let placement = Workers { device: device.map(Into::into), ..Workers::default() };
        // A debugger's exit status is its own, whatever became of the program.
        let verdict = if wrapper.is_empty() { "succeeded" } else { "the wrapper exited with 0" };
        let (report, scratch) = run::Debug { dir, id, placement, no_setup, wrapper }.run()?;
        // The program's own output is all that goes to stdout.
        match &report.error {
            Some(error) => {
                eprintln!("failed: {}", view::line(error.message.lines().next().unwrap_or_default(), 300))
            }
            None => eprintln!("{verdict}, with the record {}", view::line(report.record.as_str(), 2000)),
        }
        eprintln!("its files are in {}; the run is unchanged", text::printable(&scratch.to_string_lossy()));
        Ok(if report.error.is_some() { Exit::Failed } else { Exit::Passed })
    }
}
