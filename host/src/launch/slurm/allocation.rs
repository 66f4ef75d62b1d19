//! The allocation that this process is in, and what it has of each node.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tallyho_core::model::{Refusal, text};

use super::{client, environment::variable, hostlist};

/// What a job has of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// As Slurm calls it, which need not be its host name.
    pub node: String,
    pub cpus: usize,
    /// Zero also where Slurm does not say.
    pub gpus: usize,
}

#[derive(Clone, Debug)]
pub struct Allocation {
    pub job: String,
    /// In Slurm's order. Never empty.
    pub shares: Vec<Share>,
}

/// The value of `name`, if it is set, as `read` understands it.
fn parsed<T>(name: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Refusal> {
    let Some(value) = variable(name) else { return Ok(None) };
    read(&value)
        .map(Some)
        .map_err(|cause| unusable(format!("{name} is {:?}: {cause}", text::clip(&value, 200))))
}

fn unusable(message: String) -> Refusal {
    Refusal::new(message).hint("to run on this machine alone, add --launcher local")
}

impl Allocation {
    /// As the environment describes it, which says nothing of GPUs.
    pub fn current() -> Result<Option<Self>, Refusal> {
        let Some(job) = variable("SLURM_JOB_ID") else { return Ok(None) };
        let name =
            if variable("SLURM_JOB_NODELIST").is_some() { "SLURM_JOB_NODELIST" } else { "SLURM_NODELIST" };
        // A login to a node of one's job gets the job's id, but no list of its nodes.
        let Some(nodes) = parsed(name, hostlist::expand)? else { return Ok(None) };
        let for_each_node = |list: &str| match hostlist::counts(list)? {
            counts if counts.len() == nodes.len() => Ok(counts),
            _ => Err(format!("that does not fit the {} in {name}", text::count(nodes.len(), "node"))),
        };
        let each = variable("SLURM_CPUS_PER_TASK").and_then(|cpus| cpus.parse().ok()).unwrap_or(1);
        let cpus =
            parsed("SLURM_JOB_CPUS_PER_NODE", for_each_node)?.unwrap_or_else(|| vec![each; nodes.len()]);
        let shares = nodes.into_iter().zip(cpus).map(|(node, cpus)| Share { node, cpus, gpus: 0 }).collect();
        Ok(Some(Self { job, shares }))
    }

    /// If `srun` started this process as one of several tasks: its number, and how many there are.
    ///
    /// Under `srun --pty`, only the first task has a terminal, and the others have long gone.
    pub fn task_among_several() -> Option<(u32, u32)> {
        let number = |name| variable(name)?.parse().ok();
        let (task, tasks) = (number("SLURM_PROCID")?, number("SLURM_STEP_NUM_TASKS")?);
        let is_terminal = task == 0 && variable("SLURM_PTY_PORT").is_some();
        (variable("SLURM_STEP_ID").is_some() && tasks > 1 && !is_terminal).then_some((task, tasks))
    }

    /// Whether this process has all of the allocation at hand: it is the batch script of a one-node job.
    pub fn is_at_hand(&self) -> bool {
        let is_here = |share: &Share| variable("SLURMD_NODENAME").as_ref() == Some(&share.node);
        matches!(&self.shares[..], [only] if is_here(only)) && variable("SLURM_STEP_ID").is_none()
    }

    /// Asks Slurm for the GPUs of each node, and for the nodes that the job still has.
    ///
    /// A step that does not name its GPUs gets one under `--gpus-per-task=1`, and none under `--exclusive`.
    pub fn confirm(mut self) -> Result<Self, Refusal> {
        let over = || unusable(format!("SLURM_JOB_ID is {}, but that job is no longer running", self.job));
        let shown =
            match client::output(client::command("scontrol").args(["-d", "-o", "show", "job", &self.job])) {
                Ok(shown) => shown,
                Err(error) if error.is_unknown_job() => return Err(over()),
                Err(error) => {
                    tracing::debug!("the steps will inherit the job's GPUs: {error}");
                    return Ok(self);
                }
            };
        let start = format!("JobId={} ", self.job);
        let record = shown.lines().find(|line| line.starts_with(&start)).unwrap_or_default();
        let state = record.split_whitespace().find_map(|field| field.strip_prefix("JobState="));
        if state.is_some_and(|state| !matches!(state, "RUNNING" | "CONFIGURING" | "RESIZING")) {
            return Err(over());
        }
        let gpus = gpus_by_node(record);
        if self.shares.iter().any(|share| gpus.contains_key(&share.node)) {
            self.shares.retain_mut(|share| gpus.get(&share.node).map(|&gpus| share.gpus = gpus).is_some());
        }
        Ok(self)
    }
}

/// Reads the details of a job, such as `Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0-1)`.
fn gpus_by_node(record: &str) -> HashMap<String, usize> {
    let fields: Vec<&str> = record.split_whitespace().collect();
    let details = |fields: &[&str]| {
        let [nodes, cpus, _, resources] = fields else { return None };
        let nodes =
            hostlist::expand(nodes.strip_prefix("Nodes=")?).ok().filter(|_| cpus.starts_with("CPU_IDs="))?;
        let gpus: usize = resources.split_once('=')?.1.split(',').filter_map(gpu_count).sum();
        Some(nodes.into_iter().map(move |node| (node, gpus)))
    };
    fields.windows(4).filter_map(details).flatten().collect()
}

fn gpu_count(resource: &str) -> Option<usize> {
    let count = resource.strip_prefix("gpu:")?.split('(').next()?.rsplit(':').next()?;
    count.parse::<u16>().ok().map(usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_counted_over_their_types() {
        let gpus = gpus_by_node(
            "JobId=3 NumNodes=4 JOB_GRES=gpu:7   Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:2(IDX:0,3)   \
             Nodes=n3 CPU_IDs=0 Mem=9 GRES=gpu:a100:1(IDX:0),gpu:1g.5gb:2(IDX:1-2),nvme(CNT:1) \
             Nodes=n4 CPU_IDs=0 Mem=0 GRES= MinCPUsNode=1",
        );
        assert_eq!(["n1", "n2", "n3", "n4"].map(|node| gpus[node]), [2, 2, 3, 0]);
    }
}
