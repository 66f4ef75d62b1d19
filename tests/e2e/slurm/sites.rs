//! What sites differ in, and what goes wrong at them.

use std::{thread, time::Duration};

use rustix::process::Signal;

use super::{Login, unavailable};
use crate::support::{Running, send, wait_until};

#[test]
fn a_folder_that_stalls_for_longer_than_the_node_timeout_loses_no_node() {
    let Some(login) = Login::new() else { return };
    login.run("mkdir disk shared").exits(0);
    // A file server, whose every answer can be held up.
    let mut mount = login.program(login.sandbox.dir.join("bin/in-sandbox"));
    let server = Running::start(mount.args(["bindfs", "-f", "disk", "shared"]));
    if login.run("for _ in $(seq 100); do mountpoint -q shared && exit; sleep 0.1; done; false").code
        != Some(0)
    {
        return unavailable("FUSE cannot be mounted").unwrap_or(());
    }
    login.write("hold", "");
    let exec = "exec --range 1..6 --out shared/run --workers 2 --node-timeout 2s -- sh item.sh";
    let run = login.background(&format!("salloc -N2 -w n1,n2 tallyho {exec}"));
    wait_until("both nodes work", || login.started().len() == 2);
    server.signal(Signal::STOP);
    // Without their programs' help, the agents themselves now have to look at the folder.
    login.started().iter().for_each(|item| send(super::parent(item.pid), Signal::KILL));
    login.release("hold");
    thread::sleep(Duration::from_secs(5));
    server.signal(Signal::CONT);
    let finished = run.wait().exits(0);
    login.run("umount shared").exits(0);
    assert!(
        !finished.stderr.contains("node-lost") && !finished.stdout.contains("node-lost"),
        "{}",
        finished.stdout
    );
    assert_eq!(super::devices(&login.records("disk/run"), "host"), ["n1", "n2"]);
}

#[test]
fn no_step_of_ours_dies_of_one_items_lack_of_memory() {
    let Some(login) = Login::new() else { return };
    // The setting itself needs cgroups, which the sandbox does without.
    let scontrol = login.sandbox.dir.join("bin/scontrol");
    let says_so = r#"[ "$2" != config ] || exec echo 'TaskPluginParam = OOMKillStep'"#;
    login.executable("bin/scontrol", &format!("#!/bin/sh\n{says_so}\nexec {} \"$@\"", scontrol.display()));
    login.before_each_task("echo $SLURM_OOM_KILL_STEP > setting");
    login.run("salloc -N2 --oom-kill-step=1 tallyho exec --range 1..1 --out steps -- true").exits(0);
    assert_eq!(login.read("setting"), "0\n");
    login.write("setup.sh", "echo $SLURM_OOM_KILL_STEP > of-the-script");
    login.run("tallyho submit --setup setup.sh --wait exec --range 1..1 --out run -- true").exits(0);
    assert_eq!(login.read("of-the-script"), "0\n");
}

#[test]
fn waiting_ends_when_slurm_cannot_be_reached() {
    let Some(login) = Login::new() else { return };
    login.executable("bin/squeue", "#!/bin/sh\necho 'Unable to contact slurm controller' >&2; exit 1");
    let waited =
        login.run("tallyho submit --hold --wait exec --range 1..1 --out run --node-timeout 1s -- true");
    waited.exits(3).says("gave up waiting").says("Unable to contact slurm controller");
    login.run(&format!("scancel {}", login.job())).exits(0);
}

#[test]
fn what_slurm_or_placement_refuses_before_any_work_exits_with_2() {
    let Some(login) = Login::new() else { return };
    let exec = "tallyho exec --range 1..2";
    login.run(&format!("salloc -N2 {exec} --out a --device cuda -- true")).exits(2).says("needs a GPU");
    login
        .run(&format!("tallyho submit -N2 --wait {} --out b --device cuda -- true", &exec[8..]))
        .exits(2)
        .says("needs a GPU");
    let srun = login.sandbox.dir.join("bin/srun").display().to_string();
    for (run, step, flags) in [("c", "--label", ""), ("d", "--whole", "--mpi 2")] {
        login.executable("bin/srun", &format!("#!/bin/bash\nexec {srun} \"${{@/#{step}/--gres=gpu:9}}\""));
        login
            .run(&format!("salloc -N2 {exec} --out {run} {flags} -- true"))
            .exits(2)
            .says("Slurm refused a step");
    }
}

#[test]
fn abbreviated_options_meet_the_same_checks() {
    let Some(login) = Login::new() else { return };
    let exec = "--print exec --range 1..2 --out run -- true";
    login.run(&format!("tallyho submit --arr 1-3 {exec}")).exits(2).says("--array cannot be passed on");
    login.run(&format!("tallyho submit --sig=USR2 {exec}")).exits(2).says("--signal cannot be passed on");
    let script = login.run(&format!("tallyho submit --gpus-per-n 2 --cpus-per-t=3 {exec}")).exits(0).stdout;
    assert!(script.contains("--cpus-per-task=3") && !script.contains("--mincpus"), "{script}");
}

#[test]
fn gpus_get_cpus_for_each_worker_as_far_as_the_nodes_have_them() {
    let Some(login) = Login::new() else { return };
    for (asked, flags, expected) in [
        ("--gpus-per-node 2", "", "--mincpus=8"),
        ("--gres gpu:2", "--workers-per-gpu 3", "--mincpus=24"),
        ("-N2 --gpus-per-node 2", "--workers 8", "--mincpus=16"),
        ("--gpus 3", "--workers-per-gpu 2", "--cpus-per-gpu=8"),
    ] {
        login
            .run(&format!("tallyho submit {asked} --print exec --range 1..2 --out run {flags} -- true"))
            .says(expected);
    }
    let exec = "exec --range 1..2 --workers-per-gpu 6";
    login.run(&format!("tallyho submit --hold --gpus-per-node 2 {exec} --out run -- true")).exits(0);
    assert!(login.read("run/slurm/job.sh").contains("--mincpus=24"), "48 do not fit the node's 32");
    login.run("tallyho cancel run").exits(0);
    let few =
        login.run(&format!("tallyho submit -c 4 --gpus-per-node 2 {exec} --out other --dry-run -- true"));
    few.exits(0).says("12 workers outnumber the 4 CPUs");
}

#[test]
fn a_plain_resume_sources_the_setup_unless_it_is_told_not_to() {
    let Some(login) = Login::new() else { return };
    login.write("setup.sh", "echo loaded; export TOOLS=loaded; cd /");
    let exec = "exec --range 1..3 --out run --limit 1 --stdout tools -- sh -c 'env | grep -c ^TOOL[S]= || :'";
    login.run(&format!("tallyho submit --setup setup.sh --wait {exec}")).exits(3);
    let json = login.run("tallyho resume run --limit 1 --json").exits(3).stdout;
    assert!(json.starts_with('{'), "{json}");
    login.run("tallyho resume run --no-setup").exits(0);
    assert_eq!(login.run("cat run/outputs/*/tools").stdout, "1\n1\n0\n");
}
