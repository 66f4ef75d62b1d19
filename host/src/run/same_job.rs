//! Sees to it that `run --update` and `exec --update` ask for the job that their run has.

use std::collections::BTreeSet;

use tallyho_core::{
    ledger::Run,
    model::{Digest, Job, Program, Refusal},
};

use crate::{
    intake::{self, Options, bundled},
    view,
};

pub fn check_workload(run: &Run, name: &str, options: &Options) -> anyhow::Result<()> {
    let Job::Workload(workload) = &run.spec.job else { return Err(differs(run, "it runs a program").into()) };
    // A later tallyho has other bytes under the same name, and the run keeps its own.
    let is_same_bundled = workload.bundled && workload.component.name == name && bundled::get(name).is_some();
    if !is_same_bundled && Digest::of(&intake::read_component(name)?) != workload.component.sha256 {
        return Err(differs(run, &format!("its workload is not {name} as that is now")).into());
    }
    let (stored, given) = (&run.spec.options, intake::options_for(run, workload, options)?);
    match stored.keys().chain(given.keys()).find(|name| stored.get(*name) != given.get(*name)) {
        Some(name) => {
            let value =
                stored.get(name).map_or("not set".to_owned(), |value| view::line(&value.to_string(), 200));
            Err(differs(run, &format!("its option {name} is {value}")).into())
        }
        None => Ok(()),
    }
}

pub fn check_program(run: &Run, given: &Program) -> Result<(), Refusal> {
    let Job::Program(stored) = &run.spec.job else { return Err(differs(run, "it runs a workload")) };
    let set = |names: &[String]| BTreeSet::from_iter(names.iter().cloned());
    let has_same_command =
        stored.shell == given.shell && (stored.shell.is_some() || stored.command == given.command);
    let (cwd, inputs) =
        (format!("it works in {}", stored.cwd.display()), format!("its inputs are {:?}", stored.inputs));
    let sameness = [
        (has_same_command, "its command differs"),
        (stored.cwd == given.cwd, &cwd),
        (set(&stored.inputs) == set(&given.inputs), &inputs),
        (set(&stored.outputs) == set(&given.outputs), "its --output differs"),
        (stored.stdout == given.stdout, "its --stdout differs"),
        (stored.depends == given.depends, "its --depends differs"),
        (stored.resident == given.resident, "it differs in --resident"),
        (stored.mpi == given.mpi, "its --mpi differs"),
    ];
    sameness.into_iter().find(|(is_same, _)| !is_same).map_or(Ok(()), |(_, how)| Err(differs(run, how)))
}

fn differs(run: &Run, how: &str) -> Refusal {
    let (dir, job) = (run.dir.given().display(), view::line(&view::job(&run.spec.job), 300));
    Refusal::new(format!("{dir} holds a run of a different job: {how}\n  its job: {job}")).hint(format!(
        "choose another --out, or update it with the job that it has: `{} --update`",
        run.dir.command("resume")
    ))
}
