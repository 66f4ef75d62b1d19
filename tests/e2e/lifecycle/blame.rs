//! A slot that is broken costs no item, and a queue on a slot holds up none.

use rustix::process::Signal;

use super::{Batch, GATE};
use crate::support::wait_until;

/// The first worker to run anything fails all that it is given, and much sooner than the other finishes an item.
const BROKEN: &str = "ln -s $PPID broken.link 2>/dev/null
[ \"$(readlink broken.link)\" != $PPID ] && sleep 0.02";

#[test]
fn a_slot_that_fails_what_another_finishes_is_closed() {
    for retries in [1, 3] {
        let batch = Batch::new(BROKEN);
        batch
            .tallyho(&Batch::exec(60, &format!("--workers 2 --retries {retries}")))
            .exits(0)
            .says("gets no more work");
        batch.assert_counts(60, 0, 0);
        assert_eq!(batch.events(1, "slot_closed").len(), 1);
    }
}

#[test]
fn without_retries_such_a_slot_is_named_and_a_redo_mends_it() {
    let batch = Batch::new(BROKEN);
    batch.tallyho(&Batch::exec(60, "--workers 2")).exits(1).says("--redo failed --retries 1");
    std::fs::remove_file(batch.path("broken.link")).unwrap();
    batch.tallyho("resume run --redo failed --retries 1").exits(0);
}

#[test]
fn a_retry_does_not_wait_for_a_long_item_if_its_own_slot_has_worked() {
    let batch = Batch::new(&format!("case $item.$TALLYHO_ATTEMPT in 1.*) {GATE} ;; 3.1) exit 1 ;; esac"));
    let run = batch.start(&Batch::exec(3, "--workers 2 --retries 1"));
    wait_until("the retry has run", || batch.ran().len() == 4);
    batch.open_gate();
    run.wait().exits(0);
}

#[test]
fn items_that_wait_behind_a_long_one_go_to_other_slots() {
    let batch = Batch::new(&format!("[ $item != 300 ] || {GATE}"));
    let run = batch.start(&Batch::exec(400, "--workers 2"));
    wait_until("all have started", || batch.ran().len() == 400);
    batch.open_gate();
    run.wait().exits(0);
    assert!(batch.records("run").iter().all(|outcome| outcome["attempt"] == 1));
}

#[test]
fn after_two_deaths_the_suspects_run_half_at_a_time() {
    let batch = Batch::new(GATE);
    let mut run = batch.begin(8, 8);
    for started in [16, 20] {
        run.signal(Signal::KILL);
        run.wait();
        run = batch.start("resume run");
        wait_until("items have started again", || batch.ran().len() == started);
    }
    assert_eq!(batch.events(3, "started").len(), 4);
    batch.open_gate();
    run.wait().exits(0);
}
