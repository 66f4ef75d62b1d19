//! `new`, `build`, `test`, `inspect` and `doctor`, outside the checkout and with real toolchains.

mod projects;
mod tools;
mod tutorials;

use std::{env, path::Path, process::Command};

use crate::support::{BINARY, Finish, Finished, Scratch, checkout, tools};

/// `program`, as an author with `tallyho` and both toolchains installed would run it.
fn as_author(scratch: &Scratch, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let installed = [Path::new(BINARY).with_file_name(""), tools().join("venv/bin")];
    let path = env::var_os("PATH").unwrap();
    let mut command = scratch.program(program);
    command.env("PATH", env::join_paths(installed.into_iter().chain(env::split_paths(&path))).unwrap());
    command.env("PYTHONPATH", checkout().join("python"));
    // The SDK's dependencies take a minute to compile, so all projects share them.
    command.env("CARGO_TARGET_DIR", tools().join("authors-target"));
    // It is installed only where the cargo on PATH lacks the Wasm target.
    let installed = Some(tools().join("guest-rust/bin/cargo")).filter(|cargo| cargo.exists());
    if let Some(cargo) = env::var_os("TALLYHO_GUEST_CARGO").or(installed.map(Into::into)) {
        command.env("TALLYHO_GUEST_CARGO", cargo);
    }
    command
}

/// Runs a line of shell as an author, with no GPU or with an emulated one.
fn shell(scratch: &Scratch, gpu: bool, line: &str) -> Finished {
    let mut command = as_author(scratch, if gpu { BINARY } else { "env" });
    command.args(if gpu { &["emulate", "1", "--"][..] } else { &["CUDA_VISIBLE_DEVICES="] });
    command.args(["bash", "-c", line]).finish().into()
}
