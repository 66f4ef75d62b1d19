//! Running out of memory costs an item nothing until it has had all that there is.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::{number, on_gpus, with_rows};
use crate::support::{BINARY, Finish, Finished, Scratch, skip};

fn extra_attempts(outcomes: &[Value]) -> f64 {
    outcomes.iter().map(|outcome| number(&outcome["attempt"]) - 1.0).sum()
}

/// The fates of the attempts that were not accepted.
fn charges(scratch: &Scratch) -> Vec<String> {
    let journal = scratch.read("run/journal/0001.jsonl");
    let lines = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let fates = lines.filter_map(|line| Some(line["event"]["ended"]["fate"].as_str()?.to_owned()));
    fates.filter(|fate| !["accepted", "interrupted"].contains(&&**fate)).collect()
}

#[test]
fn greedy_items_succeed_at_nobodys_cost_and_one_that_fits_nowhere_fails_alone() {
    let size = |item| match item {
        200 => json!({"id": "huge", "mb": 400, "sleep": 60}),
        _ if item % 40 < 2 => json!({"id": item, "mb": 200, "sleep": 1}),
        _ => json!({"id": item}),
    };
    for flags in ["", "--resident"] {
        let scratch = with_rows((0..=200).map(size));
        let command = format!(
            "exec items.jsonl --out run --workers 4 --node-memory 300MiB {flags} -- python3 -S use.py"
        );
        scratch.tallyho(&command).exits(1).says("200 of 201 items succeeded").says("memory-short");
        let outcomes = scratch.records("run");
        let error = &outcomes[200]["error"];
        assert!(
            error["kind"] == "memory"
                && error["message"].as_str().unwrap().contains("has 300.0 MiB by --node-memory"),
            "{error}"
        );
        assert!(number(&outcomes[200]["usage"]["max_rss_bytes"]) > 290.0 * 1024.0 * 1024.0);
        assert!(extra_attempts(&outcomes[..200]) >= 1.0 && charges(&scratch).is_empty());
    }
}

#[test]
fn a_run_in_which_every_item_is_greedy_learns_that() {
    let scratch = with_rows((0..24).map(|_| json!({"mb": 120, "sleep": 0.3})));
    scratch.tallyho("exec items.jsonl --out run --workers 4 --node-memory 200MiB -- python3 use.py").exits(0);
    let extra = extra_attempts(&scratch.records("run"));
    assert!((1.0..=9.0).contains(&extra), "{extra}");
}

#[test]
fn resident_programs_that_do_not_all_fit_are_thinned_out_and_one_that_never_fits_says_so() {
    let scratch = with_rows((0..20).map(|_| json!({"sleep": 0.1})));
    let run = |out, model| {
        format!(
            "exec items.jsonl --out {out} --workers 4 --node-memory 300MiB --resident -- python3 use.py {model}"
        )
    };
    scratch.tallyho(&run("run", 110)).exits(0).says("memory-short");
    assert!(charges(&scratch).is_empty());
    scratch.tallyho(&run("never", 600)).exits(3).says("ran out of memory");
}

#[test]
fn an_item_that_was_stopped_goes_on_from_its_checkpoint() {
    let scratch = with_rows([json!({"mb": 120, "sleep": 1.5}), json!({"mb": 120, "sleep": 1.5})]);
    let script = "echo $TALLYHO_ATTEMPT >>{state}/log; python3 use.py; cp {state}/log {out}";
    scratch
        .tallyho(&format!("exec items.jsonl --out run --workers 2 --node-memory 200MiB --shell '{script}'"))
        .exits(0);
    let mut logs = [1, 2].map(|id| scratch.read(&format!("run/outputs/{id}/log")));
    logs.sort();
    assert_eq!(logs[1], "1\n2\n");
}

/// A cgroup below the tests' own.
struct Group(PathBuf);

impl Group {
    fn new(bytes: u64) -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |mark: &str| membership.lines().find_map(|line| Some(line.split_once(mark)?.1));
        let (parent, limit) = match own(":memory:") {
            Some(own) => (format!("/sys/fs/cgroup/memory{own}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup{}", own("0::")?), "memory.max"),
        };
        let group = Self(PathBuf::from(parent).join(format!("tallyho-test-{}", std::process::id())));
        fs::create_dir(&group.0).and_then(|()| fs::write(group.0.join(limit), bytes.to_string())).ok()?;
        Some(group)
    }

    fn tallyho(&self, scratch: &Scratch, arguments: &str) -> Finished {
        let mut command = scratch.program("sh");
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]).arg(&self.0).arg(BINARY);
        command.args(shlex::split(arguments).unwrap()).finish().into()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroups_limit_is_the_budget_and_the_kernels_kills_cost_nothing_either() {
    let Some(group) = Group::new(400 << 20) else { return skip("no memory cgroup can be made here") };
    let rows = [250, 250, 250, 600].map(|mb| json!({"mb": mb, "sleep": 1}));
    // With a figure that is too high, the kernel comes first.
    for (flags, words) in
        [("", "has 400.0 MiB in its cgroup"), ("--node-memory 100GB", "the kernel killed it")]
    {
        let scratch = with_rows(rows.clone());
        let command =
            format!("exec items.jsonl --out run --workers 2 {flags} --shell 'python3 use.py; true'");
        group.tallyho(&scratch, &command).exits(1).says("3 of 4 items succeeded").says(words);
        assert!(scratch.records("run")[3]["error"]["kind"] == "memory" && charges(&scratch).is_empty());
    }
}

#[test]
fn what_does_not_fit_on_a_shared_gpu_gets_more_of_it() {
    let scratch = with_rows([60, 60, 60, 10, 10, 10, 200].map(|mb| json!({"gpu_mb": mb, "sleep": 0.7})));
    let mut command = on_gpus(
        &scratch,
        "1 --memory 100",
        "exec items.jsonl --out run --workers-per-gpu 4 -- python3 use.py",
    );
    Finished::from(command.finish()).exits(1).says("6 of 7 items succeeded").says("out of GPU memory");
    let outcomes = scratch.records("run");
    assert!(
        outcomes[6]["error"]["kind"] == "memory"
            && extra_attempts(&outcomes[..6]) >= 2.0
            && charges(&scratch).is_empty()
    );
}
