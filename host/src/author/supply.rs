//! Puts the SDK into a project. It is on no registry, so it comes inside the binary.

use std::{ffi::OsStr, fs, path::Path};

use anyhow::Context;
use include_dir::DirEntry;

use super::{Language, Project};
use crate::intake::bundled::SDK;

/// Where each part goes in a project.
const RUST_SDK: &str = ".tallyho/sdk";
pub const PYTHON_MODULES: &str = ".tallyho/python";
pub const PYTHON_WIT: &str = ".tallyho/wit";

/// Makes the project's copy that of this release. Files that are right already keep their times.
pub fn supply(project: &Project) -> anyhow::Result<()> {
    let parts = match project.language {
        Language::Rust => [
            ("Cargo.toml.in", format!("{RUST_SDK}/Cargo.toml")),
            ("src", format!("{RUST_SDK}/src")),
            ("wit", format!("{RUST_SDK}/wit")),
        ],
        Language::Python => [
            ("python/tallyho_checks.py", format!("{PYTHON_MODULES}/tallyho_checks.py")),
            ("python/tallyho_component.py", format!("{PYTHON_MODULES}/tallyho_component.py")),
            ("wit/checks", PYTHON_WIT.to_owned()),
        ],
    };
    parts.iter().try_for_each(|(part, place)| copy(bundled(part)?, &project.folder.join(place)))
}

pub fn bundled(path: &str) -> anyhow::Result<&'static DirEntry<'static>> {
    SDK.get_entry(path).with_context(|| format!("this build lacks the SDK's {path}"))
}

fn copy(entry: &DirEntry, place: &Path) -> anyhow::Result<()> {
    match entry {
        DirEntry::File(file) if fs::read(place).is_ok_and(|present| present == file.contents()) => Ok(()),
        DirEntry::File(file) => write(place, file.contents()),
        DirEntry::Dir(folder) => {
            let is_ours = |name: &OsStr| folder.get_entry(folder.path().join(name)).is_some();
            // What an earlier release supplied could clash with what this one does.
            for stale in
                fs::read_dir(place).into_iter().flatten().flatten().filter(|it| !is_ours(&it.file_name()))
            {
                let path = stale.path();
                let removed = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
                removed.with_context(|| format!("cannot remove {}", path.display()))?;
            }
            let name = |entry: &DirEntry| entry.path().file_name().unwrap_or_default().to_owned();
            folder.entries().iter().try_for_each(|entry| copy(entry, &place.join(name(entry))))
        }
    }
}

/// Writes a file, and the folders above it.
pub fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}
