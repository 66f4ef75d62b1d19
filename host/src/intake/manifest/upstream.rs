//! `--from`: an entry for each outcome that has passed in another run, or for each of its outputs that match.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use serde_json::Value;
use tallyho_core::{
    ledger::{Finished, Run},
    model::{Artifact, Code, ItemIndex, Listing, Object, Outcome, StoredSource, text},
    rundir::{
        RunDir,
        artifacts::{self, Depth},
    },
};

use super::{Entry, Fault, Sink, Unsure, VALUE_FIELD};
use crate::intake::frozen::Lineage;

/// The field that names the folder of an upstream item's outputs.
pub const OUTPUTS_FIELD: &str = "outputs";

const NOT_JUDGED: &str = "not judged";
const OUTDATED: &str = "made of outcomes that an earlier stage has withdrawn";

#[derive(Clone, Debug)]
pub struct Upstream {
    pub dir: PathBuf,
    /// A pattern for names within each item's outputs.
    pub each: Option<String>,
}

impl Upstream {
    pub fn pattern(text: &str) -> Result<Pattern, String> {
        Pattern::new(text.trim_start_matches("./"))
            .map_err(|error| format!("it is not a valid pattern: {}", error.msg))
    }

    pub(super) fn read(&self, cwd: &Path, sink: &mut dyn Sink) -> anyhow::Result<()> {
        let pattern = self.each.as_deref().map(Self::pattern).transpose().map_err(Fault::whole)?;
        let run = Run::open(&cwd.join(&self.dir))?;
        let root = run.dir.root().canonicalize()?;
        let mut left_out = BTreeMap::from([("not finished", run.ledger.counts.pending())]);
        let (outdated, mut line) = (outdated(&run, &[])?, 0);
        for ((index, current), finished) in run.ledger.outcomes().zip(run.finished(run.ledger.indices())) {
            let finished = finished?;
            let entries = || entries_of(&finished.outcome, &root, pattern.as_ref());
            let why = if outdated.contains(&index) { Some(OUTDATED) } else { why_not(&run, &finished) };
            if why == Some(NOT_JUDGED) {
                for id in entries().iter().flatten().filter_map(|fields| fields["id"].as_str()) {
                    sink.unsure(Unsure::Outcome { id, from: current.attempt })?;
                }
            }
            let made = why.map_or_else(entries, Err);
            match made {
                Err(why) => *left_out.entry(why).or_default() += 1,
                Ok(entries) => {
                    for fields in entries {
                        line += 1;
                        let fields = fields.into_iter().map(|(name, value)| (name, value.into())).collect();
                        sink.entry(Entry { line, fields, from: Some(current.attempt) })?;
                    }
                }
            }
        }
        left_out.retain(|_, count| *count > 0);
        if !left_out.is_empty() {
            let (count, all) = (left_out.values().sum::<u32>(), text::count(run.ledger.counts.total, "item"));
            let reasons = Vec::from_iter(left_out.iter().map(|(why, count)| format!("{count} {why}")));
            sink.note(format!("left out {count} of its {all}: {}", reasons.join(", ")));
        }
        Ok(())
    }
}

pub(super) fn has_run(folder: &Path) -> bool {
    RunDir::at(folder).is_ok_and(|dir| dir.has_run())
}

/// The items of `run` that were made of outcomes which no longer stand, however many stages back.
///
/// `later` are the folders of the stages that led here, which may form a ring.
fn outdated(run: &Run, later: &[PathBuf]) -> anyhow::Result<HashSet<ItemIndex>> {
    let Some(StoredSource { listing: Listing::Run { dir, .. }, cwd, .. }) = &run.ledger.growth.source else {
        return Ok(HashSet::new());
    };
    let (root, dir) = (run.dir.root().canonicalize()?, cwd.join(dir));
    let is_flagged =
        run.ledger.run_problems().iter().any(|it| it.code == Code::UpstreamChanged && it.is_error());
    let is_kept = run.ledger.growth.kept_source.is_some() && !is_flagged;
    if is_kept || later.contains(&root) || !has_run(&dir) {
        return Ok(HashSet::new());
    }
    let earlier = Run::open(&dir)?;
    let (withdrawn, mut standing) = (outdated(&earlier, &[later, &[root]].concat())?, HashSet::new());
    for ((index, current), finished) in
        earlier.ledger.outcomes().zip(earlier.finished(earlier.ledger.indices()))
    {
        if current.succeeded && finished?.problems.is_empty() && !withdrawn.contains(&index) {
            standing.insert(current.attempt);
        }
    }
    let mut found = HashSet::new();
    for (index, _) in run.ledger.outcomes() {
        if run.items.read::<Lineage>(index)?.from.is_some_and(|from| !standing.contains(&from)) {
            found.insert(index);
        }
    }
    Ok(found)
}

/// A waiver lets a run pass, but makes no result good.
fn why_not(run: &Run, finished: &Finished) -> Option<&'static str> {
    let is_damaged = |file| artifacts::compare(run.dir.root(), file, Depth::Size).is_some();
    if finished.outcome.error.is_some() {
        Some("failed")
    } else if !finished.problems.is_empty() {
        Some("with audit problems")
    } else if !finished.judged || run.ledger.lacks_whole_verdict() {
        Some(NOT_JUDGED)
    } else {
        finished
            .outcome
            .artifacts
            .iter()
            .any(is_damaged)
            .then_some("with outputs that are missing or changed")
    }
}

/// `root` is the folder of its run.
fn entries_of(outcome: &Outcome, root: &Path, each: Option<&Pattern>) -> Result<Vec<Object>, &'static str> {
    let (id, folder) = (outcome.id.as_str(), RunDir::outputs_of(&outcome.id));
    let full = |path: &Path| Value::from(root.join(path).to_string_lossy());
    let mut fields = Object::from_iter([("id".to_owned(), Value::Null)]);
    fields.extend(outcome.item.to_object());
    for (name, value) in outcome.record.to_object() {
        let is_taken =
            name == OUTPUTS_FIELD || (name == VALUE_FIELD && each.is_some()) || (name == "id" && value != id);
        fields.insert(if is_taken { format!("record_{name}") } else { name }, value);
    }
    fields.insert("id".into(), id.into());
    let has_folder = outcome.artifacts.iter().any(|file| file.path.starts_with(&folder));
    fields.insert(OUTPUTS_FIELD.into(), if has_folder { full(&folder) } else { Value::Null });
    let Some(pattern) = each else { return Ok(vec![fields]) };

    let options = MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let may_match_several = pattern.as_str().contains(['*', '?', '[']);
    let entry = |Artifact { path, .. }: &Artifact| {
        // A file that was declared with `--output` goes by its name.
        let name = path.strip_prefix(&folder).ok().or(path.file_name().map(Path::new))?.to_str()?;
        pattern.matches_with(name, options).then(|| {
            let mut fields = fields.clone();
            if may_match_several {
                fields.insert("id".into(), format!("{id}-{}", name.replace('/', "-")).into());
            }
            fields.insert(VALUE_FIELD.into(), full(path));
            fields
        })
    };
    let entries = Vec::from_iter(outcome.artifacts.iter().filter_map(entry));
    if entries.is_empty() { Err("without an output that matches") } else { Ok(entries) }
}
