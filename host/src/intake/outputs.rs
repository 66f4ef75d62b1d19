//! Sees to it that no two items have the same `--output`, however they spell the way to it.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
};

use super::frozen::Claims;

#[derive(Default)]
pub struct OutputClaims {
    outputs: Claims,
    /// The folders that hold some output.
    above: Claims,
    /// The last such folder, as it was written and as it really is. Most items have the same.
    last: (PathBuf, PathBuf),
}

impl OutputClaims {
    /// Claims `path` for the item on `line`. Gives the line of another whose output it is, holds or lies in.
    pub fn claim(&mut self, path: &Path, line: u32) -> Option<u32> {
        let folder = path.parent().unwrap_or(path);
        if self.last.0 != folder {
            self.last = (folder.to_owned(), resolve(folder, 0));
        }
        let mut real = self.last.1.join(path.file_name().unwrap_or_default());
        let file = fs::symlink_metadata(&real).ok();
        if file.as_ref().is_some_and(fs::Metadata::is_symlink) {
            real = resolve(&real, 0);
        }
        let name = real.as_os_str().as_bytes();
        let mut others = Vec::from_iter(self.above.line_of(name));
        for folder in real.ancestors().skip(1).map(|folder| folder.as_os_str().as_bytes()) {
            others.extend(self.outputs.line_of(folder));
            self.above.claim(folder, folder, line);
        }
        let inode = file
            .filter(|file| file.is_file() && file.nlink() > 1)
            .map(|file| format!("{} {}", file.dev(), file.ino()));
        for name in [name].into_iter().chain(inode.as_deref().map(str::as_bytes)) {
            others.extend(self.outputs.claim(name, name, line).map(|clash| clash.line));
        }
        others.into_iter().find(|&other| other != line)
    }
}

/// As `realpath -m`: the last steps need not exist, and a link may lead to what does not yet.
fn resolve(path: &Path, depth: u32) -> PathBuf {
    let mut real = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(step);
        if let Some(target) = fs::read_link(&real).ok().filter(|_| depth < 8) {
            real = resolve(&real.with_file_name("").join(target), depth + 1);
        }
    }
    real
}
