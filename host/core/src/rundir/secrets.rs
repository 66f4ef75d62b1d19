//! `secrets.json`: the one file of a run that holds the secrets of its command. Only its owner may read it.

use std::{fs, io::Write, os::unix::fs::PermissionsExt};

use super::{FileError, RunDir, files};
use crate::model::{Format, Program, Refusal, Secrets};

pub(super) const NAME: &str = "secrets.json";

impl RunDir {
    pub fn store_secrets(&self, secrets: &Secrets) -> Result<(), FileError> {
        let path = self.join(NAME);
        let store = || {
            // It is private from its making on.
            let mut file = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o600))
                .tempfile_in(self.root())?;
            file.write_all(&Format::SECRETS.to_json(secrets)?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            files::sync_folder(self.root())
        };
        store().map_err(FileError::at(&path))
    }

    pub fn has_secrets(&self) -> bool {
        self.join(NAME).exists()
    }

    pub fn secrets(&self, program: &Program) -> Result<Secrets, Refusal> {
        if !program.has_secrets {
            return Ok(Secrets::default());
        }
        let path = self.given().join(NAME);
        let json = fs::read(self.join(NAME)).map_err(|error| {
            Refusal::new(format!(
                "cannot read {}, which holds the command's secrets: {error}",
                path.display()
            ))
            .hint("only whoever started the run can go on with it")
        })?;
        Format::SECRETS.parse(&json, &path)
    }
}
