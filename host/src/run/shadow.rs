//! A temporary stand-in for a run folder that must not be written: it is live, or read-only.
//!
//! Links lead to all that the run has stored, and the audit's own term is written beside them. So the same
//! code audits both, and the original is only read.

use std::{fs, io, os::unix::fs::symlink};

use rustix::fs::Access;
use tallyho_core::rundir::RunDir;

pub struct Shadow {
    pub dir: RunDir,
    _folder: tempfile::TempDir,
}

impl Shadow {
    pub fn is_read_only(dir: &RunDir) -> bool {
        let marked = |path| fs::metadata(path).is_ok_and(|metadata| metadata.permissions().readonly());
        let denied =
            |path| rustix::fs::access(path, Access::WRITE_OK).is_err_and(|e| e != rustix::io::Errno::NOENT);
        [dir.root(), &dir.journal()].into_iter().any(|path| marked(path) || denied(path))
    }

    pub fn of(original: &RunDir) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("tallyho-audit-").tempdir()?;
        let dir = RunDir::at(folder.path())?.called(original.given());
        // Copied first, so that the journal of a live run cannot be behind it.
        if let Ok(summary) = fs::read(original.summary()) {
            fs::write(dir.summary(), summary)?;
        }
        for name in ["run.json", "items.jsonl", RunDir::UPDATES, "outputs", RunDir::RESULTS] {
            symlink(original.join(name), dir.join(name))?;
        }
        for name in ["journal", "components"] {
            fs::create_dir(dir.join(name))?;
            for entry in
                fs::read_dir(original.join(name)).into_iter().flatten().collect::<io::Result<Vec<_>>>()?
            {
                symlink(entry.path(), dir.join(name).join(entry.file_name()))?;
            }
        }
        Ok(Self { dir, _folder: folder })
    }
}
