//! A live term at one moment: how far it is, how fast it goes, and what each device is doing.

use std::collections::{BTreeSet, HashMap};

use tallyho_core::{
    ledger::{Flight, Run, SlotState, TermState},
    model::{
        Load, Term,
        event::{Started, TermKind},
    },
};

use super::{
    ink::{self, Ink},
    pace::Pace,
    words,
};

pub struct Glance<'a> {
    run: &'a Run,
    term: Term,
    state: &'a TermState,
    /// By the coordinator's clock.
    now: i64,
    /// In items a second.
    pub rate: Option<f64>,
}

/// A slot, with its attempt and the seconds that this has taken so far.
pub struct SlotView<'a> {
    pub state: &'a SlotState,
    pub attempt: Option<(Started, f64)>,
}

/// What a term has got through: outcomes, or for an audit verdicts.
pub fn done_in(state: &TermState) -> u32 {
    if state.start.kind == TermKind::Audit { state.verdicts } else { state.accepted }
}

impl<'a> Glance<'a> {
    pub fn of(run: &'a Run, pace: &Pace, now: i64) -> Option<Self> {
        let (term, state) = run.ledger.last_term()?;
        let now = now.max(state.last_at);
        Some(Self { run, term, state, now, rate: pace.rate(now, done_in(state)) })
    }

    fn is_audit(&self) -> bool {
        self.state.start.kind == TermKind::Audit
    }

    /// How many are done, and how many will be when the term has done its part.
    fn reach(&self) -> (u32, u32) {
        let counts = self.run.ledger.counts;
        if self.is_audit() {
            return (self.state.verdicts.min(counts.finished()), counts.finished());
        }
        let allowed =
            self.state.start.limit.map_or(u32::MAX, |limit| limit.saturating_sub(self.state.accepted));
        (counts.finished(), counts.finished() + counts.pending().min(allowed))
    }

    pub fn seconds_left(&self) -> Option<f64> {
        let (done, goal) = self.reach();
        self.rate.filter(|_| done < goal).map(|rate| f64::from(goal - done) / rate)
    }

    pub fn seconds_gone(&self) -> f64 {
        words::between(self.state.began_at, self.now)
    }

