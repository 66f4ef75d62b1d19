//! What each device did and when: every attempt of a small run, and of a large one how busy it was.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use serde::Serialize;
use tallyho_core::{
    ledger::{Run, SlotState},
    model::{AttemptId, Device, Gpus, SlotId, Term},
};

use crate::view::{trace::End, words};

/// Up to so many attempts are drawn one by one.
const MOST_BARS: u64 = 1500;
const MOST_ROWS: usize = 256;
pub const COLUMNS: usize = 240;

/// Times are seconds along the terms that had workers, laid end to end.
pub struct Timeline {
    terms: BTreeMap<Term, Stretch>,
    length: f64,
    has_bars: bool,
    rows: Vec<Row>,
    left_out: usize,
    /// One for each of the slot's devices.
    seats: HashMap<(Term, SlotId), Vec<Seat>>,
}

struct Stretch {
    /// By its coordinator's clock.
    began_at: i64,
    time: Range<f64>,
}

struct Seat {
    row: usize,
    lane: usize,
    /// How many such workers make the device wholly busy.
    sharers: usize,
}

#[derive(Default)]
struct Row {
    name: String,
    title: String,
    lanes: usize,
    present: f64,
    attempts: u64,
    bars: Vec<Bar>,
    /// For each column, the seconds that it was busy and whether an attempt went wrong.
    columns: Vec<(f64, bool)>,
}

#[derive(Serialize)]
struct Bar {
    x: String,
    width: String,
    lane: usize,
    /// None while it runs.
    end: Option<End>,
    title: String,
}

#[derive(Serialize)]
pub struct Drawing {
    has_bars: bool,
    columns: usize,
    rows: Vec<RowDrawing>,
    left_out: usize,
    /// Labels, by their place in percent.
    ticks: Vec<(String, String)>,
    terms: Vec<(String, Term)>,
}

#[derive(Serialize)]
struct RowDrawing {
    name: String,
    title: String,
    lanes: usize,
    busy: String,
    attempts: String,
    bars: Vec<Bar>,
    area: String,
    marks: String,
}

impl Timeline {
    pub fn new(run: &Run) -> Self {
        let attempts: u64 = run.ledger.items().map(|(_, item)| u64::from(item.attempts)).sum();
        // Bars thinner than a column would blur into one.
        let has_bars = attempts <= MOST_BARS.min((COLUMNS * run.ledger.slots.len()) as u64);
        let (terms, rows, seats) = Default::default();
        let mut timeline = Self { terms, length: 0.0, has_bars, rows, left_out: 0, seats };
        let mut known = HashMap::new();
        for (&term, state) in &run.ledger.terms {
            let mut sharers = BTreeMap::<usize, Vec<&SlotState>>::new();
            for slot in run.ledger.slots_of(term) {
                for device in &slot.slot.devices {
                    let row = *known.entry(device.to_string()).or_insert_with(|| timeline.add_row(device));
                    sharers.entry(row).or_default().push(slot);
                }
            }
            if !sharers.is_empty() {
                timeline.add_term(
                    term,
                    state.began_at,
                    words::between(state.began_at, state.last_at),
                    sharers,
                );
            }
        }
        timeline
    }

    fn add_row(&mut self, device: &Device) -> usize {
        if self.rows.len() == MOST_ROWS {
            self.left_out += 1;
            return MOST_ROWS;
        }
        let host = words::line(&device.host, 60);
        let (name, title) = (
            format!("{host} {}", words::devices(std::slice::from_ref(device))),
            words::line(&device.to_string(), 200),
        );
        self.rows.push(Row { name, title, columns: vec![(0.0, false); COLUMNS], ..Row::default() });
        self.rows.len() - 1
    }

    fn add_term(
        &mut self,
        term: Term,
        began_at: i64,
        length: f64,
        sharers: BTreeMap<usize, Vec<&SlotState>>,
    ) {
        self.terms.insert(term, Stretch { began_at, time: self.length..self.length + length });
        self.length += length;
        for (at, slots) in sharers {
            let Some(row) = self.rows.get_mut(at) else { continue };
            // A slot takes the lane of one that has gone.
            let mut free_from = Vec::new();
            let lane_of = |slot: &&SlotState| {
                let lane =
                    free_from.iter().position(|&time| time <= slot.opened_at).unwrap_or(free_from.len());
                free_from.resize(free_from.len().max(lane + 1), 0);
                free_from[lane] = slot.freed_at.unwrap_or(i64::MAX);
                lane
            };
            let lanes = Vec::from_iter(slots.iter().map(lane_of));
            (row.lanes, row.present) = (row.lanes.max(free_from.len()), row.present + length);
            for (SlotState { slot, .. }, lane) in slots.into_iter().zip(lanes) {
                let sharers = free_from.len().min(if slot.portion.share == Gpus::NONE {
                    usize::MAX
                } else {
                    slot.portion.share.sharers() as usize
                });
                self.seats.entry((term, slot.slot)).or_default().push(Seat { row: at, lane, sharers });
            }
        }
    }

