//! Runs a workload's finalizer in a checker of its own.

use std::{fs, path::Path, time::Duration};

use tallyho_core::model::{Code, Object, Problem, Workload};

use super::link::{Link, Lost, TRIES};
use crate::protocol::checker::{Finalization, Request};

/// Lets the finalizer read `outcomes`, a file of JSON Lines, and write into the empty folder `staging`.
///
/// It has `timeout` for each outcome, and once more. With no problems, `staging` holds the whole result.
/// Dropping the future kills the checker.
pub async fn finalize(
    run_dir: &Path,
    workload: &Workload,
    options: &Object,
    outcomes: &Path,
    partial: bool,
    staging: &Path,
    timeout: Duration,
) -> Vec<Problem> {
    let request = Request::Finalize(Finalization {
        run_dir: run_dir.to_owned(),
        workload: workload.component.clone(),
        options: options.clone(),
        inputs: workload.inputs.clone(),
        outcomes: outcomes.to_owned(),
        staging: staging.to_owned(),
        partial,
        timeout,
    });
    let (mut link, mut tries) = (Link::default(), 1);
    let result = loop {
        match link.ask::<Result<(), Problem>>(&request).await {
            Ok(result) => break result,
            Err(Lost::Overran(overrun)) => {
                let advice = "it has --validator-timeout for each outcome, so raise that";
                break Err(Problem::error(
                    Code::FinalizerTrap,
                    format!("the finalizer {}; {advice}", overrun.describe()),
                ));
            }
            // What the lost checker had written must not be appended to.
            Err(Lost::Died(_)) if tries < TRIES && fs::remove_dir_all(staging).is_ok() => tries += 1,
            Err(Lost::Died(cause)) => {
                break Err(Problem::error(
                    Code::CheckerLost,
                    format!("the finalizer did not finish: {cause}"),
                ));
            }
        }
    };
    link.close().await;
    result.err().into_iter().collect()
}
