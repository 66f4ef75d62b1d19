//! `secrets.json`: the one file of a run that holds the secrets of its command. Only its owner may read it.

use std::fs;

use super::{FileError, RunDir, files};
use crate::model::{Format, Program, Refusal, Secrets};

pub(super) const NAME: &str = "secrets.json";

impl RunDir {
    pub fn store_secrets(&self, secrets: &Secrets) -> Result<(), FileError> {
        let path = self.join(NAME);
        let json = Format::SECRETS.to_json(secrets).map_err(|error| FileError::at(&path)(error.into()))?;
        files::replace_privately(&path, &json)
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
