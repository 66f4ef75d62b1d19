//! Compares an outcome's outputs and inputs with what was recorded of them.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tallyho_core::{
    model::{Artifact, Case, Code, Input, InputStamp, Problem, Recheck},
    rundir::{
        Stamps,
        artifacts::{self, Depth},
        files,
    },
};

/// The most files of one outcome that are reported one by one.
const PROBLEM_LIMIT: usize = 100;
/// Files that were deleted never come, so after so many waits in vain there are no more.
const WAITS_IN_VAIN: u32 = 2;

pub struct Files {
    run_dir: PathBuf,
    /// For outputs that a shared file system shows late, or short at first.
    patience: Duration,
    waits_in_vain: u32,
    stamps: Stamps,
    /// That in which the stamps were taken.
    recheck: Recheck,
}

impl Files {
    pub fn new(run_dir: &Path, patience: Duration) -> Self {
        let (run_dir, stamps) = (run_dir.to_owned(), Stamps::default());
        Self { run_dir, patience, waits_in_vain: 0, stamps, recheck: Recheck::DuringWork }
    }

    pub fn wait_for(&mut self, artifacts: &[Artifact]) {
        if self.patience.is_zero() || self.waits_in_vain >= WAITS_IN_VAIN {
            return;
        }
        let deadline = Instant::now() + self.patience;
        let comes = |artifact: &Artifact| {
            let has_come = || !artifacts::is_on_its_way(&self.run_dir, artifact);
            files::await_late(&self.run_dir.join(&artifact.path), deadline, has_come)
        };
        if !artifacts.iter().all(comes) {
            self.waits_in_vain += 1;
        }
    }

    pub fn compare(&mut self, case: &Case, recheck: Recheck) -> Vec<Problem> {
        if self.recheck != recheck {
            (self.recheck, self.stamps) = (recheck, Stamps::default());
        }
        let stamped = case.inputs.iter().zip(&case.stamps);
        let inputs = stamped.filter_map(|(input, stamp)| self.compare_input(input, stamp));
        let (mut changed, unavailable): (Vec<_>, Vec<_>) = inputs.partition(Problem::is_error);
        // An input that was seen to have changed is not put right by going missing.
        if let Some(earlier) = case.earlier.as_ref().filter(|_| changed.is_empty() && !unavailable.is_empty())
        {
            changed.extend(earlier.problems.iter().filter(|seen| seen.code == Code::InputChanged).cloned());
        }
        let compare = |artifact| artifacts::compare(&self.run_dir, artifact, Depth::Content);
        let outputs = case.outcome.artifacts.iter().filter_map(compare).take(PROBLEM_LIMIT);
        outputs
            .chain([changed, unavailable].into_iter().flat_map(|them| them.into_iter().take(PROBLEM_LIMIT)))
            .collect()
    }

    fn compare_input(&mut self, Input { field, path }: &Input, stamp: &InputStamp) -> Option<Problem> {
        let subject = format!("the input {field:?}, {},", path.display());
        let readable = rustix::fs::access(path, rustix::fs::Access::READ_OK).map_err(io::Error::from);
        Some(match readable.and_then(|()| self.stamps.difference(path, stamp)) {
            Ok(how) => Problem::error(
                Code::InputChanged,
                format!("{subject} has changed since the item ran: {}", how?),
            ),
            Err(error) => {
                let message = format!("{subject} cannot be read, so its check was not repeated: {error}");
                Problem::warning(Code::InputUnavailable, message)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use tallyho_core::model::Digest;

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
            Files::new(folder.path(), Duration::from_secs(120)).wait_for(&artifacts);
            assert_eq!(artifacts::compare(folder.path(), &artifacts[0], Depth::Content), None);
        });
    }

    #[test]
    fn outputs_that_never_come_are_waited_for_only_twice() {
        let folder = tempfile::tempdir().unwrap();
        let mut files = Files::new(folder.path(), Duration::from_millis(1));
        (0..100).for_each(|_| files.wait_for(&[artifact(b"never")]));
        assert_eq!(files.waits_in_vain, 2);
    }
}
