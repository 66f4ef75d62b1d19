//! The steps between an attempt's end and its report, which may wait for the disk.

use std::{path::PathBuf, sync::Arc};

use super::{FromAgent, Node, collect, mentions};
use crate::{
    model::{
        AttemptId, ErrorKind, ItemError, ItemId,
        event::{Attempted, Staging},
    },
    rundir::{FileError, RunDir, files, moving},
    schedule::Ending,
};

pub struct Finish {
    pub node: Arc<Node>,
    pub attempt: AttemptId,
    pub id: ItemId,
    /// Where the attempt's files are, if it wrote any.
    pub staging: Option<Staging>,
    pub declared: Vec<PathBuf>,
    /// Those beside which a probe may be written. One in an input folder could change its time.
    pub probed: Vec<PathBuf>,
}

impl Finish {
    pub fn succeed(self, mut result: Box<Attempted>) {
        match self.collect(&mut result) {
            Ok(()) => self.report(Ending::Succeeded, result),
            Err(collect::Error::Refused(error)) => self.interrupt(error, result),
            Err(collect::Error::BadOutput(message)) => {
                result.error = Some(ItemError::new(ErrorKind::BadOutput, message));
                self.fail(result);
            }
        }
    }

    fn collect(&self, result: &mut Attempted) -> Result<(), collect::Error> {
        let Node { dir, launch, room, secrets, .. } = &*self.node;
        let (staged, place) =
            (self.staging.map(|staging| dir.staging(staging)), RunDir::outputs_of(&self.id));
        let is_program = launch.job.program().is_some();
        if let Some(staged) = staged.as_ref().filter(|_| is_program) {
            let work = RunDir::work(self.attempt);
            moving::relink(staged, &[work.join(RunDir::OUT), work]);
        }
        let artifacts = collect::artifacts(staged.as_deref(), &place, &self.declared)?;
        if is_program {
            room.confirm(&self.probed).map_err(collect::Error::Refused)?;
            let staged = staged.clone().unwrap_or_default();
            result.warnings.extend(mentions::check(&artifacts, &staged, &place, self.attempt, secrets));
        }
        if artifacts.iter().any(|artifact| artifact.path.is_relative()) {
            result.staging = self.staging;
        } else if let Some(only_folders) = staged {
            files::discard(&only_folders);
        }
        result.artifacts = artifacts;
        Ok(())
    }

    /// Nothing is charged to an item before the disk has been probed.
    pub fn fail(self, result: Box<Attempted>) {
        if let Err(error) = self.node.room.probe(&self.probed) {
            return self.interrupt(error, result);
        }
        let kind = result.error.as_ref().map(|error| error.kind);
        let lost = matches!(kind, Some(ErrorKind::WorkerLost | ErrorKind::Device));
        self.report(if lost { Ending::Lost } else { Ending::Failed }, result);
    }

    fn interrupt(self, error: FileError, mut result: Box<Attempted>) {
        result.error = Some(ItemError::new(ErrorKind::BadOutput, error.to_string()));
        (self.node.send)(FromAgent::Stop(error.into()));
        self.report(Ending::Interrupted, result);
    }

    pub fn report(self, ending: Ending, mut result: Box<Attempted>) {
        if ending != Ending::Succeeded {
            result.staging = self.staging;
        }
        (self.node.send)(FromAgent::Ended { attempt: self.attempt, ending, result });
    }
}
