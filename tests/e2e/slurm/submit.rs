//! `submit`, and the commands that a login node has for its job.

use super::{Login, devices};
use crate::support::{BINARY, Finish};

#[test]
fn the_job_gets_the_options_and_environment_but_nothing_of_the_job_that_submitted_it() {
    let Some(login) = Login::new() else { return };
    let stale =
        "SLURM_JOB_ID=9999 SLURM_CPU_BIND=mask_cpu:0xF0 SLURM_NTASKS=64 PMIX_RANK=7 SBATCH_TIMELIMIT=9";
    login.write("item.sh", "env; scontrol show job $SLURM_JOB_ID; [ $TALLYHO_ITEM_ID = 1 ]");
    let submit = "tallyho submit -N2 --time 4h --comment 'a b' --nice=5 --wait exec --range 1..2 --out run -- sh item.sh";
    let waited = login.run(&format!("{stale} MINE=kept {submit}")).exits(1);
    waited.says(&format!("submitted Slurm job {}", login.job())).says("--drain 5m --max-requeues 3");
    let seen = login.tallyho("logs run 1").exits(0);
    assert!(
        ["9999", "SLURM_CPU_BIND", "PMIX_RANK"]
            .iter()
            .all(|stale| !seen.stdout.contains(&format!("\n{stale}")))
    );
    seen.says("MINE=kept").says("TimeLimit=04:00:00").says("Comment=a b").says("Nice=5").says("NumNodes=2");
}

#[test]
fn what_cannot_work_is_refused_before_the_queue_and_leaves_nothing() {
    let Some(login) = Login::new() else { return };
    for (slurm, work, message) in [
        ("-p nowhere", "-- true", "Invalid partition"),
        ("-p nowhere", "--dry-run -- true", "Invalid partition"),
        ("--no-such-option", "-- true", "unrecognized option"),
        ("", "-- no-such-program", "no-such-program"),
        ("", "-- echo {missing}", "missing"),
        ("--time 5 --drain 5m", "-- true", "leaves no time to work"),
        ("--array 1-9", "-- true", "--array cannot be passed on"),
        ("--retries 2", "-- true", "put it after run, exec or resume"),
        ("", "--nodes 2 -- true", "--nodes goes with submit"),
        ("--drain 5", "-- true", "such as 90s"),
        ("--setup absent.sh", "-- true", "cannot read absent.sh"),
        ("", "--device cpu --workers-per-gpu 2 -- true", "no meaning with --device cpu"),
    ] {
        login
            .run(&format!("tallyho submit {slurm} exec --range 1..2 --out run {work}"))
            .exits(2)
            .says(message);
        assert!(!login.path("run").exists(), "{slurm} {work}");
    }
}

