//! The arguments of `submit`, and of the command that its batch script runs.

pub mod arguments;

use std::{
    io::{self, Write},
    time::Duration,
};

pub use arguments::SubmitArgs;
use arguments::Work;
use humantime::format_duration;
use tallyho_core::model::text;

use super::{closing, flags, join};
use crate::{
    launch::slurm::{SetupFile, Submission},
    run::{
        Exit,
        submit::{InJob, Queued, Submit, Submitted},
    },
    view::inert_json,
};

#[derive(Debug, clap::Args)]
pub struct JobArgs {
    #[arg(long)]
    ticket: String,
    #[arg(long)]
    jobs: Option<u32>,
    #[arg(long, value_parser = flags::duration)]
    drain: Duration,
    #[arg(long)]
    max_requeues: u32,
    #[arg(long, num_args = 2, value_names = ["FILE", "FOLDER"])]
    setup: Vec<String>,
    #[arg(long, allow_hyphen_values = true)]
    sbatch: Vec<String>,
    #[command(subcommand)]
    work: Work,
}

impl JobArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let Self { ticket, jobs, drain, max_requeues, setup, sbatch, work } = self;
        let (setup, (work, json)) =
            (setup.as_array().cloned().map(|[file, cwd]| SetupFile { file, cwd }), work.task()?);
        InJob { ticket, jobs, drain, max_requeues, setup, sbatch, work }
            .run(&|parting| join::print(parting, json))
    }
}

impl SubmitArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let Self { jobs, drain, max_requeues, setup, afresh, print, wait, sbatch, work } = self;
        let (options, (work, json), words) = (sbatch.options()?, work.task()?, arguments::work());
        let submit = Submit { jobs, drain, max_requeues, setup, afresh, print, wait, options, work, words };
        match submit.run()? {
            Submitted::Script(text) => io::stdout().write_all(text.as_bytes())?,
            Submitted::Handed(handed) => return closing::print_handed(&handed, json),
            Submitted::Previewed(preview) => return closing::print_preview(&preview, json),
            Submitted::Queued(queued) => {
                announce(&queued, json, wait)?;
                if wait {
                    return queued.wait(&|closing| closing::print_closing(closing, json));
                }
            }
        }
        Ok(Exit::Passed)
    }
}

fn announce(Queued { dir, job, submission, .. }: &Queued, json: bool, waits: bool) -> io::Result<()> {
    let Submission { drain, max_requeues, options, setup, jobs, .. } = submission;
    let log = submission.log_of(dir, job.id, "*");
    let array = jobs.map(|jobs| format!(", an array of {jobs}")).unwrap_or_default();
    let mut lines = vec![
        format!("submitted Slurm job {job}{array}"),
        format!("  run folder  {}", dir.given().display()),
        format!("  log         {}", log.display()),
    ];
    lines.extend(
        (!options.words().is_empty()).then(|| format!("  sbatch      {}", options.words().join(" "))),
    );
    lines.extend(setup.as_ref().map(|setup| format!("  setup       {}", setup.file)));
    lines.push(format!("  time limit  --drain {} --max-requeues {max_requeues}", format_duration(*drain)));
    lines.push(format!("to watch it: {}; to stop it: {}", dir.command("status"), dir.command("cancel")));
    let shown = text::printable(&lines.join("\n")).into_owned();
    match (json, waits) {
        (false, _) => writeln!(io::stdout(), "{shown}"),
        (true, true) => writeln!(io::stderr(), "{shown}"),
        (true, false) => {
            let facts = serde_json::json!({
                "format": "tallyho.submitted/1",
                "job": job.id.to_string(),
                "jobs": jobs.unwrap_or(1),
                "dir": dir.root(),
                "drain_sec": drain.as_secs(),
                "max_requeues": max_requeues,
            });
            writeln!(io::stdout(), "{}", inert_json(&format!("{facts:#}")))
        }
    }
}
