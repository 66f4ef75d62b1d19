//! The files and folders that a program must write, as `--output` declares them.

use std::{
    collections::HashMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tallyho_core::{
    model::{ErrorKind, ItemError},
    rundir::{FileError, RunDir, files, moving},
};

use super::log::Log;
use crate::{
    node::program::Output,
    protocol::worker::{Report, Task},
};

/// The declared outputs of one attempt.
pub struct Declared {
    outputs: Vec<Output>,
    /// The files that were among them before it.
    before: HashMap<PathBuf, Version>,
}

/// The time of the last change cannot be set by a program, so this also notices a `cp -p`.
#[derive(PartialEq, Eq)]
struct Version {
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

impl Declared {
    /// Sets aside what the item's earlier attempts left of `outputs`, and notes what else is there.
    pub fn before_attempt(
        outputs: Vec<Output>,
        task: &Task,
        dir: &RunDir,
        log: &Log,
    ) -> Result<Self, ItemError> {
        let mut this = Self { outputs, before: HashMap::new() };
        for path in this.elsewhere() {
            if path
                .canonicalize()
                .is_ok_and(|output| dir.root().canonicalize().is_ok_and(|run| run.starts_with(output)))
            {
                let message = format!("its --output {} holds the run folder", path.display());
                return Err(ItemError::new(ErrorKind::BadInput, message));
            }
            if task.number > 1 {
                set_aside(&path, task, dir, log).map_err(|error| {
                    let message = format!("an earlier attempt's --output cannot be set aside: {error}");
                    ItemError::new(ErrorKind::BadOutput, message)
                })?;
            }
            this.before.extend(files::leaves(&path).map(|(path, file)| (path, Version::of(&file))));
        }
        Ok(this)
    }

    /// Those that are not in `{out}`.
    pub fn elsewhere(&self) -> Vec<PathBuf> {
        self.outputs.iter().filter(|output| !output.is_in_out).map(|output| output.path.clone()).collect()
    }

    /// Adds the files to `report`, and fails unless `program` has written them all.
    ///
    /// A failed attempt names them too, so that the agent can tell whether their disk is full.
    pub fn settle(&self, program: &str, task: &Task, report: &mut Report) -> Result<(), ItemError> {
        let mut fault = None;
        for Output { path, is_in_out, shown } in &self.outputs {
            files::forget_absence(path);
            let mut written = Vec::new();
            for (file, metadata) in files::leaves(path) {
                if self.before.get(&file) != Some(&Version::of(&metadata)) {
                    report.changed_input |= self.before.contains_key(&file) && task.item.reads(&file);
                    written.push(file);
                } else if file == *path {
                    fault.get_or_insert(format!(
                        "{program} left its --output {shown} as it was before the attempt"
                    ));
                } else if !task.item.reads(&file) {
                    let file = file.display();
                    fault.get_or_insert(format!(
                        "{program} left {file}, in its --output, as it was before the attempt"
                    ));
                }
            }
            if written.is_empty() {
                fault.get_or_insert(format!("{program} did not write its --output {shown}"));
                written.push(path.clone());
            }
            if !is_in_out {
                report.declared.append(&mut written);
            }
        }
        report.declared.sort();
        report.declared.dedup();
        fault.map_or(Ok(()), |message| Err(ItemError::new(ErrorKind::BadOutput, message)))
    }

    /// After a failure, moves the new files in input folders to `out`. Later, nobody could tell them from inputs.
    pub fn withdraw(&self, task: &Task, out: &Path) {
        for output in self.elsewhere() {
            let is_new = |file: &PathBuf| !self.before.contains_key(file) && task.item.reads(file);
            for file in Vec::from_iter(files::leaves(&output).map(|(file, _)| file).filter(is_new)) {
                let name = output.parent().and_then(|above| file.strip_prefix(above).ok());
                // One that stays fails the next attempt, unless that writes it anew.
                let _ = name.map(|name| moving::move_to(&file, &moving::vacant(out.join(name))));
            }
        }
    }
}

fn set_aside(output: &Path, task: &Task, dir: &RunDir, log: &Log) -> Result<(), FileError> {
    let place = match task.history.is_redo {
        true => RunDir::superseded(&RunDir::outputs_of(&task.item.id), task.attempt.0),
        false => RunDir::failed_of(&task.item.id),
    };
    if dir.take_in(output, &place, |file| task.item.reads(file))? {
        log.note(&format!(
            "what an earlier attempt left of {} is now in {}",
            output.display(),
            place.display()
        ));
    }
    Ok(())
}
