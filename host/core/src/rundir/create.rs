//! Makes a new run folder, and never over anything else.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    thread,
    time::Duration,
};

use super::{FileError, RunDir, Spec, component_path, files, items, secrets, spec};
use crate::{
    model::{Digest, Format, Refusal, Secrets, event::Identity},
    rundir::Liveness,
};

/// Present from the first step of making the folder to the last, and names the process that is doing it.
const UNFINISHED: &str = ".unfinished";

/// A folder that this process alone may fill. If it is dropped unfilled, nothing is left behind.
pub struct Reservation {
    dir: RunDir,
    /// The folder was not there before.
    is_new: bool,
    is_filled: bool,
}

impl RunDir {
    /// Where `demo` keeps the images that it made.
    pub const DEMO_INPUTS: &str = "inputs";

    pub fn has_run(&self) -> bool {
        self.join(spec::NAME).exists()
    }

    /// Refuses a folder in which a new run cannot be made.
    pub fn check_vacant(&self) -> Result<(), Refusal> {
        let given = self.given.display();
        if self.has_run() {
            return Err(Refusal::new(format!("{given} already holds a run, which is left as it is"))
                .hint(format!("go on with it by `{}`, bring it in line with its source by --update, or choose another --out", self.command("resume"))));
        }
        // The user may have prepared `outputs` as a link to another disk.
        let is_prepared = |entry: fs::DirEntry| {
            entry.file_name() == "outputs" && entry.path().is_dir() && !files::has_entries(&entry.path())
        };
        match fs::read_dir(&self.root).map(|mut entries| entries.all(|entry| entry.is_ok_and(is_prepared))) {
            Ok(is_empty) if is_empty || self.was_abandoned() => Ok(()),
            Ok(_) => Err(Refusal::new(format!("{given} is not empty, and holds no run"))
                .hint("give --out a new or empty folder")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(Refusal::new(format!("{given} cannot be a run folder: {error}"))),
        }
    }

    /// Whether a process died while it was making this folder.
    fn was_abandoned(&self) -> bool {
        let maker =
            || fs::read(self.join(UNFINISHED)).map(|json| serde_json::from_slice::<Identity>(&json).ok());
        if matches!(maker(), Ok(None)) {
            // A living maker gives its name at once.
            thread::sleep(Duration::from_millis(500));
        }
        maker().is_ok_and(|maker| maker.is_none_or(|maker| maker.liveness() == Liveness::Dead))
    }

    pub fn reserve(self) -> Result<Reservation, Refusal> {
        self.check_vacant()?;
        if self.was_abandoned() {
            self.clear_unfinished();
        }
        let (is_new, marker) = (!self.root.exists(), self.join(UNFINISHED));
        let claim = fs::create_dir_all(&self.root).and_then(|()| File::create_new(&marker));
        let mut claim = claim.map_err(FileError::at(&self.given)).map_err(not_made)?;
        if self.has_run() {
            // Another process has filled it since the check.
            files::discard(&marker);
            self.check_vacant()?;
        }
        let reservation = Reservation { dir: self, is_new, is_filled: false };
        let identity = serde_json::to_vec(&Identity::current()).map_err(io::Error::from);
        identity.and_then(|json| claim.write_all(&json)).map_err(FileError::at(&marker)).map_err(not_made)?;
        Ok(reservation)
    }

    fn clear_unfinished(&self) {
        let ours = [spec::NAME, items::NAME, secrets::NAME, "components", Self::DEMO_INPUTS];
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if ours.iter().any(|ours| name == *ours) || name.as_encoded_bytes().starts_with(b".tmp") {
                files::discard(&entry.path());
            }
        }
        files::discard(&self.join(UNFINISHED));
    }

    /// Stores a component or schema under its hash.
    pub fn store_component(&self, bytes: &[u8]) -> Result<(), FileError> {
        files::replace(&component_path(&self.root, Digest::of(bytes)), bytes)
    }
}

impl Reservation {
    /// Stores the components, the items and last of all `run.json`.
    pub fn fill(
        mut self,
        spec: &Spec,
        mut frozen: impl Read,
        components: &[Vec<u8>],
        secrets: &Secrets,
    ) -> Result<RunDir, Refusal> {
        let dir = self.dir.clone();
        let mut fill = || {
            components.iter().try_for_each(|bytes| dir.store_component(bytes))?;
            if !secrets.is_empty() {
                dir.store_secrets(secrets)?;
            }
            files::replace_with(&dir.join(items::NAME), |file| io::copy(&mut frozen, file).map(drop))?;
            files::replace_with(&dir.join(spec::NAME), |file| file.write_all(&Format::RUN.to_json(spec)?))
        };
        fill().map_err(not_made)?;
        self.is_filled = true;
        files::discard(&dir.join(UNFINISHED));
        Ok(dir)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.is_filled {
            self.dir.clear_unfinished();
            if self.is_new {
                let _ = fs::remove_dir(&self.dir.root);
            }
        }
    }
}

fn not_made(error: FileError) -> Refusal {
    Refusal::new(format!("the run folder was not made: {error}"))
}