#[test]
fn users_text_stays_text_in_a_printed_script_and_in_a_submitted_one() {
    let Some(login) = Login::new() else { return };
    let (text, name) = ("'; touch broken; \"$(touch broken)\" `touch broken`\n#SBATCH -H", r#"a "b" #c\d"#);
    let submit = |flags: &str, out: &str| {
        let line = format!(
            r#"tallyho submit -J "$NAME" {flags} exec --range 1..1 --out "$OUT" --stdout said -- echo "$TEXT""#
        );
        let mut command = login.shell(&line);
        crate::support::Finished::from(command.envs([("TEXT", text), ("NAME", name), ("OUT", out)]).finish())
    };
    login.write("job.sh", submit("--print", "by hand").exits(0).stdout);
    assert!(!login.path("by hand").exists());
    login.run("squeue -h -t all -o %j -j $(sbatch --wait --parsable job.sh)").exits(0).says(name);
    for out in ["100%j $HOME", r"back\slash%j"] {
        submit("--wait", out).exits(0);
        assert!(login.read(&format!("{out}/logs/slurm.log")).contains("running 1 item"));
    }
    for out in ["by hand", "100%j $HOME"] {
        assert_eq!(login.read(&format!("{out}/outputs/1/said")), format!("{text}\n"));
    }
    assert!(!login.path("broken").exists());
    login.run("tallyho submit --print resume 'by hand'").exits(0).says(r#"--job-name="a \"b"#);
}

#[test]
fn the_setup_brings_the_program_within_reach_and_is_remembered() {
    let Some(login) = Login::new() else { return };
    login.executable("tools/analyse", "#!/bin/sh\nexec sh item.sh");
    login.write("setup.sh", "echo 'no module named tools' >&2; false");
    let submit = "tallyho submit -N2 -w n1,n2 --setup setup.sh --wait exec --range 1..4 --out run -- analyse";
    login.run(submit).exits(2).says("no module named tools");
    login.write("setup.sh", "true");
    login.run("tallyho submit --wait resume run").exits(2).says("analyse");
    login.write("setup.sh", "PATH=$PWD/tools:$PATH; cd /");
    login.run("tallyho submit --afresh resume run").exits(2).says("analyse");
    login
        .run("cd tools && tallyho submit --time 30 --wait resume ../run")
        .exits(0)
        .says("--nodes=2 -wn1,n2 --time=30");
    assert_eq!(devices(&login.assert_all_accepted_once(4), "host"), ["n1", "n2"]);
}

#[test]
fn a_queued_job_can_be_read_and_cancelled() {
    let Some(login) = Login::new() else { return };
    login.run("tallyho submit --hold exec --range 1..2 --out run -- sh item.sh").exits(0);
    assert!(login.records("run").is_empty());
    login.run("tallyho logs run 1").exits(0).says("has not been started yet");
    login.run("tallyho submit resume run").exits(2).says("is queued (JobHeld");
    login.run("tallyho resume run").exits(2).says("is queued (JobHeld");
    login.run("cp -r run copy && tallyho cancel copy").exits(0).says("nothing to cancel");
    login.run("tallyho cancel run").exits(0).says("cancelled Slurm job");
    login.await_state("CANCELLED");

    let script = login.read("run/slurm/job.sh");
    login.run("tallyho submit -p nowhere resume run").exits(2).says("Invalid partition");
    assert_eq!(login.read("run/slurm/job.sh"), script);

    login.run("tallyho submit --hold resume run").exits(0);
    login.run(&format!("PATH=/nowhere {BINARY} cancel run")).exits(0).says("will end as soon as it starts");
    login.run(&format!("scontrol release {}", login.job())).exits(0);
    login.await_log("has been cancelled");
    assert!(login.started().is_empty());
}

#[test]
fn a_job_that_holds_gpus_does_not_work_on_the_cpu_unasked() {
    let Some(login) = Login::new() else { return };
    let _gpus = login.gpus();
    login.write("setup.sh", "export CUDA_VISIBLE_DEVICES=");
    let submit =
        "tallyho submit --gpus-per-node 1 --setup setup.sh --wait exec --range 1..1 --out run -- true";
    assert_ne!(login.run(submit).code, Some(0));
    assert!(login.log().contains("was granted some, and none works"), "{}", login.log());
    assert!(login.records("run").is_empty());
}

#[test]
fn a_secret_reaches_the_jobs_program_and_not_its_script() {
    let Some(login) = Login::new() else { return };
    login.write("job.sh", r#"echo "$2" > got"#);
    login.run("tallyho submit --wait exec --range 1..1 --out run -- sh job.sh --token s3cret-Value").exits(0);
    assert_eq!(login.read("got"), "s3cret-Value\n");
    assert_eq!(login.run("grep -rl s3cret-Value run").stdout, "run/secrets.json\n");
}

#[test]
fn a_job_that_waits_for_another_reads_its_source_when_it_starts() {
    let Some(login) = Login::new() else { return };
    let first = "exec rows.txt --out run --update --stdout said -- echo {item}";
    let second = "exec --from run --each said --out second --update -- cat {item}";
    for (rows, total) in [("a\nb\n", 2), ("c\na\nb\n", 3)] {
        login.write("rows.txt", rows);
        login.run(&format!("tallyho submit --hold {first}")).exits(0);
        let job = login.job();
        login.run(&format!("tallyho submit --dependency afterok:{job} {second}")).exits(0);
        login.run(&format!("scontrol release {job}")).exits(0);
        crate::support::wait_until("the second stage has passed", || {
            let status = login.tallyho("status second --json").exits(0).stdout;
            let status: serde_json::Value = serde_json::from_str(&status).unwrap();
            status["counts"]["succeeded"] == total
                && login.run("squeue -h -n tallyho-second").stdout.is_empty()
        });
    }
    login.tallyho("audit second").exits(0);
    login
        .run("echo a | tallyho submit exec - --out piped --update -- true")
        .exits(2)
        .says("cannot read its update");
}

#[test]
fn a_running_job_takes_the_update_that_a_second_submit_brings() {
    let Some(login) = Login::new() else { return };
    let nightly = "tallyho submit exec rows.txt --out run --update -- sh item.sh";
    login.write("hold-1", "");
    login.write("rows.txt", "a\n");
    login.run(nightly).exits(0);
    let job = login.job();
    login.await_start(|started| started.id == "1");
    login.write("rows.txt", "b\na\n");
    login.run(nightly).exits(0).says("1 added");
    login.release("hold-1");
    login.await_state("COMPLETED");
    assert_eq!(login.job(), job);
    login.assert_all_accepted_once(2);
}
