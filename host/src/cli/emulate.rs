//! The arguments of `emulate`.

use std::{ffi::OsString, os::unix::process::CommandExt, path::PathBuf};

use clap::value_parser;
use tallyho_core::model::Refusal;

use crate::author::Emulation;

pub const HELP: &str = "\
Example:
  tallyho emulate 2 -- tallyho demo

The emulator interprets the PTX of real NVRTC, and is stricter than a GPU. It says nothing about speed, and does not serve
PyTorch or CuPy. Cards count from 0. The kinds of --fault are:
  ecc[:KERNEL]    every kernel, or the one named, ends in a sticky error
  hang[:KERNEL]   ... never ends
  wrong[:KERNEL]  ... seems to run, but does nothing
  dead            no context can be made on it
  busy            another process holds it in exclusive mode
  exclusive       it says that it is in exclusive mode
  crowded         other processes hold all but 1 MiB of it
  contained       NVML lists no process, as in a container
  no-timers       events that keep time cannot be made
  impostor        a process that asks for its UUID gets the next card
  crash           the driver aborts a process that can see it";

#[derive(Debug, clap::Args)]
pub struct EmulateArgs {
    /// How many GPUs
    #[arg(value_name = "N", value_parser = value_parser!(u16).range(..1000))]
    gpus: u16,
    /// Put a card in MIG mode, with 1 to 7 slices; may be repeated
    #[arg(long, value_name = "CARD:SLICES", value_parser = slices)]
    mig: Vec<(u16, String)>,
    /// Break a card; may be repeated
    #[arg(long, value_name = "CARD:KIND", value_parser = fault)]
    fault: Vec<(u16, String)>,
    /// Each card's memory [default and most: 4096]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u16).range(1..=4096))]
    memory: Option<u16>,
    /// The CUDA version that the driver reports, such as 12040 [default: 13000, or that of a newer NVRTC]
    #[arg(long, value_name = "VERSION", value_parser = value_parser!(i32).range(1000..100_000))]
    driver: Option<i32>,
    /// Derive the UUIDs from this name on every host [default: each host's own]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Share the cards' memory and load with the other commands that name this folder
    #[arg(long, value_name = "FOLDER")]
    share: Option<PathBuf>,
    /// Append each call of the driver to this file, after its process id
    #[arg(long, value_name = "FILE")]
    calls: Option<PathBuf>,
    /// The command, with its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl EmulateArgs {
    /// The command takes this process's place, so there is only an error to return.
    pub fn run<T>(self) -> anyhow::Result<T> {
        let Self {
            gpus,
            mig: slices,
            fault: faults,
            memory: memory_mib,
            driver,
            host,
            share,
            calls,
            command,
        } = self;
        let (program, arguments) =
            command.split_first().ok_or_else(|| Refusal::new("there is no command"))?;
        let emulation = Emulation { gpus, slices, faults, memory_mib, driver, host, share, calls };
        let error = emulation.command(program)?.args(arguments).exec();
        Err(Refusal::new(format!("cannot run {}: {error}", program.display())).into())
    }
}

fn of_card(text: &str, is_known: impl Fn(&str) -> bool) -> Option<(u16, String)> {
    let (card, what) = text.split_once(':').filter(|(_, what)| is_known(what))?;
    Some((card.parse().ok()?, what.to_owned()))
}

fn slices(text: &str) -> Result<(u16, String), &'static str> {
    of_card(text, |count| matches!(count.parse(), Ok(1..=7_u8)))
        .ok_or("write it as in 0:3, with 1 to 7 slices")
}

fn fault(text: &str) -> Result<(u16, String), &'static str> {
    let is_known = |kind: &str| match kind.split_once(':') {
        Some(("ecc" | "hang" | "wrong", kernel)) => !kernel.is_empty() && !kernel.contains(','),
        _ => "ecc hang wrong dead busy exclusive crowded contained no-timers impostor crash"
            .split(' ')
            .any(|it| it == kind),
    };
    of_card(text, is_known).ok_or("write it as in 0:ecc; `tallyho emulate --help` lists the kinds")
}
