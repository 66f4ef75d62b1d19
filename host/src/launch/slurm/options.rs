//! The user's options for `sbatch`. Each is one word: `--exclusive`, `--mem=8G` or `-Ca100`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tallyho_core::model::Refusal;

use super::time;

/// Options that would break the job, and what to do instead.
const RESERVED: [(&[&str], &str); 6] = [
    (&["--array", "-a"], "--jobs N submits an array whose jobs share the items"),
    (&["--wrap"], "name the program after `exec --`"),
    (&["--signal"], "--drain T says how long before the limit the job is warned"),
    (&["--no-requeue"], "use --max-requeues 0"),
    (&["--test-only"], "add --dry-run after run, exec or resume"),
    (&["--parsable"], "add --json after run, exec or resume"),
];

/// Options that ask for the same thing in different ways, so that a later one replaces them all.
const ALTERNATIVES: [&[&str]; 3] = [
    &["--gpus-per-node", "--gpus", "-G", "--gpus-per-task", "--gpus-per-socket", "--gres"],
    &["--mem", "--mem-per-cpu", "--mem-per-gpu"],
    &["--cpus-per-task", "--cpus-per-gpu"],
];
/// Options that make no sense for a later job.
const ONCE: [&str; 7] = ["--hold", "-H", "--begin", "-b", "--dependency", "-d", "--deadline"];

/// The long options of `sbatch`, up to release 26.05.
const NAMES: &str = "\
    account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment \
    consolidate-segments constraint container container-id container-type context contiguous core-spec \
    cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution error \
    exclude exclusive export export-file extra extra-node-info get-user-env gid gpu-bind gpu-freq gpus \
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint hold ignore-pbs input job-name \
    kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu \
    mincpus network nice no-kill no-requeue nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu \
    ntasks-per-node ntasks-per-socket oom-kill-step open-mode output overcommit oversubscribe parsable \
    partition prefer priority profile propagate qos reboot requeue reservation resv-ports segment signal \
    sockets-per-node spread-job spread-segments stepmgr switches test-only thread-spec threads-per-core \
    time time-min tmp tres-bind tres-per-task uid use-min-nodes wait wait-all-nodes wckey wrap";

/// `word` with its option's whole name. `sbatch` takes any start of a name that is the start of no other.
pub fn spell_out(word: &str) -> Option<String> {
    let (start, rest) = (name_of(word).strip_prefix("--")?, &word[name_of(word).len()..]);
    let [name] = Vec::from_iter(NAMES.split(' ').filter(|name| name.starts_with(start)))[..] else {
        return None;
    };
    Some(format!("--{name}{rest}"))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Options(Vec<String>);

/// The value of `word`, which may be empty, if it is the option `name`.
fn value_of<'a>(word: &'a str, name: &str) -> Option<&'a str> {
    let rest = word.strip_prefix(name)?;
    if name.starts_with("--") && !rest.is_empty() { rest.strip_prefix('=') } else { Some(rest) }
}

/// `--mem` of `--mem=8G`, and `-C` of `-Ca100`.
fn name_of(word: &str) -> &str {
    if word.starts_with("--") { word.split('=').next() } else { word.get(..2) }.unwrap_or(word)
}

impl Options {
    pub fn new(words: Vec<String>) -> Result<Self, Refusal> {
        if let Some(word) = words.iter().find(|word| word.contains(char::is_control)) {
            return Err(Refusal::new(format!("an option for sbatch must be one line of text: {word:?}")));
        }
        let options = Self(words);
        match RESERVED.iter().find(|(names, _)| options.has(names)) {
            Some((names, instead)) => {
                Err(Refusal::new(format!("{} cannot be passed on to sbatch", names[0])).hint(*instead))
            }
            None => Ok(options),
        }
    }

    /// These, after `words` that need no check.
    pub(super) fn after(&self, mut words: Vec<String>) -> Self {
        words.extend_from_slice(&self.0);
        Self(words)
    }

    pub fn words(&self) -> &[String] {
        &self.0
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|word| name_of(word))
    }

    /// Of the last that has one of these names, as that is the one that `sbatch` obeys.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        self.0.iter().rev().find_map(|word| names.iter().find_map(|name| value_of(word, name)))
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.value(names).is_some()
    }

    /// These, after those of an `earlier` job that they do not replace.
    pub fn over(&self, earlier: &Self) -> Self {
        let lasts = |word: &&String| {
            let name = name_of(word);
            let is_replaced = self.has(&[name])
                || ALTERNATIVES.iter().any(|names| names.contains(&name) && self.has(names));
            !is_replaced && !ONCE.contains(&name)
        };
        self.after(earlier.0.iter().filter(lasts).cloned().collect())
    }

    /// The file for the job's output, if the user has chosen one.
    pub fn log(&self) -> Option<&str> {
        self.value(&["--output", "-o"])
    }

    pub fn time_limit(&self) -> Option<Duration> {
        self.value(&["--time"]).and_then(time::parse).filter(|limit| !limit.is_zero())
    }

    pub fn gpus_per_node(&self) -> Option<u32> {
        let is_gpu = |resource: &&str| resource.split(':').next() == Some("gpu");
        let generic = || self.value(&["--gres"])?.split(',').find(is_gpu);
        Some(self.value(&["--gpus-per-node"]).or_else(generic)?.rsplit(':').next()?.parse().unwrap_or(1))
    }

    /// Of the whole job, with the fewest nodes that it would take.
    pub fn gpus(&self) -> Option<u32> {
        let nodes = self.value(&["--nodes"]).and_then(|range| range.split('-').next()?.parse().ok());
        let total = self.value(&["--gpus", "-G"]).and_then(|gpus| gpus.rsplit(':').next()?.parse().ok());
        total.or(self.gpus_per_node().map(|each| each.saturating_mul(nodes.unwrap_or(1))))
    }

    pub fn asks_for_gpus(&self) -> bool {
        self.gpus_per_node().is_some_and(|gpus| gpus > 0)
            || self.has(&["--gpus", "-G", "--gpus-per-task", "--gpus-per-socket"])
    }

    pub fn asks_for_cpus(&self) -> bool {
        self.has(&["--cpus-per-task", "--cpus-per-gpu", "--mincpus", "--exclusive", "-n", "--tres-per-task"])
            || self.0.iter().any(|word| word.starts_with("--ntasks"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(text: &str) -> Result<Options, Refusal> {
        Options::new(text.split(' ').map(Into::into).collect())
    }

    #[test]
    fn options_are_known_by_their_whole_names() {
        let given =
            options("--time-min=5 --gres=nvme:9,gpu:a100:4 -dafterok:3 --delay-boot=1 --time=2").unwrap();
        assert_eq!((given.time_limit(), given.gpus_per_node()), (Some(Duration::from_mins(2)), Some(4)));
        assert_eq!(options("--gres=gpumem:20000,gpu:2").unwrap().gpus_per_node(), Some(2));
        assert!(
            options("-a1-9").is_err() && options("--comment=a\nb").is_err() && options("--account=a").is_ok()
        );
    }

    #[test]
    fn a_later_job_keeps_what_it_does_not_replace() {
        let earlier =
            options("--nodes=2 --time=5 --time-min=1 --mem=8G -dafterok:3 -Ca100 --gres=gpu:2").unwrap();
        let later = options("--time=9 --mem-per-cpu=1G -Ch100").unwrap().over(&earlier);
        assert_eq!(
            later.words().join(" "),
            "--nodes=2 --time-min=1 --gres=gpu:2 --time=9 --mem-per-cpu=1G -Ch100"
        );
    }
}
