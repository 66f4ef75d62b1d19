//! `exec --mpi`, with Open MPI.

use std::collections::BTreeSet;

use rustix::process::Signal;

use super::{Login, RELEASES, Release, devices};
use crate::support::{Finish, Finished, checkout, is_running, send, wait_until};

fn with_allreduce(release: Release) -> Option<Login> {
    let login = Login::on(release)?;
    let mut mpicc = login.program("mpicc");
    let built = mpicc.args(["-o", "allreduce"]).arg(checkout().join("tests/e2e/slurm/allreduce.c")).finish();
    Finished::from(built).exits(0);
    Some(login)
}

/// Runs five items, one that aborts and one more on a slot that spans two nodes. Gives the steps of the six.
fn allreduce(release: Release, slots: &str) -> Option<Vec<u64>> {
    let login = with_allreduce(release)?;
    login.write("items.txt", "1\n2\n3\n4\n5\n13\n7\n");
    let exec =
        format!("exec items.txt --out run --mpi 3 --mpi-slots {slots} --stdout said -- ./allreduce {{item}}");
    login.run(&format!("tallyho submit -N2 -w n1,n2 --wait {exec}")).exits(1);
    let mut records = login.records("run");
    let aborted = records.remove(5);
    assert_eq!((&aborted["status"], &aborted["attempt"]), (&"failed".into(), &1.into()));
    login.tallyho("logs run 6").exits(0).says("unlucky number");
    assert_eq!(devices(&records, "host"), ["n1", "n2"]);
    for (record, n) in records.iter().zip([1, 2, 3, 4, 5, 7]) {
        assert_eq!((&record["record"]["sum"], &record["attempt"]), (&(6 * n).into(), &1.into()), "{record}");
        let said = login.read(&format!("run/outputs/{n}/said"));
        let mut lines = Vec::from_iter(said.lines());
        lines.sort_unstable();
        assert_eq!(lines, [0, 1, 2].map(|rank| format!("rank {rank} has {}", 6 * n)));
    }
    Some(records.iter().map(|record| record["record"]["step"].as_u64().unwrap()).collect())
}

#[test]
fn with_a_step_for_each_item_an_abort_costs_one_item() {
    for steps in RELEASES.into_iter().filter_map(|release| allreduce(release, "step")) {
        assert_eq!(BTreeSet::from_iter(steps).len(), 6);
    }
}

#[test]
fn inherited_slots_serve_item_after_item_and_are_started_again_after_an_abort() {
    for steps in RELEASES.into_iter().filter_map(|release| allreduce(release, "inherit")) {
        assert_eq!(steps, [1, 1, 1, 1, 1, 2]);
    }
}

#[test]
fn an_item_may_call_mpirun_itself() {
    for (release, nodes) in RELEASES.into_iter().flat_map(|release| [(release, 1), (release, 2)]) {
        let Some(login) = with_allreduce(release) else { return };
        let mpirun = "mpirun --allow-run-as-root --oversubscribe -n 3 ./allreduce {item}";
        login
            .run(&format!("tallyho submit -N{nodes} --wait exec --range 1..2 --out run -- {mpirun}"))
            .exits(0);
        assert_eq!(
            Vec::from_iter(login.records("run").iter().map(|it| it["record"]["sum"].clone())),
            [6, 12]
        );
    }
}

#[test]
fn without_the_flag_an_mpi_program_is_alone_and_does_not_take_the_agents_for_its_peers() {
    let Some(login) = with_allreduce(Release::Installed) else { return };
    // Otherwise it starts a daemon, which finds no network here.
    let alone = "OMPI_MCA_ess_singleton_isolated=1";
    login
        .run(&format!("{alone} salloc -N2 tallyho exec --range 1..2 --out run -- ./allreduce {{item}}"))
        .exits(0);
    assert!(login.records("run").iter().all(|record| record["record"]["size"] == 1));
}

#[test]
fn each_rank_has_a_gpu_of_its_own() {
    let Some(login) = Login::new() else { return };
    let _gpus = login.gpus();
    let exec = "tallyho exec --range 1..2 --out run --mpi 3 --stdout gpus -- sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'";
    login
        .run(&format!("tallyho emulate 2 -- salloc -N3 --gpus-per-node 2 {exec}"))
        .exits(0)
        .says("2 MPI slots of 3 ranks");
    let seen = login.run("cat run/outputs/*/gpus | LC_ALL=C sort").stdout;
    assert_eq!(Vec::from_iter(seen.lines()), ["n1 0", "n1 1", "n2 0", "n2 1", "n3 0", "n3 1"]);
    assert_eq!(devices(&login.records("run"), "uuid").len(), 6);
}

