//! What a batch system means for this process. A node knows no batch system, and is told these facts at its start.

use std::{ffi::OsString, sync::OnceLock};

use tallyho_core::{model::Memory, rundir::host_name};

use crate::protocol::devices::SlotPlan;

static SITE: OnceLock<Site> = OnceLock::new();

pub struct Site {
    /// The batch system's name for this node.
    pub host: String,
    /// This process is part of a job, in which a warning or a SIGTERM goes to every process at once.
    pub is_job: bool,
    pub grants_gpus: bool,
    /// What the job has of this node.
    pub memory: Option<Memory>,
    /// A folder that is made anew for each job.
    pub job_folder: Option<OsString>,
    /// Variables that workers must not inherit.
    pub hidden: Vec<OsString>,
    /// The variables that tell a worker its share of the job.
    pub share: fn(&SlotPlan) -> Vec<(String, String)>,
    /// Tells a rank's program how many CPUs it has.
    pub cpus_variable: Option<&'static str>,
}

/// Only the first call counts.
pub fn set(site: Site) {
    let _ = SITE.set(site);
}

pub fn get() -> &'static Site {
    SITE.get_or_init(|| Site {
        host: host_name(),
        is_job: false,
        grants_gpus: false,
        memory: None,
        job_folder: None,
        hidden: Vec::new(),
        share: |_| Vec::new(),
        cpus_variable: None,
    })
}
