//! Takes entries from a reader through typing, checks and planning to the frozen items.

use std::{collections::HashSet, path::PathBuf};

use serde_json::Value;
use tallyho_core::{
    ledger::Run,
    model::{Item, ItemId, ItemIndex, Object, text},
};

use super::{
    Frozen, OnBadInput, Request, Shape,
    entries::{self, KnownEntries},
    faults::{Faults, one_line},
    frozen::{Claims, Freezer, Lineage},
    inputs::Resolver,
    typing,
};
use crate::intake::manifest::{self, Entry, Fault, Fields, ITEM_LIMIT, Node, Sink, Source, Unsure};

/// A batch ends at whichever of these it reaches first.
const BATCH_ENTRIES: usize = 512;
const BATCH_BYTES: usize = 1 << 20;
const NOTE_LIMIT: usize = 10;

/// An item on its way, and what has been found wrong with it.
#[derive(Clone)]
pub struct Draft {
    pub line: u32,
    pub item: Item,
    pub lineage: Lineage,
    /// What `--on-bad-input fail` lets it fail of, alone.
    pub flaws: Vec<Fault>,
    /// Likewise, but only for as long as an input is missing.
    pub missing: Vec<Fault>,
    /// What refuses the run in any case.
    pub faults: Vec<Fault>,
    /// It is a row of a table, so that its line is enough to find it.
    pub is_row: bool,
}

impl Draft {
    /// What the user calls one of its fields.
    pub fn noun(&self) -> &'static str {
        noun(self.is_row)
    }

    /// A hint for when a field is missing.
    pub fn offered(&self) -> String {
        let names: Vec<&str> = self.item.fields.keys().take(20).map(String::as_str).collect();
        format!(
            "the item's fields are: {}",
            if names.is_empty() { "none".to_owned() } else { names.join(", ") }
        )
    }
}

fn noun(is_row: bool) -> &'static str {
    if is_row { "column" } else { "field" }
}

/// What differs between a workload and a program.
pub trait Target {
    /// The fields that it looks for.
    fn shape(&self) -> &Shape;
    fn accepts_folders(&self) -> bool;
    /// Changes an entry before it is typed.
    fn adapt(&self, fields: &mut Fields);

    /// Adds what is implied to an entry that has been typed.
    fn fill_defaults(&self, _: &mut Object) {}

    /// Whether an entry may become other items.
    fn plans(&self) -> bool {
        false
    }
    /// Checks a batch, and may replace each draft by several.
    fn check(&mut self, drafts: Vec<Draft>, notes: &mut Notes) -> anyhow::Result<Vec<Draft>>;
}

/// Warnings, each said once.
#[derive(Default)]
pub struct Notes(Vec<String>);

impl Notes {
    pub fn add(&mut self, note: String) {
        if self.0.len() < NOTE_LIMIT && !self.0.contains(&note) {
            self.0.push(note);
        }
    }
}

/// Reads all of the request's entries. `faults` holds those that were found beforehand.
///
/// They may be none only if they are to be compared with those of a `run`.
pub fn collect(
    request: &Request,
    run: Option<&Run>,
    target: &mut dyn Target,
    faults: Faults,
) -> anyhow::Result<(Frozen, Vec<String>)> {
    let source = &request.source;
    let mut wanted = target.shape().names.clone();
    wanted.extend(["id", "weight"].map(String::from));
    let folder = source.folder(&request.cwd)?;

    let folder_role = match source {
        Source::File(path) if request.cwd.join(path).is_file() => "the manifest's folder",
        Source::Example { .. } => "the project's folder",
        _ if request.cwd.is_absolute() => "the folder where the source was given",
        _ => "the current folder",
    };
    let mut collector = Collector {
        request,
        run,
        known: None,
        standing: HashSet::new(),
        closed: Vec::new(),
        resolver: Resolver { folder, folder_role, accepts_folders: target.accepts_folders() },
        target,
        faults,
        notes: Notes::default(),
        ids: Claims::default(),
        freezer: Freezer::new(),
        batch: Vec::new(),
        batch_bytes: 0,
        entries: 0,
        items: 0,
        doomed: 0,
    };
    let read = if request.is_deferred { Ok(()) } else { source.read(&request.cwd, &wanted, &mut collector) };
    collector.stop_at(read)?;
    let flushed = collector.flush();
    collector.stop_at(flushed)?;
    collector.finish()
}

