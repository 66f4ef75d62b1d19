//! Runs a program for one item on the user's own terminal, where a debugger can be used.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Command, ExitStatus},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Context;
use tallyho_core::model::{ErrorKind, ItemError, Program, Refusal};

use super::{channel, protocol, record, resident};
use crate::{
    node::{
        process::describe_exit,
        program::{Attempt, Environment, Templates},
    },
    protocol::worker::Report,
};

pub struct Foreground<'a> {
    /// With its secrets.
    pub program: &'a Program,
    /// A command such as `gdb --args`, which is given the program's.
    pub wrapper: &'a [OsString],
    /// That of a worker.
    pub environment: Environment,
    pub attempt: Attempt<'a>,
}

impl Foreground<'_> {
    /// A resident program's channel is made in `scratch`.
    pub fn run(&self, scratch: &Path) -> anyhow::Result<Report> {
        let (mut report, status) =
            if self.program.resident { self.serve(&scratch.join("resident"))? } else { self.once()? };
        if !status.success() {
            let message = format!("the program {}", describe_exit(status));
            report.error = Some(ItemError::new(ErrorKind::Exit, message));
        }
        Ok(report)
    }

    fn once(&self) -> anyhow::Result<(Report, ExitStatus)> {
        let words = Templates::new(self.program).command(&self.attempt).map_err(Refusal::new)?;
        let (status, mut report) =
            (self.execute(words, &Environment::for_attempt(&self.attempt)?)?, Report::default());
        report.error = record::take(self.attempt.record, &mut report).err();
        Ok((report, status))
    }

    fn serve(&self, folder: &Path) -> anyhow::Result<(Report, ExitStatus)> {
        fs::create_dir(folder)?;
        let (items, replies) = (folder.join("items"), folder.join("replies"));
        let [sending, receiving] = [channel::make_pipe(&items)?, channel::make_pipe(&replies)?];
        rustix::io::ioctl_fionbio(&sending, false)?;
        rustix::io::ioctl_fionbio(&receiving, false)?;
        let request = |is_batch| protocol::request([&self.attempt].into_iter(), is_batch);
        let (requests, (tell, told)) = ([request(false)?, request(true)?], mpsc::channel());
        // It is not waited for, as the program may end without a word.
        thread::spawn(move || {
            let _ = tell.send(converse(sending, &receiving, &requests));
            // A program that opens the pipe for each item waits there for a writer.
            while channel::open(&items).is_ok() {
                thread::sleep(Duration::from_millis(50));
            }
        });
        let environment = Environment::for_resident(folder, &resident::supply_helper(folder)?);
        let status = self.execute(Templates::new(self.program).literal_command(), &environment)?;
        let reply = told.recv_timeout(Duration::from_millis(500));
        fs::remove_dir_all(folder)?;
        let report = match reply {
            Ok(line) => {
                let line = line?;
                let of_batch = protocol::read_batch_error(&line);
                of_batch.map_or_else(|| protocol::read(&line, &self.attempt.item.id), Err)
            }
            Err(_) => Err(ItemError::new(ErrorKind::Exit, "the program ended before it replied")),
        };
        Ok((report.unwrap_or_else(Report::from), status))
    }

    fn execute(&self, words: Vec<OsString>, own: &Environment) -> anyhow::Result<ExitStatus> {
        let mut words = self.wrapper.iter().chain(&words);
        let name = words.next().context("the program has no command")?;
        let mut command = Command::new(name);
        command
            .args(words)
            .current_dir(&self.program.cwd)
            .envs(self.environment.variables().chain(own.variables()));
        let status = command.status();
        Ok(status.map_err(|error| {
            Refusal::new(format!(
                "cannot start {} in {}: {error}",
                name.display(),
                self.program.cwd.display()
            ))
        })?)
    }
}

/// Answers the greeting with the one of the `requests` that it asks for, single or batch, and gives the reply.
/// A program that a debugger starts again greets again.
fn converse(mut items: File, replies: &File, requests: &[Vec<u8>; 2]) -> io::Result<Vec<u8>> {
    let mut lines = BufReader::new(replies).split(b'\n');
    let mut next = || lines.next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()));
    let mut wishes = protocol::check_greeting(&next()?)
        .map_err(|cause| io::Error::other(format!("the program {cause}")))?;
    loop {
        items.write_all(&requests[usize::from(wishes.batch.is_some())])?;
        let line = next()?;
        match protocol::check_greeting(&line) {
            Ok(again) => wishes = again,
            Err(_) => return Ok(line),
        }
    }
}
