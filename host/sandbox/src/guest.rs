//! A linked component, and the calls that can be made on an instance of it.

use tallyho_compute::driver::nvrtc::Source;
use wasmtime::{
    Store,
    component::{self, Component, InstancePre, Linker},
};

use crate::{
    Compute, Description, Failure, Fault, Finding, PlannedItem, Rules, State, Task,
    bindings::{finalize, parameters, plan, rule_reader, run_validator, setup, validator, workload},
    format,
};

pub struct Guest {
    linked: InstancePre<State>,
    validator: validator::GuestIndices,
    parameters: Option<parameters::GuestIndices>,
    run_validator: Option<run_validator::GuestIndices>,
    rule_reader: Option<rule_reader::GuestIndices>,
    workload: Option<workload::GuestIndices>,
    setup: Option<setup::GuestIndices>,
    plan: Option<plan::GuestIndices>,
    finalize: Option<finalize::GuestIndices>,
    /// The full names of interfaces, such as `tallyho:checks/files@1.1.0`.
    pub imports: Vec<String>,
    pub exports: Vec<String>,
}

impl Guest {
    pub(super) fn link(linker: &Linker<State>, component: &Component) -> Result<Self, Fault> {
        let (engine, kind) = (linker.engine(), component.component_type());
        let imports: Vec<_> = kind.imports(engine).map(|(name, _)| name.to_owned()).collect();
        let exports: Vec<_> = kind.exports(engine).map(|(name, _)| name.to_owned()).collect();
        format::check_interfaces(&imports, &exports)?;
        if component.get_export_index(None, format::VALIDATOR).is_none() {
            return Err(format::missing_export(format::VALIDATOR, &exports));
        }
        let linked = linker.instantiate_pre(component).map_err(|error| format::mismatch(&error))?;
        Ok(Self {
            validator: validator::GuestIndices::new(&linked).map_err(|error| format::mismatch(&error))?,
            parameters: parameters::GuestIndices::new(&linked).ok(),
            run_validator: run_validator::GuestIndices::new(&linked).ok(),
            rule_reader: rule_reader::GuestIndices::new(&linked).ok(),
            workload: workload::GuestIndices::new(&linked).ok(),
            setup: setup::GuestIndices::new(&linked).ok(),
            plan: plan::GuestIndices::new(&linked).ok(),
            finalize: finalize::GuestIndices::new(&linked).ok(),
            linked,
            imports,
            exports,
        })
    }

    pub fn is_workload(&self) -> bool {
        self.workload.is_some()
    }

    pub fn has_plan(&self) -> bool {
        self.plan.is_some()
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalize.is_some()
    }

    /// A fresh instance. None of its code runs before the first call.
    pub fn instance(&self, state: State) -> Instance {
        let transfer_limit = state.transfer_limit;
        let mut store = Store::new(self.linked.engine(), state);
        store.limiter(|state| &mut state.budget);
        store.set_hostcall_fuel(transfer_limit);
        Instance { store, started: None }
    }

    pub fn record_schema(&self, instance: &mut Instance) -> Result<Option<String>, Fault> {
        let exports = self.exports(instance, |store, started| self.validator.load(store, started))?;
        instance.call(|store| exports.call_record_schema(store))
    }

    /// The keys of `--validator-set` that it reads, if it says.
    pub fn parameters(&self, instance: &mut Instance) -> Result<Option<Vec<String>>, Fault> {
        let Some(parameters) = &self.parameters else { return Ok(None) };
        let exports = self.exports(instance, |store, started| parameters.load(store, started))?;
        instance.call(|store| exports.call_names(store))
    }

    pub fn validate(&self, instance: &mut Instance, outcome: &str) -> Result<Vec<Finding>, Fault> {
        let exports = self.exports(instance, |store, started| self.validator.load(store, started))?;
        instance.call(|store| exports.call_validate(store, outcome))
    }

    /// It does nothing for a guest that judges only single outcomes.
    pub fn validate_run(&self, instance: &mut Instance, context: &str) -> Result<(), Fault> {
        if !self.exports.iter().any(|name| name.starts_with("tallyho:checks/run-validator@")) {
            return Ok(());
        }
        let validator = self.required(&self.run_validator, "run-validator")?;
        let exports = self.exports(instance, |store, started| validator.load(store, started))?;
        instance.call(|store| exports.call_validate_run(store, context))
    }

