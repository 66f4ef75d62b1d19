//! The commands that would take a run further.

use serde::Serialize;
use tallyho_core::{
    ledger::{Run, Summary, summary::RunStatus},
    model::{Code, ErrorKind, ItemId, Job, StopReason, text},
};

use super::{
    causes::{Cause, Causes, Kind},
    words,
};
use crate::launch::slurm::Submission;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Step {
    pub command: String,
    pub purpose: &'static str,
}

/// First the commands that show more, then those that put things right. A live run gets only the former.
pub fn steps(run: &Run, summary: &Summary, causes: &Causes, is_live: bool) -> Vec<Step> {
    let step = |verb, flags: &str, purpose| {
        let command =
            format!("{} {flags}", if verb == "resume" { resume(run) } else { run.dir.command(verb) });
        Step { command: text::printable(command.trim_end()).into_owned(), purpose }
    };
    let mut steps = Vec::new();
    if let Some(id) = causes.failures.iter().flat_map(|cause| &cause.items).find_map(as_argument) {
        steps.push(step("logs", &id, "read a failed item's output"));
    }
    if causes.problems.iter().any(|cause| !cause.items.is_empty()) {
        steps.push(step("records", "--problems", "list the items with problems"));
    }
    if is_live {
        return steps;
    }
    if summary.status == RunStatus::Incomplete && summary.stop_reason != Some(StopReason::TakenOver) {
        steps.push(step("resume", "", "go on from here"));
    }
    if causes.failures.iter().any(|cause| cause.kind == Kind::Failure(ErrorKind::BadInput))
        && run.ledger.growth.source.is_some()
    {
        steps.push(step("resume", "--update", "run the items whose rows or inputs have been mended"));
    }
    for (verb, flags, purpose) in
        causes.failures.iter().chain(&causes.problems).filter_map(|c| remedy(run, c))
    {
        let step = step(verb, &flags, purpose);
        if steps.len() < 8 && !steps.iter().any(|known| known.command == step.command) {
            steps.push(step);
        }
    }
    let has_finalizer = matches!(&run.spec.job, Job::Workload(workload) if workload.has_finalizer);
    let has_bad_items = causes.failures.iter().chain(&causes.problems).any(|cause| !cause.items.is_empty());
    if has_finalizer && has_bad_items && summary.results.is_none() && summary.counts.succeeded > 0 {
        steps.push(step("audit", "--finalize-partial", "write results/ without the bad items"));
    }
    let malformed =
        causes.problems.iter().find(|cause| cause.kind == Kind::Problem(Code::ValidatorMalformed));
    if let Some(name) = malformed.and_then(|cause| cause.validator.as_deref()) {
        steps.push(step(
            "audit",
            &format!("--drop-validator {}", text::shell_word(name)),
            "or judge without it",
        ));
    }
    steps
}

/// A run that was submitted goes on under Slurm, not on the login node.
pub fn resume(run: &Run) -> String {
    let was_submitted = Submission::of(&run.dir).ok().flatten().is_some_and(|found| found.job.is_some());
    run.dir.command(if was_submitted { "submit resume" } else { "resume" })
}

/// An id as it must be typed, unless it cannot be shown as it is.
fn as_argument(id: &ItemId) -> Option<String> {
    let id = Some(id.as_str()).filter(|&id| words::line(id, 200) == id)?;
    Some(format!("{}{}", if id.starts_with('-') { "-- " } else { "" }, text::shell_word(id)))
}

fn remedy(run: &Run, cause: &Cause) -> Option<(&'static str, String, &'static str)> {
    let (checks, settings) = (&run.ledger.checks, &run.ledger.settings);
    let longer = |time: std::time::Duration| {
        humantime::format_duration(time.saturating_mul(4)).to_string().replace(' ', "")
    };
    let code = match (cause.kind, settings.item_timeout) {
        (Kind::Failure(ErrorKind::Timeout), Some(time)) => {
            return Some((
                "resume",
                format!("--redo failed --item-timeout {}", longer(time)),
                "give them more time",
            ));
        }
        (Kind::Failure(ErrorKind::Memory), _) => {
            return Some(("resume", "--redo failed".into(), "run them again where there is more memory"));
        }
        (Kind::Failure(_), _) => {
            return Some(("resume", "--redo failed".into(), "run the failed items again"));
        }
        (Kind::Problem(code), _) => code,
    };
    Some(match code {
        Code::ValidatorFinding if cause.items.is_empty() => return None,
        _ if code.flags_item() => ("resume", "--redo flagged".into(), "run the flagged items again"),
        Code::InputChanged | Code::ProgramChanged => {
            ("resume", "--redo stale".into(), "run the stale items again")
        }
        Code::UpstreamChanged => ("resume", "--update".into(), "follow the run that the items come from"),
        // The SDK and the Python helper name the flag when its value cannot be used.
        Code::ValidatorTrap if cause.gist.contains("--validator-set ") => {
            let key = checks.params.keys().find(|key| {
                ['=', ' '].iter().any(|end| cause.gist.contains(&format!("--validator-set {key}{end}")))
            });
            (
                "audit",
                format!("--validator-set {}=VALUE", text::shell_word(key?)),
                "judge again with another value",
            )
        }
        Code::ValidatorTrap | Code::ValidatorMalformed => {
            let name = text::shell_word(cause.validator.as_deref()?);
            ("audit", format!("--validator {name}=FIXED.wasm"), "judge again; no work is redone")
        }
        Code::ValidatorTimeout | Code::ValidatorSkipped => {
            ("audit", format!("--validator-timeout {}", longer(checks.timeout)), "judge again with more time")
        }
        Code::ValidatorMemory => {
            let flags = format!("--validator-memory {}MiB", (checks.memory >> 18).max(4));
            ("audit", flags, "judge again with more memory")
        }
        Code::CheckerLost | Code::FinalizerFailed | Code::FinalizerTrap => {
            ("audit", String::new(), "try again; no work is redone")
        }
        Code::JournalDamaged => ("resume", String::new(), "run what was lost again"),
        _ => return None,
    })
}
