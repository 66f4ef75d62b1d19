//! `submit`: checks a run as far as a login node can, stores it, and hands Slurm a script that resumes it.

pub mod arguments;
mod checked;
mod cpus;
mod job;
mod order;
mod wait;

use std::{
    io::{self, Write},
    iter,
    path::PathBuf,
    time::Duration,
};

use checked::Checked;
use humantime::format_duration;
pub use job::JobArgs;

use super::{
    Exit,
    conduct::check_unseen,
    resume::ResumeArgs,
    start::{ExecArgs, NewRun, ProgramCheck, RunArgs},
};
use crate::{
    coordinator,
    ledger::Run,
    model::{DeviceChoice, Refusal, text},
    report::inert_json,
    rundir::RunDir,
    slurm::{self, Phase, Script, Submission},
};

#[derive(Debug, clap::Args)]
pub struct SubmitArgs {
    /// Start no more items this long before the time limit [default: a tenth of --time, at most 5m]
    #[arg(long, value_name = "T", value_parser = arguments::drain)]
    drain: Option<Duration>,
    /// How often the job may go back into the queue with work left [default: 3]
    #[arg(long, value_name = "N")]
    max_requeues: Option<u32>,
    /// A file for bash to source in the job, with `module load` or `conda activate`; later jobs remember it
    #[arg(long, value_name = "FILE")]
    setup: Option<PathBuf>,
    /// Before `resume`: repeat none of the last job's options, nor its --setup
    #[arg(long)]
    afresh: bool,
    /// Print the batch script, and submit and write nothing
    #[arg(long, conflicts_with = "wait")]
    print: bool,
    /// Wait for the job, through its requeues, and exit as the run does
    #[arg(long, short = 'W')]
    wait: bool,
    #[command(flatten)]
    sbatch: arguments::SbatchArgs,
    #[command(subcommand)]
    work: Work,
}

#[derive(Debug, clap::Subcommand)]
enum Work {
    /// Run a workload on each item of a manifest
    Run(RunArgs),
    /// Run your own program on each item of a manifest
    Exec(ExecArgs),
    /// Go on with a run, with the options of its last job and any that are given
    Resume(ResumeArgs),
}

impl Work {
    /// The `resume` that does this work once its folder exists.
    fn as_resume(&self) -> ResumeArgs {
        match self {
            Self::Run(args) => args.start.as_resume(),
            Self::Exec(args) => args.start.as_resume(),
            Self::Resume(args) => args.clone(),
        }
    }

    fn new_run(&self, check: ProgramCheck) -> anyhow::Result<Option<NewRun>> {
        match self {
            Self::Run(args) => args.prepare().map(Some),
            Self::Exec(args) => args.prepare(check).map(Some),
            Self::Resume(_) => Ok(None),
        }
    }
}

