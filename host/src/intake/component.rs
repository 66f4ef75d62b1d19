//! Reads a component that the user names, and holds it against the hash that the name may pin.

use std::{fs, io, path::Path};

use tallyho_core::model::{Digest, Refusal};

use super::bundled;

const COMPONENT_LIMIT: u64 = 1 << 30;

/// `NAME` or `NAME@sha256:HASH`.
pub struct Pinned<'a> {
    pub name: &'a str,
    hash: Option<&'a str>,
}

impl<'a> Pinned<'a> {
    pub fn parse(argument: &'a str) -> Self {
        match argument.rsplit_once("@sha256:") {
            Some((name, hash)) => Self { name, hash: Some(hash) },
            None => Self { name: argument, hash: None },
        }
    }

    /// Refuses any `found` but the one that is pinned.
    pub fn check(&self, found: Digest) -> Result<(), Refusal> {
        let Self { name, hash: Some(hash) } = *self else { return Ok(()) };
        if hash.len() != 64 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let refusal =
                Refusal::new(format!("{name} is pinned to {hash:.80}, which is not 64 hexadecimal digits"));
            return Err(refusal.hint("give the whole hash, as `tallyho inspect` or `sha256sum` prints it"));
        }
        if !hash.eq_ignore_ascii_case(&found.to_string()) {
            let message =
                format!("{name} is not the file that was pinned: its sha256 is {found}, not {hash}");
            return Err(Refusal::new(message).hint("get the file again from where the hash came from"));
        }
        Ok(())
    }
}

/// The bytes of a bundled workload, or of a file. Either may be pinned.
pub fn read_component(argument: &str) -> Result<Vec<u8>, Refusal> {
    let pinned = Pinned::parse(argument);
    let bytes = read(pinned.name)?;
    pinned.check(Digest::of(&bytes))?;
    Ok(bytes)
}

fn read(name_or_path: &str) -> Result<Vec<u8>, Refusal> {
    if let Some(bytes) = bundled::get(name_or_path) {
        return Ok(bytes.to_vec());
    }
    let path = Path::new(name_or_path);
    let refuse = |cause: &str| Refusal::new(format!("{name_or_path} {cause}"));
    match fs::metadata(path) {
        Ok(folder) if folder.is_dir() => {
            Err(refuse("is a folder, not a .wasm file").hint("`tallyho build` makes the file from a project"))
        }
        Ok(file) if !file.is_file() => Err(refuse("is not a regular file")),
        Ok(file) if file.len() > COMPONENT_LIMIT => Err(refuse("is over the limit of 1 GiB for a component")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let names = bundled::names().collect::<Vec<_>>().join(", ");
            Err(refuse("is not a bundled workload, and no such file exists").hint(format!(
                "name a .wasm file or one of: {names}; `tallyho exec` runs a program of your own"
            )))
        }
        _ => fs::read(path).map_err(|error| refuse(&format!("cannot be read: {error}"))),
    }
}
