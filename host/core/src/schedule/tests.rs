//! The scheduler's speed. What it decides is tested through the coordinator, whose simulation drives it.

use super::*;
use crate::{
    journal::{Entry, Place},
    model::{
        Checks, Digest, ItemId, Job, Object, Program, Settings,
        event::{self, Attempted, Ended, Event, Identity, TermKind, TermStart},
    },
    rundir::{FrozenItems, Spec},
};

fn record(ledger: &mut Ledger, event: Event) {
    ledger.apply(Entry { place: Place { term: Term::FIRST, offset: 0, length: 0 }, at: 0, event });
}

fn first_term(count: u32) -> Ledger {
    let (sha256, checks, settings) = (Digest::of(b""), Checks::default(), Settings::default());
    let mut ledger = Ledger::new(&Spec {
        version: String::new(),
        created_at: jiff::Timestamp::default(),
        job: Job::Program(Program::default()),
        options: Object::new(),
        items: FrozenItems { origin: String::new(), count, sha256, source: None },
        checks: checks.clone(),
        settings: settings.clone(),
    });
    let start = TermStart {
        kind: TermKind::Run,
        version: String::new(),
        owner: Identity::current(),
        items: sha256,
        job: sha256,
        seals: Vec::new(),
        damage: Vec::new(),
        checks,
        settings,
        limit: None,
        member: String::new(),
        finalizes_partial: false,
    };
    record(&mut ledger, Event::Term(Box::new(start)));
    ledger
}

/// In a release build, this is the benchmark of the scheduler with its ledger.
#[test]
fn thousands_of_slots_drain_the_queue() {
    let (slots, items) = (4096, if cfg!(debug_assertions) { 20_000 } else { 2_000_000 });
    let mut ledger = first_term(items);
    let pending =
        Pending { weights: (0..items).map(|item| (ItemIndex(item), 1.0)).collect(), needs: Vec::new() };
    let mut scheduler = Scheduler::new(&ledger, Term::FIRST, Policy::default(), pending);
    let free = |after| Credit { after, free_at: Some(0), room: 0, batch: 1 };
    for slot in (0..slots).map(SlotId) {
        let (worker, devices, log, portion) = Default::default();
        record(&mut ledger, Event::Slot(event::Slot { slot, worker, devices, log, portion }));
        scheduler.add_slot(slot, 0, vec![GpuId(slot.0)], None);
        scheduler.offer(slot, free(None));
    }
    let (mut random, mut running, began) =
        (fastrand::Rng::with_seed(1), Vec::new(), std::time::Instant::now());
    for _ in 0..items {
        while let Some(Grant { slot, first, start, .. }) =
            scheduler.grant(&ledger, Leeway { may_queue: true, is_stalled: false })
        {
            let started = Started::queued(start.unwrap().item, first, 1, slot);
            record(&mut ledger, Event::Started(started));
            running.push(started);
        }
        let started @ Started { item, attempt, number, slot, .. } =
            running.swap_remove(random.usize(..running.len()));
        let (id, fate) = (ItemId::new("a").unwrap(), scheduler.fate(&ledger, &started, Ending::Succeeded));
        let (worker, result) = (String::new(), Attempted::default());
        record(
            &mut ledger,
            Event::Ended(Box::new(Ended { item, id, attempt, number, slot, worker, fate, result })),
        );
        scheduler.ended(&ledger, &started, Ending::Succeeded, fate);
        scheduler.offer(slot, free(Some(attempt)));
    }
    println!("{:.0} decisions a second", f64::from(items) / began.elapsed().as_secs_f64());
    assert_eq!((scheduler.waiting(), ledger.counts.succeeded), (0, items));
}
