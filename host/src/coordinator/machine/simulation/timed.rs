//! Worlds without faults in which work takes time, to see how well items are packed.

use std::collections::BTreeMap;

use fastrand::Rng;
use tallyho_core::{
    model::{Cpus, ItemIndex, Memory, Need, SlotId, event::Event},
    schedule::{Ending, Shortage},
};

use super::{Input, NodeId, Phase, Scenario, World, scenario::MEMORY};
use crate::protocol::agent::{FromAgent, ToAgent};

/// How long a worker takes to start, where an item takes 100 on average.
const START: u64 = 5;

impl World {
    /// Runs to the end, and gives the time that this took. An item's weight is its time, and it `holds` so much memory.
    fn play(&mut self, holds: impl Fn(ItemIndex) -> u64, mut see: impl FnMut(&mut Self, u64)) -> u64 {
        let (mut now, mut ready_at, mut ends) =
            (0, BTreeMap::new(), BTreeMap::<(NodeId, SlotId), u64>::new());
        while *self.machine.phase() != Phase::Over {
            self.settle();
            for (&node, agent) in &mut self.agents {
                let mut running = Vec::new();
                for (&slot, worker) in &agent.workers {
                    let ready = *ready_at.entry(slot).or_insert(now + START);
                    let Some(&(_, item)) = worker.attempts.front() else { continue };
                    ends.entry((node, slot))
                        .or_insert(now.max(ready) + self.scenario.weights[item.get()] as u64);
                    running.push((holds(item), slot));
                }
                running.sort_unstable();
                while running.iter().map(|(held, _)| held).sum::<u64>() > MEMORY.0
                    && let Some((held, slot)) = running.pop()
                {
                    let shortage =
                        Shortage { is_of_gpu: false, reached: Memory(held), is_fresh: true, call: 1 };
                    ends.remove(&(node, slot));
                    agent.end(slot, Ending::OutOfMemory(shortage), &self.scenario);
                    agent.ask(slot, &self.scenario);
                }
            }
            let is_quiet = self.agents.values().all(|agent| agent.reports.is_empty());
            let Some((&(node, slot), &end)) = ends.iter().min_by_key(|(_, end)| **end).filter(|_| is_quiet)
            else {
                continue;
            };
            (now, _) = (end, ends.remove(&(node, slot)));
            let agent = self.agents.get_mut(&node).unwrap();
            let held = holds(agent.workers[&slot].attempts[0].1);
            agent.end(slot, Ending::Succeeded, &self.scenario);
            if let Some(FromAgent::Ended { result, .. }) = agent.reports.back_mut() {
                result.usage.max_rss_bytes = Some(held);
            }
            agent.ask(slot, &self.scenario);
            see(self, now);
        }
        now
    }

    /// All messages and chores are dealt with, in no time.
    fn settle(&mut self) {
        while !self.joining.is_empty() {
            self.join();
        }
        loop {
            self.finish_chore();
            self.advance();
            let mut is_quiet = self.commit.is_none();
            for node in Vec::from_iter(self.agents.keys().copied()) {
                let agent = self.agents.get_mut(&node).unwrap();
                is_quiet &= agent.orders.is_empty() && agent.reports.is_empty();
                while let Some(order) = agent.orders.pop_front() {
                    if let ToAgent::Judge(case) = &order {
                        agent.cases.push((case.attempt, case.index));
                        agent.judge(0);
                    } else {
                        agent.obey(order, &self.scenario);
                    }
                }
                let has_halted = agent.has_halted;
                for report in std::mem::take(&mut agent.reports) {
                    self.input(Input::Message(node, report));
                }
                if has_halted {
                    self.lose(node);
                }
            }
            if is_quiet {
                return;
            }
        }
    }

    fn shortages(&self) -> usize {
        self.store
            .events()
            .filter(|event| matches!(event, Event::Ended(ended) if ended.result.error.is_some()))
            .count()
    }
}

fn world(items: usize, slots: usize, seed: u64, change: impl FnOnce(&mut Scenario, &mut Rng)) -> World {
    let (mut random, mut scenario) = (Rng::with_seed(seed), Scenario::new(0, slots));
    scenario.weights = (0..items).map(|_| random.u32(20..180).into()).collect();
    scenario.has_checks = false;
    change(&mut scenario, &mut random);
    World::new(scenario, random)
}

fn gpus(text: &str) -> Need {
    Need { gpus: text.parse().ok(), ..Need::default() }
}

