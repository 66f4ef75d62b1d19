//! The arguments of `join`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use super::{closing, devices::WorkerArgs, launcher::LauncherArgs};
use crate::{
    run::{Closing, Exit, Join, Parting},
    view,
};

#[derive(Clone, Debug, clap::Args)]
pub struct JoinArgs {
    /// The run folder
    dir: PathBuf,
    #[command(flatten)]
    workers: WorkerArgs,
    /// Do not source the file that the run was submitted with
    #[arg(long, help_heading = "Placement")]
    no_setup: bool,
    #[command(flatten)]
    launcher: LauncherArgs,
    /// Print the summary as JSON instead of text
    #[arg(long, help_heading = "Output")]
    json: bool,
}

impl JoinArgs {
    /// With whether JSON is to be printed.
    pub fn join(self) -> (Join, bool) {
        let Self { dir, workers, no_setup, launcher, json } = self;
        (Join { dir, placement: workers.workers(), launcher: launcher.choice(), no_setup }, json)
    }

    pub fn run(self) -> anyhow::Result<Exit> {
        let (join, json) = self.join();
        print(join.run()?, json)
    }
}

/// A member that ends the run exits as the run does. Any other has done its part.
pub fn print(
    Parting { conclusion, has_concluded, was_refused, .. }: Parting,
    json: bool,
) -> anyhow::Result<Exit> {
    let exit = if has_concluded {
        closing::print_closing(&Closing::store(conclusion), json)?
    } else {
        let shown = match json {
            true => view::inert_json(&serde_json::to_string_pretty(&conclusion.summary)?).into_owned(),
            false => view::parting(&conclusion.run, &conclusion.summary),
        };
        let _ = (!was_refused).then(|| writeln!(io::stdout(), "{shown}"));
        Exit::Passed
    };
    Ok(if was_refused { Exit::Refused } else { exit })
}
