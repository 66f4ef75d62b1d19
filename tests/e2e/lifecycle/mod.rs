//! Nothing is lost: workers, signals, resume, redo, damage and the repeatable audit.

mod audit;
mod blame;
mod chaos;
mod damage;
mod disk;
mod ownership;
mod redo;
mod shared;
mod signals;
mod workers;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::support::{Running, Scratch, checkout, wait_until};

/// A scratch folder with a program, `item.sh ITEM OUT RECORD`, and a run folder, `run`.
struct Batch(Scratch);

impl std::ops::Deref for Batch {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

/// For a program's body: waits until the test opens the gate.
const GATE: &str = "while [ ! -e gate ]; do sleep 0.01; done";

impl Batch {
    /// The program notes each start in the file `ran`, and then does `body`.
    fn new(body: &str) -> Self {
        let batch = Self(Scratch::new());
        batch.program_does(body);
        batch.write("ran", "");
        batch
    }

    fn program_does(&self, body: &str) {
        let start = "item=$1 out=$2 record=$3\necho \"$TALLYHO_ITEM_ID\" >> ran";
        self.write("item.sh", format!("{start}\n{body}\n"));
    }

    /// The arguments that run the program on the items from 1 to `count`.
    fn exec(count: u32, flags: &str) -> String {
        format!(
            "exec --range 1..{count} --out run --device cpu {flags} -- sh item.sh {{item}} {{out}} {{record}}"
        )
    }

    /// Starts the batch, and waits until `running` items are under way.
    fn begin(&self, count: u32, running: usize) -> Running {
        let run = self.start(&Self::exec(count, &format!("--workers {running} --grace 300ms")));
        wait_until("the items have started", || self.ran().len() >= running);
        run
    }

    /// The ids of all starts, in order.
    fn ran(&self) -> Vec<String> {
        self.read("ran").lines().map(String::from).collect()
    }

    /// The ids that have started since the last call, sorted.
    fn take_ran(&self) -> Vec<String> {
        let mut ran = self.ran();
        ran.sort();
        self.write("ran", "");
        ran
    }

    fn open_gate(&self) {
        self.write("gate", "");
    }

    #[track_caller]
    fn assert_counts(&self, succeeded: u32, failed: u32, pending: u32) {
        let total = succeeded + failed + pending;
        let counts = json!({"total": total, "succeeded": succeeded, "failed": failed, "pending": pending});
        assert_eq!(self.summary("run")["counts"], counts);
    }

    fn segment(&self, term: u32) -> PathBuf {
        self.path(format!("run/journal/{term:04}.jsonl"))
    }

    /// The bodies of one kind of event in a term's whole lines.
    fn events(&self, term: u32, kind: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.segment(term)).unwrap_or_default();
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter_map(|line| line["event"].get(kind).cloned()).collect()
    }
}

/// A real component that serves as a validator. It accepts [`MINIMAL_RECORD`].
fn minimal() -> String {
    checkout().join("host/bundled/workloads/minimal.wasm").display().to_string()
}

const MINIMAL_RECORD: &str = r#"echo '{"lines": 0, "matches": 0}' > "$record""#;
