use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::Value;

use super::{Batch, MINIMAL_RECORD, minimal};
use crate::support::{Running, send, wait_until};

const KILLS: usize = 50;
const ITEMS: u32 = 400;

/// Saves a checkpoint, and only then owns up to it in `attempts`. Its last lines come from a child in the background.
const ITEM: &str = r#"me="$item.$TALLYHO_ATTEMPT"
seq -f "$me %g" 500 > "$TALLYHO_STATE/new" && mv "$TALLYHO_STATE/new" "$TALLYHO_STATE/$TALLYHO_ATTEMPT"
echo $item $TALLYHO_ATTEMPT >> attempts
seq -f "$me %g" 250 > "$out/lines"
sleep 0.02
cp -R "$TALLYHO_STATE" "$out/state"
(sleep 0.005; seq -f "$me %g" 251 500) >> "$out/lines" &"#;

fn lines_of(id: &str, attempt: &str) -> String {
    (1..=500).map(|number| format!("{id}.{attempt} {number}\n")).collect()
}

/// The attempt of each item that has an outcome.
fn accepted(batch: &Batch) -> BTreeMap<String, u64> {
    let records = batch.records("run");
    records
        .iter()
        .map(|record| (record["id"].as_str().unwrap().into(), record["attempt"].as_u64().unwrap()))
        .collect()
}

/// The fates of each item's attempts.
fn fates(batch: &Batch) -> BTreeMap<String, Vec<Value>> {
    let mut fates = BTreeMap::<_, Vec<_>>::new();
    for term in (1..).take_while(|&term| batch.segment(term).exists()) {
        for ended in batch.events(term, "ended") {
            fates.entry(ended["id"].to_string()).or_default().push(ended["fate"].clone());
        }
    }
    fates
}

/// Whether an item has lost a worker and is about to run again. One that two terms have orphaned runs last.
fn is_making_up_a_loss(batch: &Batch) -> bool {
    fates(batch).values().any(|fates| {
        let count = |fate: &str| fates.iter().filter(|it| *it == fate).count();
        count("lost") > 0 && count("orphaned") < 2 && count("accepted") == 0
    })
}

/// Kills a process of that name, if there is one just now.
fn kill_child(run: &Running, name: &str, random: &mut fastrand::Rng) -> bool {
    random.choice(run.children(name)).map(|pid| send(pid, Signal::KILL)).is_some()
}

/// `TALLYHO_KILLS` says how many, in all. A third go to each of these tests, in batches that each take [`KILLS`].
fn seeds() -> std::ops::Range<u64> {
    let kills = std::env::var("TALLYHO_KILLS").map_or(0, |kills| kills.parse::<u64>().unwrap());
    4..4 + kills.div_ceil(3 * KILLS as u64).max(1)
}

#[test]
fn random_kills_lose_nothing_and_repeat_nothing_that_was_accepted() {
    seeds().for_each(kill_items_with_files);
}

#[test]
fn so_do_random_kills_while_quick_items_wait_on_their_workers() {
    seeds().for_each(kill_quick_items);
}

fn kill_quick_items(seed: u64) {
    const ITEMS: u32 = 20_000;
    let (batch, mut random) = (Batch::new(""), fastrand::Rng::with_seed(seed));
    batch.write(
        "quick.py",
        "import os, time, tallyho
ran = os.open('ran', os.O_WRONLY | os.O_APPEND)
def work(item):
    time.sleep(0.001 * (not os.path.exists('gate')))
    os.write(ran, f'{item.id} {item.attempt}\\n'.encode())
    return {'lines': int(item.id), 'matches': 0}
tallyho.serve(work)",
    );
    let flags = format!("--out run --device cpu --workers 2 --validator {} --resident", minimal());
    let mut run = batch.start(&format!("exec --range 1..{ITEMS} {flags} -- python3 quick.py"));
    let progress = || batch.path("ran").metadata().unwrap().len();
    for _ in 0..KILLS {
        let goal = progress() + random.u64(500..1500);
        wait_until("work goes on", || progress() > goal);
        if random.bool() || !kill_child(&run, "tallyho-worker", &mut random) {
            run.signal(Signal::KILL);
            run.wait();
            run = batch.start("resume run");
        }
    }
    batch.open_gate();
    run.wait().exits(0);
    batch.assert_counts(ITEMS, 0, 0);
    crate::observe::assert_trace_pairs(&batch, "run");
    assert!((1..10).any(|term| !batch.events(term, "queued").is_empty()), "no item was queued");

    let (outcomes, ran) = (accepted(&batch), batch.ran());
    assert_eq!(BTreeSet::from_iter(&ran).len(), ran.len(), "an attempt's number was used twice");
    for (id, attempt) in ran.iter().map(|line| line.split_once(' ').unwrap()) {
        assert!(attempt.parse::<u64>().unwrap() <= outcomes[id], "{id} ran again after it was accepted");
    }
    assert!(
        batch
            .records("run")
            .iter()
            .all(|outcome| outcome["id"] == outcome["record"]["lines"].to_string().as_str())
    );
}

