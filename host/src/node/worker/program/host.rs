//! What both ways of running a program share: how it is started, stopped and blamed.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    time::Duration,
};

use anyhow::Context;
use tallyho_core::model::{Code, ErrorKind, ItemError, Problem, Program, Secrets, text};

use super::{
    descendants::{self, Started, Terminated},
    log::Log,
    signals::Signals,
    spawn::Spawner,
};
use crate::{
    node::{
        process::{describe_exit, table::Process},
        program::{Environment, Templates, Watch},
    },
    protocol::{
        rank::Killed,
        worker::{Report, Setup},
    },
};

pub struct ProgramHost {
    pub templates: Templates,
    pub watch: Watch,
    pub log: Log,
    pub signals: &'static Signals,
    pub grace: Duration,
    /// The program as it was typed.
    pub name: String,
    spawner: Spawner,
}

impl ProgramHost {
    pub fn new(
        program: &Program,
        secrets: &Secrets,
        setup: &Setup,
        signals: &'static Signals,
    ) -> anyhow::Result<Self> {
        let watch = Watch::new(program, setup.program.clone().context("the program has no fingerprint")?)?;
        std::env::set_current_dir(&program.cwd)
            .with_context(|| format!("cannot enter {}", program.cwd.display()))?;
        let environment =
            Environment::for_worker(setup.threads, setup.temporary.as_deref(), setup.indices.as_deref())
                .with_gpu_share(setup.share);
        Ok(Self {
            templates: Templates::new(&secrets.reveal(program)),
            spawner: Spawner::new(watch.executable(), &environment)?,
            watch,
            log: Log::start(secrets.clone()).context("cannot capture the program's output")?,
            signals,
            grace: setup.grace,
            name: program.command.first().cloned().unwrap_or_default(),
        })
    }

    /// Starts the program with its expanded `words`. Without a `stdout`, it prints to the log.
    pub fn spawn(
        &self,
        words: &[OsString],
        added: &Environment,
        stdout: Option<&File>,
    ) -> io::Result<Started> {
        let stdout = stdout.map_or(self.log.pipe(), File::as_fd);
        self.spawner.spawn(words, added, stdout, self.log.pipe()).map(Started::new)
    }

    /// The error for a program that ended with `status` when it should not have, with its last words.
    pub fn failure(&self, status: ExitStatus, when: &str) -> ItemError {
        let kind = if status.signal().is_some() { ErrorKind::Signal } else { ErrorKind::Exit };
        ItemError::new(
            kind,
            format!("{} {}{when}{}", self.name, describe_exit(status), self.log.last_words()),
        )
    }

    /// Ends the program and all that it started, each with its grace time. True if all ended in good order.
    pub fn terminate(&self) -> bool {
        let Terminated { killed, in_good_order } = descendants::terminate(self.grace);
        if !killed.is_empty() {
            let (names, grace) = (list(killed.iter().map(Process::to_string)), self.grace_text());
            self.log.note(&format!("killed {names}, {grace} after SIGTERM"));
        }
        in_good_order
    }

    /// Tells of the processes that the program left behind. One that was still writing fails the attempt.
    pub fn account_for(
        &self,
        Killed { names, writer, crashed }: Killed,
        report: &mut Report,
    ) -> Result<(), ItemError> {
        if !names.is_empty() {
            let message = format!("killed what {} left running: {}", self.name, list(names.into_iter()));
            self.log.note(&message);
            report.warnings.push(Problem::warning(Code::LeftoverKilled, message));
        }
        if let Some(crashed) = crashed {
            self.log.settle();
            let (name, words) = (&self.name, self.log.last_words());
            let message = format!("{name} left a process writing a file, and then {crashed}{words}");
            return Err(ItemError::new(ErrorKind::BadOutput, message));
        }
        writer.map_or(Ok(()), |writer| {
            let (name, grace) = (&self.name, self.grace_text());
            let message = format!(
                "{writer}, {grace} after {name} had exited\n\
                 hint: have the program wait for or end what it starts, or give it a longer --grace"
            );
            Err(ItemError::new(ErrorKind::BadOutput, message))
        })
    }

    pub fn grace_text(&self) -> String {
        humantime::format_duration(self.grace).to_string()
    }
}

/// The error of an attempt that its worker was told to end.
pub fn stopped() -> ItemError {
    ItemError::new(ErrorKind::WorkerLost, "the attempt was stopped by SIGTERM")
}

fn list(names: impl Iterator<Item = String>) -> String {
    text::clip(&Vec::from_iter(names).join(", "), 1000).into_owned()
}
