//! A batch job: where it stands, and how it is cancelled or requeued.

use std::{
    env, fmt,
    process::Command,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

use super::{
    client::{self, ClientError},
    time,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchJob {
    pub id: u32,
    /// One job of the array with that id. Without it, an array is meant as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<u32>,
    /// Tells it from a job with the same id on another cluster that shares the file system.
    pub name: String,
    /// Where it went under `--clusters`.
    pub cluster: Option<String>,
}

impl fmt::Display for BatchJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.task.map_or(Ok(()), |task| write!(f, "_{task}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Queued,
    /// Also while it is being ended, after which it may be queued again.
    Running,
    Ended,
    /// Slurm cannot be asked from here.
    Unknown,
}

/// What Slurm says of a job.
#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    pub job: String,
    pub phase: Phase,
    /// Slurm's state or reason, such as `TIMEOUT` or `Resources`.
    pub detail: String,
    #[serde(skip)]
    pub time_left: Option<Duration>,
    #[serde(skip)]
    pub restarts: u32,
    /// It is being ended at its time limit, or for another job's sake.
    #[serde(skip)]
    pub is_evicted: bool,
    /// The latter.
    #[serde(skip)]
    pub is_preempted: bool,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job, detail, .. } = self;
        match self.phase {
            Phase::Queued => write!(f, "Slurm job {job} is queued ({detail})"),
            Phase::Running => write!(f, "Slurm job {job} is {}", detail.to_lowercase()),
            Phase::Ended => write!(f, "Slurm has ended job {job}: {detail}"),
            Phase::Unknown => write!(f, "nothing is known of Slurm job {job}: {detail}"),
        }
    }
}

impl Standing {
    fn new(job: &BatchJob, phase: Phase, detail: &str) -> Self {
        Self {
            job: job.to_string(),
            phase,
            detail: detail.into(),
            time_left: None,
            restarts: 0,
            is_evicted: false,
            is_preempted: false,
        }
    }

    /// Whether the job holds its nodes, and nobody has begun to end it.
    pub fn is_undisturbed(&self) -> bool {
        self.phase == Phase::Running && self.detail == "RUNNING"
    }
}

