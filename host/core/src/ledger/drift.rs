//! Notices files that have changed since they were recorded.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use crate::{
    ledger::{Current, Run},
    model::{Artifact, Code, Digest, ErrorKind, InputStamp, ItemIndex, Problem, event::Event, text},
    rundir::{
        RunDir, Stamps,
        artifacts::{self, Depth},
    },
};

/// The files of one outcome, as they were recorded.
pub struct Recorded {
    run_dir: PathBuf,
    inputs: Vec<(PathBuf, InputStamp)>,
    /// The inputs of an attempt that failed before it could look at them all.
    awaited: Vec<PathBuf>,
    artifacts: Vec<Artifact>,
}

impl Recorded {
    pub fn of(run: &Run, index: ItemIndex, current: &Current) -> anyhow::Result<Self> {
        let mut recorded = Self {
            run_dir: run.dir.root().to_owned(),
            inputs: Vec::new(),
            awaited: Vec::new(),
            artifacts: Vec::new(),
        };
        if current.has_files || !current.succeeded {
            let (item, result) = (run.items.get(index)?, run.ended(current)?.result);
            let paths = item.inputs.into_iter().map(|input| input.path);
            let lacked = result.error.is_some_and(|error| error.kind == ErrorKind::BadInput);
            if lacked && result.stamps.is_empty() && item.fault.is_none() {
                recorded.awaited = paths.collect();
            } else {
                recorded.inputs = paths.zip(result.stamps).collect();
            }
            // Files that still wait to be published are not missing.
            if current.staging.is_none_or(|staging| !run.dir.staging(staging).exists()) {
                recorded.artifacts = result.artifacts;
            }
        }
        Ok(recorded)
    }

    /// By content where that was hashed. An input that is gone has not changed, and one that has come has.
    pub fn input_changed(&self, stamps: &mut Stamps) -> bool {
        let arrived = !self.awaited.is_empty() && self.awaited.iter().all(|path| path.exists());
        arrived
            || self.inputs.iter().any(|(path, stamp)| matches!(stamps.difference(path, stamp), Ok(Some(_))))
    }

    /// By size and time alone.
    pub fn input_touched(&self, stamps: &mut Stamps) -> bool {
        self.inputs.iter().any(|(path, then)| stamps.is_touched(path, then))
    }

    /// Whether a folder has been touched whose hash was only assumed, so that its content then is unknown.
    pub fn assumed_in_vain(&self, stamps: &mut Stamps) -> bool {
        let mut assumed = self.inputs.iter().filter(|(_, then)| then.is_assumed && then.sha256.is_some());
        assumed.any(|(path, then)| {
            stamps.is_touched(path, then) && matches!(stamps.difference(path, then), Ok(None))
        })
    }

    pub fn has_hashed_inputs(&self) -> bool {
        self.inputs.iter().any(|(_, stamp)| stamp.sha256.is_some())
    }

    /// By presence and size alone.
    pub fn output_damaged(&self) -> bool {
        self.artifacts
            .iter()
            .any(|artifact| artifacts::compare(&self.run_dir, artifact, Depth::Size).is_some())
    }
}

/// A warning of the files in `outputs/` that no outcome lists.
pub fn strays(run: &Run) -> anyhow::Result<Option<Problem>> {
    let (mut folders, mut strays) = (HashSet::new(), Vec::new());
    for (_, current) in run.ledger.outcomes().filter(|(_, current)| current.staging.is_some()) {
        let ended = run.ended(current)?;
        let listed: HashSet<&Path> =
            ended.result.artifacts.iter().flat_map(|file| file.path.ancestors()).collect();
        for folder in &listed {
            if folder.starts_with(RunDir::outputs_of(&ended.id)) && !run.dir.join(folder).is_symlink() {
                let unlisted = entries(&run.dir, folder).filter(|path| !listed.contains(path.as_path()));
                // An outcome lists no folder that is empty.
                strays.extend(unlisted.filter(|path| {
                    !run.dir.join(path).is_dir()
                        || entries(&run.dir, path).any(|inner| run.dir.join(inner).is_file())
                }));
            }
        }
        folders.insert(RunDir::outputs_of(&ended.id));
    }
    strays.extend(entries(&run.dir, Path::new("outputs")).filter(|path| !folders.contains(path)));
    strays.sort();
    let shown = Vec::from_iter(strays.iter().take(5).map(|path| path.to_string_lossy())).join(", ");
    let message = format!("no outcome lists {}: {shown}", text::count(strays.len(), "path"));
    Ok((!strays.is_empty()).then(|| Problem::warning(Code::ArtifactUnexpected, message)))
}

/// Relative to the run folder, as `folder` is.
fn entries(dir: &RunDir, folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir.join(folder))
        .into_iter()
        .flatten()
        .flatten()
        .map(move |entry| folder.join(entry.file_name()))
}

/// Flags for the outcomes whose `--output` is one file, by way of a link that was made after the manifest had been checked.
pub fn shared_outputs(run: &Run) -> anyhow::Result<Vec<Event>> {
    let (mut owners, mut shared) = (HashMap::new(), Vec::new());
    let is_flagged = |item| run.ledger.flags(item).any(|problem| problem.code == Code::OutputShared);
    for (item, current) in run.ledger.outcomes().filter(|(_, current)| current.succeeded && current.has_files)
    {
        let artifacts = run.ended(current)?.result.artifacts;
        for path in artifacts
            .iter()
            .filter(|file| file.path.is_absolute())
            .filter_map(|file| file.path.canonicalize().ok())
        {
            let owner = *owners
                .entry(Digest::of(path.as_os_str().as_encoded_bytes()))
                .or_insert((item, current.attempt));
            if owner.0 != item && !is_flagged(item) {
                let message = format!("more than one item wrote {}, through a link", path.display());
                let problem = Problem::error(Code::OutputShared, message);
                shared.push(Event::Flagged { attempts: vec![owner, (item, current.attempt)], problem });
                break;
            }
        }
    }
    Ok(shared)
}
