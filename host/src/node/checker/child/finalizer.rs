//! Runs a finalizer over all outcomes.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Lines},
};

use tallyho_core::{
    model::{Code, Memory, Problem},
    rundir,
};
use tallyho_sandbox::{Access, Compute, Failure, Fault, Outcomes, State};

use super::Tools;
use crate::protocol::checker::Finalization;

/// As much as its own memory can hold.
const BUFFER_LIMIT: Memory = Memory(4 << 30);

pub fn run(tools: &mut Tools, job: Finalization) -> Result<(), Problem> {
    let (code, predicate) = match call(tools, job) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(failure)) => (Code::FinalizerFailed, format!("failed: {}", failure.message())),
        Err(fault @ Fault::Host(_)) => (Code::CheckerLost, fault.to_string()),
        Err(fault @ (Fault::Stopped(_) | Fault::Unloadable(_))) => (Code::FinalizerFailed, fault.to_string()),
        Err(fault) => (Code::FinalizerTrap, fault.to_string()),
    };
    Err(Problem::error(code, format!("the finalizer {predicate}")))
}

fn call(tools: &mut Tools, job: Finalization) -> Result<Result<(), Failure>, Fault> {
    let bytes = rundir::read_component(&job.run_dir, job.workload.sha256)
        .map_err(|refusal| Fault::Unloadable(refusal.message))?;
    let guest = tools.load(&bytes)?;
    let (count, lines) =
        prepare(&job).map_err(|error| Fault::Host(format!("its files are not ready: {error}")))?;
    let mut instance =
        guest.instance(State::working(Access::for_finalizer(&job.run_dir, &job.inputs, &job.staging)));
    instance.state().compute = Some(Compute::new(None, BUFFER_LIMIT));
    instance.state().outcomes = Some(Outcomes { lines, partial: job.partial });
    let options = serde_json::Value::from(job.options).to_string();
    let limit = job.timeout.saturating_mul(u32::try_from(count + 1).unwrap_or(u32::MAX));
    tools.parent.within(limit, 0, || guest.finalize(&mut instance, &options))
}

/// Makes the staging folder, and counts and opens the outcomes.
fn prepare(job: &Finalization) -> io::Result<(usize, Lines<BufReader<File>>)> {
    fs::create_dir_all(&job.staging)?;
    let lines = || File::open(&job.outcomes).map(|file| BufReader::new(file).lines());
    Ok((lines()?.map_while(Result::ok).count(), lines()?))
}