impl BatchJob {
    /// The job that this process is in.
    pub fn current() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse().ok();
        let id = number("SLURM_ARRAY_JOB_ID").or_else(|| number("SLURM_JOB_ID"))?;
        Some(Self {
            id,
            task: number("SLURM_ARRAY_TASK_ID"),
            name: env::var("SLURM_JOB_NAME").unwrap_or_default(),
            cluster: None,
        })
    }

    /// How often the job that this process is in has been requeued, by whomever.
    pub fn restarts() -> u32 {
        env::var("SLURM_RESTART_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    fn command(&self, name: &str) -> Command {
        let mut command = client::command(name);
        command.args(self.cluster.as_ref().map(|cluster| format!("--clusters={cluster}")));
        command
    }

    /// Of an array, that of a job that runs, or else of one that will.
    pub fn standing(&self) -> Standing {
        let best = self
            .standings()
            .into_iter()
            .min_by_key(|it| (it.phase != Phase::Running, it.phase != Phase::Queued));
        best.unwrap_or_else(|| Standing::new(self, Phase::Ended, "it is no longer listed"))
    }

    /// Of each job that Slurm still lists.
    pub fn standings(&self) -> Vec<Standing> {
        let fields = "--Format=ArrayTaskID:|,State:|,RestartCnt:|,TimeLeft:|,PreemptTime:|,EndTime:|,Partition:|,Reason:|,Name:|";
        let mut squeue = self.command("squeue");
        squeue.args(["--noheader", "--all", "--array", "--states=all", fields]).arg(format!("--jobs={self}"));
        squeue.env("SLURM_TIME_FORMAT", "%s");

        match client::output(&mut squeue) {
            Ok(listed) => listed.lines().filter_map(|line| self.read(line)).collect(),
            Err(error) if error.is_unknown_job() => Vec::new(),
            Err(error) => vec![Standing::new(self, Phase::Unknown, &error.to_string())],
        }
    }

    fn read(&self, line: &str) -> Option<Standing> {
        let fields = line.strip_suffix(&format!("|{}|", self.name))?;
        let [task, state, restarts, left, preempted, end, partition, reason] =
            Vec::from_iter(fields.splitn(8, '|'))[..]
        else {
            return None;
        };
        let (phase, detail) = match state {
            "PENDING" if reason != "None" => (Phase::Queued, reason),
            "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => {
                (Phase::Queued, state)
            }
            "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL"
            | "DEADLINE" | "OUT_OF_MEMORY" | "REVOKED" => (Phase::Ended, state),
            _ => (Phase::Running, state),
        };
        let (mut time_left, mut is_preempted) = (time::parse(left), false);
        if let Ok(since) = preempted.parse::<u64>() {
            // A grace time brings the end forward and leaves the limit. 24.11 shows no end for a job without one.
            let grace = self.grace_time(partition);
            let end = end.parse().ok().or(grace.map(|grace| since + grace));
            let left = |end| (UNIX_EPOCH + Duration::from_secs(end)).duration_since(SystemTime::now());
            time_left = end.map(|end| left(end).unwrap_or_default());
            // Slurm shows no other sign that somebody has cancelled a job in the middle of its grace time.
            let is_cut_short =
                end.zip(grace).is_some_and(|(end, grace)| (since + 1..since + grace - 1).contains(&end));
            is_preempted = state == "RUNNING" || reason == "TimeLimit" || !is_cut_short;
        }
        let restarts = restarts.parse().unwrap_or(0);
        let is_evicted = is_preempted || reason == "TimeLimit";
        let job = Self { task: task.parse().ok(), ..self.clone() };
        Some(Standing { time_left, restarts, is_evicted, is_preempted, ..Standing::new(&job, phase, detail) })
    }

    /// In seconds. None also where it is a QOS that grants one.
    fn grace_time(&self, partition: &str) -> Option<u64> {
        let shown = client::output(self.command("scontrol").args(["show", "partition", partition])).ok()?;
        let seconds = shown.split_whitespace().find_map(|field| field.strip_prefix("GraceTime="))?;
        seconds.parse().ok().filter(|&seconds| seconds > 0)
    }

    /// Once it has had a grace time, 24.11 would put a job back into the queue at each end, even at a good one.
    pub fn forbid_requeue(&self) -> Result<(), ClientError> {
        client::output(self.command("scontrol").args(["update", &format!("JobId={self}"), "Requeue=0"]))
            .map(drop)
    }

    pub fn cancel(&self) -> Result<(), ClientError> {
        client::output(self.command("scancel").arg(self.to_string())).map(drop)
    }

    /// Leaves alone the jobs of an array that have started.
    pub fn cancel_queued(&self) -> Result<(), ClientError> {
        client::output(self.command("scancel").args(["--state=PENDING", &self.to_string()])).map(drop)
    }

    /// Slurm then ends the job's processes, this one included, after its `KillWait`.
    pub fn requeue(&self) -> Result<(), ClientError> {
        // Slurm's SIGTERM may reach one of these commands, but hardly twice.
        let control = |arguments: &[&str]| {
            let run = || client::output(self.command("scontrol").args(arguments)).map(drop);
            run().or_else(|_| run())
        };
        let id = self.to_string();
        match control(&["requeue", &id]) {
            // Slurm has been quicker.
            Err(ClientError::Failed(said)) if said.contains("pending execution") => {}
            requeued => requeued?,
        }
        // Slurm holds a requeued job back for two minutes, unless its start time is still to come.
        let _ = control(&["update", &format!("JobId={id}"), "StartTime=now+5"]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_with_the_same_id_and_another_name_is_not_ours() {
        let job = BatchJob { id: 7, task: None, name: "a|b".into(), cluster: None };
        assert!(job.read("N/A|RUNNING|0|9:59|N/A|9|p|None|other|").is_none());
        let standing = job.read("N/A|COMPLETING|1|INVALID|N/A|9|p|TimeLimit|a|b|").unwrap();
        assert!(standing.phase == Phase::Running && standing.is_evicted && !standing.is_undisturbed());
        assert_eq!(
            job.read("3|PENDING|0|1:00|N/A|N/A|p|Resources|a|b|").unwrap().to_string(),
            "Slurm job 7_3 is queued (Resources)"
        );
    }
}
