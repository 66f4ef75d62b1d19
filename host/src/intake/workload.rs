//! Items for a workload, checked by its schemas and split by its plan.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tallyho_compute::driver::nvrtc::Sources;
use tallyho_core::{
    ledger::Run,
    model::{Component, Digest, Input, Item, Job, Object, Workload},
    rundir,
};
use tallyho_sandbox::schema::{Violation, fill_defaults};

use super::{
    Intake, Options, Request, Shape,
    collector::{Draft, Notes, Target, collect},
    component::{Pinned, read_component},
    faults::Faults,
    typing,
};
use crate::{
    intake::{
        bundled,
        manifest::{Fault, Fields, Source, Upstream, VALUE_FIELD},
    },
    node::checker::Inspector,
    protocol::checker::{Description, Unplanned},
};

pub fn for_workload(name_or_path: &str, request: &Request, options: &Options) -> anyhow::Result<Intake> {
    let mut opened = Opened::new(Pinned::parse(name_or_path).name, read_component(name_or_path)?)?;
    let mut faults = Faults::new(request.every_fault);
    let chosen = opened.choose(options, request.is_deferred, &mut faults)?;
    opened.read(request, None, chosen, faults)
}

pub(super) fn again(run: &Run, workload: &Workload, request: &Request) -> anyhow::Result<Intake> {
    let chosen =
        Chosen { options: run.spec.options.clone(), inputs: workload.inputs.clone(), defines: Vec::new() };
    Opened::stored(run, workload)?.read(request, Some(run), chosen, Faults::new(request.every_fault))
}

/// The `options` as the run's workload takes them.
pub fn options_for(run: &Run, workload: &Workload, options: &Options) -> anyhow::Result<Object> {
    Ok(Opened::stored(run, workload)?.choose_or_refuse(options)?.options)
}

/// What the compiler is given for a workload with these `options`.
pub fn kernels_for(name: &str, bytes: Vec<u8>, options: &Options) -> anyhow::Result<Sources> {
    let mut opened = Opened::new(name, bytes)?;
    Ok(Sources { defines: opened.choose_or_refuse(options)?.defines, files: opened.description.kernels })
}

/// Options, with what follows from them.
struct Chosen {
    options: Object,
    inputs: Vec<Input>,
    defines: Vec<(String, String)>,
}

/// A workload that a checker process has loaded.
struct Opened<'a> {
    name_or_path: &'a str,
    bytes: Vec<u8>,
    description: Description,
    inspector: Inspector,
}

impl<'a> Opened<'a> {
    fn new(name_or_path: &'a str, bytes: Vec<u8>) -> anyhow::Result<Self> {
        let mut inspector = Inspector::new()?;
        let description = inspector.open_workload(name_or_path, &bytes)?;
        Ok(Self { name_or_path, bytes, description, inspector })
    }

    fn stored(run: &Run, Workload { component, .. }: &'a Workload) -> anyhow::Result<Self> {
        Self::new(&component.name, rundir::read_component(run.dir.root(), component.sha256)?)
    }

    /// If the run `is_deferred`, the files among the options may be yet to be made.
    fn choose(
        &mut self,
        options: &Options,
        is_deferred: bool,
        faults: &mut Faults,
    ) -> anyhow::Result<Chosen> {
        let shape = Shape::of(&self.description.options_schema);
        let mut options = options.typed(&shape, self.name_or_path, faults)?;
        // Before the defaults, as a workload must not be able to name a file.
        let (inputs, missing) = options.resolve(&shape, faults);
        let is_whole = missing.is_empty();
        for (place, fault) in missing.into_iter().filter(|_| !is_deferred) {
            faults.add_first(&place, fault);
        }
        fill_defaults(&self.description.options_schema, &mut options.values);
        for violation in self.inspector.check_options(&options.values)? {
            let fault = explain(&violation, "option", &options.values, &shape);
            faults.add_first(options.place(violation.pointer.split('/').nth(1)), fault);
        }
        let mut defines = Vec::new();
        if faults.is_empty() {
            match self.inspector.configure(&options.values, is_whole.then_some(&inputs))? {
                Ok(given) => defines = given,
                Err(cause) => faults.add_first(options.place(None), Fault::whole(cause)),
            }
        }
        Ok(Chosen { options: options.values, inputs, defines })
    }

