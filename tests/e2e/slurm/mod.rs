//! Runs on a real Slurm: `tests/slurm-sandbox`, started by the first test that needs it and shared by all.
//!
//! That is release 24.11. What differs between releases is tried on the system's own too.

mod allocation;
mod arrays;
mod joining;
mod limits;
mod mpi;
mod nodes;
mod observe;
mod preemption;
mod python;
mod sites;
mod submit;

use std::{
    collections::BTreeSet,
    env, fs,
    io::{BufRead, BufReader},
    ops::Deref,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::support::{
    BINARY, Finish, Finished, Running, Scratch, checkout, skip, tools, wait_until, within_limit,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Release {
    /// 24.11, from `tests/current-slurm`.
    Current,
    /// 22.05, on Debian 12.
    Installed,
}

const RELEASES: [Release; 2] = [Release::Current, Release::Installed];

struct Sandbox {
    dir: PathBuf,
    /// The cluster is stopped when this, or the whole process, ends and so closes the holder's stdin.
    _holder: Child,
}

impl Sandbox {
    /// `size` is its nodes, their GPUs, and the nodes in the partition `spare`. `settings` are for `slurm.conf`.
    fn start(release: Release, size: [&str; 3], settings: &str) -> Result<Self, String> {
        let with = match release {
            Release::Current => tools().join("current-slurm/with"),
            Release::Installed => "/usr/bin/env".into(),
        };
        if !with.exists() {
            return Err("Slurm 24.11 is not unpacked, which needs root".into());
        }
        let dir = tempfile::Builder::new().prefix("slurm-").tempdir_in("/tmp").unwrap().keep();
        let mut hold = Command::new(with);
        hold.arg(checkout().join("tests/slurm-sandbox")).arg("hold").arg(&dir).args(size);
        hold.env("SANDBOX_EXTRA_CONF", settings).process_group(0);
        let mut holder =
            hold.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(holder.stdout.take().unwrap()).lines();
        if within_limit(holder.id(), move || lines.next().is_some()) {
            return Ok(Self { dir, _holder: holder });
        }
        let _ = fs::remove_dir(dir);
        Err(Finished::from(within_limit(holder.id(), || holder.wait_with_output().unwrap()))
            .stderr
            .trim()
            .to_owned())
    }
}

fn unavailable<T>(why: &str) -> Option<T> {
    skip(why);
    None
}

/// An item notes its process and its agent, and writes its attempt's number. While there is a file `hold-ID`,
/// `hold-HOST` or `hold`, its first attempt waits.
const ITEM: &str = r#"
host=$(hostname)
read -r _ _ _ agent _ < /proc/$PPID/stat
echo "$TALLYHO_ITEM_ID $host $$ $agent" >> started
while [ "$TALLYHO_ATTEMPT" = 1 ] && { [ -e hold ] || [ -e "hold-$host" ] || [ -e "hold-$TALLYHO_ITEM_ID" ]; }; do
    sleep 0.1
done
mkdir -p "$TALLYHO_OUT" && echo "$TALLYHO_ATTEMPT" > "$TALLYHO_OUT/attempt"
"#;

/// The same, but it takes a second while there is a file `slow`.
const SLOW_ITEM: &str = ". ./item.sh; [ ! -e slow ] || sleep 1";

/// A line of the file `started`.
#[derive(Debug)]
struct Started {
    id: String,
    host: String,
    pid: u32,
    agent: u32,
}

/// A user's folder on the cluster. Commands are lines for `sh`, run on a login node.
struct Login {
    scratch: Scratch,
    sandbox: Arc<Sandbox>,
}

impl Deref for Login {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Login {
    /// n1 to n3 with two GPUs each, and n4 to n8 in the partition `spare`.
    ///
    /// A test that expects certain nodes asks with `-w`, as Slurm passes over one on which a job is ending.
    fn new() -> Option<Self> {
        Self::on(Release::Current)
    }

    fn on(release: Release) -> Option<Self> {
        static SHARED: [OnceLock<Result<Arc<Sandbox>, String>>; 2] = [const { OnceLock::new() }; 2];
        Self::to(
            SHARED[release as usize]
                .get_or_init(|| Sandbox::start(release, ["3", "2", "5"], "").map(Arc::new))
                .clone(),
        )
    }

    /// A cluster of two nodes for this test alone.
    fn at_site(release: Release, settings: &str) -> Option<Self> {
        Self::to(Sandbox::start(release, ["2", "2", "0"], settings).map(Arc::new))
    }

    fn to(sandbox: Result<Arc<Sandbox>, String>) -> Option<Self> {
        let sandbox = sandbox.map_or_else(|why| unavailable(&why), Some)?;
        let scratch = Scratch::new();
        scratch.write("item.sh", ITEM);
        scratch.write("slow.sh", SLOW_ITEM);
        fs::create_dir(scratch.path("bin")).unwrap();
        std::os::unix::fs::symlink(BINARY, scratch.path("bin/tallyho")).unwrap();

        Some(Self { scratch, sandbox })
    }

    /// A job that waits for GPUs would hold up the queue behind it.
    fn gpus(&self) -> MutexGuard<'static, ()> {
        static GPUS: Mutex<()> = Mutex::new(());

        GPUS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = self.program(self.sandbox.dir.join("bin/in-sandbox"));
        for (name, _) in
            env::vars().filter(|(name, _)| name.starts_with("SLURM") || name.starts_with("SBATCH"))
        {
            command.env_remove(name);
        }
        command.env("PATH", format!("{}:{}", self.path("bin").display(), env::var("PATH").unwrap()));
        command.env("OMPI_MCA_oob_tcp_if_include", "lo");
        command.env("OMPI_MCA_btl_tcp_if_include", "lo").args([
            "timeout",
            "--foreground",
            "200",
            "sh",
            "-c",
            line,
        ]);
        command
    }

    fn run(&self, line: &str) -> Finished {
        self.shell(line).finish().into()
    }

    fn background(&self, line: &str) -> Running {
        Running::start(&mut self.shell(&format!("exec {line}")))
    }

    fn executable(&self, name: &str, script: &str) {
        fs::set_permissions(self.write(name, script), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// From now on, each of tallyho's tasks first runs these lines of `sh`.
    fn before_each_task(&self, lines: &str) {
        let (shim, srun) = (self.path("shim"), self.sandbox.dir.join("bin/srun"));
        self.executable(
            "shim",
            &format!("#!/bin/sh\ncd {}\n{lines}\nexec {BINARY} \"$@\"", self.path("").display()),
        );
        let srun = format!("#!/bin/bash\nexec {} \"${{@/#*\\/tallyho/{}}}\"", srun.display(), shim.display());
        self.executable("bin/srun", &srun);
    }

    fn release(&self, hold: &str) {
        fs::remove_file(self.path(hold)).unwrap();
    }

    fn started(&self) -> Vec<Started> {
        let parse = |line: &str| {
            let [id, host, pid, agent] = Vec::from_iter(line.split(' '))[..] else { return None };
            Some(Started {
                id: id.into(),
                host: host.into(),
                pid: pid.parse().ok()?,
                agent: agent.parse().ok()?,
            })
        };
        fs::read_to_string(self.path("started")).unwrap_or_default().lines().filter_map(parse).collect()
    }

    #[track_caller]
    fn await_start(&self, wanted: impl Fn(&Started) -> bool) -> Started {
        wait_until("the item has started", || self.started().iter().any(&wanted));
        self.started().into_iter().find(wanted).unwrap()
    }

    /// The id of the job that was submitted for the folder `run`.
    fn job(&self) -> u64 {
        let id = || {
            let submission: Value =
                serde_json::from_slice(&fs::read(self.path("run/slurm/submission.json")).ok()?).ok()?;
            submission["job"]["id"].as_u64()
        };
        wait_until("the job is submitted", || id().is_some());
        id().unwrap()
    }

    /// Of all the run's jobs.
    fn log(&self) -> String {
        let logs = fs::read_dir(self.path("run/logs")).into_iter().flatten().flatten();
        let logs = logs.filter(|log| log.file_name().to_string_lossy().starts_with("slurm"));
        logs.flat_map(|log| fs::read_to_string(log.path())).collect()
    }

    /// The members of `run` that `status` shows in this state.
    fn members(&self, state: &str) -> Vec<Value> {
        let status: Value =
            serde_json::from_str(&self.run("tallyho status run --json").stdout).unwrap_or_default();
        status["jobs"].as_array().into_iter().flatten().filter(|job| job["state"] == state).cloned().collect()
    }

    /// Waits until so many members have finished an item, and gives the one among them that coordinates.
    #[track_caller]
    fn await_members(&self, count: usize) -> Value {
        let mut coordinator = None;
        wait_until(&format!("{count} members are at work"), || {
            thread::sleep(Duration::from_millis(200));
            coordinator = self.members("coordinating").pop();
            let members = coordinator.iter().cloned().chain(self.members("working"));
            coordinator.is_some() && members.filter(|job| job["outcomes"] != 0).count() == count
        });
        coordinator.unwrap()
    }

    /// How many terms `run` has had.
    fn terms(&self) -> usize {
        fs::read_dir(self.path("run/journal")).map_or(0, Iterator::count)
    }

    /// The process that owns the latest term.
    fn owner(&self) -> u32 {
        let journal = self.read(&format!("run/journal/{:04}.jsonl", self.terms()));
        journal.split_once(r#""pid":"#).unwrap().1.split(',').next().unwrap().parse().unwrap()
    }

    /// Each start of an item that was started again.
    fn repeated(&self) -> Vec<Started> {
        let (mut seen, mut starts) = (BTreeSet::new(), self.started());
        starts.reverse();
        starts.retain(|start| !seen.insert(start.id.clone()));
        starts
    }

    /// How many outcomes were accepted by a later term than the one that gave their attempts out.
    fn carried_over(&self) -> usize {
        let of_term = |term| {
            let journal = self.read(&format!("run/journal/{term:04}.jsonl"));
            let accepted = journal.lines().filter(|line| line.contains(r#""fate":"accepted""#));
            accepted.filter(|line| !line.contains(&format!(r#""attempt":"{term}."#))).count()
        };
        (1..=self.terms()).map(of_term).sum()
    }

    #[track_caller]
    fn await_log(&self, text: &str) {
        wait_until(&format!("the job's log has {text:?}"), || self.log().contains(text));
    }

    #[track_caller]
    fn await_state(&self, state: &str) {
        let line = format!("squeue -h -t all -j {} -o %T", self.job());
        wait_until(&format!("the job is {state}"), || {
            thread::sleep(Duration::from_millis(200));
            self.run(&line).stdout.trim() == state
        });
    }

    /// The `ended` events in the journal of `run` that have this fate.
    fn ended(&self, fate: &str) -> Vec<String> {
        let journal = self.run("cat run/journal/*.jsonl").stdout;
        journal.lines().filter(|line| line.contains(&format!(r#""fate":"{fate}""#))).map(Into::into).collect()
    }

    /// Asserts that each of so many items in `run` was accepted once, with that attempt's file, and a clean audit.
    #[track_caller]
    fn assert_all_accepted_once(&self, items: usize) -> Vec<Value> {
        let records = self.records("run");
        assert_eq!((records.len(), self.ended("accepted").len()), (items, items), "{}", self.log());
        for record in &records {
            let written = self.read(&format!("run/outputs/{}/attempt", record["id"].as_str().unwrap()));
            assert_eq!(written.trim(), record["attempt"].to_string());
        }
        self.tallyho("audit run").exits(0);
        crate::observe::assert_trace_pairs(self, "run");
        records
    }
}

/// The distinct values of one field of the devices of all `records`.
fn devices(records: &[Value], field: &str) -> Vec<String> {
    let all = records.iter().flat_map(|record| record["devices"].as_array().unwrap());
    BTreeSet::from_iter(all.map(|device| device[field].as_str().unwrap().to_owned())).into_iter().collect()
}

fn parent(pid: u32) -> u32 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(1).unwrap().parse().unwrap()
}
