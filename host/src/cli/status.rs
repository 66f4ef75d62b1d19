//! `status`: how a run is doing, once or until it ends.

use std::{
    io::{self, Write},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use tallyho_core::rundir::RunDir;

use crate::view::{self, Foot, Size, Status};

#[derive(Debug, clap::Args)]
pub struct StatusArgs {
    /// The run folder
    dir: PathBuf,
    /// Keep showing it until the run ends
    #[arg(long, short)]
    watch: bool,
    /// Print JSON instead of text; with --watch, one object a line
    #[arg(long)]
    json: bool,
}

impl StatusArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let (dir, mut foot) = (RunDir::at(&self.dir)?, Foot::default());
        loop {
            let began = Instant::now();
            let status = Status::of(&dir)?;
            let is_last = !(self.watch && status.is_live());
            io::stdout().write_all(self.show(&status, is_last, &mut foot)?.as_bytes())?;
            if is_last {
                return Ok(());
            }
            // A login node is shared, and so is the Slurm controller that is asked about a queued run.
            let pause = Duration::from_secs(if status.is_queued() { 10 } else { 1 }).max(began.elapsed() * 3);
            drop(status);
            thread::sleep(pause);
        }
    }

    fn show(&self, status: &Status, is_last: bool, foot: &mut Foot) -> anyhow::Result<String> {
        let size = Size::of(io::stdout());
        Ok(match size {
            _ if self.json && self.watch => format!("{}\n", view::inert_json(&status.json()?.to_string())),
            _ if self.json => format!("{}\n", view::inert_json(&format!("{:#}", status.json()?))),
            _ if is_last => foot.replace(&(status.text(size)? + "\n"), &[], size),
            Some(_) => foot.replace("", &Vec::from_iter(status.text(size)?.lines().map(Into::into)), size),
            None => status.line() + "\n",
        })
    }
}
