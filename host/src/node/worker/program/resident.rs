//! Starts the program once, and sends it one item or batch after another.
//!
//! A program that is of no more use takes its worker with it. The agent starts another, so loading a model again
//! never counts against an item's time.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::{
        fd::IntoRawFd,
        unix::{fs::FileExt, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::ExitStatus,
};

use anyhow::{Context, bail};
use tallyho_core::model::{Code, Digest, ErrorKind, ItemError, Problem};

use super::{
    Member, Mode,
    channel::{Channel, Silence},
    declared::Declared,
    descendants::{self, Started},
    folders::Supply,
    host::{self, ProgramHost},
    protocol::{self, Wishes},
    signals,
    writers::{self, Outputs},
};
use crate::{
    node::{
        process::Countdown,
        program::{self, Attempt, Environment},
    },
    protocol::worker::{Farewell, Report, Setup},
};

const PYTHON_HELPER: &str = include_str!("../../../../bundled/sdk/python/tallyho.py");

pub struct Resident {
    program: Started,
    channel: Channel,
    wishes: Wishes,
    /// As it was when it started: later edits do not reach a process that has loaded its code.
    digest: Digest,
    phase: Phase,
    /// How many it has had.
    calls: u64,
    /// A file that it keeps open, and whose content it may hold back until it exits.
    stream: Option<PathBuf>,
}

enum Phase {
    Serving,
    /// It has been ended in the middle of its work, and may have had the time to close its files.
    Aborted {
        in_good_order: bool,
    },
}

impl Resident {
    pub fn start(host: &mut ProgramHost, setup: &Setup) -> anyhow::Result<Self> {
        let folder = setup.scratch.join("resident");
        let channel = Channel::make(&folder, host.signals)
            .with_context(|| format!("cannot make named pipes in {}", folder.display()))?;
        let (helper, digest) = (supply_helper(&folder)?, host.watch.digest());
        let program = host
            .spawn(&host.templates.literal_command(), &Environment::for_resident(&folder, &helper), None)
            .with_context(|| format!("cannot start {}", host.name))?;
        let (wishes, phase) = (Wishes { supply: Supply::Fresh, batch: None }, Phase::Serving);
        let mut this = Self { program, channel, wishes, digest, phase, calls: 0, stream: None };
        this.wishes = this.await_greeting(host, &setup.run_dir).inspect_err(|_| _ = host.terminate())?;
        Ok(this)
    }

    fn await_greeting(&mut self, host: &ProgramHost, run_dir: &Path) -> anyhow::Result<Wishes> {
        let timeout = program::ready_timeout()?;
        let greeting = self.channel.receive(&mut self.program, Some(Countdown::new(timeout)));
        host.log.settle();
        let name = &host.name;
        let causes = format!(
            "  - it never calls tallyho.serve(function), or writes no greeting to $TALLYHO_CHANNEL/replies\n  \
             - a wrapper dropped TALLYHO_CHANNEL or PYTHONPATH from its environment\n  \
             - it runs in a container that does not see {} at that path",
            run_dir.display()
        );
        match greeting {
            Ok(line) => protocol::check_greeting(&line).or_else(|cause| bail!("{name} {cause}")),
            Err(Silence::Late) => bail!(
                "{name} was not ready within {}{}\nhint: likely causes:\n  \
                 - it needs longer to load: set TALLYHO_READY_TIMEOUT=30m\n{causes}",
                humantime::format_duration(timeout),
                host.log.last_words(),
            ),
            Err(Silence::Ended(status)) => bail!(
                "{}\nhint: if that does not tell why, likely causes are:\n{causes}",
                host.failure(status, " before it was ready")
            ),
            Err(Silence::Stopped) => bail!("{name} was stopped before it was ready"),
            Err(Silence::TooLong) => bail!("{name} began with a line of over 1 MiB, not with a greeting"),
            Err(Silence::Broken(error)) => Err(error).with_context(|| format!("cannot hear from {name}")),
        }
    }

