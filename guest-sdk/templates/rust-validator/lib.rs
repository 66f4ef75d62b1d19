use tallyho_sdk::{Findings, Outcome, Validator};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Fit {
    chi2: Option<f64>, // None if it is missing, null or NaN; a plain f64 would make the audit require it
}

struct Checks;

impl Validator for Checks {
    const PARAMS: Option<&[&str]> = Some(&["max_chi2"]); // So that a misspelt key is refused.
    type Record = Fit;

    fn check(outcome: &Outcome<Fit>, findings: &mut Findings) {
        let Some(fit) = outcome.record() else { return }; // The item failed.
        let limit = outcome.param("max_chi2").unwrap_or(2.0); // --validator-set max_chi2=3
        if let Some(chi2) = fit.chi2.filter(|&chi2| chi2 > limit) {
            findings.error("poor-fit", format!("chi2 is {chi2:.2}, over the limit of {limit}"));
        }
    }
}

tallyho_sdk::export_validator!(Checks);