struct Collector<'a> {
    request: &'a Request,
    run: Option<&'a Run>,
    /// Made when first needed, as it takes a pass over all of the run's items.
    known: Option<KnownEntries>,
    standing: HashSet<ItemIndex>,
    /// The folders that could not be listed.
    closed: Vec<PathBuf>,
    target: &'a mut dyn Target,
    resolver: Resolver,
    faults: Faults,
    notes: Notes,
    ids: Claims,
    freezer: Freezer,
    batch: Vec<Draft>,
    batch_bytes: usize,
    entries: u32,
    items: u32,
    /// How many items were let through only to fail.
    doomed: u32,
}

impl Sink for Collector<'_> {
    fn entry(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.entries += 1;
        self.batch_bytes += entry.fields.iter().map(|(name, node)| name.len() + node.size()).sum::<usize>();
        let draft = self.draft(entry)?;
        self.batch.extend(draft);
        if self.batch.len() == BATCH_ENTRIES || self.batch_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn fault(&mut self, fault: Fault) {
        self.faults.add(&self.request.source.place(fault.line), fault);
    }

    fn note(&mut self, note: String) {
        self.notes.add(note);
    }

    fn unsure(&mut self, entries: Unsure) -> anyhow::Result<()> {
        match entries {
            Unsure::Within(folder) => {
                let folder = self.resolver.folder.join(folder);
                self.closed.extend(folder.canonicalize().ok().into_iter().chain([folder]));
            }
            Unsure::Outcome { id, from } => {
                let items = self.known()?.and_then(|known| known.made_of(&ItemId::new(id.to_owned())?, from));
                self.standing.extend(items.into_iter().flatten());
            }
        }
        Ok(())
    }
}

impl Collector<'_> {
    /// Lists a fault that ended the reading, and passes any other error on.
    fn stop_at(&mut self, result: anyhow::Result<()>) -> anyhow::Result<()> {
        result.or_else(|error| error.downcast().map(|fault| self.fault(fault)))
    }

    /// None for an entry that the run has, and whose inputs have been cleared away since.
    fn draft(&mut self, Entry { line, mut fields, from }: Entry) -> anyhow::Result<Option<Draft>> {
        let is_row = fields.iter().all(|(_, node)| matches!(node, Node::Cell(_)))
            || self.request.source.unit() != "line";
        let (mut faults, mut flaws) = (Vec::new(), Vec::new());
        let given_id = take_id(&mut fields).map_err(|fault| faults.push(fault)).ok().flatten();
        // Another run's records were not written to be a manifest.
        let weight =
            weight(&fields).map_err(|fault| flaws.extend(from.is_none().then_some(fault))).ok().flatten();
        self.target.adapt(&mut fields);
        let mut fields = typing::object(fields, self.target.shape());
        let found = self.resolver.resolve(&mut fields, self.target.shape(), noun(is_row));
        self.target.fill_defaults(&mut fields);
        let id = match given_id {
            Some(id) => id,
            None => match self.known()? {
                Some(known) => known.id_for(&fields),
                None => ItemId::numbered(self.entries.into()),
            },
        };
        if !found.missing.is_empty()
            && from.is_none()
            && let Some(items) = self.known()?.and_then(|known| known.with_fields(&id, &fields))
        {
            self.claim(&id, line);
            self.standing.extend(items);
            return Ok(None);
        }
        flaws.extend(found.faults);
        let mut missing = found.missing;
        if self.request.on_bad_input == OnBadInput::Refuse {
            flaws.append(&mut missing);
        }
        let lineage =
            Lineage { entry: self.target.plans().then(|| (id.clone(), entries::key(&fields))), from };
        let item = Item {
            id,
            weight: weight.unwrap_or(found.bytes as f64),
            fields,
            inputs: found.inputs,
            needs: Object::new(),
            fault: None,
        };
        Ok(Some(Draft { line, item, lineage, flaws, missing, faults, is_row }))
    }

    fn known(&mut self) -> anyhow::Result<Option<&mut KnownEntries>> {
        if let Some(run) = self.run.filter(|_| self.known.is_none()) {
            self.known = Some(KnownEntries::of(run, self.target.plans().then(|| self.target.shape()))?);
        }
        Ok(self.known.as_mut())
    }

    fn claim(&mut self, id: &ItemId, line: u32) {
        let Some(clash) = self.ids.claim_id(id, line) else { return };
        let id = text::clip(id.as_str(), 200);
        let first = format!("{} {}", self.request.source.unit(), clash.line);
        self.fault(match clash.exact {
            true => Fault::at(line, format!("duplicate id {id:?}: {first} has it too")),
            false => Fault::at(
                line,
                format!("the id {id:?} is a duplicate of that of {first}, but for letter case or accents"),
            )
            .hint("ids name folders, and some file systems would take these two for one"),
        });
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.batch_bytes = 0;
        let batch = std::mem::take(&mut self.batch);
        for draft in self.target.check(batch, &mut self.notes)? {
            let is_repeated = matches!(self.request.source, Source::Example { is_repeated: true, .. });
            let id = is_repeated.then(|| ItemId::new(format!("{}-again", draft.item.id))).flatten();
            let copy = id.map(|id| Draft { item: Item { id, ..draft.item.clone() }, ..draft.clone() });
            [draft].into_iter().chain(copy).try_for_each(|draft| self.freeze(draft))?;
        }
        Ok(())
    }

    fn freeze(&mut self, draft: Draft) -> anyhow::Result<()> {
        let Draft { line, mut item, lineage, flaws, missing, mut faults, is_row } = draft;
        self.items += 1;
        if self.items > ITEM_LIMIT {
            self.batch.clear();
            return Err(manifest::too_many().into());
        }
        self.claim(&item.id, line);
        if self.request.on_bad_input == OnBadInput::Fail && flaws.len() + missing.len() > 0 {
            let causes: Vec<_> =
                flaws.iter().chain(&missing).take(8).map(|flaw| one_line(&flaw.message)).collect();
            if !flaws.is_empty() {
                item.fault =
                    Some(format!("{}: {}", self.request.source.place(Some(line)), causes.join("; ")));
            }
            if self.request.every_fault {
                self.notes.add(format!(
                    "{} {line} will fail: {}",
                    self.request.source.unit(),
                    causes.join("; ")
                ));
            }
        } else {
            faults.extend(flaws);
        }
        self.doomed += u32::from(item.fault.is_some() || !missing.is_empty());
        for fault in faults {
            let which = if is_row {
                String::new()
            } else {
                format!(" (item {:?})", text::clip(item.id.as_str(), 80))
            };
            self.fault(Fault { line: Some(line), message: fault.message + &which, hint: fault.hint });
        }
        if self.faults.is_empty() {
            self.freezer.push(&item, &lineage)?;
        }
        Ok(())
    }

    fn finish(mut self) -> anyhow::Result<(Frozen, Vec<String>)> {
        let Request { source, cwd, is_deferred, .. } = self.request;
        if self.items == 0 && self.faults.is_empty() && self.run.is_none() && !is_deferred {
            let fault = source.emptiness(cwd)?;
            self.fault(Fault { hint: self.notes.0.last().cloned().or(fault.hint), ..fault });
        }
        self.faults.check()?;
        if let Some(run) = self.run.filter(|_| !self.closed.is_empty()) {
            self.standing.extend(entries::within(run, &self.closed)?);
        }
        if self.doomed > 0 {
            self.notes.0.push(format!("{} will fail with bad input", text::count(self.doomed, "item")));
        }
        let notes = self.notes.0.iter().map(|note| one_line(&format!("{}: {note}", self.request.source)));
        Ok((self.freezer.finish(self.standing)?, notes.collect()))
    }
}

