//! Gives each attempt of a program its `{out}` and `{state}`, under names that no other attempt has.

use std::{
    collections::VecDeque,
    fs, io,
    path::{Path, PathBuf},
};

use tallyho_core::{
    model::{Code, ErrorKind, ItemError, Problem, text},
    rundir::{FileError, RunDir, files, moving},
};

use crate::protocol::worker::{Handover, Report, Task};

/// How many of a resident program's finished attempts keep their `{out}`, where a late write can be noticed.
const WATCHED: usize = 256;

/// How folders come to be. Making and removing one takes longer than a short item does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// Nothing outlives an attempt, so what it left empty is renamed for the next.
    Reused,
    /// A resident program could still reach a folder that it was given earlier.
    Fresh,
    /// The same, but it makes each one itself when it needs it.
    OnDemand,
}

pub struct Folders {
    dir: RunDir,
    supply: Supply,
    /// Empty work folders, the oldest first.
    spent: VecDeque<PathBuf>,
    spare_state: Option<PathBuf>,
}

/// One attempt's folders.
pub struct Places {
    pub work: PathBuf,
    pub out: PathBuf,
    pub state: PathBuf,
}

impl Folders {
    pub fn new(dir: RunDir, supply: Supply) -> Self {
        Self { dir, supply, spent: VecDeque::new(), spare_state: None }
    }

    pub fn open(&mut self, task: &Task) -> Result<Places, ItemError> {
        let work = self.dir.join(RunDir::work(task.attempt));
        let state = self.dir.join(RunDir::state_of(&task.item.id, task.state()));
        let places = Places { out: work.join(RunDir::OUT), work, state };
        self.prepare(task, &places).map_err(bad_output)?;
        Ok(places)
    }

    fn prepare(&mut self, task: &Task, Places { work, out, state }: &Places) -> Result<(), FileError> {
        if self.supply == Supply::Reused {
            reuse(self.spent.pop_back(), work);
        }
        if self.supply != Supply::OnDemand {
            make(out)?;
        }
        match task.history.state {
            Handover::InPlace(_) => Ok(()),
            Handover::Copy(earlier) => {
                let earlier = RunDir::state_of(&task.item.id, earlier);
                moving::copy_to(&self.dir.join(&earlier), state).map_err(FileError::at(state))?;
                files::discard(&self.dir.join(&earlier));
                moving::relink(state, &[earlier]);
                Ok(())
            }
            Handover::None if self.supply == Supply::OnDemand => Ok(()),
            Handover::None if reuse(self.spare_state.take(), state) => Ok(()),
            Handover::None => make(state),
        }
    }

    /// Moves the attempt's files to its staging folder, and says in `report` what there is.
    pub fn close(&mut self, task: &Task, places: Places, report: &mut Report) -> Result<(), ItemError> {
        let Places { work, out, state } = places;
        if self.supply == Supply::Reused && files::is_empty_folder(&state) {
            self.spare_state.replace(state).map(fs::remove_dir);
        } else {
            report.wrote_state =
                fs::remove_dir(&state).is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
        }
        if self.supply == Supply::OnDemand && !work.exists() {
            return Ok(());
        }
        let gathered = self.dir.gather(task.attempt).map_err(bad_output)?;
        report.wrote_files = gathered.any;
        if !gathered.beside.is_empty() {
            let names = Vec::from_iter(gathered.beside.iter().take(10).map(|name| name.to_string_lossy()));
            let message = format!(
                "{} beside {{out}} and moved into it: {}; as a prefix, write {{out}}/NAME",
                text::count(gathered.beside.len(), "file")
                    + if names.len() == 1 { " was written" } else { " were written" },
                names.join(", ")
            );
            report.warnings.push(Problem::warning(Code::OutputBeside, message));
        }
        if self.supply != Supply::Reused {
            make(&out).map_err(bad_output)?;
        }
        self.spent.push_back(work);
        if self.spent.len() > WATCHED
            && let Some(oldest) = self.spent.pop_front()
        {
            // One that has been written to stays, for the coordinator to find.
            let _ = fs::remove_dir(oldest.join(RunDir::OUT)).and_then(|()| fs::remove_dir(oldest));
        }
        Ok(())
    }
}

fn reuse(spare: Option<PathBuf>, path: &Path) -> bool {
    spare.is_some_and(|spare| fs::rename(spare, path).is_ok())
}

fn make(path: &Path) -> Result<(), FileError> {
    fs::create_dir_all(path).map_err(FileError::at(path))
}

fn bad_output(error: FileError) -> ItemError {
    ItemError::new(ErrorKind::BadOutput, error.to_string())
}
