//! What is asked of a workload before a run: its description, its schemas and its plan.

use std::time::Duration;

use serde_json::Value;
use tallyho_core::model::{Checks, Code, Input, Item, ItemId, Object, Problem, text};
use tallyho_sandbox::{
    Access, Failure, Fault, Guest, PlannedItem, State, Task,
    schema::{Schema, Violation},
};

use super::{Parent, Tools, interfaces};
use crate::protocol::checker::{Configured, Description, Planned, Unplanned};

/// For planning one entry, and for checking the options.
const PLAN_TIME: Duration = Duration::from_secs(300);
/// The most bytes that the items of one entry may have, as JSON. They travel in one message.
const PLAN_LIMIT: usize = 48 << 20;

pub struct Workload {
    guest: Guest,
    entries: Schema,
    options: Schema,
}

impl Workload {
    /// The message of an error ends a sentence that begins with the workload's name.
    pub fn open(tools: &mut Tools, bytes: &[u8]) -> Result<(Self, Description), Problem> {
        Self::load(tools, bytes).map_err(|fault| {
            let code = if let Fault::Host(_) = fault { Code::CheckerLost } else { Code::ValidatorMalformed };
            Problem::error(code, fault.to_string())
        })
    }

    fn load(tools: &mut Tools, bytes: &[u8]) -> Result<(Self, Description), Fault> {
        let Checks { timeout, memory, .. } = Checks::default();
        let guest = tools.load(bytes)?;
        let mut instance = guest.instance(State::confined(Access::default(), memory));
        let said = tools.parent.within(timeout, 0, || guest.describe(&mut instance))?;
        let kernels = tools.parent.within(timeout, 0, || guest.cuda_sources(&mut instance, &said))?;
        let is_repeatable = !instance.state().has_used_wasi();
        let workers_per_gpu = tools.parent.within(timeout, 0, || guest.workers_per_gpu(&mut instance))?;
        for (what, text) in [("name", &said.name), ("version", &said.version)] {
            if text.is_empty() || text.len() > 100 || text.contains(|c: char| c.is_control() || c == '=') {
                let text = text::clip(text, 100);
                return Err(Fault::Unloadable(format!(
                    "its {what}, {text:?}, is not 1 to 100 plain characters"
                )));
            }
        }
        let schema = |what: &str, text: &str| {
            tools
                .schema(text.as_bytes())
                .map_err(|cause| Fault::Unloadable(format!("its {what} schema {cause}")))
        };
        let (entries, entry_schema) = schema("entry", &said.entry_schema)?;
        let (options, options_schema) = schema("options", &said.options_schema)?;
        let description = Description {
            name: said.name,
            version: said.version,
            entry_schema,
            options_schema,
            kernels,
            is_repeatable,
            workers_per_gpu,
            has_plan: guest.has_plan(),
            has_finalizer: guest.has_finalizer(),
            interfaces: interfaces(&guest),
        };
        Ok((Self { guest, entries, options }, description))
    }

    pub fn check_options(&self, parent: &Parent, options: Object) -> Vec<Violation> {
        parent.within(Checks::default().timeout, 0, || self.options.check(&options.into()))
    }

    pub fn configure(&self, parent: &Parent, options: Object, inputs: Option<Vec<Input>>) -> Configured {
        let options = Value::from(options).to_string();
        let instance = |inputs| self.guest.instance(State::working(Access::for_plan(inputs)));
        let configure = || {
            if let Some(inputs) = &inputs
                && let Err(failure) = self.guest.check_options(&mut instance(inputs), &options)?
            {
                return Ok(Err(failure));
            }
            self.guest.defines(&mut instance(&[]), &options)
        };
        match parent.within(PLAN_TIME, 0, configure) {
            Ok(answer) => answer.map_err(|failure| text::clip(&failure.message(), 4096).into_owned()),
            Err::<_, Fault>(fault) => Err(format!("the workload {fault}")),
        }
    }

    pub fn check_entry(&self, parent: &Parent, entry: Object) -> Vec<Violation> {
        parent.within(Checks::default().timeout, 0, || self.entries.check(&entry.into()))
    }

    pub fn plan(&self, parent: &Parent, entry: &Item, options: Object) -> Planned {
        let mut instance = self.guest.instance(State::working(Access::for_plan(&entry.inputs)));
        let (fields, options) =
            (Value::from(entry.fields.clone()).to_string(), Value::from(options).to_string());
        let task = Task { id: entry.id.to_string(), fields, options };
        let clip = |message: String| text::clip(&message, 4096).into_owned();
        let items = match parent.within(PLAN_TIME, 0, || self.guest.plan(&mut instance, &task)) {
            Ok(Ok(planned)) => adopt_all(entry, planned),
            Ok(Err(Failure::Other(message))) => return Err(Unplanned::Refused(clip(message))),
            Ok(Err(Failure::BadInput(message))) => Err(message),
            Err(fault) => Err(format!("the workload's plan {fault}")),
        };
        items.map_err(|message| Unplanned::Failed(clip(message)))
    }
}

fn adopt_all(entry: &Item, planned: Vec<PlannedItem>) -> Result<Vec<Item>, String> {
    let items = planned.into_iter().map(|planned| adopt(entry, planned)).collect::<Result<Vec<_>, _>>()?;
    if items.is_empty() {
        return Err("the workload's plan gave no items".into());
    }
    if serde_json::to_vec(&items).is_ok_and(|json| json.len() > PLAN_LIMIT) {
        return Err(format!(
            "the {} items of the workload's plan are over 48 MiB; split the entry",
            items.len()
        ));
    }
    Ok(items)
}

/// Makes an item of what a plan said. It gets no input that its entry lacks, so a plan cannot widen its access.
fn adopt(entry: &Item, planned: PlannedItem) -> Result<Item, String> {
    let id = ItemId::new(planned.id).ok_or("the workload's plan gave an item an empty id")?;
    let bad = |what: String| format!("the workload's plan gave the item {:?} {what}", id.as_str());
    let fields: Object = serde_json::from_str(&planned.fields)
        .map_err(|error| bad(format!("fields that are not a JSON object: {error}")))?;
    let mut inputs = Vec::new();
    for (name, value) in &fields {
        find_inputs(name, value, &entry.inputs, &mut inputs);
    }
    let bytes =
        || inputs.iter().filter_map(|input| input.path.metadata().ok()).map(|file| file.len() as f64).sum();
    let weight: f64 = planned.weight.unwrap_or_else(bytes);
    if !(weight.is_finite() && weight >= 0.0) {
        return Err(bad(format!("the weight {weight}")));
    }
    Ok(Item { id, weight: weight.abs(), fields, needs: Object::new(), inputs, fault: None })
}

fn find_inputs(field: &str, value: &Value, declared: &[Input], found: &mut Vec<Input>) {
    match value {
        Value::String(text) if declared.iter().any(|input| input.path.as_os_str() == text.as_str()) => {
            found.push(Input { field: field.to_owned(), path: text.into() });
        }
        Value::Array(values) => {
            for (at, value) in values.iter().enumerate() {
                find_inputs(&format!("{field}.{at}"), value, declared, found);
            }
        }
        Value::Object(values) => {
            for (name, value) in values {
                find_inputs(&format!("{field}.{name}"), value, declared, found);
            }
        }
        _ => {}
    }
}
