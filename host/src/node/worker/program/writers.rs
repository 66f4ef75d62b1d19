//! Finds a process that has not finished writing an attempt's outputs.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use memchr::memmem;

use crate::node::{
    process::table::Process,
    program::{self, Attempt},
};

/// The files and folders into which an attempt writes its results.
#[derive(Default)]
pub struct Outputs {
    /// As the program was given them.
    given: Vec<PathBuf>,
    /// As the kernel names them.
    real: Vec<PathBuf>,
}

impl Outputs {
    pub fn of(attempt: &Attempt, declared: impl IntoIterator<Item = PathBuf>) -> Self {
        let ours = [attempt.out.parent().unwrap_or(attempt.out), attempt.record];
        let given = Vec::from_iter(ours.map(Path::to_owned).into_iter().chain(declared));
        let real = |path: &PathBuf| {
            path.canonicalize()
                .ok()
                .or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
        };
        Self { real: given.iter().filter_map(real).collect(), given }
    }

    /// One of `processes`, and the sign that it is a writer.
    pub fn writer_among(&self, processes: &[Process]) -> Option<String> {
        processes.iter().find_map(|process| Some(format!("{process} {}", self.sign_in(process)?)))
    }

    pub fn sign_in(&self, process: &Process) -> Option<String> {
        self.holds(process).or_else(|| self.was_given(process))
    }

    fn holds(&self, process: &Process) -> Option<String> {
        let is_output = |path: &PathBuf| self.real.iter().any(|output| path.starts_with(output));
        if let Some(file) = open_for_writing(process).find(is_output) {
            return Some(format!("still had the output {} open for writing", file.file_name()?.display()));
        }
        let folder = fs::read_link(process.file("cwd")).ok().filter(is_output);
        folder.map(|_| "still had the output folder as its working folder".to_owned())
    }

    fn was_given(&self, process: &Process) -> Option<String> {
        let (words, cwd) =
            (fs::read(process.file("cmdline")).ok()?, fs::read_link(process.file("cwd")).ok()?);
        let is_named = |output: &PathBuf| {
            let relative = output.strip_prefix(&cwd).ok().map(|path| path.as_os_str().as_bytes());
            memmem::find(&words, output.as_os_str().as_bytes()).is_some()
                || words.split(|&byte| byte == 0).any(|word| !word.is_empty() && Some(word) == relative)
        };
        let output = self.given.iter().find(|output| is_named(output))?;
        let is_out = Some(output) == self.given.first();
        let name =
            if is_out { "the output folder".to_owned() } else { output.file_name()?.display().to_string() };
        Some(format!("was still running, with {name} among its arguments"))
    }
}

/// The files that `process` has open for writing, less those that are known to hold no results.
pub fn streams(process: &Process) -> impl Iterator<Item = PathBuf> + use<> {
    open_for_writing(process).filter(|file| file.is_file() && !program::is_incidental(file))
}

fn open_for_writing(process: &Process) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(process.file("fd")).into_iter().flatten().flatten().filter_map(|descriptor| {
        // The link's own mode tells how the file was opened.
        let is_writable = descriptor.metadata().ok()?.permissions().mode() & 0o200 != 0;
        fs::read_link(descriptor.path()).ok().filter(|_| is_writable)
    })
}
