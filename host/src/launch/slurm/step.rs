//! The `srun` commands that start agents, the ranks of MPI items and a sentinel, and what `srun` says of its tasks.

use std::{
    env,
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use tallyho_core::rundir::LaunchRef;

use super::{Share, client, environment, hostlist};
use crate::node::process::Role;

/// How `srun` says that it will not even try to start a step.
pub const REFUSALS: [&str; 4] =
    ["Unable to create step", "srun: fatal:", "nvalid MPI type", "srun: unrecognized option"];

/// The nodes that one step can serve, as they have the same share. Most jobs have only one such group.
pub fn groups(job: &[Share]) -> Vec<Vec<&Share>> {
    let (mut sorted, is_even) = (Vec::from_iter(job), gpus_per_node(job).is_some());
    sorted.sort_by_key(|share| share.cpus);
    sorted.chunk_by(|a, b| is_even && a.cpus == b.cpus).map(<[_]>::to_vec).collect()
}

/// If it is the same on all.
fn gpus_per_node<'a>(nodes: impl IntoIterator<Item = &'a Share>) -> Option<usize> {
    let mut counts = nodes.into_iter().map(|share| share.gpus);
    counts.next().filter(|&first| counts.all(|gpus| gpus == first))
}

/// Asks for all the GPUs of `nodes`.
///
/// Where a job's nodes differ, 22.05 refuses a `--gres` that not all of them could meet, and grants all of `--gpus`
/// only on a single node. 24.11 takes the former, and waits for ever for the latter on the lesser node.
fn gpu_request(job: &[Share], nodes: &[&Share]) -> Option<String> {
    let is_even = gpus_per_node(job).is_some();
    let is_recent = || {
        let printed = client::output(client::command("srun").arg("--version")).unwrap_or_default();
        printed.split([' ', '.']).find_map(|word| word.parse::<u32>().ok()) >= Some(23)
    };
    match gpus_per_node(nodes.iter().copied()) {
        Some(0) if is_even => None,
        _ if nodes.iter().all(|share| share.gpus == 0) => Some("--gres=none".into()),
        Some(each) if is_even || is_recent() => Some(format!("--gres=gpu:{each}")),
        _ => Some(format!("--gpus={}", nodes.iter().map(|share| share.gpus).sum::<usize>())),
    }
}

/// Starts an agent on each node of a group, with all that the job has there.
pub fn agents(job: &[Share], group: &[&Share], role: Role, arguments: &[OsString]) -> io::Result<Command> {
    let (count, cpus) = (group.len(), group.first().map_or(1, |share| share.cpus.max(1)));
    let mut srun = srun("tallyho-agents", job, group, group);
    srun.args([format!("--nodes={count}"), "--ntasks-per-node=1".into(), format!("--cpus-per-task={cpus}")]);
    // One agent's end, or its node's, is not the end of the others.
    srun.args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--mpi=none", "--label"]);
    with_task(srun, role, arguments)
}

/// Starts one rank on each of `places`, in which a node comes as often as it has ranks.
pub fn ranks(job: &[Share], places: &[&Share], launch: &LaunchRef) -> io::Result<Command> {
    let mut nodes = places.to_vec();
    nodes.dedup();
    let mut srun = srun("tallyho-ranks", job, places, &nodes);
    // From 23.11.4 on, Slurm refuses `--nodes` beside this. Nor is the job's count the step's.
    srun.arg("--distribution=arbitrary").env_remove("SLURM_JOB_NUM_NODES");
    // Each rank binds itself, to CPUs and a GPU that it can have only if the step has them all.
    srun.args(["--whole", "--overcommit", "--mpi=pmix", "--kill-on-bad-exit=1", "--quiet"]);
    with_task(srun, Role::Rank, &launch.arguments())
}

/// Starts a task that uses nothing, and ends with its stdin or at SIGTERM.
pub fn sentinel(share: &Share) -> Command {
    let mut srun = srun("tallyho-sentinel", &[], &[share], &[]);
    srun.args([
        "--nodes=1",
        "--cpus-per-task=1",
        "--mpi=none",
        "--quiet",
        "/bin/sh",
        "-c",
        "trap '' USR1; read _ || :",
    ]);
    srun
}

fn srun(name: &str, job: &[Share], tasks: &[&Share], nodes: &[&Share]) -> Command {
    let mut srun = Command::new("srun");
    environment::leave_step(&mut srun);
    // In a group of its own, it does not pass the terminal's Ctrl-C on to its tasks.
    srun.process_group(0).stdin(Stdio::null());
    // Some sites end a whole step, on all its nodes, when one of its processes runs out of memory.
    srun.env("SLURM_OOM_KILL_STEP", "0");
    let list = Vec::from_iter(tasks.iter().map(|share| share.node.as_str())).join(",");
    srun.args([
        format!("--job-name={name}"),
        format!("--ntasks={}", tasks.len()),
        format!("--nodelist={list}"),
    ]);
    srun.args(["--overlap", "--export=ALL"]);
    srun.args(gpu_request(job, nodes));
    srun
}

fn with_task(mut srun: Command, role: Role, arguments: &[OsString]) -> io::Result<Command> {
    srun.arg(env::current_exe()?).arg(role.argument()).args(arguments);
    Ok(srun)
}

/// A line that the `srun` of some agents printed.
#[derive(Debug, PartialEq, Eq)]
pub enum Said<'a> {
    /// By the task with this number.
    Task(usize, &'a str),
    /// The tasks on these nodes have ended badly.
    Ended(Vec<String>),
    Other,
}

impl<'a> Said<'a> {
    pub fn parse(line: &'a str) -> Self {
        let Some((label, text)) = line.split_once(": ") else { return Self::Other };
        let ended = || hostlist::expand(text.strip_prefix("error: ")?.split_once(": task")?.0).ok();
        match label.trim_start().parse() {
            Ok(task) => Self::Task(task, text),
            Err(_) => ended().map_or(Self::Other, Self::Ended),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_put_down_to_their_nodes() {
        assert_eq!(Said::parse(" 7: no such file: x"), Said::Task(7, "no such file: x"));
        let ended = Said::parse("srun: error: n[2-3]: tasks 1-2: Exited with exit code 2");
        assert_eq!(ended, Said::Ended(vec!["n2".into(), "n3".into()]));
        assert_eq!(Said::parse("srun: error: Unable to create step for job 5: no"), Said::Other);
    }
}
