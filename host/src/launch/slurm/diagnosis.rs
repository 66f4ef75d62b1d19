//! Whether Slurm can be used from here, for `doctor`.

use std::{env, path::PathBuf, process::Stdio, time::Duration};

use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Lack {
    /// It is set up, and does not work.
    pub is_fault: bool,
    pub cause: String,
    pub remedy: &'static str,
}

pub async fn diagnose() -> Result<String, Lack> {
    if let Some(tool) = ["sbatch", "srun", "scontrol"].into_iter().find(|tool| which::which(tool).is_err()) {
        let remedy = "only a cluster needs it; there, work on a login node or run `module load slurm`";
        return Err(Lack { is_fault: false, cause: format!("{tool} is not on PATH"), remedy });
    }
    if !is_configured() {
        let cause = "it is installed, but no slurm.conf is in a usual place".into();
        let remedy = "on a cluster, try `scontrol ping`; if that fails, set SLURM_CONF";
        return Err(Lack { is_fault: false, cause, remedy });
    }
    match tokio::try_join!(ask("sbatch", "--version"), ask("scontrol", "ping")) {
        Ok((version, ping)) if ping.contains("UP") => Ok(format!("{version}, and its controller answers")),
        Ok((_, cause)) | Err(cause) => Err(Lack {
            is_fault: true,
            cause,
            remedy: "check SLURM_CONF, or ask the cluster's administrators",
        }),
    }
}

/// Without a configuration, each of Slurm's commands searches the network's DNS for one.
fn is_configured() -> bool {
    let sbatch = which::which("sbatch").map(|path| path.canonicalize().unwrap_or(path));
    let beside = sbatch.ok().map(|sbatch| sbatch.with_file_name("../etc"));
    let mut folders =
        ["/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf"].map(PathBuf::from).into_iter().chain(beside);
    ["SLURM_CONF", "SLURM_CONF_SERVER"].iter().any(|name| env::var_os(name).is_some())
        || folders.any(|folder| folder.join("slurm.conf").exists())
}

/// What a Slurm command prints, or the first line of its complaint.
async fn ask(program: &str, argument: &str) -> Result<String, String> {
    let output = Command::new(program).arg(argument).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PATIENCE, output).await;
    let output = output.map_err(|_| format!("`{program} {argument}` got no answer in {PATIENCE:?}"))?;
    let output = output.map_err(|error| format!("{program} cannot be run: {error}"))?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
    if output.status.success() { Ok(said) } else { Err(said.lines().next().unwrap_or(program).to_owned()) }
}