    /// After an error here, the program cannot be given another item. The inner one is the program's own, of a batch.
    fn exchange(
        &mut self,
        host: &ProgramHost,
        call: &mut [Member],
    ) -> Result<Result<(), ItemError>, ItemError> {
        let is_batch = self.wishes.batch.is_some();
        let request = protocol::request(call.iter().map(|member| &member.attempt), is_batch)
            .map_err(|error| ItemError::new(ErrorKind::BadInput, error.to_string()))?;
        self.channel.send(&request, &mut self.program).map_err(|silence| self.explain(silence, host))?;
        let mut whole = Ok(());
        for Member { attempt, report, .. } in &mut *call {
            let line = self
                .channel
                .receive(&mut self.program, None)
                .map_err(|silence| self.explain(silence, host))?;
            if let Some(error) = is_batch.then(|| protocol::read_batch_error(&line)).flatten() {
                whole = Err(error);
                break;
            }
            **report = Report { program: report.program, ..protocol::read(&line, &attempt.item.id)? };
        }
        // After a device fault, nothing that the call gave can be trusted.
        let errors = call.iter().filter_map(|member| member.report.error.as_ref());
        if let Some(fault) = errors.chain(whole.as_ref().err()).find(|error| error.kind == ErrorKind::Device)
        {
            return Err(fault.clone());
        }
        let mut patience = Countdown::new(host.grace);
        for Member { attempt, declared, report, .. } in call {
            if let Some(writer) = await_writers(host, attempt, declared, &mut patience) {
                let message = format!(
                    "{writer}, {} after the reply\nhint: close files and wait for children before replying",
                    host.grace_text()
                );
                report.error.get_or_insert(ItemError::new(ErrorKind::BadOutput, message));
                report.replace_worker = true;
            }
        }
        Ok(whole)
    }

    fn explain(&self, silence: Silence, host: &ProgramHost) -> ItemError {
        host.log.settle();
        let lost =
            |cause| ItemError::new(ErrorKind::WorkerLost, format!("cannot hear from {}: {cause}", host.name));
        match silence {
            // An item that it never read is not to blame.
            Silence::Ended(status) if self.channel.has_unread() => {
                ItemError { kind: ErrorKind::WorkerLost, ..host.failure(status, " between items") }
            }
            Silence::Ended(status) => host.failure(status, " before it replied"),
            Silence::TooLong => ItemError::new(
                ErrorKind::BadRecord,
                "the reply is over the limit of 1 MiB; write bulky results to an output file",
            ),
            Silence::Stopped => host::stopped(),
            Silence::Late => lost("its time is up".to_owned()),
            Silence::Broken(error) => lost(error.to_string()),
        }
    }

    fn abort(&mut self, host: &ProgramHost) {
        self.channel.hang_up();
        self.program.reap();
        let has_crashed = self.program.status.is_some_and(|status| !status.success());
        self.phase = Phase::Aborted { in_good_order: host.terminate() && !has_crashed };
    }

    /// Ends the items, and says what is wrong unless the program then exits with 0 by itself.
    fn dismiss(&mut self, host: &ProgramHost, report: &mut Report) -> Option<String> {
        let mut patience = Countdown::new(host.grace);
        host.log.begin();
        while self.program.status.is_none() {
            self.channel.hang_up();
            if !patience.nap() {
                host.terminate();
                return Some(format!(
                    "{} had to be killed, {} after its last item\n\
                     hint: it must exit once its items end; if it needs longer, raise --grace",
                    host.name,
                    host.grace_text()
                ));
            }
            self.program.reap();
        }
        let killed = descendants::end_leftovers(&Outputs::default(), host.grace, || false);
        host.log.settle();
        let status = self.program.status.filter(|status| !status.success());
        let is_excused =
            |status: &ExitStatus| signals::was_terminated() && status.signal() == Some(libc::SIGTERM);
        let failure = status
            .filter(|status| !is_excused(status))
            .map(|status| host.failure(status, " after its last item"));
        failure.or(host.account_for(killed, report).err()).map(|error| error.message)
    }
}

