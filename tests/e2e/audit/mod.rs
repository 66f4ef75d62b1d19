//! Rules, validators of the whole run, waivers, `diff` and exports.

mod diff;
mod export;
mod rules;
mod waivers;
mod whole_run;

use serde_json::Value;

use crate::support::{Finished, Scratch};

/// Each item's record is its field `r`, which `fix.json` may replace. An item fails if its record has `fail`.
const PROGRAM: &str = "import json, os, tallyho
def work(item):
    record = json.load(open('fix' + '.json')) if os.path.exists('fix' + '.json') else item['r']
    if 'fail' in record:
        raise ValueError(record['fail'])
    if 'text' in record:
        (item.out / 'out.txt').write_text(record.pop('text'))
    if 'array' in record:
        import numpy
        numpy.save(item.out / 'a.npy', numpy.array([float('nan') if x is None else x for x in record.pop('array')]))
    return record
tallyho.serve(work)";

/// Runs an item for each of the `records`, with ids from 1.
fn exec(scratch: &Scratch, run: &str, records: impl IntoIterator<Item = Value>, flags: &str) -> Finished {
    scratch.write("work.py", PROGRAM);
    scratch.write(
        "items.jsonl",
        records.into_iter().map(|record| format!("{{\"r\": {record}}}\n")).collect::<String>(),
    );
    scratch
        .tallyho(&format!("exec items.jsonl --out {run} --device cpu --resident {flags} -- python3 work.py"))
}

/// The ids that `records` prints with these `flags`, with spaces between them.
fn ids(scratch: &Scratch, flags: &str) -> String {
    let lines = scratch.tallyho(&format!("records run {flags}")).exits(0).stdout;
    let id = |line| serde_json::from_str::<Value>(line).unwrap()["id"].as_str().unwrap().to_owned();
    Vec::from_iter(lines.lines().map(id)).join(" ")
}
