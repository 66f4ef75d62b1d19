//! What the `export_…!` macros expand to: adapters from the author's traits to the interfaces in `wit/`.
//!
//! It is public only for those macros. Each interface has bindings of its own, so a guest exports just what it has.
#![allow(missing_docs)]

use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use self::{
    plan::interface::PlannedItem,
    setup::interface::Instance,
    validator::interface::{Finding, Severity},
    workload::{
        interface::{CudaSource, Description},
        tallyho::workload::types::{Failure, Task},
    },
};
use crate::{
    Error, Finalizer, Findings, Outcome, Outcomes, Planned, Planner, Result, RuleReader, RunFindings,
    RunOutcomes, RunValidator, Validator, Workload, diagnostics::report_panics, json,
};

pub mod validator {
    wit_bindgen::generate!({ path: "wit/checks", world: "plain-validator", pub_export_macro: true });
    pub use exports::tallyho::checks::validator as interface;
}

pub mod parameters {
    wit_bindgen::generate!({
        path: "wit/checks",
        inline: "package tallyho:sdk; world with-parameters { export tallyho:checks/parameters@1.1.0; }",
        world: "tallyho:sdk/with-parameters",
        generate_all,
        pub_export_macro: true,
    });
    pub use exports::tallyho::checks::parameters as interface;
}

pub mod run_validator {
    wit_bindgen::generate!({
        path: "wit/checks",
        inline: "package tallyho:sdk; world with-run-validator { export tallyho:checks/run-validator@1.1.0; }",
        world: "tallyho:sdk/with-run-validator",
        generate_all,
        pub_export_macro: true,
    });
    pub use exports::tallyho::checks::run_validator as interface;
}

pub mod rule_reader {
    wit_bindgen::generate!({
        path: "wit/checks",
        inline: "package tallyho:sdk; world with-rule-reader { export tallyho:checks/rule-reader@1.1.0; }",
        world: "tallyho:sdk/with-rule-reader",
        generate_all,
        pub_export_macro: true,
    });
    pub use exports::tallyho::checks::rule_reader as interface;
}

pub mod workload {
    wit_bindgen::generate!({
        path: ["wit/checks", "wit/workload"],
        inline: "package tallyho:sdk; world with-workload { export tallyho:workload/workload@0.1.1; }",
        world: "tallyho:sdk/with-workload",
        generate_all,
        pub_export_macro: true,
    });
    pub use exports::tallyho::workload::workload as interface;
}

pub mod setup {
    wit_bindgen::generate!({
        path: ["wit/checks", "wit/workload"],
        inline: "package tallyho:sdk; world with-setup { export tallyho:workload/setup@0.1.1; }",
        world: "tallyho:sdk/with-setup",
        with: { "tallyho:workload/types@0.1.1": crate::export::workload::tallyho::workload::types },
        pub_export_macro: true,
    });
    pub use exports::tallyho::workload::setup as interface;
}

pub mod plan {
    wit_bindgen::generate!({
        path: ["wit/checks", "wit/workload"],
        inline: "package tallyho:sdk; world with-plan { export tallyho:workload/plan@0.1.1; }",
        world: "tallyho:sdk/with-plan",
        with: { "tallyho:workload/types@0.1.1": crate::export::workload::tallyho::workload::types },
        pub_export_macro: true,
    });
    pub use exports::tallyho::workload::plan as interface;
}

pub mod finalize {
    wit_bindgen::generate!({
        path: ["wit/checks", "wit/workload"],
        inline: "package tallyho:sdk; world with-finalize { export tallyho:workload/finalize@0.1.1; }",
        world: "tallyho:sdk/with-finalize",
        with: { "tallyho:workload/types@0.1.1": crate::export::workload::tallyho::workload::types },
        pub_export_macro: true,
    });
    pub use exports::tallyho::workload::finalize as interface;
}

/// Exports one interface. A native build, whose linker would reject the symbols, only checks the types.
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($interface:ident, $adapter:ty) => {
        const _: () = {
            type TallyhoGuest = $adapter;
            const fn implements<T: $crate::export::$interface::interface::Guest>() {}
            implements::<TallyhoGuest>();
            #[cfg(target_arch = "wasm32")]
    $crate::export::$interface::export!(TallyhoGuest with_types_in $crate::export::$interface);
        };
    };
}

pub struct OfValidator<T>(PhantomData<T>);
pub struct OfRunValidator<T>(PhantomData<T>);
pub struct OfWorkload<T>(PhantomData<T>);
pub struct OfPlanner<T>(PhantomData<T>);

impl<T: Validator> validator::interface::Guest for OfValidator<T> {
    fn record_schema() -> Option<String> {
        report_panics();
        json::record_schema::<T::Record>()
    }

    fn validate(outcome: String) -> Vec<Finding> {
        validate(&outcome, T::check)
    }
}

impl<T: RunValidator> validator::interface::Guest for OfRunValidator<T> {
    fn record_schema() -> Option<String> {
        report_panics();
        json::record_schema::<T::Record>()
    }

    fn validate(_: String) -> Vec<Finding> {
        Vec::new()
    }
}

