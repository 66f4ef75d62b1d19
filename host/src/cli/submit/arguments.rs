//! The options of `submit` that are for `sbatch`, of which tallyho knows only the common ones by name.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{
    Args, Command,
    error::{ContextKind, ContextValue},
};
use tallyho_core::model::Refusal;

use crate::{
    cli::{
        flags,
        join::JoinArgs,
        resume::ResumeArgs,
        start::{ExecArgs, RunArgs},
    },
    launch::slurm::{Options, spell_out, time},
    run::submit::Task,
};

#[derive(Debug, clap::Args)]
pub struct SubmitArgs {
    /// Submit so many such jobs, which share the items whenever each of them runs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub jobs: Option<u32>,
    /// Start no more items this long before the time limit [default: a tenth of --time, at most 5m]
    #[arg(long, value_name = "T", value_parser = drain)]
    pub drain: Option<Duration>,
    /// How often the job may go back into the queue with work left [default: 3]
    #[arg(long, value_name = "N")]
    pub max_requeues: Option<u32>,
    /// A file for bash to source in the job, with `module load` or `conda activate`; later jobs remember it
    #[arg(long, value_name = "FILE")]
    pub setup: Option<PathBuf>,
    /// Before `resume` or `join`: repeat none of the last job's options, nor its --setup
    #[arg(long)]
    pub afresh: bool,
    /// Print the batch script, and submit and write nothing
    #[arg(long, conflicts_with = "wait")]
    pub print: bool,
    /// Wait for the job, through its requeues, and exit as the run does
    #[arg(long, short = 'W')]
    pub wait: bool,
    #[command(flatten)]
    pub sbatch: SbatchArgs,
    #[command(subcommand)]
    pub work: Work,
}

#[derive(Debug, clap::Subcommand)]
pub enum Work {
    /// Run a workload on each item of a manifest
    Run(RunArgs),
    /// Run your own program on each item of a manifest
    Exec(ExecArgs),
    /// Go on with a run, with the options of its last job and any that are given
    Resume(ResumeArgs),
    /// Add jobs to a run, with the options of its last job and any that are given
    Join(JoinArgs),
}

impl Work {
    /// With whether JSON is to be printed.
    pub fn task(self) -> Result<(Task, bool), Refusal> {
        let (start, json) = match self {
            Self::Run(args) => args.start()?,
            Self::Exec(args) => args.start()?,
            Self::Join(args) => {
                let (join, json) = args.join();
                return Ok((Task::Join(join.into()), json));
            }
            Self::Resume(args) => {
                let (resume, json) = args.resume()?;
                return Ok((Task::Resume(resume.into()), json));
            }
        };
        Ok((Task::Start(start.into()), json))
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "For sbatch, like any other of its options")]
pub struct SbatchArgs {
    /// How many nodes
    #[arg(long, short = 'N', value_name = "N")]
    nodes: Option<String>,
    /// How many GPUs on each node
    #[arg(long, value_name = "[TYPE:]N")]
    gpus_per_node: Option<String>,
    /// How many CPUs on each node [default: the site's, and at least 4 for each worker on a GPU]
    #[arg(long, short, value_name = "N")]
    cpus_per_task: Option<String>,
    /// How much memory on each node
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// The time limit: 4h, 1h30m, or Slurm's own 90 (minutes), 1:30:00, 2-12
    #[arg(long, short, value_name = "T", value_parser = time_limit)]
    time: Option<String>,
    /// The partition
    #[arg(long, short, value_name = "NAME")]
    partition: Option<String>,
    /// The account to charge
    #[arg(long, short = 'A', value_name = "NAME")]
    account: Option<String>,
    /// The quality of service
    #[arg(long, value_name = "NAME")]
    qos: Option<String>,
    /// The job's name [default: after the run folder]
    #[arg(long, short = 'J', value_name = "NAME")]
    job_name: Option<String>,
    /// What [`sorted`] did not know.
    #[arg(long = "sbatch", hide = true, allow_hyphen_values = true)]
    others: Vec<String>,
}

impl SbatchArgs {
    pub fn options(&self) -> Result<Options, Refusal> {
        let known = [
            ("nodes", &self.nodes),
            ("gpus-per-node", &self.gpus_per_node),
            ("cpus-per-task", &self.cpus_per_task),
            ("mem", &self.mem),
            ("time", &self.time),
            ("partition", &self.partition),
            ("account", &self.account),
            ("qos", &self.qos),
            ("job-name", &self.job_name),
        ];
        let known =
            known.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        let options = Options::new(known.chain(self.others.iter().cloned()).collect())?;
        let submit = submit_command();
        let is_works = |name: &&str| {
            !["--input", "--output", "--profile"].contains(name)
                && submit.get_subcommands().any(|verb| has(verb, name))
        };
        if let Some(name) = options.names().find(is_works) {
            return Err(
                Refusal::new(format!("{name} is not for sbatch")).hint("put it after run, exec or resume")
            );
        }
        Ok(options)
    }
}

fn submit_command() -> Command {
    SubmitArgs::augment_args(Command::new("submit"))
}

fn has(command: &Command, option: &str) -> bool {
    command
        .get_arguments()
        .filter_map(|argument| argument.get_long())
        .any(|long| option.strip_prefix("--") == Some(long))
}

