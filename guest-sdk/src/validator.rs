//! The trait and the macro of a validator.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Findings, Outcome};

/// Judges outcomes. Each is given to a fresh instance, so nothing carries over from one to the next.
///
/// A native test calls [`check`](Self::check) as the host would:
///
/// ```
/// use tallyho_sdk::{Findings, Outcome, Validator, Value};
///
/// struct HasTable;
///
/// impl Validator for HasTable {
///     const PARAMS: Option<&[&str]> = Some(&["rows"]);
///     type Record = Value;
///
///     fn check(outcome: &Outcome<Value>, findings: &mut Findings) {
///         if outcome.record().is_none() {
///             return; // The item failed, which the run reports already.
///         }
///         let table = findings.or_error("no-table", outcome.output("table.csv").read_to_string());
///         if table.is_some_and(|table| table.lines().count() < outcome.param("rows").unwrap_or(2)) {
///             findings.error("short-table", "table.csv has too few rows");
///         }
///     }
/// }
///
/// let mut findings = Findings::default();
/// HasTable::check(&Outcome::success(Value::Null).with_output("table.csv", "x,y\n"), &mut findings);
/// assert_eq!(findings.codes(), ["short-table"]);
/// ```
pub trait Validator {
    /// The keys that it gives to [`Outcome::param`]. If all validators of a run name theirs, `--validator-set`
    /// refuses any other, so that a misspelt threshold cannot pass unnoticed.
    const PARAMS: Option<&'static [&'static str]> = None;

    /// The fields of the record that it reads. The record of every succeeded item must fit this type.
    ///
    /// [`Value`](crate::Value) takes any record. NaN arrives as null, so a number that may not be finite is an
    /// `Option<f64>`.
    type Record: DeserializeOwned + JsonSchema;

    /// Reports what is wrong with one outcome. It is called for failed items too.
    fn check(outcome: &Outcome<Self::Record>, findings: &mut Findings);
}

/// Makes a [`Validator`] the one that this crate exports. See the [crate's example](crate).
///
/// If it is a [`RunValidator`](crate::RunValidator) too, add `run`, and name the keys of both in this trait's `PARAMS`.
#[macro_export]
macro_rules! export_validator {
    ($validator:ty $(,)?) => {
        $crate::__export!(validator, $crate::export::OfValidator<$validator>);
        $crate::__export!(parameters, $crate::export::OfValidator<$validator>);
    };
    ($validator:ty, run $(,)?) => {
        $crate::export_validator!($validator);
        $crate::__export!(run_validator, $crate::export::OfRunValidator<$validator>);
    };
}
