//! Compares two runs by their items' ids. Times and devices do not count.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
};

use serde::Serialize;
use serde_json::{Value, json};
use tallyho_core::{
    ledger::Run,
    model::{Artifact, ItemId, ItemIndex, Job, Outcome},
    rundir::{
        RunDir,
        artifacts::{self, Depth},
    },
};

use super::{closing, compare, ink::Ink, words};

/// The text shows so many items, and so many differences of each.
const SHOWN: (usize, usize) = (20, 5);
/// No more differences of one item are kept.
const KEPT: usize = 100;

#[derive(Serialize)]
pub struct Diff {
    format: &'static str,
    /// Whether every item is. What made the runs does not count here: results are often compared across a change.
    pub same: bool,
    /// How many items are in both runs, and alike.
    alike: u32,
    items: Vec<Differing>,
    setup: Vec<String>,
    #[serde(skip)]
    names: [String; 2],
}

#[derive(Serialize)]
struct Differing {
    id: ItemId,
    /// What it is in the second run, against the first.
    differences: Vec<String>,
}

impl Diff {
    pub fn of(a: &Run, b: &Run, tolerance: f64) -> anyhow::Result<Self> {
        let names = [a, b].map(|run| words::line(&run.dir.given().to_string_lossy(), 200));
        let mut in_b = HashMap::new();
        b.see_ids(|index, id| _ = in_b.insert(id, index))?;
        let (mut items, mut alike) = (Vec::new(), 0);
        for index in a.ledger.indices() {
            let id = a.items.get(index)?.id;
            let mut differences = match in_b.remove(id.as_str()) {
                Some(other) => of_item((a, index), (b, other), tolerance)?,
                None => vec![format!("it is only in {}", names[0])],
            };
            differences.truncate(KEPT);
            match differences.is_empty() {
                true => alike += 1,
                false => items.push(Differing { id, differences }),
            }
        }
        for index in BTreeSet::from_iter(in_b.into_values()) {
            items.push(Differing {
                id: b.items.get(index)?.id,
                differences: vec![format!("it is only in {}", names[1])],
            });
        }
        Ok(Self {
            format: "tallyho.diff/1",
            same: items.is_empty(),
            alike,
            items,
            setup: of_setup(a, b),
            names,
        })
    }

    pub fn text(&self) -> String {
        let ([a, b], differing) = (&self.names, self.items.len() as u32);
        let head = match self.same {
            true => {
                format!("{} {b} is like {a} in {}", Ink::Good.bold("same:"), words::count(self.alike, "item"))
            }
            false => {
                let all = words::count(self.alike + differing, "item");
                format!(
                    "{} {b} is unlike {a} in {} of {all}",
                    Ink::Bad.bold("different:"),
                    words::number(differing)
                )
            }
        };
        let mut items = Vec::new();
        for Differing { id, differences } in self.items.iter().take(SHOWN.0) {
            items.push(Ink::Strong.on(format!("item {}", words::line(id.as_str(), 120))));
            items.extend(indented(differences, SHOWN.1));
        }
        if self.items.len() > SHOWN.0 {
            items.push(format!(
                "and {} more; --json lists them all",
                words::number(differing - SHOWN.0 as u32)
            ));
        }
        let title = (!self.setup.is_empty()).then(|| Ink::Strong.on("how they were made"));
        closing::paragraphs(vec![
            vec![head],
            items,
            title.into_iter().chain(indented(&self.setup, SHOWN.0)).collect(),
        ])
    }
}

fn indented(lines: &[String], most: usize) -> impl Iterator<Item = String> {
    let more = (lines.len() > most).then(|| format!("  and {} more", lines.len() - most));
    lines.iter().take(most).map(|line| format!("  {}", words::line(line, 400))).chain(more)
}

