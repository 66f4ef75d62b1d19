//! `tallyho.map` and the page on a busy cluster, through Slurm.

use super::Login;
use crate::{
    python::SOURCE,
    support::{checkout, pages, tools},
};

/// `line`, where the Python package is installed.
fn installed(line: &str) -> String {
    let (bin, package) = (tools().join("venv/bin"), checkout().join("python"));
    format!("export PATH={}:$PATH PYTHONPATH={}; {line}", bin.display(), package.display())
}

#[test]
fn map_submits_waits_updates_and_cancels() {
    let Some(login) = Login::new() else { return };
    login.write("cases.py", SOURCE);
    login.run(&installed("python -B cases.py through_slurm")).exits(0);
}

#[test]
fn the_page_on_a_busy_cluster_works() {
    let Some(login) = Login::new() else { return };
    let _gpus = login.gpus();
    let on_gpus = |line: &str| {
        login.write("step.sh", installed(line));
        login.run("tallyho emulate 2 -- bash step.sh")
    };
    assert!(pages::follow("task-cluster.md", &login, on_gpus) > 3);
}
