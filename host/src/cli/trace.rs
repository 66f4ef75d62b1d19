//! `trace`: the run's attempts in Chrome's trace format.

use std::{
    io::{self, BufWriter},
    path::PathBuf,
};

use clap::value_parser;
use tallyho_core::{
    ledger::Run,
    model::{Refusal, event::Event, text},
    rundir::RunDir,
};

use crate::view::{Life, trace};

#[derive(Debug, clap::Args)]
pub struct TraceArgs {
    /// The run folder
    dir: PathBuf,
    /// Only the attempts of the run's Nth profiling capture
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    capture: Option<u32>,
    /// Print JSON, as a trace always is
    #[arg(long)]
    json: bool,
}

impl TraceArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let (dir, mut captures) = (RunDir::at(&self.dir)?, 0);
        let (run, life) = Life::look(|| {
            captures = 0;
            Run::open_with(dir.clone(), None, |entry| {
                captures += u32::from(matches!(entry.event, Event::Capture(_)))
            })
        })?;
        if let Some(capture) = self.capture.filter(|&capture| capture > captures) {
            let message =
                format!("the run has no capture {capture}: it has had {}", text::count(captures, "capture"));
            let hint =
                format!("make one with --profile-first N, or `{}` while it runs", dir.command("profile"));
            return Err(Refusal::new(message).hint(hint).into());
        }
        for problem in run.ledger.damage().take(3).map(|damage| damage.problem) {
            tracing::warn!("{}: {}", problem.code, problem.message);
        }
        trace::write(&run, &life, self.capture, BufWriter::with_capacity(1 << 16, io::stdout().lock()))
    }
}
