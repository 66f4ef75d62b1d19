//! Starts the program once for each item.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use tallyho_core::{
    model::{Digest, ErrorKind, ItemError, Program},
    rundir::{files, moving},
};

use super::{
    Member, Mode,
    declared::Declared,
    descendants::{self, Started},
    folders::Supply,
    host::{self, ProgramHost},
    mpi::RankGroup,
    record,
    signals::{self, Wake},
    writers::Outputs,
};
use crate::{
    node::{
        process::table::Process,
        program::{Attempt, Environment, FAILED_SUBSTITUTION},
    },
    protocol::worker::{Report, Setup},
};

pub struct PerItem {
    stdout: Option<String>,
    temporary: Option<PathBuf>,
    /// Under `--mpi`.
    ranks: Option<RankGroup>,
}

impl PerItem {
    pub fn new(host: &ProgramHost, program: &Program, setup: &Setup) -> anyhow::Result<Self> {
        let ranks =
            program.mpi.zip(setup.ranks.as_ref()).map(|(mpi, ranks)| RankGroup::start(mpi, ranks, host));
        Ok(Self {
            ranks: ranks.transpose()?,
            stdout: program.stdout.clone(),
            temporary: setup.temporary.clone(),
        })
    }

    /// Runs the program to its end, and that of all that it started.
    fn run(
        &mut self,
        host: &ProgramHost,
        attempt: &Attempt,
        declared: &Declared,
        report: &mut Report,
    ) -> Result<(), ItemError> {
        let words =
            host.templates.command(attempt).map_err(|cause| ItemError::new(ErrorKind::BadInput, cause))?;
        let create = |name| {
            File::create(attempt.out.join(name)).map_err(|error| {
                ItemError::new(ErrorKind::BadOutput, format!("cannot make the output {name}: {error}"))
            })
        };
        let stdout = self.stdout.as_ref().map(create).transpose()?;
        if let Some(ranks) = &mut self.ranks {
            return ranks.run(attempt, stdout, host, report);
        }
        let spawned = Environment::for_attempt(attempt)
            .and_then(|variables| host.spawn(&words, &variables, stdout.as_ref()));
        let mut program = spawned.map_err(|error| cannot_start(host, &error))?;
        let has_leftovers = wait(&mut program, host);
        let Some(status) = program.status.filter(|_| !signals::was_terminated()) else {
            host.terminate();
            return Err(host::stopped());
        };
        let killed = has_leftovers.then(|| {
            let outputs = Outputs::of(attempt, declared.elsewhere());
            descendants::end_leftovers(&outputs, host.grace, || host.signals.is_stopping())
        });
        let failure = (!status.success()).then(|| {
            host.log.settle();
            let mut error = host.failure(status, "");
            if host.log.line_with(&["No module named 'tallyho'"]).is_some() {
                error.message.push_str("\nhint: that module is for resident programs: add --resident");
            }
            error
        });
        let whole = host.account_for(killed.unwrap_or_default(), report);
        failure.map_or(whole, Err)
    }
}

/// What was written with `{record}` as a prefix is kept like what lies beside `{out}`.
fn tidy_beside_record(host: &ProgramHost, attempt: &Attempt) -> Result<(), ItemError> {
    let mut result = Ok(());
    for entry in attempt.record.parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
        if entry.file_name() == FAILED_SUBSTITUTION {
            files::discard(&entry.path());
            host.log.settle();
            let message = format!("a command in <(…) or >(…) failed{}", host.log.last_words());
            result = Err(ItemError::new(ErrorKind::Exit, message));
        } else if let Err(error) =
            moving::move_to(&entry.path(), &attempt.out.with_file_name(entry.file_name()))
        {
            result = Err(ItemError::new(ErrorKind::BadOutput, error.to_string()));
        }
    }
    result
}

/// Waits until the program has ended or is to be stopped, and tells whether any process is left.
fn wait(program: &mut Started, host: &ProgramHost) -> bool {
    while let Ok(Wake::Other) = host.signals.wait(None, None) {
        let has_children = program.reap();
        if program.status.is_some() {
            return has_children;
        }
        let is_deaf = |all: Vec<Process>| !all.is_empty() && all.iter().all(|process| process.ignores_term);
        if signals::was_terminated() && is_deaf(descendants::living()) {
            signals::forget_termination();
        }
    }
    true
}

fn cannot_start(host: &ProgramHost, error: &io::Error) -> ItemError {
    let (kind, advice) = match error.kind() {
        io::ErrorKind::ArgumentListTooLong => (
            ErrorKind::BadInput,
            "; an argument holds at most 128 KiB, so have it read a bulky field from $TALLYHO_ITEM_FILE",
        ),
        io::ErrorKind::InvalidInput => (ErrorKind::BadInput, ""),
        _ => (ErrorKind::Exit, ""),
    };
    ItemError::new(kind, format!("cannot start {}: {error}{advice}", host.name))
}

impl Mode for PerItem {
    fn supply(&self) -> Supply {
        Supply::Reused
    }

    fn version(&self, host: &mut ProgramHost) -> Digest {
        host.watch.digest()
    }

    fn execute(&mut self, host: &ProgramHost, call: &mut [Member]) -> Result<(), ItemError> {
        for Member { attempt, declared, report, .. } in call {
            let ran = self.run(host, attempt, declared, report);
            // A failed attempt keeps its record too, which may say what went wrong.
            let recorded = record::take(attempt.record, report);
            let beside = tidy_beside_record(host, attempt);
            if let Some(folder) = &self.temporary {
                files::empty(folder);
            }
            report.error = ran.and(beside).and(recorded).err();
        }
        Ok(())
    }
}