#[test]
fn mixed_needs_end_within_15_percent_of_the_lower_bound() {
    let mut worst: f64 = 0.0;
    for (seed, (nodes, each)) in (0..).zip([(1, 2), (1, 3), (1, 4), (2, 4), (3, 8)].repeat(6)) {
        let mut world = world(40 * nodes * each, each, seed, |scenario, random| {
            (scenario.nodes, scenario.has_gpus) = (nodes as u32, true);
            let need = |_| gpus(random.choice(["2", "1", "0.5", "0.25"]).unwrap());
            scenario.needs = (0..scenario.weights.len()).map(need).collect();
        });
        let Scenario { needs, weights, .. } = &world.scenario;
        let work = |least: f64| -> f64 {
            let sizes = needs.iter().map(|need| f64::from(need.gpus.unwrap()));
            sizes.zip(weights).filter(|(size, _)| *size >= least).map(|(size, time)| size * time).sum()
        };
        // Pairs cannot use a node's odd GPU.
        let bound = (work(0.0) / each as f64).max(work(2.0) / (each / 2 * 2) as f64) / nodes as f64;
        worst = worst.max(world.play(|_| 0, |_, _| ()) as f64 / bound);
        assert_eq!(world.store.ledger.counts.pending(), 0);
    }
    println!("at worst {:.1}% over the lower bound", 100.0 * (worst - 1.0));
    assert!((1.0..1.15).contains(&worst), "{worst}");
}

#[test]
fn workers_stay_warm_within_a_class_even_where_no_two_needs_are_the_same() {
    let mut world = world(400, 4, 1, |scenario, _| {
        let need = |item: u64| Need { cpus: Some(Cpus(1)), memory: Some(Memory(100 + item)), gpus: None };
        scenario.needs = (0..400).map(need).collect();
    });
    world.play(|_| 0, |_, _| ());
    assert!(world.store.ledger.slots.len() <= 40, "{}", world.store.ledger.slots.len());
}

#[test]
fn a_large_item_that_comes_late_does_not_wait_for_the_small_ones() {
    let mut world = world(500, 2, 1, |scenario, _| {
        (scenario.has_gpus, scenario.needs) = (true, vec![gpus("0.25")]);
    });
    let (late, mut came, mut ended) = (ItemIndex(499), None, None);
    // It is kept out of the queue, as if an update had yet to bring it.
    let weights = (0..499).map(|item| (ItemIndex(item), 1.0)).collect();
    let needs = (0..499).map(|item| (ItemIndex(item), gpus("0.25"))).collect();
    let (kind, job) = (world.machine.kind, world.machine.job.clone());
    world.machine =
        super::Machine::new(&world.store, kind, job, super::Pending { weights, needs }, Default::default());
    world.withheld = 1;
    world.play(
        |_| 0,
        |world, now| {
            if now >= 1000 && came.is_none() {
                (came, world.withheld) = (Some(now), 0);
                world.machine.dispatcher.scheduler.declare(vec![(late, gpus("2"))]);
                world.machine.dispatcher.scheduler.add(vec![(late, 1.0)]);
            }
            ended = ended.or(world.store.ledger.current(late).map(|_| now));
        },
    );
    assert!(ended.unwrap() - came.unwrap() <= 3 * 180 + START, "{came:?} {ended:?}");
}

#[test]
fn where_all_items_are_greedy_only_the_first_few_hit_the_wall() {
    for (held, fitting) in [(600, 1.0), (300, 3.0)] {
        let mut world = world(200, 8, 1, |_, _| ());
        let work: f64 = world.scenario.weights.iter().sum();
        let time = world.play(|_| held, |_, _| ()) as f64;
        assert!((1..=8).contains(&world.shortages()), "{}", world.shortages());
        assert!(world.store.ledger.counts.succeeded == 200 && time < 1.25 * work / fitting, "{time} {work}");
    }
}

#[test]
fn a_few_greedy_items_do_not_slow_the_others_for_long() {
    // The heaviest go first, so these all meet at the start.
    let mut world = world(1000, 8, 1, |scenario, _| scenario.weights[..8].fill(200.0));
    let work: f64 = world.scenario.weights.iter().sum();
    let time = world.play(|item| if item.0 < 8 { 700 } else { 10 }, |_, _| ()) as f64;
    assert!(time < 1.5 * work / 8.0, "{time} {work}");
    assert!(world.store.ledger.items().all(|(_, item)| item.charges == Default::default()));
    assert_eq!(world.store.ledger.counts.succeeded, 1000);
}

#[test]
fn an_item_that_fits_nowhere_fails_only_once_it_has_run_alone() {
    let mut world = world(30, 4, 1, |_, _| ());
    world.play(|item| if item.0 == 7 { 1001 } else { 10 }, |_, _| ());
    assert_eq!((world.store.ledger.counts.failed, world.shortages()), (1, 2));
    assert!(!world.store.ledger.current(ItemIndex(7)).unwrap().succeeded);
}
