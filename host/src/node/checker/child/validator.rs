//! One validator: loads it, and turns what it says of an outcome, or how it fails, into problems.

use std::time::Duration;

use tallyho_core::model::{Code, Problem, text};
use tallyho_sandbox::{Access, Fault, Finding, Guest, Severity, State, schema::Schema};

use super::{Tools, interfaces};
use crate::protocol::checker::{Judge, Vetted};

/// The most findings that are kept of one validator on one outcome.
const FINDING_LIMIT: usize = 100;
/// The first instance costs more than the others, and a timeout here would cost every outcome its verdict.
const LEAST_TIME_TO_LOAD: Duration = Duration::from_secs(2);

pub struct Validator {
    pub guest: Guest,
    pub schema: Option<Schema>,
}

impl Validator {
    pub fn load(
        tools: &mut Tools,
        bytes: &[u8],
        timeout: Duration,
        memory: u64,
    ) -> Result<(Self, Vetted), Fault> {
        let guest = tools.load(bytes)?;
        let mut instance = guest.instance(State::confined(Access::default(), memory));
        let (text, params) = tools.parent.within(timeout.max(LEAST_TIME_TO_LOAD), 0, || {
            Ok::<_, Fault>((guest.record_schema(&mut instance)?, guest.parameters(&mut instance)?))
        })?;
        let parsed = text.map(|text| tools.schema(text.as_bytes())).transpose();
        let (schema, record_schema) =
            parsed.map_err(|cause| Fault::Unloadable(format!("its record schema {cause}")))?.unzip();
        let vetted = Vetted {
            record_schema,
            params,
            is_workload: guest.is_workload(),
            interfaces: interfaces(&guest),
        };
        Ok((Self { guest, schema }, vetted))
    }
}

pub fn blame(judge: &Judge, fault: &Fault) -> Problem {
    let (code, advice) = match fault {
        Fault::Unloadable(_) | Fault::Reply(_) => (Code::ValidatorMalformed, ""),
        Fault::Trap(_) | Fault::Stopped(_) => (Code::ValidatorTrap, ""),
        Fault::Memory { .. } => (Code::ValidatorMemory, "; raise it with --validator-memory"),
        Fault::Host(_) => (Code::CheckerLost, ""),
    };
    judge.problem(code, &format!("{fault}{advice}"))
}

/// Errors are kept before warnings, so that dropping findings never turns a failure into a pass.
pub fn problems(validator: &str, mut findings: Vec<Finding>) -> Vec<Problem> {
    if findings.len() > FINDING_LIMIT {
        findings.sort_by_key(|finding| finding.severity != Severity::Error);
        let dropped = findings.split_off(FINDING_LIMIT - 1);
        findings.push(Finding {
            severity: dropped[0].severity,
            code: "more-findings".into(),
            message: format!("{} more findings are not kept", dropped.len()),
        });
    }
    findings.into_iter().map(|finding| problem(validator, finding)).collect()
}

pub fn problem(validator: &str, Finding { severity, code, message }: Finding) -> Problem {
    let problem = match severity {
        Severity::Error => Problem::error(Code::ValidatorFinding, message),
        Severity::Warning => Problem::warning(Code::ValidatorFinding, message),
    };
    Problem { finding: Some(text::clip(&code, 100).into_owned()), ..problem.by(validator) }
}
