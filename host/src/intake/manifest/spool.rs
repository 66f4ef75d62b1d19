//! Holds a manifest or its items, in memory while they are small.

use std::io;

use tempfile::SpooledTempFile;

/// Bytes that go to a nameless file once they are many, so that nothing is left however the process ends.
pub fn spool() -> SpooledTempFile {
    tempfile::spooled_tempfile(4 << 20)
}

pub fn spool_error(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let cause =
        format!("cannot copy the items to {}: {error}; TMPDIR names another folder", folder.display());
    io::Error::new(error.kind(), cause)
}
