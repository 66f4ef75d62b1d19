//! What the machine decides, in worlds without faults other than those named.

use std::collections::BTreeMap;

use fastrand::Rng;
use tallyho_core::{
    model::{
        Code, ItemIndex, Stop, StopReason, Term, Urgency,
        event::{Ended, Event, Fate},
    },
    schedule::Ending::{self, Failed, Lost, Succeeded},
};

use super::{
    Input, Phase, Swept,
    simulation::{Scenario, World},
};
use crate::protocol::agent::{FromAgent, NodeId};

/// The scenario in many orders of events, before any of them.
fn worlds(scenario: Scenario) -> impl Iterator<Item = World> {
    (0..25).map(move |seed| World::new(scenario.clone(), Rng::with_seed(seed)))
}

fn finished(scenario: Scenario) -> impl Iterator<Item = World> {
    worlds(scenario).map(|mut world| {
        world.finish();
        world
    })
}

fn fails_if(condition: bool) -> Ending {
    if condition { Failed } else { Succeeded }
}

impl World {
    fn ends(&self) -> impl Iterator<Item = &Ended> {
        self.store
            .events()
            .filter_map(|event| if let Event::Ended(ended) = event { Some(&**ended) } else { None })
    }

    fn fates(&self) -> Vec<Fate> {
        self.ends().map(|ended| ended.fate).collect()
    }

    fn closed_slots(&self) -> Vec<u32> {
        let closed = self.store.ledger.slots.values().filter(|state| state.closed.is_some());
        closed.map(|state| state.slot.slot.0).collect()
    }

    fn has_problem(&self, code: Code) -> bool {
        self.store.ledger.problems.iter().any(|(_, problem)| problem.code == code)
    }

    fn retries_spent(&self) -> u32 {
        self.store.ledger.items().map(|(_, state)| state.charges.retries).sum()
    }
}

#[test]
fn the_heaviest_go_first_and_equals_keep_their_order() {
    for world in finished(Scenario { weights: vec![1.0, 5.0, 1.0, 9.0], depth: 2, ..Scenario::new(0, 1) }) {
        assert_eq!(Vec::from_iter(world.ends().map(|ended| ended.item.0)), [3, 1, 0, 2]);
    }
}

#[test]
fn own_errors_spend_retries() {
    for world in finished(Scenario { retries: 2, ending: |_, _, _| Failed, ..Scenario::new(1, 1) }) {
        assert_eq!(world.fates(), [Fate::Retried, Fate::Retried, Fate::Accepted]);
    }
}

#[test]
fn a_lost_item_gets_two_more_tries_each_on_another_device() {
    for world in finished(Scenario { has_gpus: true, ending: |_, _, _| Lost, ..Scenario::new(1, 3) }) {
        assert_eq!(world.fates(), [Fate::Lost, Fate::Lost, Fate::Accepted]);
        assert_eq!(Vec::from_iter(world.ends().map(|ended| ended.slot.0)), [0, 1, 2]);
    }
}

#[test]
fn a_gpu_that_fails_its_probe_is_quarantined_and_its_items_run_again() {
    for items in [2, 30] {
        let scenario = Scenario { has_gpus: true, broken_gpu: Some("GPU-0-1"), ..Scenario::new(items, 2) };
        for world in finished(scenario) {
            let was_used = world.ends().any(|ended| ended.slot.0 == 1);
            assert_eq!(world.store.ledger.counts.succeeded, items as u32);
            assert_eq!(
                (world.has_problem(Code::DeviceQuarantined), world.closed_slots() == [1]),
                (was_used, was_used)
            );
        }
    }
}

#[test]
fn a_refund_outlasts_its_term() {
    let scenario =
        Scenario { has_gpus: true, broken_gpu: Some("GPU-0-1"), retries: 2, ..Scenario::new(30, 2) };
    for mut world in worlds(scenario) {
        world.run_until(|world| !world.closed_slots().is_empty());
        assert!(world.fates().contains(&Fate::Retried));
        world.restart();
        let pending = world.store.ledger.items().filter(|(_, state)| state.current.is_none());
        assert_eq!(pending.map(|(_, state)| state.charges.retries).sum::<u32>(), 0);
    }
}

#[test]
fn a_gpu_that_passes_its_probe_works_on_and_is_probed_less_often() {
    for world in finished(Scenario { has_gpus: true, ending: |_, _, _| Failed, ..Scenario::new(100, 1) }) {
        assert_eq!((world.store.ledger.counts.failed, world.probes), (100, 5));
    }
}

#[test]
fn a_slot_that_fails_what_others_finish_is_closed_and_costs_no_item() {
    for (retries, depth) in [(1, 0), (3, 0), (1, 8)] {
        let scenario =
            Scenario { retries, depth, ending: |slot, _, _| fails_if(slot.0 == 1), ..Scenario::new(60, 2) };
        for world in finished(scenario) {
            assert_eq!((world.store.ledger.counts.succeeded, world.closed_slots()), (60, vec![1]));
        }
    }
}

#[test]
fn so_are_all_the_slots_of_a_broken_node() {
    // Nodes take turns.
    let scenario = Scenario {
        nodes: 2,
        retries: 1,
        ending: |slot, _, _| fails_if(slot.0 % 2 == 1),
        ..Scenario::new(200, 3)
    };
    for world in finished(scenario) {
        assert_eq!((world.store.ledger.counts.succeeded, world.closed_slots()), (200, vec![1, 3, 5]));
    }
}