    fn choose_or_refuse(&mut self, options: &Options) -> anyhow::Result<Chosen> {
        let mut faults = Faults::new(false);
        let chosen = self.choose(options, false, &mut faults)?;
        faults.check()?;
        Ok(chosen)
    }

    fn read(
        self,
        request: &Request,
        run: Option<&Run>,
        chosen: Chosen,
        faults: Faults,
    ) -> anyhow::Result<Intake> {
        let (Self { name_or_path, bytes, description, inspector }, source) = (self, request.stored());
        let Chosen { options, inputs, defines } = chosen;
        let mut target = WorkloadTarget {
            shape: Shape::of(&description.entry_schema),
            plans: description.has_plan && faults.is_empty(),
            source: &request.source,
            need_fields: &request.need_fields,
            name_or_path,
            description: &description,
            options: &options,
            common: &inputs,
            inspector,
            guesses: HashMap::new(),
        };
        let (items, notes) = collect(request, run, &mut target, faults)?;
        let workload = Workload {
            bundled: bundled::names().filter_map(bundled::get).any(|known| known == bytes),
            has_kernels: !description.kernels.is_empty(),
            has_finalizer: description.has_finalizer,
            inputs,
            workers_per_gpu: Some(description.workers_per_gpu)
                .filter(|&each| each > 1 && !description.kernels.is_empty()),
            component: Component { name: description.name, sha256: Digest::of(&bytes) },
            version: description.version,
        };
        let kernels = if workload.bundled {
            Sources::default()
        } else {
            Sources { files: description.kernels, defines }
        };
        let (job, origin) = (Job::Workload(workload), request.source.to_string());
        Ok(Intake { job, options, component: Some(bytes), kernels, items, origin, source, notes })
    }
}

struct WorkloadTarget<'a> {
    source: &'a Source,
    need_fields: &'a BTreeSet<String>,
    name_or_path: &'a str,
    description: &'a Description,
    shape: Shape,
    options: &'a Object,
    /// The files among those.
    common: &'a [Input],
    /// It has a plan, and options that are fit to be given to it.
    plans: bool,
    inspector: Inspector,
    /// What each unknown field may have been meant to be. Most entries have the same ones.
    guesses: HashMap<String, Option<String>>,
}

impl Target for WorkloadTarget<'_> {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn accepts_folders(&self) -> bool {
        false
    }

    fn adapt(&self, fields: &mut Fields) {
        fields.retain(|(name, _)| self.shape.has(name) || !matches!(name.as_str(), "id" | "weight"));
        let is_file = matches!(self.source, Source::Run(Upstream { each: Some(_), .. }));
        let inputs =
            Vec::from_iter(self.shape.fields().filter(|(_, shape)| shape.input).map(|(name, _)| name));
        let meant = match (&self.shape.required[..], &inputs[..]) {
            _ if self.shape.has(VALUE_FIELD) => None,
            ([required], _)
                if is_file
                    || fields.iter().filter(|(name, _)| !self.need_fields.contains(name)).count() == 1 =>
            {
                Some(required)
            }
            (_, &[input]) if is_file => Some(input),
            _ => None,
        };
        if let Some((meant, at)) = meant.zip(fields.iter().position(|(name, _)| name == VALUE_FIELD)) {
            let (_, value) = fields.remove(at);
            fields.retain(|(name, _)| name != meant);
            fields.push((meant.clone(), value));
        }
        // Another run offers all that it has, and the workload takes what it knows.
        if matches!(self.source, Source::Run(_))
            && self.shape.open != Some(true)
            && !self.shape.names.is_empty()
        {
            fields.retain(|(name, _)| {
                self.shape.has(name) || self.need_fields.contains(name) || (is_file && name == VALUE_FIELD)
            });
        }
    }

    fn fill_defaults(&self, fields: &mut Object) {
        fill_defaults(&self.description.entry_schema, fields);
    }

    fn plans(&self) -> bool {
        self.plans
    }

    fn check(&mut self, mut drafts: Vec<Draft>, notes: &mut Notes) -> anyhow::Result<Vec<Draft>> {
        let entries: Vec<Object> = drafts.iter_mut().map(|draft| self.complete(draft, notes)).collect();
        for (draft, violations) in drafts.iter_mut().zip(self.inspector.check_entries(&entries)?) {
            for violation in violations {
                let flaw = explain(&violation, draft.noun(), &draft.item.fields, &self.shape);
                draft.flaws.push(if violation.pointer.is_empty() {
                    flaw.hint(draft.offered())
                } else {
                    flaw
                });
            }
        }
        if self.plans {
            drafts = self.plan(drafts, notes)?;
        }
        for draft in &mut drafts {
            draft.item.inputs.extend_from_slice(self.common);
        }
        Ok(drafts)
    }
}

