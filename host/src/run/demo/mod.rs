//! `demo`: a real run that needs no files.

mod fields;
mod sky;

use std::path::PathBuf;

use fields::write_star_fields;
use tallyho_core::{
    model::{Refusal, Settings},
    rundir::RunDir,
};

use super::{CheckChanges, Done, Work, runner::TermRunner, start::NewRun};
use crate::intake::{self, Options, Request, manifest::Source};

pub fn demo(out: Option<PathBuf>, work: &Work) -> anyhow::Result<Done> {
    if work.dry_run {
        return Err(Refusal::new("--dry-run has nothing to check: the demo makes its own inputs").into());
    }
    let numbered = (2..).map(|number| PathBuf::from(format!("runs/demo-{number}")));
    let free = || [PathBuf::from("runs/demo")].into_iter().chain(numbered).find(|path| !path.exists());
    let dir = RunDir::at(&out.or_else(free).unwrap_or_default())?;
    let (inputs, shown) = (dir.join(RunDir::DEMO_INPUTS), dir.given().join(RunDir::DEMO_INPUTS));
    let place = dir.reserve()?;
    let demo = write_star_fields(&inputs)?;
    tracing::info!(
        "made {} pairs of star fields with {} transients in {}",
        demo.pairs,
        demo.transients,
        shown.display()
    );
    let options = Options::from_pairs(&["preview=true"]);
    let intake = intake::for_workload("subtract", &Request::new(Source::File(demo.manifest)), &options)?;
    let new = NewRun::plan(intake, Settings::default(), work, &CheckChanges::default())?;
    let runner = TermRunner::set(&new.intake.job, &new.plan.settings, true)?;
    new.conduct(place, runner)
}
