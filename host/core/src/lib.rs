//! What a run is, whoever works on it. There is no Wasm, CUDA, asynchronous code or command line here.

pub mod journal;
pub mod ledger;
pub mod model;
pub mod rundir;
pub mod schedule;

/// Settings for a property test that tries the same cases every time.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