#[test]
fn no_slot_is_blamed_for_items_that_fail_everywhere_or_by_chance() {
    let endings: [fn(_, ItemIndex, &mut Rng) -> _; 3] = [
        |_, item, _| fails_if((50..100).contains(&item.0)),
        |_, _, random| fails_if(random.u8(..10) < 3),
        |_, _, random| fails_if(random.u8(..10) < 7),
    ];
    for ending in endings {
        for world in finished(Scenario { retries: 2, ending, ..Scenario::new(200, 3) }) {
            assert_eq!(world.closed_slots(), [0; 0]);
            assert!(world.retries_spent() > 0);
        }
    }
}

#[test]
fn without_retries_a_slot_that_alone_fails_is_named() {
    for world in finished(Scenario { ending: |slot, _, _| fails_if(slot.0 == 1), ..Scenario::new(60, 2) }) {
        assert!(world.has_problem(Code::WorkerUnfit));
    }
}

#[test]
fn an_item_that_kills_the_run_is_found_by_halving_and_fails_alone() {
    for depth in [0, 4] {
        for world in finished(Scenario { poison: Some(ItemIndex(5)), depth, ..Scenario::new(40, 8) }) {
            let failed = world.store.ledger.outcomes().filter(|(_, current)| !current.succeeded);
            assert_eq!(Vec::from_iter(failed.map(|(item, _)| item.0)), [5]);
            assert!(world.store.ledger.terms.len() <= 12);
        }
    }
}

#[test]
fn after_two_deaths_the_suspects_run_half_at_a_time() {
    let mut world = World::new(Scenario::new(8, 8), Rng::with_seed(1));
    for _ in 0..2 {
        world.run_until(|world| world.store.ledger.flights.len() == 8);
        world.restart();
    }
    world.finish();
    let (mut running, mut most) = (0, 0);
    for entry in world.store.journal.iter().filter(|entry| entry.place.term == Term(3)) {
        match &entry.event {
            Event::Started(_) => running += 1,
            Event::Ended(ended) if ended.fate == Fate::Accepted => running -= 1,
            _ => {}
        }
        most = most.max(running);
    }
    assert_eq!(most, 4);
}

#[test]
fn an_attempt_that_was_only_queued_costs_nothing() {
    for mut world in worlds(Scenario { nodes: 2, depth: 5, ..Scenario::new(100, 1) }) {
        world.run_until(|world| world.store.ledger.flights.len() == 12);
        world.lose(NodeId(0));
        world.restart();
        let mut charged = BTreeMap::new();
        for (_, state) in world.store.ledger.items() {
            *charged.entry((state.charges.losses, state.charges.unclean_ends)).or_insert(0) += 1;
        }
        assert_eq!(charged, [((0, 0), 98), ((0, 1), 1), ((1, 0), 1)].into());
    }
}

#[test]
fn a_result_that_comes_again_before_its_commit_is_still_judged() {
    for mut world in worlds(Scenario { has_checks: true, ..Scenario::new(1, 1) }) {
        world.run_until(|world| world.ends().next().is_some());
        let &Ended { slot, attempt, .. } = world.ends().next().unwrap();
        let again = FromAgent::Ended { slot, attempt, ending: Succeeded, result: Box::default() };
        world.input(Input::Message(NodeId(0), again));
        world.finish();
        assert_eq!((world.fates(), world.store.ledger.counts.unjudged()), (vec![Fate::Accepted], 0));
    }
}

#[test]
fn a_drain_takes_back_what_waits_and_judges_what_ran() {
    for mut world in worlds(Scenario { depth: 20, ..Scenario::new(100, 2) }) {
        world.run_until(|world| world.store.ledger.flights.len() == 42);
        world.input(Input::Stop(Stop::new(StopReason::Signal, ""), Urgency::Drain));
        world.finish();
        let ledger = &world.store.ledger;
        assert!((2..42).contains(&ledger.counts.succeeded) && ledger.counts.unjudged() == 0);
        assert!(ledger.items().all(|(_, state)| state.attempts == u32::from(state.current.is_some())));
    }
}

#[test]
fn nothing_starts_after_too_many_failures() {
    for world in finished(Scenario { max_failures: Some(2), ending: |_, _, _| Failed, ..Scenario::new(9, 1) })
    {
        let stop = world.machine.why_unfinished(&world.store).unwrap();
        assert_eq!((world.fates().len(), stop.reason), (2, StopReason::MaxFailures));
    }
}

#[test]
fn no_slot_is_blamed_where_every_item_needs_a_second_attempt() {
    for world in finished(Scenario { retries: 1, needs_two_attempts: true, ..Scenario::new(200, 3) }) {
        assert_eq!((world.store.ledger.counts.succeeded, world.closed_slots()), (200, vec![]));
    }
}

#[test]
fn a_run_is_unfinished_if_no_node_is_left_to_judge_what_has_changed() {
    let mut world = World::new(Scenario::new(3, 1), Rng::with_seed(1));
    world.run_until(|world| *world.machine.phase() == Phase::Sweeping);
    let changed = world.store.ledger.outcomes().map(|(item, current)| (item, current.attempt)).collect();
    world.lose(NodeId(0));
    world.input(Input::Swept(Swept { changed, unsure: Vec::new() }));
    world.finish();
    assert_eq!(world.machine.why_unfinished(&world.store).unwrap().reason, StopReason::NoWorkers);
}
