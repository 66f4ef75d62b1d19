//! The tutorials and the pages for tasks, as they are written.

use super::shell;
use crate::support::{Scratch, pages};

fn follow(page: &str, gpu: bool) -> usize {
    let scratch = Scratch::new();
    pages::follow(page, &scratch, |line| shell(&scratch, gpu, line))
}

#[test]
fn the_validator_tutorial_works_in_rust_and_in_python() {
    assert!(follow("tutorial-validator.md", false) > 10);
}

#[test]
fn the_workload_tutorial_works_on_an_emulated_gpu() {
    assert!(follow("tutorial-workload.md", true) > 5);
}

#[test]
fn the_page_on_batch_inference_works() {
    assert!(follow("task-inference.md", false) > 3);
}

#[test]
fn the_page_on_a_training_sweep_works() {
    assert!(follow("task-sweep.md", false) > 3);
}

#[test]
fn the_page_on_a_transient_search_works() {
    assert!(follow("task-transients.md", false) > 3);
}
