//! Moves files and folders, also to another disk, and never over anything.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use super::{FileError, files};

/// Moves `from` to `to`, whose folder is made. After a crash, `to` and `from` are each whole or absent.
pub fn move_to(from: &Path, to: &Path) -> Result<(), FileError> {
    let attempt = || -> io::Result<()> {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        // Moving a folder changes its `..`, and a program may have left it read-only.
        let metadata = fs::symlink_metadata(from)?;
        if metadata.is_dir() && metadata.mode() & 0o700 != 0o700 {
            fs::set_permissions(from, fs::Permissions::from_mode(metadata.mode() | 0o700))?;
        }
        match fs::rename(from, to) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                copy_to(from, to)?;
                remove(from)
            }
            renamed => renamed,
        }
    };
    attempt().map_err(FileError::at(to))
}

/// Copies a tree, which appears at `to` only once it is whole and synced.
pub fn copy_to(from: &Path, to: &Path) -> io::Result<()> {
    let partial = hidden(to);
    files::discard(&partial);
    copy(from, &partial).and_then(|()| fs::rename(&partial, to)).inspect_err(|_| files::discard(&partial))?;
    to.parent().map_or(Ok(()), files::sync_folder)
}

/// Removes a tree, of which no part is ever left under its name.
pub fn remove(path: &Path) -> io::Result<()> {
    let doomed = hidden(path);
    files::discard(&doomed);
    fs::rename(path, &doomed)?;
    files::discard(&doomed);
    Ok(())
}

/// `path`, with as many `~` added as it takes for nothing to be there.
pub fn vacant(path: PathBuf) -> PathBuf {
    let mut path = path.into_os_string();
    while fs::symlink_metadata(&path).is_ok() {
        path.push("~");
    }
    path.into()
}

/// Whether this is the name of a tree that was being copied or removed.
pub fn is_partial(name: &str) -> bool {
    name.starts_with('.') && name.ends_with(".partial")
}

fn hidden(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.partial", path.file_name().unwrap_or_default().display()))
}

/// A FIFO or a socket holds nothing, and is left out.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if metadata.is_file() {
        fs::copy(from, to)?;
        // Programs find their latest checkpoint by its time.
        let file = File::open(to)?;
        file.set_modified(metadata.modified()?)?;
        file.sync_all()?;
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy(&entry.path(), &to.join(entry.file_name()))?;
        }
        File::open(to)?.set_modified(metadata.modified()?)?;
        files::sync_folder(to)?;
    }
    Ok(())
}

/// Makes relative each link in `folder` that leads into it by one of its `former` names, or the ends of these.
pub fn relink(folder: &Path, former: &[PathBuf]) {
    for (link, _) in files::leaves(folder).filter(|(_, metadata)| metadata.is_symlink()) {
        let Ok(target) = fs::read_link(&link) else { continue };
        let within = |name: &PathBuf| {
            target.strip_prefix(target.ancestors().find(|above| above.ends_with(name))?).ok()
        };
        if let Some(within) = former.iter().find_map(within) {
            let up = link.ancestors().skip(1).take_while(|above| *above != folder).map(|_| "..");
            let relative = PathBuf::from_iter(up).join(within);
            let relative = if relative == Path::new("") { ".".into() } else { relative };
            // If this fails, the link is found to lead nowhere.
            let _ = fs::remove_file(&link).and_then(|()| symlink(relative, &link));
        }
    }
}
