//! The variables that a program gets beside the user's own.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    path::Path,
    time::Duration,
};

use tallyho_core::{
    model::{DEVICE_ORDER, DeviceUuid, Gpus, Refusal},
    rundir::files,
};

use super::Attempt;
use crate::node::site;

/// Each tells some numerical library how many threads to start.
const THREAD_COUNTS: [&str; 6] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
];

/// Apptainer hands a variable with this prefix into its container, even under `--cleanenv`.
const CONTAINER_PREFIX: &str = "APPTAINERENV_";

/// Linux takes 128 KiB for a variable, with its name and a NUL.
const ITEM_LIMIT: usize = (128 << 10) - CONTAINER_PREFIX.len() - "TALLYHO_ITEM=\0".len();

/// Variables to add to those that this process has.
#[derive(Clone, Debug, Default)]
pub struct Environment(Vec<(String, OsString)>);

impl Environment {
    /// What stays the same for all the items of a worker that has this many CPUs.
    pub fn for_worker(cpus: usize, temporary: Option<&Path>, indices: Option<&str>) -> Self {
        // A container may not see that folder, so it gets no copy.
        let mut this = Self(Vec::from_iter(temporary.map(|folder| ("TMPDIR".to_owned(), folder.into()))));
        // The others override OpenMP's count, so they must repeat it where the user chose it.
        let chosen = env::var(THREAD_COUNTS[0]).ok().and_then(|count| count.parse().ok());
        let threads = chosen.unwrap_or(cpus).max(1).to_string();
        for name in THREAD_COUNTS {
            this.set_default(name, &threads);
        }
        // Python holds back what it prints to a pipe, where `logs` cannot see it and a crash loses it.
        this.set_default("PYTHONUNBUFFERED", "1");
        for name in ["CUDA_VISIBLE_DEVICES", "MASTER_PORT"] {
            if let Some(value) = env::var_os(name) {
                this.set(name, value);
            }
        }
        if let Some(indices) = indices {
            this.set("CUDA_VISIBLE_DEVICES", indices);
            this.set(DEVICE_ORDER.0, DEVICE_ORDER.1);
        }
        this
    }

    /// Nothing holds a program to its share, so it is told.
    pub fn with_gpu_share(mut self, share: Gpus) -> Self {
        self.set("TALLYHO_GPU_SHARE", share.to_string());
        self
    }

    /// The same for a rank of an MPI program, which sees only its own GPU.
    pub fn for_rank(cpus: usize, temporary: &Path, gpu: Option<&DeviceUuid>, index: Option<&str>) -> Self {
        let mut this = Self::for_worker(cpus, Some(temporary), index);
        this.set("CUDA_VISIBLE_DEVICES", index.or(gpu.map(|uuid| &*uuid.0)).unwrap_or_default());
        this.0.extend(site::get().cpus_variable.map(|name| (name.into(), cpus.to_string().into())));
        this
    }

    /// Fields that no variable can hold are written to a file.
    pub fn for_attempt(attempt: &Attempt) -> io::Result<Self> {
        let mut this = Self::default();
        let fields = serde_json::to_string(&attempt.item.fields)?;
        if fields.len() <= ITEM_LIMIT {
            this.set("TALLYHO_ITEM", fields);
        } else {
            // Whatever lies in the record's own folder counts as an output.
            let file = attempt.record.with_file_name("").with_file_name("item.json");
            files::replace(&file, fields.as_bytes()).map_err(io::Error::other)?;
            this.set("TALLYHO_ITEM", format!("@{}", file.display()));
            this.set("TALLYHO_ITEM_FILE", file);
        }
        this.set("TALLYHO_ITEM_ID", attempt.item.id.as_str());
        this.set("TALLYHO_ATTEMPT", attempt.number.to_string());
        this.set("TALLYHO_OUT", attempt.out);
        this.set("TALLYHO_STATE", attempt.state);
        this.set("TALLYHO_RECORD", attempt.record);
        Ok(this)
    }

    /// Where a resident program finds its `channel`, and Python the folder with the `helper`.
    pub fn for_resident(channel: &Path, helper: &Path) -> Self {
        let mut this = Self::default();
        this.set("TALLYHO_CHANNEL", channel);
        for name in ["PYTHONPATH".to_owned(), format!("{CONTAINER_PREFIX}PYTHONPATH")] {
            let mut folders = helper.as_os_str().to_owned();
            if let Some(users) = env::var_os(&name).filter(|users| !users.is_empty()) {
                folders.extend([OsStr::new(":"), &users]);
            }
            this.0.push((name, folders));
        }
        this
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_os_str()))
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        let value = value.into();
        self.0.retain(|(known, _)| known.strip_prefix(CONTAINER_PREFIX).unwrap_or(known) != name);
        self.0.extend([(format!("{CONTAINER_PREFIX}{name}"), value.clone()), (name.to_owned(), value)]);
    }

    fn set_default(&mut self, name: &str, default: &str) {
        let value = env::var_os(name).unwrap_or_else(|| default.into());
        if env::var_os(format!("{CONTAINER_PREFIX}{name}")).is_some() {
            self.0.push((name.to_owned(), value));
        } else {
            self.set(name, value);
        }
    }
}

/// How long a resident program may take to say that it is ready.
pub fn ready_timeout() -> Result<Duration, Refusal> {
    let Some(text) = env::var_os("TALLYHO_READY_TIMEOUT") else { return Ok(Duration::from_mins(5)) };
    let text = text.to_string_lossy();
    humantime::parse_duration(&text).ok().filter(|timeout| !timeout.is_zero()).ok_or_else(|| {
        Refusal::new(format!("TALLYHO_READY_TIMEOUT is {text:?}, which is not a length of time"))
            .hint("write it like 90s, 10m or 1h30m")
    })
}
