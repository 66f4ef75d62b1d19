//! `run`, `exec` and `resume` inside an allocation.

use serde_json::{Value, json};

use super::{Login, RELEASES, devices};
use crate::support::{Finish, checkout, tools};

#[test]
fn subtract_on_three_nodes_uses_six_emulated_gpus_and_gives_the_local_results() {
    let Some(login) = Login::new() else { return };
    let mut images = login.program(tools().join("venv/bin/python"));
    assert!(images.arg(checkout().join("tests/e2e/subtract/images.py")).finish().status.success());
    let pair = |id| json!({"id": format!("pair{id}"), "reference": "reference.npy", "target": "target.npy"});
    login.write("pairs.json", Value::from_iter((0..6).map(pair)).to_string());
    let run =
        "run subtract pairs.json --set kernel_height=7 --set kernel_width=7 --set output_format=npy --out";
    login.run(&format!("tallyho emulate 1 -- tallyho {run} local --limit 1")).exits(3);
    let _gpus = login.gpus();
    login
        .run(&format!("tallyho emulate 2 -- tallyho submit --nodes 3 --gpus-per-node 2 --wait {run} run"))
        .exits(0);

    let (local, records) = (login.records("local").remove(0), login.records("run"));
    assert_eq!((devices(&records, "uuid").len(), devices(&records, "host").len()), (6, 3));
    let arrays = |record: &Value| {
        let artifacts = record["artifacts"].as_array().unwrap().iter();
        let arrays = artifacts.filter(|artifact| artifact["path"].as_str().unwrap().ends_with(".npy"));
        Vec::from_iter(arrays.map(|artifact| artifact["sha256"].to_string()))
    };
    assert!(!arrays(&local).is_empty() && records.iter().all(|record| arrays(record) == arrays(&local)));
}

#[test]
fn two_nodes_that_claim_one_gpu_are_a_problem_before_any_work() {
    let Some(login) = Login::new() else { return };
    let _gpus = login.gpus();
    let exec = "tallyho exec --range 1..2 --out run -- sh item.sh";
    login.run(&format!("tallyho emulate 2 --host same -- salloc -N2 --gpus-per-node 1 {exec}")).exits(3);
    assert_eq!(login.summary("run")["problem_counts"]["device-duplicate"], 1);
    assert!(login.started().is_empty());
}

#[test]
fn a_run_takes_its_slots_from_all_nodes_in_turn_unless_it_is_told_to_stay() {
    let Some(login) = Login::new() else { return };
    login.write(
        "job.sh",
        "tallyho exec --range 1..9 --out run --workers 3 --limit 3 -- sh item.sh; [ $? = 3 ] || exit 9
         tallyho resume run --limit 2 --launcher local; [ $? = 3 ] || exit 9
         tallyho resume run --interface lo",
    );
    login.run("salloc -N3 -c2 sh job.sh").exits(0).says("with 3 nodes, 6 CPUs");
    let records = login.assert_all_accepted_once(9);
    assert_eq!(devices(&records[..3], "host"), ["n1", "n2", "n3"]);
    assert_eq!(devices(&records[3..5], "host"), [login.run("hostname").stdout.trim()]);
    assert_eq!(devices(&records[5..], "host"), ["n1", "n2", "n3"]);
}

#[test]
fn agents_get_their_share_of_cpus_and_nothing_stale_reaches_them() {
    let Some(login) = Login::new() else { return };
    let stale = "SLURM_CPU_BIND=mask_cpu:0xF0 SLURM_MEM_PER_NODE=999999 SLURM_EXPORT_ENV=NONE PMIX_RANK=7 MINE=kept SLURM_PMIX_TIMEOUT=99 SLURM_NETWORK=none";
    let exec = "tallyho exec --range 1..2 --out run --workers 2 --stdout env -- env";
    login.run(&format!("salloc -N2 -c3 env {stale} {exec}")).exits(0);
    for id in [1, 2] {
        let seen = format!("\n{}", login.read(&format!("run/outputs/{id}/env")));
        for kept in
            ["SLURM_PMIX_TIMEOUT=99\n", "SLURM_NETWORK=none\n", "MINE=kept\n", "SLURM_CONF=", "SLURM_JOB_ID="]
        {
            assert!(seen.contains(&format!("\n{kept}")), "{kept} in {seen}");
        }
        for gone in
            ["SLURM_CPU_BIND", "PMIX_", "SLURM_JOBID", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_ID"]
        {
            assert!(!seen.contains(&format!("\n{gone}")), "{gone} in {seen}");
        }
    }
}

#[test]
fn slurms_counts_tell_each_worker_its_own_share() {
    let Some(login) = Login::new() else { return };
    let _gpus = login.gpus();
    let say = "sh -c 'echo $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE $SLURM_MEM_PER_NODE'";
    let submit = "tallyho submit -c2 --mem 100 --gpus-per-node 2 --wait";
    login
        .run(&format!("tallyho emulate 2 -- {submit} exec --range 1..2 --out run --stdout share -- {say}"))
        .exits(0);
    assert_eq!(login.run("cat run/outputs/*/share").stdout, "1 1 1 50\n".repeat(2));
}

#[test]
fn every_gpu_is_used_however_the_job_asked_for_it() {
    RELEASES.into_iter().filter_map(Login::on).for_each(|login| use_every_gpu(&login));
}

fn use_every_gpu(login: &Login) {
    let _gpus = login.gpus();
    for (run, asked, gpus) in [
        ("tasks", "-N2 -n4 --gpus-per-task=1", 4),
        ("uneven", "-N2 -n5 --gpus=3", 3),
        ("all", "-N2 --gpus=4", 4),
    ] {
        login
            .run(&format!(
                "tallyho emulate 2 -- salloc {asked} tallyho exec --range 1..4 --out {run} -- true"
            ))
            .exits(0);
        assert_eq!(devices(&login.records(run), "uuid").len(), gpus);
    }
}

#[test]
fn several_coordinators_under_srun_are_refused_once() {
    let Some(login) = Login::new() else { return };
    let refused = login.run("srun -N3 tallyho exec --range 1..3 --out run -- true").exits(2);
    assert_eq!(
        refused.stderr.matches("leave out srun: tallyho exec --range 1..3 --out run -- true").count(),
        1
    );
    assert!(!login.path("run").exists());
}

#[test]
fn an_allocation_that_cannot_be_used_never_becomes_a_run_on_one_node() {
    let Some(login) = Login::new() else { return };
    for (variables, flags, message) in [
        ("SLURM_JOB_ID=9999 SLURM_JOB_NODELIST='n[1-'", "", "a bracket is not closed"),
        (
            "SLURM_JOB_ID=9999 SLURM_JOB_NODELIST=n1,n2 SLURM_JOB_CPUS_PER_NODE=4",
            "",
            "does not fit the 2 nodes",
        ),
        ("SLURM_JOB_ID=9999 SLURM_JOB_NODELIST=n1,n2", "", "no longer running"),
        ("SLURM_JOB_ID=9999 SLURM_JOB_NODELIST=n1,n2", "--interface ib0", "can be one of: lo"),
        ("", "--launcher slurm", "not inside a Slurm allocation"),
        ("", "--interface lo", "--interface would be ignored"),
        ("", "--mpi 2", "--mpi has Slurm start the ranks"),
    ] {
        login
            .run(&format!("{variables} tallyho exec --range 1..2 --out run {flags} -- true"))
            .exits(2)
            .says(message);
        assert!(!login.path("run").exists());
    }
}