/// With their lengths.
fn open_files() -> BTreeMap<PathBuf, u64> {
    let files = descendants::living().into_iter().flat_map(|process| writers::streams(&process));
    files.filter_map(|file| fs::metadata(&file).ok().map(|metadata| (file, metadata.len()))).collect()
}

/// A program that has flushed whole lines to `file` during an item loses nothing there in a crash.
fn has_gained_lines(file: &Path, before: &BTreeMap<PathBuf, u64>) -> bool {
    let look = || {
        let (opened, mut last) = (File::open(file)?, [0]);
        let length = opened.metadata()?.len();
        opened.read_at(&mut last, length.saturating_sub(1))?;
        io::Result::Ok(length > before.get(file).copied().unwrap_or(0) && last == *b"\n")
    };
    look().unwrap_or(false)
}

/// A resident program and its helpers live on after an item, so they cannot simply be ended before hashing.
fn await_writers(
    host: &ProgramHost,
    attempt: &Attempt,
    declared: &Declared,
    patience: &mut Countdown,
) -> Option<String> {
    let elsewhere = declared.elsewhere();
    if elsewhere.is_empty() && !attempt.out.exists() {
        return None;
    }
    let outputs = Outputs::of(attempt, elsewhere);
    loop {
        let writer = outputs.writer_among(&descendants::living())?;
        if host.signals.is_stopping() || !patience.nap() {
            return Some(writer);
        }
    }
}

/// Writes the Python helper into `folder`, and gives a name for that which can stand in `PYTHONPATH`.
pub fn supply_helper(folder: &Path) -> anyhow::Result<PathBuf> {
    fs::write(folder.join("tallyho.py"), PYTHON_HELPER)
        .with_context(|| format!("cannot write the Python helper in {}", folder.display()))?;
    // That variable has no way to quote its separator.
    if !folder.as_os_str().as_encoded_bytes().contains(&b':') {
        return Ok(folder.to_owned());
    }
    // It stays open for as long as this worker lives.
    let descriptor = File::open(folder)?.into_raw_fd();
    Ok(format!("/proc/{}/fd/{descriptor}", std::process::id()).into())
}

impl Mode for Resident {
    fn supply(&self) -> Supply {
        self.wishes.supply
    }

    fn batch(&self) -> u32 {
        self.wishes.batch.unwrap_or(1)
    }

    fn version(&self, _: &mut ProgramHost) -> Digest {
        self.digest
    }

    fn execute(&mut self, host: &ProgramHost, call: &mut [Member]) -> Result<(), ItemError> {
        self.calls += 1;
        // Looking costs as much as a short item does.
        let before = (self.stream.is_none() && self.calls.is_power_of_two()).then(open_files);
        let exchanged = self.exchange(host, call);
        let is_spent = exchanged.is_err() || call.iter().any(|member| member.report.replace_worker);
        let Some(Member { report: first, .. }) = call.first_mut() else { return Ok(()) };
        if is_spent {
            first.replace_worker = true;
            self.abort(host);
        } else if let Some(before) = before {
            self.stream = open_files().into_keys().find(|file| !has_gained_lines(file, &before));
            first.stream.clone_from(&self.stream);
        }
        exchanged.flatten()
    }

    fn finish(&mut self, host: &ProgramHost) -> Farewell {
        let mut last = Report::default();
        let (doubt, is_orderly) = match self.phase {
            Phase::Serving => (self.dismiss(host, &mut last), true),
            Phase::Aborted { in_good_order } => (None, in_good_order),
        };
        let doubt = doubt.map(|fault| Problem::error(Code::ResidentFailed, fault));
        Farewell { doubt, is_orderly, warnings: last.warnings }
    }
}
