//! The batch script, and its way to `sbatch`.

use std::process::Command;

use tallyho_core::{
    model::{Refusal, text::shell_word},
    rundir::RunDir,
};

use super::{BatchJob, Options, SetupFile, Submission, client, environment};

pub struct Script {
    /// The user's come last, and so win.
    options: Options,
    has_own_cpus: bool,
    text: String,
}

impl SetupFile {
    /// For bash. They leave it in any folder.
    pub fn lines(&self) -> String {
        let (file, cwd) = (shell_word(&self.file), shell_word(&self.cwd));
        let complaint = format!("error: --setup {} failed", self.file);
        format!("cd {cwd} || exit\nsource {file} || {{ echo {} >&2; exit 2; }}\n", shell_word(&complaint))
    }
}

impl Script {
    /// A script that runs `command` in the folder `cwd`, and is sent SIGUSR1 when its time to drain has come.
    pub fn new(
        name: &str,
        submission: &Submission,
        cpus_per_gpu: u32,
        cwd: &str,
        command: &[String],
    ) -> Self {
        let Submission { options: given, drain, setup, jobs, .. } = submission;
        let mut words = vec![
            format!("--signal=B:USR1@{}", drain.as_secs()),
            "--requeue".into(),
            "--open-mode=append".into(),
        ];
        // One of many jobs has nothing to stay for once it has lost a node.
        words.extend((!submission.is_shared()).then(|| "--no-kill".into()));
        words.extend(jobs.map(|jobs| format!("--array=0-{}", jobs - 1)));
        words.extend((!given.has(&["--job-name"])).then(|| format!("--job-name={name}")));
        // Slurm's own default is one CPU a node, however many GPUs it is to feed.
        let has_own_cpus = given.asks_for_gpus() && !given.asks_for_cpus();
        words.extend(has_own_cpus.then(|| match given.gpus_per_node() {
            Some(gpus) => format!("--mincpus={}", gpus.saturating_mul(cpus_per_gpu)),
            None => format!("--cpus-per-gpu={cpus_per_gpu}"),
        }));
        let options = given.after(words);

        let mut text = String::from("#!/bin/bash\n");
        text.extend(options.words().iter().map(|word| format!("#SBATCH {}\n", directive(word))));
        text += "\n# Until tallyho listens for it, Slurm's warning would end the job.\ntrap '' USR1\n";
        text.extend(setup.as_ref().map(SetupFile::lines));
        text += &format!("cd {} || exit\n", shell_word(cwd));
        text += &format!("exec {}\n", Vec::from_iter(command.iter().map(|word| shell_word(word))).join(" "));
        Self { options, has_own_cpus, text }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Whether its CPUs are tallyho's choice, and not the user's.
    pub fn asks_for_own_cpus(&self) -> bool {
        self.has_own_cpus
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The options are repeated here, as `SBATCH_…` variables override those in a script.
    fn sbatch(&self, first: &[String]) -> Command {
        let mut sbatch = client::command("sbatch");
        environment::leave_job(&mut sbatch);
        sbatch.args(first).args(self.options.words());
        sbatch
    }

    fn rehearsal(&self) -> Command {
        self.sbatch(&["--test-only".into(), "--wrap=true".into()])
    }

    /// Has Slurm check the options, and submits nothing.
    pub fn rehearse(&self) -> Result<(), Refusal> {
        client::output(&mut self.rehearsal()).map(drop).map_err(refused)
    }

    /// The same, in silence.
    pub fn would_be_taken(&self) -> bool {
        self.rehearsal().output().is_ok_and(|output| output.status.success())
    }

    /// Submits the copy of the script in the run folder. The output goes there too, unless the user has said otherwise.
    pub fn submit(&self, dir: &RunDir, submission: &Submission) -> Result<BatchJob, Refusal> {
        let log = format!("{}/{}", file_pattern(&dir.root().to_string_lossy()), submission.log_pattern());
        let mut first = vec!["--parsable".into(), format!("--output={log}")];
        // There, one item that runs out of memory would end the whole script. Releases before 24.11 lack the flag.
        let configuration = client::output(client::command("scontrol").args(["show", "config"]));
        first.extend(
            configuration.is_ok_and(|it| it.contains("OOMKillStep")).then(|| "--oom-kill-step=0".into()),
        );
        let printed = client::output(self.sbatch(&first).arg(submission.script(dir))).map_err(refused)?;
        let answer = printed.lines().last().unwrap_or_default().trim();
        let (id, cluster) =
            answer.split_once(';').map_or((answer, None), |(id, cluster)| (id, Some(cluster)));
        // A site's wrapper may drop --parsable.
        let id = id.rsplit(' ').next().and_then(|id| id.parse().ok());
        let id = id.ok_or_else(|| Refusal::new(format!("sbatch printed no job id, but {printed:?}")))?;
        let name = self.options.value(&["--job-name"]).unwrap_or_default().to_owned();
        Ok(BatchJob { id, task: None, name, cluster: cluster.map(Into::into) })
    }
}

fn refused(error: client::ClientError) -> Refusal {
    match error {
        client::ClientError::NotRun(..) => {
            Refusal::new(error.to_string()).hint("`submit` needs Slurm; without it, leave out `submit`")
        }
        client::ClientError::Failed(said) if said.contains("Invalid job array") => {
            Refusal::new(format!("Slurm did not take the job:\n{said}"))
                .hint("--jobs can be at most the MaxArraySize of `scontrol show config`")
        }
        client::ClientError::Failed(said) => Refusal::new(format!("Slurm did not take the job:\n{said}")),
    }
}

/// `word` as `sbatch` reads it from a script, where quotes are its own and not the shell's.
fn directive(word: &str) -> String {
    let escape = |c: char| if "\\\"".contains(c) { format!("\\{c}") } else { c.to_string() };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=:@,./%+[]".contains(c);
    if word.chars().all(is_plain) {
        return word.to_owned();
    }
    let (name, value) = word.split_at(word.find(|c| !is_plain(c) || c == '=').unwrap_or(0));
    let (sign, value) = value.strip_prefix('=').map_or(("", value), |value| ("=", value));
    format!("{name}{sign}\"{}\"", String::from_iter(value.chars().map(escape)))
}

/// `path` as Slurm reads it for `--output`: `%` starts a placeholder, unless there is a backslash anywhere.
fn file_pattern(path: &str) -> String {
    if path.contains('\\') { path.replace('\\', r"\\") } else { path.replace('%', "%%") }
}