    /// Adds an attempt that started `at` by its coordinator's clock. One without a known length lasts until its term's end.
    pub fn add(
        &mut self,
        attempt: AttemptId,
        slot: SlotId,
        at: i64,
        seconds: f64,
        end: Option<End>,
        id: &str,
    ) {
        let (Some(term), Some(seats)) = (self.terms.get(&attempt.0), self.seats.get(&(attempt.0, slot)))
        else {
            return;
        };
        let start = (term.time.start + words::between(term.began_at, at)).min(term.time.end);
        let latest = if seconds.is_finite() { self.length } else { term.time.end };
        let (stop, step) = ((start + seconds.max(0.0)).min(latest), self.length.max(1e-6) / COLUMNS as f64);
        let column = |time: f64| ((time / step) as usize).min(COLUMNS - 1);
        for seat in seats {
            let row = &mut self.rows[seat.row];
            row.attempts += 1;
            for at in column(start)..=column(stop) {
                let overlap = stop.min((at + 1) as f64 * step) - start.max(at as f64 * step);
                row.columns[at].0 += overlap.max(0.0) / seat.sharers as f64;
            }
            row.columns[column(stop)].1 |= matches!(end, Some(End::Failed | End::Lost));
            if self.has_bars {
                let title = format!("{}, {}", words::line(id, 40), words::time(stop - start));
                let (x, width) =
                    (format!("{:.2}", start / step), format!("{:.2}", ((stop - start) / step).max(0.3)));
                row.bars.push(Bar { x, width, lane: seat.lane, end, title });
            }
        }
    }

    /// The columns of the so many `seconds` that end `at` this time, by the clock of `term`.
    pub fn columns(&self, term: Term, at: i64, seconds: f64) -> Option<Range<usize>> {
        let term = self.terms.get(&term)?;
        let end = term.time.start + words::between(term.began_at, at);
        let column = |time: f64| ((time / self.length.max(1e-6) * COLUMNS as f64) as usize).min(COLUMNS - 1);
        Some(column((end - seconds.max(0.0)).max(term.time.start))..column(end) + 1)
    }

    pub fn draw(self) -> Drawing {
        let length = self.length.max(1e-6);
        let percent = |time: f64| format!("{:.2}", 100.0 * time / length);
        let step = tick_step(length);
        let ticks = (0..).map(|tick| f64::from(tick) * step).take_while(|&time| time < length * 0.9);
        Drawing {
            has_bars: self.has_bars,
            columns: COLUMNS,
            rows: self.rows.into_iter().map(|row| row.draw(length / COLUMNS as f64)).collect(),
            left_out: self.left_out,
            ticks: ticks.map(|time| (percent(time), tick_label(time))).collect(),
            terms: self
                .terms
                .iter()
                .skip(1)
                .take(200)
                .map(|(&term, later)| (percent(later.time.start), term))
                .collect(),
        }
    }
}

impl Row {
    /// The paths are for a box 100 high, in which a column is 1 wide.
    fn draw(self, step: f64) -> RowDrawing {
        let troubled = self.columns.iter().enumerate().filter(|(_, (_, went_wrong))| *went_wrong);
        let marks = troubled.map(|(at, _)| format!("M{at} 0h1v40h-1")).collect();
        let busy: f64 = self.columns.iter().map(|(busy, _)| busy).sum();
        RowDrawing {
            busy: format!("{:.0}%", 100.0 * busy / self.present.max(1e-6)),
            attempts: words::count(self.attempts, "attempt"),
            area: area(self.columns.iter().map(|(busy, _)| busy / step)),
            marks,
            name: self.name,
            title: self.title,
            lanes: self.lanes,
            bars: self.bars,
        }
    }
}

/// The path under the columns' `heights`, which are from 0 to 1.
pub fn area(heights: impl Iterator<Item = f64>) -> String {
    let (mut area, mut level) = ("M0 100".to_owned(), 100);
    for (at, height) in heights.enumerate() {
        let top = 100 - ((100.0 * height).ceil() as u32).min(100);
        if std::mem::replace(&mut level, top) != top {
            area += &format!("H{at}V{top}");
        }
    }
    format!("{area}H{COLUMNS}V100")
}

/// The least round time of which at most six fit in `length`.
fn tick_step(length: f64) -> f64 {
    let small = [0.001, 0.01, 0.1, 1.0].into_iter().flat_map(|unit| [unit, 2.0 * unit, 5.0 * unit]);
    let minutes =
        [1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 240.0, 360.0, 720.0].map(|minutes| minutes * 60.0);
    let mut steps = small.chain([10.0, 15.0, 30.0]).chain(minutes);
    steps.find(|step| length <= 6.0 * step).unwrap_or((length / 6.0 / 86_400.0).ceil() * 86_400.0)
}

fn tick_label(time: f64) -> String {
    if time == 0.0 {
        return "0".into();
    }
    let label = words::time(time).replace(".0 ", " ");
    [" 00s", " 00m", " 0h"]
        .iter()
        .fold(label.as_str(), |label, round| label.trim_end_matches(round))
        .to_owned()
}
