//! Which files a guest may read and write. Guests give names, and only this module turns them into paths.

use std::{
    cell::Cell,
    collections::HashSet,
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
};

use tallyho_core::{
    model::{ErrorKind, Input, ItemError, Outcome, text},
    rundir::RunDir,
};

use crate::Source;

/// The default grants nothing.
#[derive(Default)]
pub struct Access {
    inputs: Vec<Input>,
    outputs: Outputs,
    /// The inputs and declared outputs of the outcomes that a validator of the whole run has been given.
    granted: HashSet<PathBuf>,
    /// The folder that it may write into.
    staging: Option<PathBuf>,
    /// The inputs of all items, which are among `inputs` too.
    common: Vec<Input>,
    /// What is prepared serves other items, so it must owe nothing to this one.
    pub(crate) is_preparing: bool,
    missed_input: Cell<bool>,
    has_written: Cell<bool>,
}

/// The outputs that a guest may read.
#[derive(Default)]
enum Outputs {
    #[default]
    None,
    /// Those of one outcome. `folder` and `paths` are relative to the run folder, unless absolute.
    Listed {
        run_dir: PathBuf,
        folder: PathBuf,
        paths: Vec<PathBuf>,
    },
    All {
        run_dir: PathBuf,
    },
}

impl Access {
    pub fn for_plan(inputs: &[Input]) -> Self {
        Self { inputs: inputs.to_vec(), ..Self::default() }
    }

    pub fn for_item(inputs: &[Input], common: &[Input], staging: &Path) -> Self {
        Self { staging: Some(staging.to_owned()), common: common.to_vec(), ..Self::for_plan(inputs) }
    }

    pub fn for_validator(inputs: &[Input], run_dir: &Path, outcome: &Outcome) -> Self {
        let outputs = Outputs::Listed {
            run_dir: run_dir.to_owned(),
            folder: RunDir::outputs_of(&outcome.id),
            paths: outcome.artifacts.iter().map(|artifact| artifact.path.clone()).collect(),
        };
        Self { outputs, ..Self::for_plan(inputs) }
    }

    pub fn for_finalizer(run_dir: &Path, common: &[Input], staging: &Path) -> Self {
        Self {
            outputs: Outputs::All { run_dir: run_dir.to_owned() },
            ..Self::for_item(common, common, staging)
        }
    }

    pub fn for_run(run_dir: &Path) -> Self {
        Self { outputs: Outputs::All { run_dir: run_dir.to_owned() }, ..Self::default() }
    }

    pub(crate) fn grant(&mut self, files: Vec<PathBuf>) {
        self.granted.extend(files);
    }

    /// Whether the guest asked for a declared input that could not be read.
    pub fn missed_input(&self) -> bool {
        self.missed_input.get()
    }

    /// Whether the folder that it may write into has been made, which happens at the first write.
    pub fn has_written(&self) -> bool {
        self.has_written.get()
    }

    /// The regular file that `source` names, or a message for the guest.
    pub fn readable(&self, source: &Source) -> Result<PathBuf, String> {
        match source {
            Source::Input(name) => self.input(name),
            Source::Output(name) => self.output(name),
        }
    }

    fn input(&self, name: &str) -> Result<PathBuf, String> {
        let by_field = self.inputs.iter().find(|input| input.field == name);
        let input = by_field.or_else(|| self.inputs.iter().find(|input| input.path.as_os_str() == name));
        let Some(path) = input.map(|input| &input.path).or_else(|| self.granted.get(Path::new(name))) else {
            let fields = self.inputs.iter().map(|input| input.field.as_str().into());
            return Err(format!("{} is not a declared input ({})", quoted(name), choices(fields)));
        };
        if self.is_preparing && self.common.iter().all(|input| input.path != *path) {
            return Err(format!(
                "{} is one item's input; a preparation reads only the files among the options",
                quoted(name)
            ));
        }
        let metadata = rustix::fs::access(path, rustix::fs::Access::READ_OK)
            .map_err(io::Error::from)
            .and_then(|()| fs::metadata(path));
        self.missed_input.set(self.missed_input() || metadata.is_err());
        regular(path, metadata)
    }

    fn output(&self, name: &str) -> Result<PathBuf, String> {
        let (run_dir, path) = match &self.outputs {
            Outputs::None => return Err("only validators and finalizers can read outputs".into()),
            Outputs::All { run_dir }
                if Path::new(name).starts_with("outputs") || self.granted.contains(Path::new(name)) =>
            {
                (run_dir, Path::new(name))
            }
            Outputs::All { .. } => return Err(format!("{} is not the path of an artifact", quoted(name))),
            Outputs::Listed { run_dir, folder, paths } => (run_dir, listed(folder, paths, name)?),
        };
        let found = RunDir::locate(run_dir, path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        regular(&found, fs::symlink_metadata(&found))
    }

    /// Where to write the output `name`. The folders above it are made.
    pub fn writable(&self, name: &str) -> Result<PathBuf, ItemError> {
        let refuse = |cause: &str| cannot_write(name, cause);
        let staging = self.staging.as_ref().ok_or_else(|| refuse("validators and plans may only read"))?;
        if self.is_preparing {
            return Err(refuse("a preparation serves all items, and may only read"));
        }
        if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(refuse("a name is a relative path without `.` or `..`"));
        }
        let path = staging.join(name);
        self.has_written.set(true);
        fs::create_dir_all(path.parent().unwrap_or(staging)).map_err(|error| cannot_write(name, error))?;
        Ok(path)
    }
}

/// The agent probes the disk before it charges this to the item.
pub fn cannot_write(name: &str, cause: impl Display) -> ItemError {
    ItemError::new(ErrorKind::BadOutput, format!("cannot write the output {}: {cause}", quoted(name)))
}

/// Finds an artifact by its path or its name in `folder`, or else a declared output by the end of its path.
fn listed<'a>(folder: &Path, paths: &'a [PathBuf], name: &str) -> Result<&'a Path, String> {
    let wanted = Path::new(name);
    let exact = paths.iter().find(|path| *path == wanted || path.strip_prefix(folder) == Ok(wanted));
    let declared =
        || paths.iter().find(|path| path.is_absolute() && !name.is_empty() && path.ends_with(name));
    exact.or_else(declared).map(PathBuf::as_path).ok_or_else(|| {
        let names = paths.iter().map(|path| path.strip_prefix(folder).unwrap_or(path).to_string_lossy());
        format!("the item has no output {} ({})", quoted(name), choices(names))
    })
}

fn regular(path: &Path, metadata: io::Result<fs::Metadata>) -> Result<PathBuf, String> {
    match metadata {
        Ok(metadata) if metadata.is_file() => Ok(path.to_owned()),
        Ok(_) => Err(format!("cannot read {}: it is not a regular file", path.display())),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

fn quoted(name: &str) -> String {
    format!("{:?}", text::clip(name, 300))
}

fn choices<'a>(names: impl ExactSizeIterator<Item = std::borrow::Cow<'a, str>>) -> String {
    const SHOWN: usize = 10;
    let more = if names.len() > SHOWN { ", …" } else { "" };
    match names.take(SHOWN).collect::<Vec<_>>().join(", ") {
        list if list.is_empty() => "it has none".into(),
        list => format!("it has {list}{more}"),
    }
}
