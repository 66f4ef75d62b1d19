//! Arguments, printing and exit codes.

mod audit;
mod author;
mod cancel;
mod checks;
mod closing;
mod debug;
mod demo;
mod devices;
mod diagnostics;
mod diff;
mod emulate;
mod exec;
mod flags;
mod intake;
mod join;
mod launcher;
mod logs;
mod profile;
mod records;
mod report;
mod resume;
mod start;
mod status;
mod submit;
mod trace;
mod waive;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser};

use crate::run::{self, Exit};

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Runs batches of GPU work on a workstation or under Slurm, and proves what happened to each item
#[derive(Debug, Parser)]
#[command(name = "tallyho", version, max_term_width = 110)]
#[command(after_help = "Example:\n  tallyho demo\n\n\
    Exit codes: 0 passed, 1 failed items or audit problems, 2 bad usage or input, 3 incomplete, 4 internal error")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    diagnostics: diagnostics::DiagnosticArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Make star fields, subtract them, audit the results and write a report
    #[command(after_help = "Example:\n  tallyho demo --out runs/demo")]
    Demo(demo::DemoArgs),
    /// Run a workload on each item of a manifest
    #[command(
        after_help = "Example:\n  tallyho run subtract pairs.yaml --out runs/night --set kernel_width=21"
    )]
    Run(start::RunArgs),
    /// Run your own program on each item of a manifest
    #[command(
        after_help = "Example:\n  tallyho exec scans.csv --out runs/a -- python reconstruct.py {scan} --to {out}"
    )]
    Exec(start::ExecArgs),
    /// Check a run, an exec, a resume or a join, and hand it to Slurm as one batch job or many
    #[command(
        after_help = "Example:\n  tallyho submit --nodes 8 --gpus-per-node 4 --time 4h run subtract pairs.yaml --out runs/night"
    )]
    Submit(Box<submit::SubmitArgs>),
    /// What the batch script of `submit` runs
    #[command(hide = true, after_help = "Example:\n  tallyho submit --print resume runs/a")]
    Job(Box<submit::JobArgs>),
    /// Go on with a run, and optionally update it or run some of its items again
    #[command(after_help = "Example:\n  tallyho resume runs/a --redo failed")]
    Resume(resume::ResumeArgs),
    /// Lend this machine, or this Slurm allocation, to a run; Ctrl-C takes it back
    #[command(after_help = "Example:\n  tallyho join runs/a --workers-per-gpu 2")]
    Join(join::JoinArgs),
    /// Check a run again from its folder, with the same validators or others
    #[command(after_help = "Example:\n  tallyho audit runs/a --rule 'record.loss < 2'")]
    Audit(audit::AuditArgs),
    /// Accept the present failure or problems of some items
    #[command(
        after_help = "Example:\n  tallyho waive runs/a scan-17 scan-40 --reason 'the source files are corrupt'"
    )]
    Waive(waive::WaiveArgs),
    /// Compare two runs, item by item
    #[command(after_help = "Example:\n  tallyho diff runs/a runs/b --tolerance 1e-6")]
    Diff(diff::DiffArgs),
    /// Show how a run is doing, or how it ended
    #[command(after_help = "Example:\n  tallyho status runs/a --watch")]
    Status(status::StatusArgs),
    /// Print each finished item's outcome
    #[command(after_help = "Example:\n  tallyho records runs/a --format csv > outcomes.csv")]
    Records(records::RecordsArgs),
    /// Print what an item, or every item, wrote to stdout and stderr
    #[command(
        after_help = "Example:\n  tallyho logs runs/a scan-17 --attempt 1\n  tallyho logs runs/a --follow"
    )]
    Logs(logs::LogsArgs),
    /// Run one item again on this terminal, for breakpoint() or gdb; the run is not changed
    #[command(
        after_help = "Example:\n  tallyho debug runs/a scan-17\n  tallyho debug runs/a scan-17 -- gdb --args"
    )]
    Debug(debug::DebugArgs),
    /// Stop a live run from another shell or node
    #[command(after_help = "Example:\n  tallyho cancel runs/a")]
    Cancel(cancel::CancelArgs),
    /// Write a run's report, one HTML file that needs nothing else
    #[command(after_help = "Example:\n  tallyho report runs/a --out night.html")]
    Report(report::ReportArgs),
    /// Print a trace of every attempt, for Perfetto
    #[command(after_help = "Example:\n  tallyho trace runs/a > trace.json")]
    Trace(trace::TraceArgs),
    /// Record the host calls, transfers and kernels of a live run for a while
    #[command(after_help = "Example:\n  tallyho profile runs/a --for 30s")]
    Profile(profile::ProfileArgs),
    /// Show the devices and workers that a run would use
    #[command(after_help = "Example:\n  tallyho devices --workers-per-gpu 2")]
    Devices(devices::DevicesArgs),
    /// Run any command with emulated GPUs
    #[command(after_help = emulate::HELP)]
    Emulate(emulate::EmulateArgs),
    #[command(flatten)]
    Author(author::AuthorCommand),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(tallyho completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse_from(submit::arguments::sorted())
        .unwrap_or_else(|error| submit::arguments::explain_misplaced(error).exit());
    cli.diagnostics.install();
    std::panic::catch_unwind(|| cli.command.run().unwrap_or_else(|error| explain(&error).into()))
        .unwrap_or(Exit::Internal.into())
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        let read = |()| Exit::Passed;
        let exit = match self {
            Self::Demo(args) => args.run(),
            Self::Run(args) => start::run(args.start()?),
            Self::Exec(args) => start::run(args.start()?),
            Self::Submit(args) => args.run(),
            Self::Job(args) => args.run(),
            Self::Resume(args) => args.run(),
            Self::Join(args) => args.run(),
            Self::Audit(args) => args.run(),
            Self::Waive(args) => args.run().map(read),
            Self::Diff(args) => args.run(),
            Self::Status(args) => args.run().map(read),
            Self::Records(args) => args.run().map(read),
            Self::Logs(args) => args.run().map(read),
            Self::Debug(args) => args.run(),
            Self::Cancel(args) => args.run(),
            Self::Report(args) => args.run().map(read),
            Self::Trace(args) => args.run().map(read),
            Self::Profile(args) => args.run(),
            Self::Devices(args) => run::runtime()?.block_on(args.run()).map(read),
            Self::Emulate(args) => args.run(),
            Self::Author(command) => return command.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tallyho", &mut script);
                io::Write::write_all(&mut io::stdout(), &script).map(read).map_err(Into::into)
            }
        };
        exit.map(ExitCode::from)
    }
}

/// Prints an error, and gives its exit code.
fn explain(error: &anyhow::Error) -> Exit {
    let closed = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    if error.downcast_ref().is_some_and(closed) {
        // The reader of the output has all that it wanted.
        return Exit::Passed;
    }
    Exit::explaining(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_that_parses() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let help = command.get_after_help().or(command.get_after_long_help()).map(ToString::to_string);
            let help = help.unwrap_or_else(|| panic!("{} has no example", command.get_name()));
            for example in help.lines().map(str::trim).filter(|line| line.starts_with("tallyho ")) {
                let words =
                    shlex::split(example).unwrap().into_iter().take_while(|word| word != ">" && word != "|");
                assert!(Cli::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }
}
