//! The commands for package authors, and `doctor`.

mod print;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use bytesize::ByteSize;
use serde_json::json;
use tallyho_core::model::text;

use crate::{
    author::{self, Kind, Language, Project, Status},
    view::inert_json,
};

#[derive(Debug, clap::Subcommand)]
pub enum AuthorCommand {
    /// Make a project for a validator or a workload
    #[command(after_help = "Example:\n  tallyho new fit-checks --lang python")]
    New {
        /// The folder to make; its name is the project's
        name: PathBuf,
        /// What the project builds
        #[arg(long, value_enum, default_value_t)]
        kind: Kind,
        /// What it is written in
        #[arg(long, value_enum, default_value_t)]
        lang: Language,
    },
    /// Build a project into DIR/NAME.wasm
    #[command(after_help = "Example:\n  tallyho build fit-checks\n\n\
        TALLYHO_GUEST_CARGO names another cargo to use, with its rustc beside it.")]
    Build {
        /// The project's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Build a project, and try its examples.yaml in the sandbox, with an emulated GPU where there is no other
    #[command(after_help = "Example:\n  tallyho test fit-checks\n\nThe exit code is 1 if a check fails.")]
    Test {
        /// The project's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Show a component's fields, options and kernels, and what it may access
    #[command(after_help = "Example:\n  tallyho inspect subtract")]
    Inspect {
        /// A .wasm file, or the name of a bundled workload; FILE@sha256:HASH takes no other
        #[arg(value_name = "FILE|NAME")]
        component: String,
        /// Print its CUDA sources, which are what --trust-kernels trusts
        #[arg(long)]
        kernels: bool,
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Check the driver, NVRTC, devices, Slurm, guest toolchains and the cache
    #[command(after_help = "Example:\n  tallyho doctor")]
    Doctor {
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
}

impl AuthorCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut exit = ExitCode::SUCCESS;
        let said = match self {
            Self::New { name, kind, lang } => print::next_steps(&author::scaffold(&name, kind, lang)?, kind),
            Self::Build { dir } => {
                let project = Project::open(&dir)?;
                let size = ByteSize(author::build(&project)?.bytes.len() as u64);
                format!("built {} ({size})", project.component().display())
            }
            Self::Test { dir, json } => {
                let checks = author::test(&Project::open(&dir)?)?;
                let passed = checks.iter().all(|check| check.status != Status::Failed);
                if !passed {
                    exit = ExitCode::FAILURE;
                }
                match json {
                    true => {
                        as_json(&json!({"format": "tallyho.test/1", "passed": passed, "checks": checks}))?
                    }
                    false => print::test(&checks),
                }
            }
            Self::Inspect { component, kernels: true, json } => {
                let sources = author::kernel_sources(&component)?;
                match json {
                    true => as_json(&json!({"format": "tallyho.kernels/1", "sources": sources}))?,
                    false => print::kernels(&sources),
                }
            }
            Self::Inspect { component, json: true, .. } => as_json(&author::inspect(&component)?)?,
            Self::Inspect { component, .. } => print::inspection(&author::inspect(&component)?),
            Self::Doctor { json: true } => {
                as_json(&json!({"format": "tallyho.doctor/1", "checks": author::doctor()?}))?
            }
            Self::Doctor { json: false } => print::doctor(&author::doctor()?),
        };
        match writeln!(io::stdout(), "{}", text::printable(&said)) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(exit),
        }
    }
}

/// What could steer a terminal gets JSON's own escapes, as those of [`text::printable`] are not valid there.
fn as_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(inert_json(&serde_json::to_string_pretty(value)?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_stays_json_when_it_is_made_printable() {
        let value = json!({"name": "a\u{1b}\u{7f}\u{9b}\u{202e}"});
        let printed = text::printable(&as_json(&value).unwrap()).into_owned();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap(), value);
    }
}