impl SubmitArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let resume = self.work.as_resume();
        let (dir, work) = (RunDir::at(&resume.dir)?, &resume.work);
        if work.dry_run && (self.wait || self.print) {
            let flag = if self.wait { "--wait" } else { "--print" };
            return Err(Refusal::new(format!("{flag} would be ignored under --dry-run")).into());
        }
        if resume.no_setup {
            return Err(Refusal::new("--no-setup is not for a job")
                .hint("put --afresh before resume")
                .into());
        }
        let earlier = match self.work {
            Work::Resume(_) => Submission::of(&dir)?,
            _ if self.afresh => {
                return Err(Refusal::new("--afresh would be ignored: it is for resume").into());
            }
            _ => None,
        };
        let mut submission = self.submission(&dir, earlier.as_ref().filter(|_| !self.afresh))?;
        let checked = self.check(&resume, &submission, earlier.as_ref())?;
        let cpus = cpus::for_each_gpu(&submission.options, checked.settings());
        let mut script = order::script(&dir, &submission, cpus, self.print)?;
        if self.print {
            io::stdout().write_all(script.text().as_bytes())?;
            return Ok(Exit::Passed);
        }
        // Nodes with few CPUs for their GPUs must not lose the job for what nobody asked for.
        if script.asks_for_own_cpus() && !script.would_be_taken() {
            let fewer = iter::successors(Some(cpus / 2), |&cpus| (cpus > 1).then_some(cpus / 2));
            let mut scripts = fewer.flat_map(|cpus| order::script(&dir, &submission, cpus, false));
            script = scripts.find(Script::would_be_taken).unwrap_or(script);
        }
        cpus::warn_of_few(script.options(), checked.settings());
        if work.dry_run {
            script.rehearse()?;
            return checked.preview(&resume)?.print(work.json);
        }
        if !submission.options.asks_for_cpus() && !submission.options.asks_for_gpus() {
            tracing::info!(
                "most sites give such a job one CPU a node; see --cpus-per-task and --gpus-per-node"
            );
        }
        let job = checked.submit(&dir, &script, &mut submission, earlier.as_ref())?;
        self.announce(&dir, &submission, &job, work.json)?;
        if !self.wait {
            return Ok(Exit::Passed);
        }
        wait::for_job(&dir, &job, &submission, 3 * resume.launcher.node_timeout(), work.json)
    }

    fn check(
        &self,
        resume: &ResumeArgs,
        new: &Submission,
        earlier: Option<&Submission>,
    ) -> anyhow::Result<Checked> {
        let when = if new.setup.is_some() { ProgramCheck::InJob } else { ProgramCheck::Now };
        let checked = match self.work.new_run(when)? {
            Some(new) => Checked::New(Box::new(new)),
            None => {
                let run = Run::open(&resume.dir)?;
                if !resume.work.dry_run && !self.print {
                    check_no_job(&run.dir, earlier)?;
                    coordinator::check_vacant(&run)?;
                }
                resume.check_readable_later()?;
                let plan = resume.plan(&run, when)?;
                Checked::Old(Box::new(run), Box::new(plan))
            }
        };
        let (job, settings) = (checked.job(), checked.settings());
        resume.launcher.check(job)?;
        check_unseen(job, settings, new.options.asks_for_gpus())?;
        if settings.device == DeviceChoice::Cuda && !new.options.asks_for_gpus() {
            tracing::warn!("--device cuda needs GPUs, and the job asks for none; see --gpus-per-node");
        }
        match settings.gpus_per_item.zip(new.options.gpus_per_node()) {
            Some((each, most)) if each > most => {
                Err(Refusal::new(format!("--gpus-per-item is {each}, but a node is to have only {most}"))
                    .into())
            }
            _ => Ok(checked),
        }
    }

    fn announce(
        &self,
        dir: &RunDir,
        submission: &Submission,
        job: &slurm::Job,
        json: bool,
    ) -> io::Result<()> {
        let Submission { drain, max_requeues, options, setup, .. } = submission;
        let log = options.log().map_or(dir.given().join(Submission::LOG), PathBuf::from);
        let mut lines = vec![
            format!("submitted Slurm job {}", job.id),
            format!("  run folder  {}", dir.given().display()),
            format!("  log         {}", log.display()),
        ];
        lines.extend(
            (!options.words().is_empty()).then(|| format!("  sbatch      {}", options.words().join(" "))),
        );
        lines.extend(setup.as_ref().map(|setup| format!("  setup       {}", setup.file)));
        lines
            .push(format!("  time limit  --drain {} --max-requeues {max_requeues}", format_duration(*drain)));
        lines.push(format!("to watch it: {}; to stop it: {}", dir.command("status"), dir.command("cancel")));
        let shown = text::printable(&lines.join("\n")).into_owned();
        match (json, self.wait) {
            (false, _) => writeln!(io::stdout(), "{shown}"),
            (true, true) => writeln!(io::stderr(), "{shown}"),
            (true, false) => {
                let facts = serde_json::json!({
                    "format": "tallyho.submitted/1",
                    "job": job.id.to_string(),
                    "dir": dir.root(),
                    "drain_sec": drain.as_secs(),
                    "max_requeues": max_requeues,
                });
                writeln!(io::stdout(), "{}", inert_json(&format!("{facts:#}")))
            }
        }
    }
}

/// Refuses to work on a run outside the job that is waiting to do so.
pub fn check_not_queued(dir: &RunDir, submission: &Submission) -> Result<(), Refusal> {
    let job = submission.job.as_ref().filter(|job| !job.is_cancelled(dir));
    job.map(slurm::Job::standing)
        .filter(|standing| standing.phase == Phase::Queued)
        .map_or(Ok(()), |standing| Err(already_submitted(dir, standing)))
}

fn already_submitted(dir: &RunDir, standing: impl std::fmt::Display) -> Refusal {
    Refusal::new(format!("{} has been submitted already: {standing}", dir.given().display()))
        .hint(format!("wait for it, or stop it with `{}`", dir.command("cancel")))
}

fn check_no_job(dir: &RunDir, earlier: Option<&Submission>) -> Result<(), Refusal> {
    let Some(job) = earlier.and_then(|earlier| earlier.job.as_ref()) else { return Ok(()) };
    let has_exited = job.latest_start(dir).is_some_and(|start| start.exit.is_some());
    match job.standing() {
        standing if standing.phase == Phase::Queued || (standing.is_undisturbed() && !has_exited) => {
            Err(already_submitted(dir, standing))
        }
        _ => Ok(()),
    }
}