fn kill_items_with_files(seed: u64) {
    let batch = Batch::new(&format!("{ITEM}\n{MINIMAL_RECORD}"));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut run = batch.start(&Batch::exec(ITEMS, &format!("--workers 2 --validator {}", minimal())));
    wait_until("the run has begun", || !batch.ran().is_empty());
    let (mut kills, mut seen) = (BTreeMap::<&str, usize>::new(), BTreeMap::new());
    let mut checkers_of_term = 0;
    let deadline = Instant::now() + Duration::from_mins(10);
    // Until there have been enough in all, and of each kind of victim.
    while kills.values().sum::<usize>() < KILLS || kills.values().filter(|&&count| count > 5).count() < 3 {
        assert!(Instant::now() < deadline, "gave up after {kills:?}");
        thread::sleep(Duration::from_millis(random.u64(..90)));
        assert!(!run.has_ended(), "the batch is too short for the kills: {:?}", run.wait());
        let victim = random.choice(["coordinator", "tallyho-worker", "tallyho-checker"]).unwrap();
        if victim == "coordinator" {
            run.signal(Signal::KILL);
            run.wait();
            let now = accepted(&batch);
            assert!(seen.iter().all(|(id, attempt)| now.get(id) == Some(attempt)), "an outcome was lost");
            (seen, run) = (now, batch.start("resume run"));
            checkers_of_term = 0;
        } else if victim == "tallyho-checker" {
            // A third could hit the same verdict, or the same loading of the validator, and be charged to it.
            if checkers_of_term == 2 || !kill_child(&run, victim, &mut random) {
                continue;
            }
            checkers_of_term += 1;
        } else if is_making_up_a_loss(&batch) || !kill_child(&run, victim, &mut random) {
            // A third loss would rightly be charged to the item, and the journal may not show the second yet.
            continue;
        }
        *kills.entry(victim).or_default() += 1;

        let started = batch.ran().len();
        if victim != "coordinator" || random.bool() {
            wait_until("work goes on", || batch.ran().len() > started + 1);
        }
    }
    run.wait().exits(0);
    batch.tallyho("audit run").exits(0);
    batch.assert_counts(ITEMS, 0, 0);
    let ends = crate::observe::assert_trace_pairs(&batch, "run");
    assert!(ends.values().flatten().any(|end| end == "lost"), "no kill hit an attempt");
    let losses = fates(&batch).values().flatten().filter(|fate| *fate == "lost").count();
    assert!(losses <= kills["tallyho-worker"], "{losses} attempts were lost to {kills:?}");

    let outcomes = accepted(&batch);
    assert!(seen.iter().all(|(id, attempt)| outcomes[id] == *attempt));
    let mut inherited = 0;
    for line in batch.read("attempts").lines() {
        let (id, attempt) = line.split_once(' ').unwrap();
        assert!(attempt.parse::<u64>().unwrap() <= outcomes[id], "{id} ran again after it was accepted");
        assert_eq!(batch.read(&format!("run/outputs/{id}/state/{attempt}")), lines_of(id, attempt));
        inherited += usize::from(attempt != outcomes[id].to_string());
    }
    for (id, attempt) in &outcomes {
        assert_eq!(batch.read(&format!("run/outputs/{id}/lines")), lines_of(id, &attempt.to_string()));
        for saved in batch.path(format!("run/outputs/{id}/state")).read_dir().unwrap().flatten() {
            assert_eq!(
                std::fs::read_to_string(saved.path()).unwrap(),
                lines_of(id, saved.file_name().to_str().unwrap())
            );
        }
    }
    assert!(inherited > 5, "only {inherited} attempts went on from a checkpoint");
    assert!(!batch.path("run/state").exists() && !batch.path("run/staging").exists());
    assert_eq!(batch.summary("run")["warning_counts"], serde_json::json!({}));
}