#[test]
fn a_short_set_of_ranks_is_reported_with_its_counts_and_costs_no_item() {
    let Some(login) = Login::new() else { return };
    // Slurm may drop what a task printed just before it took its step down.
    login.before_each_task(
        "[ \"$1 $SLURM_PROCID\" != '__rank 1' ] || { echo 'no such device' >&2; sleep 1; exit 1; }",
    );
    let run = login.run("salloc -N2 -w n1,n2 tallyho exec --range 1..2 --out run --mpi 2 -- true").exits(3);
    run.says("of 2 ranks joined, without").says("rank 1 on n2").says("no such device");
    assert_eq!(login.summary("run")["counts"]["pending"], 2);
}

#[test]
fn a_launch_that_a_rank_does_not_acknowledge_is_cancelled_everywhere() {
    let Some(login) = Login::new() else { return };
    login.before_each_task("echo $$ > $1-$SLURM_PROCID; while [ \"$1 $SLURM_PROCID\" = '__rank 0' -a ! -e go ]; do sleep 0.1; done");
    login.write("hold", "");
    let run = login.background(
        "salloc -N2 -w n1,n2 tallyho exec --range 1..1 --out run --mpi 2 --node-timeout 5s -- sh item.sh",
    );
    let pid = || std::fs::read_to_string(login.path("__rank-1")).ok()?.trim().parse::<u32>().ok();
    // It starts its second thread, for letters, just before it says that it has joined, and then sleeps.
    let has_joined = |pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains("Threads:\t2") && status.contains("State:\tS")
    };
    wait_until("rank 1 has joined", || pid().is_some_and(has_joined));
    send(pid().unwrap(), Signal::STOP);
    login.write("go", "");
    let first = login.await_start(|_| true);
    wait_until("rank 0 is cancelled", || !is_running(first.pid));
    run.wait().exits(0);
    assert!(login.ended("lost")[0].contains("the launch was cancelled, as rank 1 on n2 did not answer"));
    login.assert_all_accepted_once(1);
}

#[test]
fn a_slot_that_spans_a_lost_node_is_closed_and_its_item_is_not_blamed() {
    let Some(login) = Login::new() else { return };
    login.before_each_task("echo $$ > $1-$SLURMD_NODENAME");
    login.write("hold", "");
    let _gpus = login.gpus();
    let exec = "tallyho exec --range 1..2 --out run --mpi 3 -- sh item.sh";
    let run = login.background(&format!("tallyho emulate 2 -- salloc -N3 --gpus-per-node 2 {exec}"));
    wait_until("all ranks run", || login.started().len() == 6);
    let id = login.await_start(|rank| rank.host == "n3").id;
    let doomed = Vec::from_iter(login.started().into_iter().filter(|rank| rank.id == id));
    send(login.read("__agent-n3").trim().parse().unwrap(), Signal::KILL);
    wait_until("its ranks have ended on all nodes", || doomed.iter().all(|rank| !is_running(rank.pid)));
    login.release("hold");
    run.wait().exits(0).says("the node n3 was lost");
    assert_eq!(devices(&login.assert_all_accepted_once(2), "host"), ["n1", "n2"]);
}

#[test]
fn ranks_on_every_node_save_when_they_are_stopped_and_their_background_writers_are_waited_for() {
    let Some(login) = Login::new() else { return };
    login.write(
        "ranks.sh",
        r#"saved=$TALLYHO_STATE/$SLURM_PROCID
        if [ -e "$saved" ]; then (sleep 0.5; cat "$saved") > "$TALLYHO_OUT/$SLURM_PROCID" & exit; fi
        trap 'sleep 1; echo saved > "$saved"; exit 0' TERM
        sleep 600 & : > begun-$SLURM_PROCID; wait"#,
    );
    let run = login.background("salloc -N2 tallyho exec --range 1..1 --out run --mpi 2 -- sh ranks.sh");
    wait_until("both ranks run", || ["begun-0", "begun-1"].iter().all(|name| login.path(name).exists()));
    login.run("tallyho cancel run").exits(0);
    run.wait().exits(3);
    login.run("salloc -N2 tallyho resume run").exits(0);
    assert_eq!(login.read("run/outputs/1/0") + &login.read("run/outputs/1/1"), "saved\nsaved\n");
}