impl<T: RunValidator> parameters::interface::Guest for OfRunValidator<T> {
    fn names() -> Option<Vec<String>> {
        T::PARAMS.map(owned)
    }
}

impl<T: RunValidator> run_validator::interface::Guest for OfRunValidator<T> {
    fn validate_run(context: String) {
        report_panics();
        let context = serde_json::from_str(&context).expect("the host gives JSON");
        T::check_run(RunOutcomes::from_host(context), &mut RunFindings::default());
    }
}

impl<T: RuleReader> rule_reader::interface::Guest for OfValidator<T> {
    fn read(text: String, is_file: bool) -> Result<rule_reader::interface::Rules, String> {
        report_panics();
        T::read(&text, is_file)
    }
}

impl<T: Workload> validator::interface::Guest for OfWorkload<T> {
    fn record_schema() -> Option<String> {
        report_panics();
        json::record_schema::<T::Record>()
    }

    fn validate(outcome: String) -> Vec<Finding> {
        validate(&outcome, T::check)
    }
}

impl<T: Validator> parameters::interface::Guest for OfValidator<T> {
    fn names() -> Option<Vec<String>> {
        T::PARAMS.map(owned)
    }
}

impl<T: Workload> parameters::interface::Guest for OfWorkload<T> {
    fn names() -> Option<Vec<String>> {
        T::PARAMS.map(owned)
    }
}

impl<T: Workload> workload::interface::Guest for OfWorkload<T> {
    fn describe() -> Description {
        describe::<T, T::Item>()
    }

    fn run(item: Task) -> Result<String, Failure> {
        Ok(run::<T>(&item)?)
    }
}

impl<T: Workload> setup::interface::Guest for OfWorkload<T> {
    fn instances() -> Vec<Instance> {
        let of = |file: &'static crate::CudaSource| {
            file.instances.iter().map(|&name| Instance { source: file.name.into(), name: name.into() })
        };
        T::CUDA_SOURCES.iter().flat_map(of).collect()
    }

    fn workers_per_gpu() -> u32 {
        T::WORKERS_PER_GPU
    }

    fn defines(options: String) -> Result<Vec<(String, String)>, Failure> {
        report_panics();
        let defines = T::cuda_defines(&parse("options", &options)?);
        Ok(defines.into_iter().map(|define| (define.name.into(), define.value)).collect())
    }

    fn check_options(options: String) -> Result<(), Failure> {
        report_panics();
        Ok(T::check_options(&parse("options", &options)?)?)
    }
}

impl<T: Planner> workload::interface::Guest for OfPlanner<T> {
    fn describe() -> Description {
        describe::<T, T::Entry>()
    }

    fn run(item: Task) -> Result<String, Failure> {
        Ok(run::<T>(&item)?)
    }
}

impl<T: Planner> plan::interface::Guest for OfPlanner<T> {
    fn plan(entry: Task) -> Result<Vec<PlannedItem>, Failure> {
        report_panics();
        let items = T::plan(&entry.id, parse("entry", &entry.fields)?, &parse("options", &entry.options)?)?;
        let write = |Planned { id, weight, item }| {
            Ok(PlannedItem { id, weight, fields: serde_json::to_string(&item)? })
        };
        Ok(items.into_iter().map(write).collect::<Result<_>>()?)
    }
}

impl<T: Finalizer> finalize::interface::Guest for OfWorkload<T> {
    fn finalize(options: String) -> Result<(), Failure> {
        report_panics();
        Ok(T::finalize(Outcomes::from_host(), &parse("options", &options)?)?)
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

fn validate<R: DeserializeOwned>(outcome: &str, check: fn(&Outcome<R>, &mut Findings)) -> Vec<Finding> {
    report_panics();
    let mut findings = Findings::default();
    if let Some(outcome) = findings.or_error("unreadable-record", Outcome::parse(outcome)) {
        check(&outcome, &mut findings);
    }
    let lower = |crate::Finding { severity, code, message }| match severity {
        crate::Severity::Error => Finding { severity: Severity::Error, code, message },
        crate::Severity::Warning => Finding { severity: Severity::Warning, code, message },
    };
    findings.0.into_iter().map(lower).collect()
}

fn describe<T: Workload, Entry: JsonSchema>() -> Description {
    report_panics();
    let source = |file: &crate::CudaSource| CudaSource { name: file.name.into(), text: file.text.into() };
    Description {
        name: T::NAME.into(),
        version: T::VERSION.into(),
        entry_schema: json::schema::<Entry>().to_string(),
        options_schema: json::options_schema::<T::Options>().to_string(),
        cuda_sources: T::CUDA_SOURCES.iter().map(source).collect(),
    }
}

fn run<T: Workload>(item: &Task) -> Result<String> {
    report_panics();
    json::record(&T::run(parse("item", &item.fields)?, &parse("options", &item.options)?)?)
}

fn parse<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::bad_input(format!("cannot read the {what}: {error}")))
}

impl From<Error> for Failure {
    fn from(Error { bad_input, message }: Error) -> Self {
        if bad_input { Self::BadInput(message) } else { Self::Other(message) }
    }
}
