//! Writes that survive a crash, and errors that name their file.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{Dir, DirEntry, Mode, OFlags};

use crate::model::{Stop, StopReason};

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub cause: io::Error,
}

impl FileError {
    /// For `map_err`.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self { path: path.to_owned(), cause }
    }

    /// The disk, a quota or a limit on file size refused it.
    pub fn is_full(&self) -> bool {
        is_full(&self.cause)
    }
}

impl From<FileError> for Stop {
    fn from(error: FileError) -> Self {
        Self::new(
            if error.is_full() { StopReason::DiskFull } else { StopReason::WriteFailed },
            error.to_string(),
        )
    }
}

pub fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

/// Replaces the file at `path` with what `write` gives. A reader or a crash sees the old file or the new.
pub fn replace_with(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), FileError> {
    // As for any new file, so that a run can be shared as the user's umask says.
    replace_as(0o666, path, write)
}

/// Only its owner may read it, from its making on.
pub fn replace_privately(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    replace_as(0o600, path, |file| file.write_all(bytes))
}

fn replace_as(
    mode: u32,
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), FileError> {
    let replace = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(mode)).tempfile_in(folder)?;
        write(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_folder(folder)
    };
    replace().map_err(FileError::at(path))
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    replace_with(path, |file| file.write_all(bytes))
}

/// Makes the names in `folder` durable, on file systems that need and allow it.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Ok(())
        }
        result => result,
    }
}

/// Finds out whether `folder` can take more data. Only a write tells, as free space says nothing of quotas.
pub fn probe_room(folder: &Path) -> Result<(), FileError> {
    // Random, so that a file system that compresses has to store it.
    let mut block = vec![0; 64 << 10];
    fastrand::fill(&mut block);
    let write = || {
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(&block)?;
        file.sync_data()
    };
    write().map_err(FileError::at(folder))
}

/// Opens a file that a program or a guest has made. It follows no link, and opens nothing that could block.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let kind = fs::symlink_metadata(path)?.file_type();
    let kinds = [
        (kind.is_symlink(), "a symbolic link"),
        (kind.is_fifo(), "a FIFO"),
        (kind.is_socket(), "a socket"),
        (kind.is_dir(), "a folder"),
        (!kind.is_file(), "a device"),
    ];
    if let Some((_, what)) = kinds.iter().find(|(is, _)| *is) {
        return Err(io::Error::other(format!("it is {what}, and not a regular file")));
    }
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// NFS remembers that a name was absent until its folder is opened, and so hides what another node wrote.
pub fn forget_absence(path: &Path) {
    drop(path.parent().map(File::open));
}

/// Waits for a file that a shared file system shows late. False if it `has_come` by no `deadline`.
pub fn await_late(path: &Path, deadline: Instant, mut has_come: impl FnMut() -> bool) -> bool {
    while !has_come() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(50));
        forget_absence(path);
    }
    true
}

/// A link that a program has put in a folder's place is not one.
pub fn is_empty_folder(path: &Path) -> bool {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let is_dot = |entry: DirEntry| [c".", c".."].contains(&entry.file_name());
    let entries = rustix::fs::open(path, flags, Mode::empty()).and_then(Dir::new);
    entries.is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_dot)))
}

pub fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// All under `path` that is not a folder, or `path` itself if it is none. It follows no link.
pub fn leaves(path: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> + use<> {
    let entries =
        walkdir::WalkDir::new(path).follow_root_links(false).sort_by_file_name().into_iter().flatten();
    let leaves = entries.filter(|entry| !entry.file_type().is_dir());
    leaves.filter_map(|entry| entry.metadata().ok().map(|metadata| (entry.into_path(), metadata)))
}

/// Closes a folder to other users, if it exists.
pub fn make_private(folder: &Path) {
    let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
}

/// Removes a tree of ours, also where a program took away its own permissions. Best effort.
pub fn discard(path: &Path) {
    fn unlock(folder: &Path) {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|e| unlock(&e.path()));
    }
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => {
            if fs::remove_dir_all(path).is_err() {
                unlock(path);
                let _ = fs::remove_dir_all(path);
            }
        }
        _ => drop(fs::remove_file(path)),
    }
}

/// Leaves `folder` empty, and makes it again, for its owner alone, if it was removed. Best effort.
pub fn empty(folder: &Path) {
    match fs::read_dir(folder) {
        Ok(entries) => entries.flatten().for_each(|entry| discard(&entry.path())),
        Err(_) => drop(fs::DirBuilder::new().mode(0o700).create(folder)),
    }
}

/// What `path`, which is in `folder`, leads to, if no link on the way leaves that folder.
pub fn follow_within(folder: &Path, path: &Path) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let outside = || io::Error::other("that leads out of the item's folder");
    let mut rest = path.strip_prefix(folder).map_err(|_| outside())?.to_owned();
    let (mut reached, mut links) = (folder.to_owned(), 0);
    loop {
        let mut steps = rest.components();
        let Some(step) = steps.next() else { return Ok(reached) };
        let mut after = steps.as_path().to_owned();
        match step {
            Component::CurDir => {}
            Component::ParentDir if reached != folder => _ = reached.pop(),
            Component::Normal(name) if fs::symlink_metadata(reached.join(name))?.is_symlink() => {
                links += 1;
                if links > MOST_LINKS {
                    return Err(io::Error::other("that is a loop of links"));
                }
                after = fs::read_link(reached.join(name))?.join(after);
            }
            Component::Normal(name) => reached.push(name),
            _ => return Err(outside()),
        }
        rest = after;
    }
}
