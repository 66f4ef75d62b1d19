//! What the user may change of how outcomes are judged.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use tallyho_core::{
    ledger::Run,
    model::{Checks, Component, Digest, Refusal, Settings, event::TermKind, text},
    rundir,
};

use super::{origins, rules};
use crate::{
    coordinator::TermPlan,
    intake::{self, Pinned},
    node::checker::Inspector,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckChanges {
    /// Each `FILE` or `NAME=FILE`, which may be pinned.
    pub validators: Vec<String>,
    /// Each `KEY=VALUE`.
    pub validator_set: Vec<String>,
    pub validator_timeout: Option<Duration>,
    pub validator_memory: Option<u64>,
    pub record_schema: Option<PathBuf>,
    pub rule: Vec<String>,
    pub rules: Option<PathBuf>,
}

impl CheckChanges {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Lays the flags over the checks in `plan`, and adds the files that they name to its components.
    ///
    /// A malformed validator is refused only under `vet`. Otherwise it costs a run its pass, and none of its work.
    pub fn apply(&self, plan: &mut TermPlan, vet: bool) -> anyhow::Result<()> {
        let checks = &mut plan.checks;
        checks.timeout = self.validator_timeout.unwrap_or(checks.timeout);
        checks.memory = self.validator_memory.unwrap_or(checks.memory);
        for setting in &self.validator_set {
            checks.params.extend([intake::parse_setting(setting)?]);
        }
        let (mut inspector, mut given) = (Inspector::new()?, Vec::new());
        for argument in &self.validators {
            let pinned = Pinned::parse(argument);
            let (name, path) = name_and_path(pinned.name)?;
            let at = checks.validators.iter().position(|validator| validator.name == name);
            // In a new run, only NAME= replaces the workload's own validator.
            if given.contains(&name) || (at.is_some() && plan.kind == TermKind::Run && path == pinned.name) {
                let refusal =
                    Refusal::new(format!("--validator {argument}: there is already one named {name:?}"));
                return Err(refusal.hint("give it a name of its own: --validator NAME=FILE").into());
            }
            if Path::new(path).is_dir() {
                let hint =
                    format!("give the .wasm file that `tallyho build {}` makes", text::shell_word(path));
                return Err(Refusal::new(format!("--validator: {path} is a folder")).hint(hint).into());
            }
            let bytes = read("--validator", Path::new(path))?;
            pinned.check(Digest::of(&bytes))?;
            if vet && let Err(problem) = inspector.vet_validator(name, &bytes, checks) {
                return Err(Refusal::new(format!("{}: {}", problem.code, problem.message)).into());
            }
            let validator = Component { name: name.to_owned(), sha256: Digest::of(&bytes) };
            match at {
                Some(at) => checks.validators[at] = validator,
                None => checks.validators.push(validator),
            }
            if name == Checks::RULES {
                checks.rules.clear();
            }
            origins::note(checks, name, Path::new(path));
            given.push(name);
            plan.components.push(bytes);
        }
        if let Some(path) = &self.record_schema {
            let bytes = read("--record-schema", path)?;
            inspector.vet_schema(&path.to_string_lossy(), &bytes)?;
            checks.record_schema = Some(Digest::of(&bytes));
            origins::note(checks, origins::SCHEMA, path);
            plan.components.push(bytes);
        }
        rules::apply(plan, &self.rule, self.rules.as_deref(), &mut inspector)?;
        note_whole_run(plan);
        Ok(self.refuse_idle_flags(plan.checks.validators.is_empty(), plan.checks.record_schema.is_none())?)
    }

    /// Refuses a key of `--validator-set` that no validator reads, if all of them say which they do.
    ///
    /// Components that `plan` does not bring are taken from the run folder `stored`.
    pub fn refuse_unread_params(&self, plan: &TermPlan, stored: Option<&Path>) -> anyhow::Result<()> {
        if self.validator_set.is_empty() {
            return Ok(());
        }
        let (mut inspector, mut read) = (Inspector::new()?, BTreeSet::new());
        for Component { name, sha256 } in &plan.checks.validators {
            let brought = plan.components.iter().find(|bytes| Digest::of(bytes) == *sha256).cloned();
            let bytes = brought.or_else(|| rundir::read_component(stored?, *sha256).ok());
            let vetted = bytes.and_then(|bytes| inspector.vet_validator(name, &bytes, &plan.checks).ok());
            let Some(params) = vetted.and_then(|vetted| vetted.params) else { return Ok(()) };
            read.extend(params);
        }
        for setting in &self.validator_set {
            let (key, _) = intake::parse_setting(setting)?;
            if !read.contains(&key) {
                let known = Vec::from_iter(read).join(", ");
                let known = if known.is_empty() { "none".into() } else { text::clip(&known, 1000) };
                let refusal =
                    Refusal::new(format!("--validator-set {key} would be ignored: no validator reads it"));
                return Err(refusal.hint(format!("the keys that they read: {known}")).into());
            }
        }
        Ok(())
    }

    /// What is wrong with each file that the flags name.
    pub fn faults(&self) -> Vec<anyhow::Error> {
        let (validator_timeout, validator_memory) = (self.validator_timeout, self.validator_memory);
        let validators = self.validators.iter().map(|argument| Self {
            validators: vec![argument.clone()],
            validator_timeout,
            validator_memory,
            ..Self::default()
        });
        let schema = Self { record_schema: self.record_schema.clone(), ..Self::default() };
        let rules = Self { rule: self.rule.clone(), rules: self.rules.clone(), ..Self::default() };
        let blank = || TermPlan::new(TermKind::Run, Checks::default(), Settings::default());
        validators.chain([schema, rules]).filter_map(|alone| alone.apply(&mut blank(), true).err()).collect()
    }

    fn refuse_idle_flags(&self, no_validator: bool, no_schema: bool) -> Result<(), Refusal> {
        let flags = [
            ("--validator-set", !self.validator_set.is_empty()),
            ("--validator-timeout", self.validator_timeout.is_some() && no_schema),
            ("--validator-memory", self.validator_memory.is_some()),
        ];
        match flags.into_iter().find(|&(_, given)| given && no_validator) {
            Some((flag, _)) => Err(Refusal::new(format!("{flag} would be ignored: there is no validator"))
                .hint("add --validator FILE")),
            None => Ok(()),
        }
    }
}

/// Of a validator that the plan does not bring, what was known stays.
fn note_whole_run(TermPlan { checks, components, .. }: &mut TermPlan) {
    let brought = Vec::from_iter(components.iter().map(|bytes| (Digest::of(bytes), bytes)));
    let judges_runs =
        |Component { name, sha256 }: &&Component| match brought.iter().find(|(known, _)| known == sha256) {
            _ if checks.is_for_rules(name) => checks.rules.iter().any(|set| set.whole.is_some()),
            Some((_, bytes)) => tallyho_sandbox::may_judge_runs(bytes),
            None => checks.of_whole_run.contains(name),
        };
    checks.of_whole_run =
        checks.validators.iter().filter(judges_runs).map(|validator| validator.name.clone()).collect();
}

/// A path that has `=` in it is taken whole if there is such a file.
fn name_and_path(argument: &str) -> Result<(&str, &str), Refusal> {
    let named =
        argument.split_once('=').filter(|(name, _)| !name.contains('/') && !Path::new(argument).exists());
    let stem =
        || (Path::new(argument).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default(), argument);
    match named.unwrap_or_else(stem) {
        ("", _) | (_, "") => {
            Err(Refusal::new(format!("--validator {argument:?} is neither FILE nor NAME=FILE")))
        }
        both => Ok(both),
    }
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>, Refusal> {
    fs::read(path).map_err(|error| Refusal::new(format!("{flag}: cannot read {}: {error}", path.display())))
}

/// Refuses a run whose stored components no longer have their hashes, before any of them can run.
///
/// `coming` are the components that the new term brings, which need not be stored yet.
pub fn verify_components(run: &Run, checks: &Checks, coming: &[Vec<u8>]) -> Result<(), Refusal> {
    let coming: Vec<_> = coming.iter().map(|bytes| Digest::of(bytes)).collect();
    let components = run.workload().map(|workload| &workload.component).into_iter().chain(&checks.validators);
    let rules = checks.rules.iter().flat_map(|set| [set.text].into_iter().chain(set.whole));
    let needed = components.map(|component| component.sha256).chain(checks.record_schema).chain(rules);
    needed
        .filter(|sha256| !coming.contains(sha256))
        .try_for_each(|sha256| rundir::read_component(run.dir.root(), sha256).map(drop))
}
