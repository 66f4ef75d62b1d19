//! tallyho runs batches of GPU work and proves what happened to each item.
//!
//! The product is the `tallyho` command, and [`main`] is all that this library offers.
//! `docs/architecture.md` shows how the modules fit together.

mod author;
mod cli;
mod coordinator;
mod intake;
mod launch;
mod node;
mod protocol;
mod run;
mod view;

use std::process::ExitCode;

use node::{
    checker, device,
    process::{self, Role},
    worker,
};

use tallyho_core::model::Refusal;

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    node::site::set(launch::site());
    let result = match Role::current() {
        None => return cli::main(),
        Some(Role::Agent) => return task_exit(launch::agent_main()),
        Some(Role::Lent) => return task_exit(launch::lent_main()),
        Some(Role::Rank) => return task_exit(launch::rank_main()),
        Some(Role::Worker) => worker::main(),
        Some(Role::Checker) => checker::main(),
        Some(Role::Probe) => device::probe_main(),
    };
    if let Err(error) = result {
        eprintln!("tallyho: {error:#}");
    }
    process::tree::end_all()
}

/// For the processes that `srun` starts, and whose status it looks at.
fn task_exit(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let (word, exit) = if error.is::<Refusal>() {
        ("error", run::Exit::Refused.into())
    } else {
        ("tallyho", ExitCode::FAILURE)
    };
    eprintln!("{word}: {}", run::describe(&error));
    exit
}

/// Settings for a property test that tries the same cases every time.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
