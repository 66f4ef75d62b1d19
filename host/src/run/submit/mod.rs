//! `submit`: checks a run as far as a login node can, stores it, and hands Slurm a script that resumes it.

mod checked;
mod cpus;
mod job;
mod order;
mod requeue;
mod task;
mod wait;

use std::{iter, time::Duration};

use checked::Checked;
pub use job::InJob;
pub use order::Submit;
use tallyho_core::{
    ledger::Run,
    model::{DeviceChoice, Gpus, Refusal},
    rundir::RunDir,
};
pub use task::Task;

use super::{
    Closing, Exit, Handed, Preview, Resume, handover::Handover, join::check_joinable,
    launcher::already_submitted, member::check_shareable, runner::check_unseen, work::ProgramCheck,
};
use crate::{
    coordinator,
    launch::slurm::{BatchJob, Phase, Script, Submission},
};

const DEPENDENCY: &[&str] = &["--dependency", "-d"];

pub enum Submitted {
    Script(String),
    /// A live owner has taken the update, so no job is needed.
    Handed(Handed),
    Previewed(Box<Preview>),
    Queued(Box<Queued>),
}

pub struct Queued {
    pub dir: RunDir,
    pub job: BatchJob,
    pub submission: Submission,
    /// For Slurm's silence.
    patience: Duration,
}

impl Queued {
    /// Waits through the job's requeues. `tell` is shown how its last term has ended.
    pub fn wait(&self, tell: &dyn Fn(&Closing) -> anyhow::Result<Exit>) -> anyhow::Result<Exit> {
        wait::for_job(&self.dir, &self.job, &self.submission, self.patience, tell)
    }
}

impl Submit {
    pub fn run(&self) -> anyhow::Result<Submitted> {
        let resume = self.work.as_resume();
        let (dir, work) = (RunDir::at(&resume.dir)?, &resume.work);
        if work.dry_run && (self.wait || self.print) {
            let flag = if self.wait { "--wait" } else { "--print" };
            return Err(Refusal::new(format!("{flag} would be ignored under --dry-run")).into());
        }
        if resume.no_setup || matches!(&self.work, Task::Join(join) if join.no_setup) {
            return Err(Refusal::new("--no-setup is not for a job")
                .hint("put --afresh before resume or join")
                .into());
        }
        if let Some(handed) = self.hand_over(&resume, &dir)? {
            if self.jobs.is_some() {
                tracing::warn!(
                    "no job is submitted, as the run is live; `{}` adds some",
                    dir.command("submit --jobs N join")
                );
            }
            return Ok(Submitted::Handed(handed));
        }
        let earlier = match self.work {
            Task::Resume(_) | Task::Join(_) => Submission::of(&dir)?,
            _ if self.afresh => {
                return Err(Refusal::new("--afresh would be ignored: it is for resume and join").into());
            }
            _ if resume.update.is_some() && dir.has_run() => Submission::of(&dir)?,
            _ => None,
        };
        let repeats_options = !matches!(self.work, Task::Start(_)) && !self.afresh;
        let mut submission = self.submission(&dir, earlier.as_ref().filter(|_| repeats_options))?;
        let checked = self.check(&resume, &submission, earlier.as_ref())?;
        let cpus = cpus::for_each_gpu(&submission.options, checked.settings());
        let mut script = order::script(&dir, &submission, cpus, &self.words, self.print)?;
        if self.print {
            return Ok(Submitted::Script(script.text().to_string()));
        }
        // Nodes with few CPUs for their GPUs must not lose the job for what nobody asked for.
        if script.asks_for_own_cpus() && !script.would_be_taken() {
            let fewer = iter::successors(Some(cpus / 2), |&cpus| (cpus > 1).then_some(cpus / 2));
            let mut scripts =
                fewer.flat_map(|cpus| order::script(&dir, &submission, cpus, &self.words, false));
            script = scripts.find(Script::would_be_taken).unwrap_or(script);
        }
        cpus::warn_of_few(script.options(), checked.settings());
        if work.dry_run {
            script.rehearse()?;
            return Ok(Submitted::Previewed(checked.preview()?.into()));
        }
        if !submission.options.asks_for_cpus() && !submission.options.asks_for_gpus() {
            tracing::info!(
                "most sites give such a job one CPU a node; see --cpus-per-task and --gpus-per-node"
            );
        }
        let job = checked.submit(&dir, &script, &mut submission, earlier.as_ref())?;
        let patience = 3 * resume.launcher.node_timeout();
        Ok(Submitted::Queued(Queued { dir, job, submission, patience }.into()))
    }

    fn hand_over(&self, resume: &Resume, dir: &RunDir) -> anyhow::Result<Option<Handed>> {
        let is_for_now = !resume.work.dry_run && !self.print && !self.wait && !self.options.has(DEPENDENCY);
        let Some(updating) = resume.update.as_ref().filter(|_| is_for_now && dir.has_run()) else {
            return Ok(None);
        };
        if let Task::Start(start) = &self.work {
            start.run_to_update()?;
        }
        Ok(match resume.offer(updating, Run::open(&resume.dir)?)? {
            Handover::Done(handed) => Some(handed),
            Handover::Vacant(..) => None,
        })
    }

    fn check(
        &self,
        resume: &Resume,
        new: &Submission,
        earlier: Option<&Submission>,
    ) -> anyhow::Result<Checked> {
        let when = if new.setup.is_some() { ProgramCheck::InJob } else { ProgramCheck::Now };
        let waits = new.options.has(DEPENDENCY);
        self.work.check_readable_later()?;
        let checked = match self.work.new_run(when, waits)? {
            Some(new) => Checked::New(Box::new(new)),
            None if new.is_addition => {
                let run = Run::open(&resume.dir)?;
                check_joinable(&run)?;
                let settings = self.work.settings(&run);
                Checked::Joined(run.into(), settings.into())
            }
            None => {
                let run = Run::open(&resume.dir)?;
                if !resume.work.dry_run && !self.print {
                    check_no_job(&run, earlier)?;
                    coordinator::check_vacant(&run)?;
                }
                let plan = Resume { is_deferred: waits, ..resume.clone() }.plan(&run, when)?;
                Checked::Old(Box::new(run), Box::new(plan))
            }
        };
        let (job, settings) = (checked.job(), checked.settings());
        resume.launcher.check(job)?;
        if new.is_shared() {
            check_shareable(job)?;
        }
        check_unseen(job, settings, new.options.asks_for_gpus())?;
        if settings.device == DeviceChoice::Cuda && !new.options.asks_for_gpus() {
            tracing::warn!("--device cuda needs GPUs, and the job asks for none; see --gpus-per-node");
        }
        match settings.common_need().gpus.map(Gpus::count).zip(new.options.gpus_per_node()) {
            Some((each, most)) if each > most => {
                Err(Refusal::new(format!("--gpus-per-item is {each}, but a node is to have only {most}"))
                    .into())
            }
            _ => Ok(checked),
        }
    }
}

fn check_no_job(run: &Run, earlier: Option<&Submission>) -> Result<(), Refusal> {
    let Some(job) = earlier.and_then(|earlier| earlier.job.as_ref()) else { return Ok(()) };
    // The last jobs of an array may be on their way out.
    let is_over = earlier.is_some_and(|it| it.is_shared() && run.ledger.is_over_since(it.first_term));
    let has_exited = is_over || job.latest_start(&run.dir).is_some_and(|start| start.exit.is_some());
    match job.standing() {
        standing if standing.phase == Phase::Queued || (standing.is_undisturbed() && !has_exited) => {
            Err(already_submitted(&run.dir, standing))
        }
        _ => Ok(()),
    }
}