impl WorkloadTarget<'_> {
    /// Fills in the id and names unknown fields. Returns the fields that are left for the schema to judge.
    fn complete(&mut self, draft: &mut Draft, notes: &mut Notes) -> Object {
        if self.shape.has("id") {
            draft.item.fields.entry("id").or_insert_with(|| draft.item.id.as_str().into());
        }

        for name in self.need_fields {
            let Item { fields, needs, .. } = &mut draft.item;
            // A plan need not pass on even a field that the workload knows.
            let value =
                if self.shape.has(name) { fields.get(name).cloned() } else { fields.shift_remove(name) };
            needs.extend(value.map(|value| (name.clone(), value)));
        }
        let (mut known, noun) = (draft.item.fields.clone(), draft.noun());
        known.retain(|name, _| {
            if self.shape.has(name) {
                return true;
            }
            let similar = || self.shape.similar(name).map(|known| format!("; did you mean {known:?}?"));
            let guess = self.guesses.entry(name.clone()).or_insert_with(similar);
            let cause =
                || format!("the workload has no {noun} {name:?}{}", guess.as_deref().unwrap_or_default());
            match self.shape.open {
                Some(false) => {
                    let hint = format!("`tallyho inspect {}` lists the fields", self.name_or_path);
                    draft.flaws.push(Fault::whole(cause()).hint(hint));
                    return false;
                }
                None if guess.is_some() => notes.add(cause()),
                _ => {}
            }
            true
        });
        known
    }

    fn plan(&mut self, drafts: Vec<Draft>, notes: &mut Notes) -> anyhow::Result<Vec<Draft>> {
        let is_sound = |draft: &Draft| draft.flaws.is_empty() && draft.faults.is_empty();
        let entry = |Draft { item, .. }: &Draft| Item {
            inputs: [&item.inputs, self.common].concat(),
            ..item.clone()
        };
        let entries = Vec::from_iter(drafts.iter().filter(|draft| is_sound(draft)).map(entry));
        let mut plans = self.inspector.plan(&entries, self.options)?.into_iter();
        let mut planned = Vec::new();
        for mut draft in drafts {
            match is_sound(&draft).then(|| plans.next()).flatten() {
                None => planned.push(draft),
                Some(Ok(items)) => planned.extend(items.into_iter().map(|item| Draft {
                    item: Item { needs: draft.item.needs.clone(), ..item },
                    lineage: draft.lineage.clone(),
                    flaws: Vec::new(),
                    missing: draft.missing.clone(),
                    faults: Vec::new(),
                    ..draft
                })),
                Some(Err(Unplanned::Refused(cause))) => {
                    draft.flaws.push(Fault::whole(cause));
                    planned.push(draft);
                }
                // The fault is in the content of its files, which fails only its own item.
                Some(Err(Unplanned::Failed(cause))) => {
                    notes.add(format!("the item {:?} cannot be planned: {cause}", draft.item.id.as_str()));
                    draft.item.fault = Some(cause);
                    planned.push(draft);
                }
            }
        }
        Ok(planned)
    }
}

/// Words a violation by `fields`, which the user knows as options, columns or fields.
fn explain(Violation { pointer, message }: &Violation, noun: &str, fields: &Object, shape: &Shape) -> Fault {
    let steps: Vec<String> =
        pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
    let Some((first, rest)) = steps.split_first() else {
        return Fault::whole(match message.strip_suffix(" is a required property") {
            Some(name) => format!("the {noun} {name} is required, but has no value"),
            None => message.clone(),
        });
    };
    let found =
        rest.iter().try_fold((fields.get(first), shape.field(first)), |(value, shape), step| match value? {
            Value::Array(list) => Some((list.get(step.parse::<usize>().ok()?), shape.element())),
            object => Some((object.get(step), shape.field(step))),
        });
    let hint = found.and_then(|(value, shape)| typing::number_hint(value?, shape));
    Fault { hint, ..Fault::whole(format!("in the {noun} {:?}, {message}", steps.join("."))) }
}
