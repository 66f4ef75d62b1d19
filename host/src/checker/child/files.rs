//! Compares an outcome's outputs and inputs with what was recorded of them.

use std::{
    fs::{self, File, Metadata},
    io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use crate::{
    model::{Artifact, Case, Code, Digest, Input, InputStamp, Problem},
    rundir::RunDir,
};

/// The most files of one outcome that are reported one by one.
const PROBLEM_LIMIT: usize = 100;

pub fn compare(run_dir: &Path, case: &Case) -> Vec<Problem> {
    let outputs = case.outcome.artifacts.iter().filter_map(|artifact| compare_output(run_dir, artifact));
    let earlier = case.earlier.as_ref().map_or(&[][..], |earlier| &earlier.problems);
    let stamped = case.inputs.iter().zip(&case.stamps);
    let inputs = stamped.flat_map(|(input, stamp)| compare_input(input, stamp, earlier));
    let (changed, unavailable): (Vec<_>, Vec<_>) = inputs.partition(Problem::is_error);
    let inputs = changed.into_iter().take(PROBLEM_LIMIT).chain(unavailable.into_iter().take(PROBLEM_LIMIT));
    outputs.take(PROBLEM_LIMIT).chain(inputs).collect()
}

fn metadata(run_dir: &Path, Artifact { path, link, .. }: &Artifact) -> io::Result<Metadata> {
    // An `--output` is followed only if it was accepted as that very link.
    if path.is_absolute() && link.is_some() && fs::read_link(path).ok() == *link {
        return fs::metadata(path);
    }
    fs::symlink_metadata(RunDir::locate(run_dir, path)?)
}

fn compare_output(run_dir: &Path, artifact: &Artifact) -> Option<Problem> {
    let link = fs::read_link(run_dir.join(&artifact.path)).ok();
    let compare = || {
        if link != artifact.link {
            let was = artifact
                .link
                .as_ref()
                .map_or("a regular file".into(), |to| format!("a link to {}", to.display()));
            fs::symlink_metadata(run_dir.join(&artifact.path))?;
            return Ok(Some(format!("it is no longer {was}")));
        }
        let found = metadata(run_dir, artifact)?;
        Ok(if link.is_some() && found.is_dir() && artifact.bytes == 0 {
            None
        } else if !found.is_file() {
            Some("it is no longer a regular file".to_owned())
        } else if found.len() != artifact.bytes {
            Some(format!("it had {} bytes and has {}", artifact.bytes, found.len()))
        } else {
            let (sha256, _) = Digest::of_reader(File::open(run_dir.join(&artifact.path))?)?;
            (sha256 != artifact.sha256).then(|| "its SHA-256 hash is not the recorded one".to_owned())
        })
    };
    let difference: io::Result<_> = compare();
    let path = artifact.path.display();
    Some(match difference {
        Ok(difference) => {
            Problem::error(Code::ArtifactChanged, format!("{path} has changed: {}", difference?))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Problem::error(Code::ArtifactMissing, format!("{path} is missing"))
        }
        Err(error) => Problem::error(Code::ArtifactMissing, format!("{path} cannot be read: {error}")),
    })
}

fn compare_input(Input { field, path }: &Input, stamp: &InputStamp, earlier: &[Problem]) -> Vec<Problem> {
    let subject = format!("the input {field:?}, {},", path.display());
    let readable = rustix::fs::access(path, rustix::fs::Access::READ_OK).map_err(io::Error::from);
    match readable.and_then(|()| stamp.difference(path)) {
        Ok(None) => Vec::new(),
        Ok(Some(how)) => {
            vec![Problem::error(
                Code::InputChanged,
                format!("{subject} has changed since the item ran: {how}"),
            )]
        }
        Err(error) => {
            // An input that was seen to have changed is not put right by going missing.
            let stands =
                |seen: &&Problem| seen.code == Code::InputChanged && seen.message.starts_with(&subject);
            let mark = format!("{subject} cannot be read, so its check was not repeated: {error}");
            earlier
                .iter()
                .filter(stands)
                .cloned()
                .chain([Problem::warning(Code::InputUnavailable, mark)])
                .collect()
        }
    }
}

/// Waits for outputs that a shared file system shows late, or short at first.
pub struct Patience {
    limit: Duration,
    /// Files that were deleted never come, so after a few of these there is no more waiting.
    waits_in_vain: u32,
}

impl Patience {
    const WAITS_IN_VAIN: u32 = 2;

    pub fn new(limit: Duration) -> Self {
        Self { limit, waits_in_vain: 0 }
    }

    pub fn wait_for(&mut self, run_dir: &Path, artifacts: &[Artifact]) {
        if self.limit.is_zero() || self.waits_in_vain >= Self::WAITS_IN_VAIN {
            return;
        }
        let start = Instant::now();
        for artifact in artifacts {
            while is_on_its_way(run_dir, artifact) {
                if start.elapsed() >= self.limit {
                    self.waits_in_vain += 1;
                    return;
                }
                thread::sleep(Duration::from_millis(50));
            }
        }
    }
}

fn is_on_its_way(run_dir: &Path, artifact: &Artifact) -> bool {
    match metadata(run_dir, artifact) {
        Ok(found) => found.is_file() && found.len() < artifact.bytes,
        Err(error) => matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn artifact(content: &[u8]) -> Artifact {
        Artifact {
            path: "results/late.txt".into(),
            bytes: content.len() as u64,
            sha256: Digest::of(content),
            link: None,
        }
    }

    #[test]
    fn an_output_that_is_late_and_then_short_is_waited_for() {
        let (folder, artifacts) = (tempfile::tempdir().unwrap(), [artifact(b"whole")]);
        fs::create_dir(folder.path().join("results")).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                for content in ["wh", "whole"] {
                    thread::sleep(Duration::from_millis(60));
                    fs::write(folder.path().join("results/late.txt"), content).unwrap();
                }
            });
            Patience::new(Duration::from_secs(120)).wait_for(folder.path(), &artifacts);
            assert_eq!(compare_output(folder.path(), &artifacts[0]), None);
        });
    }

    #[test]
    fn outputs_that_never_come_are_waited_for_only_twice() {
        let (folder, mut patience) = (tempfile::tempdir().unwrap(), Patience::new(Duration::from_millis(1)));
        (0..100).for_each(|_| patience.wait_for(folder.path(), &[artifact(b"never")]));
        assert_eq!(patience.waits_in_vain, 2);
    }
}
