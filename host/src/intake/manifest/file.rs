//! Opens a file that is to be read as a manifest.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use super::{FILE_LIMIT, Fault, encoding};

pub fn open(path: &Path) -> Result<File, Fault> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Fault::whole("the file does not exist"),
        _ => Fault::whole(format!("the file cannot be read: {error}")),
    };
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if metadata.is_dir() {
        let hint = format!("for one item a file, use --glob '{}'", path.join("*").display());
        return Err(Fault::whole("it is a folder, not a file").hint(hint));
    }
    if metadata.len() > FILE_LIMIT {
        return Err(encoding::too_large());
    }
    File::open(path).map_err(unreadable)
}