fn of_item(
    (a, in_a): (&Run, ItemIndex),
    (b, in_b): (&Run, ItemIndex),
    tolerance: f64,
) -> anyhow::Result<Vec<String>> {
    let fields = |run: &Run, index| anyhow::Ok(Value::from(run.items.get(index)?.fields.to_object()));
    let mut found = compare::differences("item", &fields(a, in_a)?, &fields(b, in_b)?, 0.0, false);
    let outcome = |run: &Run, index| {
        anyhow::Ok(run.finished([index].into_iter()).next().transpose()?.map(|it| it.outcome))
    };
    let status = |outcome: &Option<Outcome>| match outcome.as_ref().map(|outcome| &outcome.error) {
        None => "pending".to_owned(),
        Some(None) => "succeeded".to_owned(),
        Some(Some(error)) => format!("failed ({})", error.kind),
    };
    match (outcome(a, in_a)?, outcome(b, in_b)?) {
        (this, that) if status(&this) != status(&that) => {
            found.push(format!("status is {}, not {}", status(&that), status(&this)));
        }
        (Some(this), Some(that)) => {
            let [these, those] = [&this, &that].map(|outcome| outcome.record.to_object().into());
            found.extend(compare::differences("record", &these, &those, tolerance, false));
            found.extend(of_outputs((a, &this), (b, &that), tolerance));
        }
        _ => found.push("it has run in neither".into()),
    }
    Ok(found)
}

/// A file that was declared with `--output` goes by its last name, as two runs need two places for it.
fn by_name(outcome: &Outcome) -> BTreeMap<&Path, &Artifact> {
    let (folder, mut named) = (RunDir::outputs_of(&outcome.id), BTreeMap::new());
    for artifact @ Artifact { path, .. } in &outcome.artifacts {
        let name = path.strip_prefix(&folder).ok().or(path.file_name().map(Path::new));
        named.insert(name.filter(|name| !named.contains_key(name)).unwrap_or(path), artifact);
    }
    named
}

fn of_outputs((a, this): (&Run, &Outcome), (b, that): (&Run, &Outcome), tolerance: f64) -> Vec<String> {
    let (these, those) = (by_name(this), by_name(that));
    let intact = |run: &Run, artifact: &Artifact| {
        let is_intact = artifacts::compare(run.dir.root(), artifact, Depth::Content).is_none();
        RunDir::locate(run.dir.root(), &artifact.path).ok().filter(|_| is_intact)
    };
    let difference = |name: &Path| match (these.get(name), those.get(name)) {
        (Some(this), Some(that)) if this.sha256 == that.sha256 => None,
        (Some(this), Some(that)) => match intact(a, this).zip(intact(b, that)) {
            Some((this, that)) => compare::file_difference(&this, &that, tolerance, 1.0),
            None => Some("its hash differs, and a file is no longer as it was recorded".into()),
        },
        (Some(_), None) => Some("it is missing".into()),
        (None, _) => Some("it is new".into()),
    };
    let names = BTreeSet::from_iter(these.keys().chain(those.keys()));
    names
        .into_iter()
        .filter_map(|name| Some(format!("output {}: {}", name.display(), difference(name)?)))
        .collect()
}

fn of_setup(a: &Run, b: &Run) -> Vec<String> {
    let setup = |run: &Run| {
        let (checks, short) = (&run.ledger.checks, |sha256| format!("{sha256:.12}"));
        let validators = BTreeMap::from_iter(checks.validators.iter().map(|it| (&it.name, short(it.sha256))));
        let rules =
            checks.rules.iter().map(|set| if set.is_file { short(set.text) } else { set.codes.concat() });
        let workload = if let Job::Workload(workload) = &run.spec.job {
            Some(short(workload.component.sha256))
        } else {
            None
        };
        [
            ("workload", json!(workload)),
            ("options", json!(run.spec.options)),
            ("validators", json!(validators)),
            ("rules", rules.collect()),
            ("params", json!(checks.params)),
            ("record-schema", json!(checks.record_schema.map(short))),
        ]
    };
    let (this, that) = (words::job(&a.spec.job), words::job(&b.spec.job));
    let mut found = Vec::from_iter((this != that).then(|| format!("the job is `{that}`, not `{this}`")));
    if let Some((this, that)) = a.ledger.program.latest().zip(b.ledger.program.latest()) {
        let edits = this.differences(that, &a.ledger.program.written);
        found.extend(edits.into_iter().map(|edit| format!("program: {edit}")));
    }
    for ((name, this), (_, that)) in setup(a).into_iter().zip(setup(b)) {
        found.extend(compare::differences(name, &this, &that, 0.0, false));
    }
    found
}