/// The id that the entry gives, if any. Its field becomes that text, so that every format gives the same item.
fn take_id(fields: &mut Fields) -> Result<Option<ItemId>, Fault> {
    // A column is spelled as its placeholder is, which may be `{ID}`.
    let is_id = |(name, node): &&mut (String, Node)| {
        name == "id" || (matches!(node, Node::Cell(_)) && name.eq_ignore_ascii_case("id"))
    };
    let Some((_, node)) = fields.iter_mut().filter(is_id).max_by_key(|(name, _)| name == "id") else {
        return Ok(None);
    };
    let text = match &*node {
        Node::Null => return Ok(None),
        Node::Gap => String::new(),
        node => {
            node.spelling().ok_or_else(|| Fault::whole("the id is a list or an object, not text"))?.to_owned()
        }
    };
    let empty =
        || Fault::whole("the id is empty").hint("give every item an id, or none: they are then numbered");
    let id = ItemId::new(text.clone()).ok_or_else(empty)?;
    if text.contains('\0') {
        return Err(Fault::whole("the id holds a NUL character"));
    }
    *node = Node::Cell(text);
    Ok(Some(id))
}

fn weight(fields: &Fields) -> Result<Option<f64>, Fault> {
    let Some((_, node)) = fields.iter().find(|(name, _)| name == "weight") else { return Ok(None) };
    if matches!(node, Node::Null | Node::Gap) || node.spelling() == Some("") {
        return Ok(None);
    }
    let weight = node.spelling().and_then(typing::number).filter(|weight| *weight >= 0.0);
    weight.map(Some).ok_or_else(|| {
        let written: Value = typing::value(node.clone(), Shape::any());
        Fault::whole(format!(
            "the weight is {}, not a number of 0 or more",
            text::clip(&written.to_string(), 60)
        ))
        .hint("`weight` orders the work, heaviest first; give a field that means something else another name")
    })
}