    pub fn slots(&self) -> Vec<SlotView<'a>> {
        let ledger = &self.run.ledger;
        // Of two attempts on one slot, the earlier is only having its outputs hashed.
        let attempts: HashMap<_, _> = ledger
            .flights
            .running()
            .map(|&Flight { started, at, .. }| (started.slot, (started, words::between(at, self.now))))
            .collect();
        let slot =
            |state: &'a SlotState| SlotView { state, attempt: attempts.get(&state.slot.slot).copied() };
        let has_made_way = |state: &SlotState| state.freed_at.is_some() && state.closed.is_none();
        ledger.slots_of(self.term).filter(|state| !has_made_way(state)).map(slot).collect()
    }

    /// The latest of each node.
    pub fn loads(&self) -> impl Iterator<Item = &'a Load> {
        self.state.nodes.values().filter_map(|node| node.load.as_ref())
    }

    /// Of the node that is fullest.
    fn memory(&self) -> Option<String> {
        let nodes = self
            .state
            .nodes
            .values()
            .filter_map(|node| Some((node.load.as_ref()?.memory, node.budget?.memory)));
        let (held, budget) =
            nodes.max_by_key(|(held, budget)| (u128::from(held.0) << 20) / u128::from(budget.0.max(1)))?;
        Some(format!("{held} of {budget}"))
    }

    /// The mean load of the GPUs that these slots have, and the most memory in use on any.
    fn gpu_use(&self, slots: &[&SlotView]) -> Option<String> {
        let devices = || slots.iter().flat_map(|slot| &slot.state.slot.devices);
        let loads =
            self.state.nodes.get(slots.first()?.state.node())?.load.iter().flat_map(|load| &load.gpus);
        let loads = Vec::from_iter(
            loads.filter(|gpu| devices().any(|device| device.uuid.as_ref() == Some(&gpu.uuid))),
        );
        let percents = Vec::from_iter(loads.iter().filter_map(|gpu| gpu.busy_percent.map(u64::from)));
        let busy = percents
            .iter()
            .sum::<u64>()
            .checked_div(percents.len() as u64)
            .map(|percent| format!("{percent:>3}% "));
        Some(format!(
            "{}{:>9}",
            busy.unwrap_or_default(),
            loads.iter().filter_map(|gpu| gpu.memory).max()?.to_string()
        ))
    }

    /// All of it on one line without colour, for a log.
    pub fn line(&self) -> String {
        let (slots, facts) = (self.slots(), self.facts().join(", "));
        let percents = Vec::from_iter(
            self.loads().flat_map(|load| &load.gpus).filter_map(|gpu| gpu.busy_percent.map(u64::from)),
        );
        let gpus = percents
            .iter()
            .sum::<u64>()
            .checked_div(percents.len() as u64)
            .map(|percent| format!(", GPUs {percent}% busy"));
        let busy = slots.iter().filter(|slot| slot.attempt.is_some()).count();
        let workers = (!slots.is_empty()).then(|| format!(", {busy}/{} workers busy", slots.len()));
        let gone = words::clock(self.seconds_gone());
        ink::wash(&format!(
            "[{gone}] {}, {facts}{}{}",
            self.share(),
            workers.unwrap_or_default(),
            gpus.unwrap_or_default()
        ))
    }

    /// The bar and the figures, for a terminal of so many columns.
    pub fn head(&self, columns: usize) -> Vec<String> {
        let facts = self.facts().join(&Ink::Faint.on(if columns < 70 { ", " } else { " · " }));
        let gone = Ink::Faint.on(words::clock(self.seconds_gone()));
        // The width does not depend on the figures, so that it stays as they grow.
        let bar = self.bar(columns.saturating_sub(42).clamp(6, 48));
        vec![format!("{bar} {}  {gone}", self.share()), facts]
    }

    fn share(&self) -> String {
        let (done, goal) = self.reach();
        let percent = (u64::from(done) * 100).checked_div(goal.into()).unwrap_or(100);
        let verb = if self.is_audit() { "judged" } else { "done" };
        format!("{}/{} {verb} ({percent}%)", Ink::Strong.on(words::number(done)), words::number(goal))
    }

    fn facts(&self) -> Vec<String> {
        let (counts, (done, goal)) = (self.run.ledger.counts, self.reach());
        let trouble = |amount: u32, what: &str, ink: Ink| {
            (if amount == 0 { Ink::Faint } else { ink }).on(format!("{} {what}", words::number(amount)))
        };
        let mut facts = vec![
            trouble(counts.failed, "failed", Ink::Bad),
            trouble(counts.with_problems, "with problems", Ink::Wary),
        ];
        facts.extend(self.rate.filter(|_| done < goal).map(words::rate));
        facts.extend(self.seconds_left().map(|left| format!("{} left", words::clock(left.ceil()))));
        facts.extend(self.memory().filter(|_| done < goal).map(|memory| Ink::Faint.on(memory)));
        if done == goal && counts.unjudged() > 0 {
            facts.push(format!("{} to judge", words::number(counts.unjudged())));
        }
        facts
    }

    fn bar(&self, width: usize) -> String {
        let (done, goal) = self.reach();
        let cells = |amount: u32| (amount as usize * width).checked_div(goal as usize).unwrap_or(width);
        let (filled, failed) = (cells(done), if self.is_audit() { 0 } else { self.run.ledger.counts.failed });
        let red = cells(failed).max(usize::from(failed > 0)).min(filled);
        [(Ink::Good, "━", filled - red), (Ink::Bad, "━", red), (Ink::Faint, "─", width - filled)]
            .map(|(ink, cell, cells)| ink.on(cell.repeat(cells)))
            .concat()
    }

    /// A line for each device, or for each node where that would take more than `room`.
    pub fn devices(&self, room: usize) -> Vec<String> {
        let slots = self.slots();
        let host = |slot: &SlotView| {
            words::line(slot.state.slot.devices.first().map_or("", |device| &device.host), 40)
        };
        let mut rows =
            group(&slots, |slot| format!("{} {}", host(slot), words::devices(&slot.state.slot.devices)));
        if rows.len() > room {
            rows = group(&slots, host);
        }
        let hidden = if rows.len() > room { rows.len() + 1 - room.max(1) } else { 0 };
        if hidden > 0 {
            rows.sort_by_key(|(_, slots)| slots.iter().all(|slot| slot.state.closed.is_none()));
            rows.truncate(rows.len() - hidden);
        }
        let used =
            |slots| self.gpu_use(slots).map(|used| format!("  {}", Ink::Faint.on(used))).unwrap_or_default();
        let lamps = Vec::from_iter(rows.iter().map(|(_, slots)| lamps(slots) + &used(slots)));
        let (names, lamp) = (ink::widest(rows.iter().map(|(name, _)| name)), ink::widest(&lamps));
        let line = |((name, slots), lamps): (&(String, Vec<&SlotView>), &String)| {
            format!(
                "  {}  {}  {}",
                Ink::Faint.on(ink::pad(name, names)),
                ink::pad(lamps, lamp),
                self.doing(slots)
            )
        };
        let more = (hidden > 0)
            .then(|| Ink::Faint.on(format!("  and {}", words::count(hidden as u64, "more node"))));
        rows.iter().zip(&lamps).map(line).chain(more).collect()
    }

    /// The items that have been running longest, or why there are none.
    fn doing(&self, slots: &[&SlotView]) -> String {
        let mut attempts = Vec::from_iter(slots.iter().filter_map(|slot| slot.attempt));
        attempts.sort_by_key(|(started, _)| started.attempt);
        let describe = |(started, seconds): &(Started, f64)| {
            let id = self.run.items.get(started.item).map(|item| words::line(item.id.as_str(), 40));
            let again =
                if started.number > 1 { format!(", attempt {}", started.number) } else { String::new() };
            format!(
                "{} {}",
                id.unwrap_or_default(),
                Ink::Faint.on(format!("({}{again})", words::clock(*seconds)))
            )
        };
        let reasons: BTreeSet<_> = slots.iter().filter_map(|slot| slot.state.closed.as_deref()).collect();
        match reasons.first() {
            _ if !attempts.is_empty() => Vec::from_iter(attempts.iter().take(4).map(describe)).join("  "),
            Some(reason) => Ink::Bad.on(words::line(reason, 200)),
            None => Ink::Faint.on("idle"),
        }
    }
}

/// The slots under each name, in the order in which the names first come.
fn group<'s, 'a>(
    slots: &'s [SlotView<'a>],
    name: impl Fn(&SlotView) -> String,
) -> Vec<(String, Vec<&'s SlotView<'a>>)> {
    let (mut rows, mut known) = (Vec::new(), HashMap::new());
    for slot in slots {
        let row = *known.entry(name(slot)).or_insert_with_key(|name: &String| {
            rows.push((name.clone(), Vec::new()));
            rows.len() - 1
        });
        rows[row].1.push(slot);
    }
    rows
}

/// A mark for each worker, or their number where they are many.
fn lamps(slots: &[&SlotView]) -> String {
    if slots.len() > 16 {
        let busy = slots.iter().filter(|slot| slot.attempt.is_some()).count();
        return Ink::Busy.on(format!("{busy}/{} busy", slots.len()));
    }
    let lamp = |slot: &&SlotView| match (&slot.attempt, &slot.state.closed) {
        (Some(_), _) => Ink::Busy.on('●'),
        (None, Some(_)) => Ink::Bad.on('×'),
        (None, None) => Ink::Faint.on('○'),
    };
    slots.iter().map(lamp).collect()
}
