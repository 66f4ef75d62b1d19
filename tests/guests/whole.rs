//! A validator of the whole run that does what `--validator-set do=…` says.

use std::hint::black_box;

use tallyho_sdk::{RunFindings, RunOutcomes, RunValidator, Value};

struct Whole;

impl RunValidator for Whole {
    const PARAMS: Option<&[&str]> = Some(&["do"]);
    type Record = Value;

    fn check_run(mut outcomes: RunOutcomes<Value>, findings: &mut RunFindings) {
        match outcomes.param::<String>("do").unwrap_or_default().as_str() {
            "panic" => {
                findings.item_error("1", "dropped", "this does not outlast the panic");
                panic!("no good");
            }
            "spin" => loop {
                black_box(outcomes.next());
            },
            "hoard" => loop {
                black_box(vec![1u8; 8 << 20].leak());
            },
            "chatter" => loop {
                findings.error("again", "x".repeat(4000));
            },
            "stranger" => findings.item_error("nobody", "odd", "it is not there"),
            "flood" => outcomes.for_each(|it| {
                (0..5000).for_each(|_| findings.item_error(it.id(), "many", "x".repeat(4000)))
            }),
            // The files of all are read after the last has been given.
            "read" => {
                for outcome in Vec::from_iter(outcomes) {
                    let texts = [outcome.output("out.txt"), outcome.input("item")]
                        .map(|file| file.read_to_string().unwrap());
                    findings.item_warning(outcome.id(), "read", texts.concat());
                }
            }
            _ => outcomes
                .filter(|it| it.id() == "2")
                .for_each(|it| findings.item_error(it.id(), "second", "it is")),
        }
    }
}

tallyho_sdk::export_run_validator!(Whole);
