//! Reaches the verdict on one outcome: its files first, then each schema and validator in turn.

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;
use tallyho_core::{
    model::{Case, Code, Component, Object, Outcome, Problem, Status, text},
    rundir,
};
use tallyho_sandbox::{Access, Guest, State, schema::Schema};

use super::{
    Parent, Tools,
    files::Files,
    validator::{self, Validator},
};
use crate::protocol::checker::{Assignment, Judge, PoolSetup, Verdict};

/// How many of a record's violations of one schema are named.
const VIOLATIONS_SHOWN: usize = 5;

pub struct ValidatorSet {
    setup: PoolSetup,
    judges: Vec<LoadedJudge>,
    files: Files,
}

/// A judge, with what has been loaded of it.
struct LoadedJudge {
    judge: Judge,
    schema: Option<Schema>,
    guest: Option<Guest>,
    params: Object,
}

/// What a validator is given.
#[derive(Serialize)]
struct ValidatorInput<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    options: &'a Object,
    params: &'a Object,
}

impl ValidatorSet {
    pub fn new(setup: PoolSetup) -> Self {
        let judges = setup
            .judges()
            .into_iter()
            .map(|judge| LoadedJudge { judge, schema: None, guest: None, params: Object::new() })
            .collect();
        Self { files: Files::new(&setup.run_dir, setup.patience), setup, judges }
    }

    pub fn load(&mut self, tools: &mut Tools, at: usize) -> Result<(), Problem> {
        let Some(LoadedJudge { judge, schema, guest, params }) = self.judges.get_mut(at) else {
            return Ok(());
        };
        let malformed = |predicate: String| judge.problem(Code::ValidatorMalformed, &predicate);
        let (Judge::Schema(sha256) | Judge::Validator(Component { sha256, .. })) = *judge;
        let bytes = rundir::read_component(&self.setup.run_dir, sha256)
            .map_err(|refusal| malformed(format!("cannot be loaded: {refusal}")))?;
        if let Judge::Schema(_) = judge {
            *schema = Some(tools.schema(&bytes).map_err(malformed)?.0);
            return Ok(());
        }
        if let Judge::Validator(Component { name, .. }) = judge {
            *params = self.setup.checks.params_for(name);
        }
        let loaded = Validator::load(tools, &bytes, self.setup.checks.timeout, self.setup.checks.memory);
        let (validator, _) = loaded.map_err(|fault| validator::blame(judge, &fault))?;
        (*schema, *guest) = (validator.schema, Some(validator.guest));
        Ok(())
    }

    pub fn judge(
        &mut self,
        parent: &Parent,
        Assignment { case, excused }: &Assignment,
    ) -> anyhow::Result<Verdict> {
        self.files.wait_for(&case.outcome.artifacts);
        let Self { setup, judges, files } = self;
        let mut verdict = Verdict::default();
        if let Some(recheck) = case.recheck {
            verdict.problems = files.compare(case, recheck);
        }
        let inputs_gone = verdict.problems.iter().any(|problem| problem.code == Code::InputUnavailable);
        let has_schema =
            case.outcome.status == Status::Succeeded && judges.iter().any(|loaded| loaded.schema.is_some());
        let record = has_schema.then(|| Value::Object(case.outcome.record.to_object()));
        for (at, loaded) in judges.iter().enumerate() {
            if let Some((_, problem)) = excused.iter().find(|(judge, _)| *judge == at) {
                verdict.problems.push(problem.clone());
                continue;
            }
            parent.within(setup.checks.timeout, at, || {
                verdict
                    .problems
                    .extend(record.as_ref().and_then(|record| loaded.check_record(record, &case.non_finite)));
                let Judge::Validator(Component { name, .. }) = &loaded.judge else { return anyhow::Ok(()) };
                let guest = loaded.guest.as_ref().context("a validator was not loaded")?;
                let access = Access::for_validator(&case.inputs, &setup.run_dir, &case.outcome);
                let mut instance = guest.instance(State::confined(access, setup.checks.memory));
                let input = ValidatorInput {
                    outcome: &case.outcome,
                    options: &setup.options,
                    params: &loaded.params,
                };
                let answer = guest.validate(&mut instance, &serde_json::to_string(&input)?);
                verdict.problems.extend(match answer {
                    _ if inputs_gone && instance.state().access.missed_input() => not_repeated(name, case),
                    Ok(findings) => validator::problems(name, findings),
                    Err(fault) => vec![validator::blame(&loaded.judge, &fault)],
                });
                let log = Some(instance.state().console.tail()).filter(|log| !log.is_empty());
                verdict.logs.extend(log.map(|log| (name.clone(), log)));
                Ok(())
            })?;
        }
        Ok(verdict)
    }
}

impl LoadedJudge {
    fn check_record(&self, record: &Value, non_finite: &[String]) -> Option<Problem> {
        let violations =
            Some(self.schema.as_ref()?.check_record(record, non_finite)).filter(|found| !found.is_empty())?;
        let mut faults: Vec<_> = (violations.iter().take(VIOLATIONS_SHOWN))
            .map(|found| match found.pointer.as_str() {
                "" => format!("at its root, {}", found.message),
                pointer => format!("at {pointer}, {}", found.message),
            })
            .collect();
        if violations.len() > VIOLATIONS_SHOWN {
            faults.push("and more".into());
        }
        let broken = |schema: &str| {
            Problem::error(Code::RecordSchema, format!("the record breaks {schema}: {}", faults.join("; ")))
        };
        Some(match &self.judge {
            Judge::Schema(_) => broken("the --record-schema"),
            Judge::Validator(Component { name, .. }) => broken(&format!("the schema of {name:?}")).by(name),
        })
    }
}

/// What stands for the opinion of a validator that asked for an input which is no longer there.
fn not_repeated(name: &str, case: &Case) -> Vec<Problem> {
    let subject = format!("the validator {:?} needs an input that cannot be read", text::clip(name, 200));
    let Some(earlier) = case.earlier.as_ref().filter(|earlier| earlier.validators.iter().any(|v| v == name))
    else {
        let message = format!("{subject}, and has never judged this outcome; audit where the inputs are");
        return vec![Problem::error(Code::InputUnavailable, message).by(name)];
    };
    // The schema needs no input, so it has just been applied again. An earlier mark is replaced by the new one.
    let stands = |problem: &&Problem| {
        let renewed = problem.code == Code::RecordSchema
            || (problem.code == Code::InputUnavailable && !problem.is_error());
        problem.validator.as_deref() == Some(name) && !renewed
    };
    let mark = Problem::warning(
        Code::InputUnavailable,
        format!("{subject}, so its earlier verdict stands, not repeated"),
    );
    earlier.problems.iter().filter(stands).cloned().chain([mark.by(name)]).collect()
}
