//! Runs a validator of the whole run in a checker of its own.

use tallyho_core::model::{Code, Problem, RunVerdict};

use super::link::{Link, Lost, TRIES};
use crate::protocol::checker::{Judge, Request, RunAssignment, RunJudgement};

/// Whatever becomes of the validator, there is a judgement. Dropping the future kills the checker.
pub async fn judge_run(assignment: RunAssignment) -> RunJudgement {
    let (name, judge) = (assignment.validator.name.clone(), Judge::Validator(assignment.validator.clone()));
    let (request, mut link, mut tries) = (Request::JudgeRun(assignment.into()), Link::default(), 1);
    let result = loop {
        match link.ask::<Result<RunJudgement, Problem>>(&request).await {
            Ok(result) => break result,
            Err(Lost::Overran(overrun)) => break Err(overrun.problem(&judge)),
            Err(Lost::Died(_)) if tries < TRIES => tries += 1,
            Err(Lost::Died(cause)) => {
                break Err(judge.problem(Code::CheckerLost, &format!("did not finish: {cause}")));
            }
        }
    };
    link.close().await;
    let judgement = result.unwrap_or_else(|problem| {
        let problem = Problem { message: format!("on the whole run, {}", problem.message), ..problem };
        RunJudgement {
            verdict: RunVerdict { problems: vec![problem], ..RunVerdict::default() },
            ..RunJudgement::default()
        }
    });
    if !judgement.log.is_empty() {
        tracing::debug!("{name} on the whole run: {}", judgement.log);
    }
    judgement
}