    pub fn read_rules(
        &self,
        instance: &mut Instance,
        text: &str,
        is_file: bool,
    ) -> Result<Result<Rules, String>, Fault> {
        let reader = self.required(&self.rule_reader, "rule-reader")?;
        let exports = self.exports(instance, |store, started| reader.load(store, started))?;
        instance.call(|store| exports.call_read(store, text, is_file))
    }

    pub fn describe(&self, instance: &mut Instance) -> Result<Description, Fault> {
        let workload = self.required(&self.workload, format::WORKLOAD)?;
        let exports = self.exports(instance, |store, started| workload.load(store, started))?;
        instance.call(|store| exports.call_describe(store))
    }

    /// The CUDA sources of its `description`, with their instances.
    pub fn cuda_sources(
        &self,
        instance: &mut Instance,
        description: &Description,
    ) -> Result<Vec<Source>, Fault> {
        let instances = self.ask_setup(instance, Vec::new(), |setup, store| setup.call_instances(store))?;
        let source = |workload::CudaSource { name, text }: &workload::CudaSource| Source {
            name: name.clone(),
            text: text.clone(),
            instances: instances.iter().filter(|it| it.source == *name).map(|it| it.name.clone()).collect(),
        };
        Ok(description.cuda_sources.iter().map(source).collect())
    }

    pub fn workers_per_gpu(&self, instance: &mut Instance) -> Result<u32, Fault> {
        self.ask_setup(instance, 1, |setup, store| setup.call_workers_per_gpu(store))
    }

    pub fn defines(&self, instance: &mut Instance, options: &str) -> Answer<Vec<(String, String)>> {
        self.ask_setup(instance, Ok(Vec::new()), |setup, store| setup.call_defines(store, options))
    }

    pub fn check_options(&self, instance: &mut Instance, options: &str) -> Answer<()> {
        self.ask_setup(instance, Ok(()), |setup, store| setup.call_check_options(store, options))
    }

    /// A workload without that interface gives the `usual` answer.
    fn ask_setup<T>(
        &self,
        instance: &mut Instance,
        usual: T,
        ask: impl FnOnce(setup::Guest, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let Some(setup) = &self.setup else { return Ok(usual) };
        let exports = self.exports(instance, |store, started| setup.load(store, started))?;
        instance.call(|store| ask(exports, store))
    }

    pub fn run(&self, instance: &mut Instance, item: &Task) -> Answer<String> {
        let workload = self.required(&self.workload, format::WORKLOAD)?;
        let exports = self.exports(instance, |store, started| workload.load(store, started))?;
        instance.call(|store| exports.call_run(store, item))
    }

    pub fn plan(&self, instance: &mut Instance, entry: &Task) -> Answer<Vec<PlannedItem>> {
        let plan = self.required(&self.plan, "plan")?;
        let exports = self.exports(instance, |store, started| plan.load(store, started))?;
        instance.call(|store| exports.call_plan(store, entry))
    }

    pub fn finalize(&self, instance: &mut Instance, options: &str) -> Answer<()> {
        let finalize = self.required(&self.finalize, "finalize")?;
        let exports = self.exports(instance, |store, started| finalize.load(store, started))?;
        instance.call(|store| exports.call_finalize(store, options))
    }

    fn required<'a, T>(&self, interface: &'a Option<T>, name: &str) -> Result<&'a T, Fault> {
        interface.as_ref().ok_or_else(|| format::missing_export(name, &self.exports))
    }

    /// Starts the instance if that is still to do, and checks the types of one of its interfaces.
    fn exports<T>(
        &self,
        Instance { store, started }: &mut Instance,
        load: impl FnOnce(&mut Store<State>, &component::Instance) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let started =
            match started {
                Some(started) => started,
                None => {
                    let instance = self.linked.instantiate(&mut *store);
                    started.insert(instance.map_err(|error| {
                        Fault::of(&error, store.data().circumstances(), Fault::Unloadable)
                    })?)
                }
            };
        load(store, started).map_err(|error| format::mismatch(&error))
    }
}

/// What a workload answered, if it did.
pub type Answer<T> = Result<Result<T, Failure>, Fault>;

/// One guest's memory and its state in the host. After a [`Fault`] it must not be called again.
pub struct Instance {
    store: Store<State>,
    started: Option<component::Instance>,
}

impl Instance {
    pub fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub fn compute(&self) -> Option<&Compute> {
        self.store.data().compute.as_ref()
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>) -> Result<T, Fault> {
        let invalid = |cause| Fault::Reply(format!("not valid: {cause}"));
        call(&mut self.store).map_err(|error| Fault::of(&error, self.store.data().circumstances(), invalid))
    }
}
