//! The validator behind `--rule` and `--rules`.
//!
//! Rules are read once, before any work, and the host keeps what comes of that. A rule for each item is applied as
//! its outcome arrives, and all others to the run as a whole.

mod expression;
mod reading;
mod rule;
mod statistics;
mod whole;

use expression::Expression;
use rule::{Each, Whole};
use tallyho_sdk::{
    Findings, Outcome, RuleReader, RunFindings, RunOutcomes, RunValidator, Validator, Value,
    export::rule_reader::interface::Rules as Prepared,
};

struct Rules;

impl RuleReader for Rules {
    fn read(text: &str, is_file: bool) -> Result<Prepared, String> {
        let (each, whole) =
            if is_file { reading::file(text)? } else { (vec![reading::line(text)?], Vec::new()) };
        Ok(Prepared {
            codes: each.iter().map(|each| each.code.clone()).collect(),
            each: tallyho_sdk::json!(each).to_string(),
            whole: (!whole.is_empty()).then(|| tallyho_sdk::json!(whole).to_string()),
        })
    }
}

impl Validator for Rules {
    const PARAMS: Option<&[&str]> = Some(&[]);
    type Record = Value;

    fn check(outcome: &Outcome<Value>, findings: &mut Findings) {
        // A failed item is reported as it is.
        if outcome.record().is_none() {
            return;
        }
        for Each { code, rule } in outcome.param::<Vec<Vec<Each>>>("rules").into_iter().flatten().flatten() {
            findings.or_error(&code, Expression::stored(&rule).holds(outcome));
        }
    }
}

impl RunValidator for Rules {
    type Record = Value;

    fn check_run(outcomes: RunOutcomes<Value>, findings: &mut RunFindings) {
        let rules = outcomes.param::<Vec<Vec<Whole>>>("rules").into_iter().flatten().flatten();
        whole::check(rules.collect(), outcomes, findings);
    }
}

tallyho_sdk::export_validator!(Rules, run);
tallyho_sdk::__export!(rule_reader, tallyho_sdk::export::OfValidator<Rules>);
