//! What is asked of Slurm: the flags laid over those of the run's last job, and the script that follows from them.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{self, Path, PathBuf},
    time::Duration,
};

use humantime::format_duration;
use tallyho_core::{
    model::{Refusal, Term},
    rundir::RunDir,
};

use super::Task;
use crate::{
    launch::slurm::{Options, Script, SetupFile, Submission},
    node::program,
};

const MAX_REQUEUES: u32 = 3;

pub struct Submit {
    pub jobs: Option<u32>,
    pub drain: Option<Duration>,
    pub max_requeues: Option<u32>,
    pub setup: Option<PathBuf>,
    pub afresh: bool,
    pub print: bool,
    pub wait: bool,
    pub options: Options,
    pub work: Task,
    /// The work as it was typed, for the job to read again.
    pub words: Vec<OsString>,
}

impl Submit {
    /// The flags, laid over what an `earlier` job had.
    pub(super) fn submission(
        &self,
        dir: &RunDir,
        earlier: Option<&Submission>,
    ) -> anyhow::Result<Submission> {
        let (given, is_addition) = (&self.options, matches!(self.work, Task::Join(_)));
        let options = earlier.map_or(given.clone(), |earlier| given.over(&earlier.options));
        // The default follows the time limit.
        let chosen_drain = earlier.filter(|it| it.drain != default_drain(&it.options)).map(|it| it.drain);
        let setup = match (&self.setup, earlier.and_then(|earlier| earlier.setup.as_ref())) {
            (Some(file), _) => {
                Some(SetupFile { file: readable_setup(file)?, cwd: utf8(env::current_dir()?)? })
            }
            (None, Some(setup)) => readable_setup(setup.file.as_ref()).map(|_| Some(setup.clone()))?,
            (None, None) => None,
        };
        Ok(Submission {
            ticket: format!("{:016x}", fastrand::u64(..)),
            job: None,
            folder: dir.root().to_owned(),
            first_term: Term::FIRST,
            drain: drain(self.drain.or(chosen_drain), &options)?,
            max_requeues: self.max_requeues.or(earlier.map(|it| it.max_requeues)).unwrap_or(MAX_REQUEUES),
            setup,
            options,
            jobs: self.jobs.or(earlier.filter(|_| !is_addition).and_then(|it| it.jobs)),
            is_addition,
            has_orders: self.work.has_orders(),
        })
    }
}

/// Slurm rounds a limit up to whole minutes.
fn time_limit(options: &Options) -> Option<Duration> {
    options.time_limit().map(|limit| Duration::from_mins(limit.as_secs().div_ceil(60)))
}

fn default_drain(options: &Options) -> Duration {
    time_limit(options).map_or(Duration::from_mins(2), |limit| (limit / 10).min(Duration::from_mins(5)))
}

fn drain(given: Option<Duration>, options: &Options) -> Result<Duration, Refusal> {
    match (given, time_limit(options)) {
        (Some(drain), Some(limit)) if drain >= limit => {
            let (drain, limit) = (format_duration(drain), format_duration(limit));
            Err(Refusal::new(format!("--drain {drain} leaves no time to work, as the time limit is {limit}")))
        }
        _ => Ok(given.unwrap_or_else(|| default_drain(options))),
    }
}

fn readable_setup(path: &Path) -> Result<String, Refusal> {
    let absolute = fs::read(path).and_then(|_| path::absolute(path));
    utf8(
        absolute
            .map_err(|error| Refusal::new(format!("--setup: cannot read {}: {error}", path.display())))?,
    )
}

fn utf8(word: impl Into<OsString>) -> Result<String, Refusal> {
    word.into()
        .into_string()
        .map_err(|word| Refusal::new(format!("{word:?} is not UTF-8, as a batch script must be")))
}

pub fn script(
    dir: &RunDir,
    submission: &Submission,
    cpus_per_gpu: u32,
    words: &[OsString],
    is_printed: bool,
) -> anyhow::Result<Script> {
    let Submission { ticket, drain, max_requeues, setup, options, jobs, .. } = submission;
    let mut command = vec![utf8(env::current_exe()?)?, "job".into(), "--ticket".into(), ticket.clone()];
    command.extend(["--drain".into(), format!("{}s", drain.as_secs())]);
    command.extend(["--max-requeues".into(), max_requeues.to_string()]);
    command.extend(jobs.iter().flat_map(|jobs| ["--jobs".into(), jobs.to_string()]));
    command.extend(setup.iter().flat_map(|it| ["--setup".into(), it.file.clone(), it.cwd.clone()]));
    command.extend(options.words().iter().map(|word| format!("--sbatch={word}")));
    // The job finds the secrets in the run folder.
    let mut work = words.iter().map(utf8).collect::<Result<Vec<_>, _>>()?;
    if !program::conceal(&mut work).is_empty() && is_printed {
        let hint = "leave out --print, or have the program read the secret from a variable or a file";
        return Err(Refusal::new("--print would show a secret of the command").hint(hint).into());
    }
    command.extend(work);
    let folder = dir.root().file_name().unwrap_or_default().to_string_lossy();
    let name = folder.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
    let (name, cwd) = (format!("tallyho-{name:.40}"), utf8(env::current_dir()?)?);
    Ok(Script::new(&name, submission, cpus_per_gpu, &cwd, &command))
}
