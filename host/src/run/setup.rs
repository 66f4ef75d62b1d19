//! Gives a `resume` or a `join` outside a batch job the `--setup` that the run's jobs have.

use std::{env, io, os::unix::process::CommandExt, process::Command};

use tallyho_core::model::Refusal;

use crate::launch::slurm::SetupFile;

/// Becomes bash, which sources the `setup` and then becomes this command again. Gives the error if it cannot.
pub fn start_again_after(verb: &str, setup: &SetupFile) -> io::Result<Refusal> {
    tracing::info!("sourcing {}, as this run's jobs do; --no-setup goes without", setup.file);
    // The setup is to find no arguments, and to print nothing among the results.
    let script = format!(
        "__tallyho=(\"$@\"); set --\n{{\n{}}} >&2 </dev/null\ncd \"${{__tallyho[0]}}\" && exec \"${{__tallyho[@]:1}}\"",
        setup.lines()
    );
    let mut words = Vec::from_iter(env::args_os().skip(1));
    words.insert(words.iter().position(|word| word == verb).map_or(0, |at| at + 1), "--no-setup".into());
    let mut bash = Command::new("bash");
    let error = bash
        .args(["-c", &script, "bash"])
        .args([env::current_dir()?, env::current_exe()?])
        .args(words)
        .exec();
    Ok(Refusal::new(format!("cannot start bash for the run's --setup: {error}")))
}