/// Tells where an option of `submit` belongs, in place of a guess at its spelling.
pub fn explain_misplaced(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(option)) = error.get(ContextKind::InvalidArg)
        && error.kind() == clap::error::ErrorKind::UnknownArgument
        && has(&submit_command(), option)
    {
        let tip = format!(
            "{option} goes with submit, before the verb: tallyho submit {option} ... run|exec|resume ..."
        );
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// Slurm's own forms pass as they are.
fn time_limit(text: &str) -> Result<String, String> {
    if time::parse(text).is_some() || ["unlimited", "infinite"].contains(&&*text.to_lowercase()) {
        return Ok(text.to_owned());
    }
    with_unit(text)
        .map(time::format)
        .ok_or_else(|| "give a time such as 4h, 1h30m, 90 (minutes), 1:30:00 or 2-12".into())
}

/// A number without a unit would be seconds here and minutes to Slurm.
fn with_unit(text: &str) -> Option<Duration> {
    flags::duration(text).ok().filter(|_| text.parse::<f64>().is_err())
}

pub fn drain(text: &str) -> Result<Duration, String> {
    let time = time::parse(text).filter(|_| text.contains(':')).or_else(|| with_unit(text));
    let seconds = time.map(|time| time.as_secs()).filter(|seconds| (1..=u16::MAX.into()).contains(seconds));
    seconds.map(Duration::from_secs).ok_or_else(|| "give a time from 1s to 18h, such as 90s or 10m".into())
}

/// This process's arguments, in which each option of `submit` that only `sbatch` knows has become `--sbatch=…`.
pub fn sorted() -> Vec<OsString> {
    sort(std::env::args_os().collect()).0
}

/// The arguments of `submit` from `run`, `exec` or `resume` on.
pub fn work() -> Vec<OsString> {
    let (mut words, verb) = sort(std::env::args_os().collect());
    words.split_off(verb)
}

/// Also gives the position of the verb.
fn sort(words: Vec<OsString>) -> (Vec<OsString>, usize) {
    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    let mut words = words.into_iter().peekable();
    let mut sorted = Vec::from_iter(words.next());
    sorted.extend(std::iter::from_fn(|| words.next_if(is_option)));
    if let Some(submit) = words.next_if(|word| word == "submit") {
        sorted.push(submit);
        let ours = submit_command();
        let is_value = |word: &OsString| !is_option(word) && ours.find_subcommand(word).is_none();
        while let Some(word) = words.next_if(is_option) {
            let is_ours = |text: &&str| {
                let name = text.split('=').next().unwrap_or(text);
                has(&ours, name) || ours.get_subcommands().any(|verb| has(verb, name))
            };
            let whole = word.to_str().filter(|text| !is_ours(text)).and_then(spell_out);
            let word = whole.map_or(word, OsString::from);
            let text = word.to_string_lossy().into_owned();
            let (long, is_bare) = match text.strip_prefix("--") {
                Some(long) => (long.split('=').next(), !long.contains('=')),
                None => (None, text.len() == 2),
            };
            let known = ours.get_arguments().find(|argument| match long {
                Some(_) => argument.get_long() == long,
                None => argument.get_short() == text.chars().nth(1),
            });
            let global = ["--help", "-h", "--verbose", "-v", "-vv", "--quiet"].contains(&&*text);
            // To tallyho `-q` is quiet, and to sbatch it is followed by a quality of service.
            if known.is_some() || global || (text == "-q" && !words.peek().is_some_and(is_value)) {
                sorted.push(word);
                sorted.extend(
                    words.next_if(|_| is_bare && known.is_some_and(|it| it.get_action().takes_values())),
                );
            } else {
                let value = words.next_if(|word| is_bare && is_value(word));
                let sign = if long.is_some() && value.is_some() { "=" } else { "" };
                sorted.push(OsString::from_iter([
                    "--sbatch=".into(),
                    word,
                    sign.into(),
                    value.unwrap_or_default(),
                ]));
            }
        }
    }
    let verb = sorted.len();
    sorted.extend(words);
    (sorted, verb)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_only_sbatch_knows_are_set_apart_with_their_values() {
        let typed =
            "t -v submit -N2 -p run --exclusive -C a100 --wait --tmp 9G -q high -q --nice run w --out d";
        let (words, verb) = sort(typed.split(' ').map(Into::into).collect());
        let expected = "t -v submit -N2 -p run --sbatch=--exclusive --sbatch=-Ca100 --wait --sbatch=--tmp=9G \
            --sbatch=-qhigh -q --sbatch=--nice run w --out d";
        assert_eq!(words.join(" ".as_ref()), expected);
        assert_eq!(words[verb..], ["run", "w", "--out", "d"]);
    }

    #[test]
    fn a_bare_time_limit_is_minutes_as_it_is_to_slurm() {
        for (text, passed) in
            [("90", "90"), ("2-12", "2-12"), ("1:30", "1:30"), ("4h", "04:00:00"), ("2d", "2-00:00:00")]
        {
            assert_eq!(time_limit(text).as_deref(), Ok(passed));
        }
        assert!(["1.5", "-1h", "soon", "1e308", ""].into_iter().all(|text| time_limit(text).is_err()));
    }
}