#[test]
fn so_do_random_kills_during_updates_and_batches() {
    seeds().for_each(kill_updates);
}

/// Each round edits the manifest, and kills an update, the run that it is handed to, or a worker.
fn kill_updates(seed: u64) {
    const PROGRAM: &str = "import os, time, tallyho
ran = os.open('ran', os.O_WRONLY | os.O_APPEND)
def work(items):
    os.write(ran, ''.join(f'{item.id} {item.attempt}\\n' for item in items).encode())
    time.sleep(0.02 * (not os.path.exists('gate')))
    for item in items:
        (item.out / 'value').write_text(item['value'])
    if len(items) > 1 and items[0]['value'].endswith('7'):
        raise MemoryError
    return [{'lines': int(item['value']), 'matches': 0} for item in items]
tallyho.serve(work, batch=8)";
    let (batch, mut random) = (Batch::new(""), fastrand::Rng::with_seed(seed));
    batch.write("work.py", PROGRAM);
    let line = format!(
        "exec rows.csv --out run --update --device cpu --workers 2 --validator {} --resident -- python3 work.py",
        minimal()
    );
    let (mut rows, mut sizes) = (BTreeMap::<u32, u32>::new(), BTreeSet::new());
    let mut edit = |random: &mut fastrand::Rng, added: u32| {
        let next = rows.last_key_value().map_or(0, |(id, _)| id + 1);
        rows.retain(|_, _| random.u8(..50) > 0);
        rows.values_mut().filter(|_| random.u8(..30) == 0).for_each(|value| *value += 1);
        rows.extend((next..next + added).map(|id| (id, random.u32(..1000))));
        batch.write(
            "new.csv",
            rows.iter().fold("id,value\n".to_owned(), |text, (id, value)| text + &format!("{id},{value}\n")),
        );
        std::fs::rename(batch.path("new.csv"), batch.path("rows.csv")).unwrap();
        rows.clone()
    };
    sizes.insert(edit(&mut random, 300).len() as u64);
    let mut run = batch.start(&line);
    wait_until("the run has begun", || !batch.ran().is_empty());
    let mut last = BTreeMap::new();
    for _ in 0..KILLS / 2 {
        last = edit(&mut random, 40);
        sizes.insert(last.len() as u64);
        let updater = batch.start(&line);
        thread::sleep(Duration::from_millis(random.u64(..900)));
        kill_child(&run, "tallyho-worker", &mut random);
        // Whichever is left may own the run, wait for it, or have ended.
        if random.bool() {
            run = updater;
        }
        let status: Value =
            serde_json::from_str(&batch.tallyho("status run --json").exits(0).stdout).unwrap();
        assert!(
            sizes.contains(&status["counts"]["total"].as_u64().unwrap()),
            "the run has part of an update"
        );
    }
    batch.open_gate();
    drop(run);
    batch.tallyho(&line).exits(0);
    batch.tallyho("audit run").exits(0);
    assert_eq!(batch.summary("run")["warning_counts"], serde_json::json!({}));
    batch.assert_counts(last.len() as u32, 0, 0);
    crate::observe::assert_trace_pairs(&batch, "run");
    for outcome in batch.records("run") {
        let id = outcome["id"].as_str().unwrap();
        let value = last[&id.parse().unwrap()];
        assert_eq!(
            (&outcome["record"]["lines"], batch.read(&format!("run/outputs/{id}/value"))),
            (&value.into(), value.to_string())
        );
    }
    assert_eq!(batch.path("run/outputs").read_dir().unwrap().count(), last.len());
    let ran = batch.ran();
    assert_eq!(BTreeSet::from_iter(&ran).len(), ran.len(), "an attempt's number was used twice");
    let updates = (1..KILLS as u32).map(|term| batch.events(term, "updated").len());
    assert!(updates.sum::<usize>() > 3, "hardly an update was taken");
}
