//! What wasmtime generates from `wit/`, but for arrays and compute, which generate their own.

wasmtime::component::bindgen!({
    path: ["../../wit/checks", "../../wit/workload"],
    inline: "
        package tallyho:host;
        world glue {
            import tallyho:checks/diagnostics@1.1.0;
            import tallyho:checks/files@1.1.0;
            import tallyho:checks/whole-run@1.1.0;
            import tallyho:workload/outcomes@0.1.1;
            import tallyho:workload/outputs@0.1.1;
            import tallyho:workload/phases@0.1.1;
            import tallyho:workload/preparation@0.1.1;
            export tallyho:checks/validator@1.1.0;
            export tallyho:checks/parameters@1.1.0;
            export tallyho:checks/run-validator@1.1.0;
            export tallyho:checks/rule-reader@1.1.0;
            export tallyho:workload/workload@0.1.1;
            export tallyho:workload/setup@0.1.1;
            export tallyho:workload/plan@0.1.1;
            export tallyho:workload/finalize@0.1.1;
        }
    ",
    world: "tallyho:host/glue",
    imports: { default: trappable },
});

pub use self::tallyho::{
    checks::{
        diagnostics,
        files::{self, Source},
        whole_run,
    },
    workload::{
        outcomes, outputs, phases, preparation,
        types::{self, Failure, Task},
    },
};
pub use exports::tallyho::{
    checks::{
        parameters,
        rule_reader::{self, Rules},
        run_validator,
        validator::{self, Finding, Severity},
    },
    workload::{
        finalize,
        plan::{self, PlannedItem},
        setup,
        workload::{self, Description},
    },
};

impl Failure {
    pub fn message(self) -> String {
        let (Self::BadInput(message) | Self::Other(message)) = self;
        message
    }
}
