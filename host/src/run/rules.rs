//! `--rule` and `--rules`. The bundled validator reads them, and the run keeps their text and what that made of it.

use std::path::Path;

use tallyho_core::model::{Checks, Component, Digest, Refusal, RuleSet};

use super::origins;
use crate::{
    coordinator::TermPlan,
    intake::{bundled, manifest},
    node::checker::Inspector,
    protocol::checker::Rules,
};

/// The `lines` replace the plan's earlier ones, and a `file` its earlier file.
pub fn apply(
    plan: &mut TermPlan,
    lines: &[String],
    file: Option<&Path>,
    inspector: &mut Inspector,
) -> anyhow::Result<()> {
    if lines.is_empty() && file.is_none() {
        return Ok(());
    }
    let checks = &mut plan.checks;
    if checks.rules.is_empty() && checks.validators.iter().any(|validator| validator.name == Checks::RULES) {
        let refusal = Refusal::new(format!("rules need the name {:?}, which a validator has", Checks::RULES));
        return Err(refusal.hint("give that one another: --validator NAME=FILE").into());
    }
    let earlier_lines = checks.rules.iter().filter(|set| !set.is_file).flat_map(|set| &set.codes);
    for code in earlier_lines.filter(|code| !lines.is_empty() && !lines.contains(code)) {
        tracing::info!("--rule replaces the earlier `{code}`");
    }
    let text = file.map(manifest::read_text).transpose()?;
    let is_replaced = |set: &RuleSet| {
        set.is_file && text.as_ref().is_some_and(|text| Digest::of(text.as_bytes()) != set.text)
    };
    if checks.rules.iter().any(is_replaced) {
        tracing::info!("--rules replaces all the rules of the earlier file");
    }
    checks.rules.retain(|set| if set.is_file { file.is_none() } else { lines.is_empty() });
    checks.validators.retain(|validator| validator.name != Checks::RULES);
    checks.validators.push(Component { name: Checks::RULES.into(), sha256: Digest::of(bundled::RULES) });
    plan.components.push(bundled::RULES.to_vec());

    if let Some((path, text)) = file.zip(text) {
        let folder =
            path.canonicalize().ok().filter(|path| path.is_file()).map(|path| path.with_file_name(""));
        add(plan, &path.display().to_string(), text, Some(&folder.unwrap_or_default()), inspector)?;
        origins::note(&mut plan.checks, Checks::RULES, path);
    }
    lines.iter().try_for_each(|line| add(plan, "--rule", line.clone(), None, inspector))
}

fn add(
    plan: &mut TermPlan,
    source: &str,
    text: String,
    folder: Option<&Path>,
    inspector: &mut Inspector,
) -> anyhow::Result<()> {
    let read = inspector.read_rules(bundled::RULES, &text, folder, &plan.checks)?;
    let Rules { codes, each, whole } = read.map_err(|cause| Refusal::new(format!("{source} {cause}")))?;
    let mut store = |text: String| {
        let sha256 = Digest::of(text.as_bytes());
        plan.components.push(text.into_bytes());
        sha256
    };
    let set = RuleSet { is_file: folder.is_some(), text: store(text), codes, each, whole: whole.map(store) };
    plan.checks.rules.push(set);
    Ok(())
}
