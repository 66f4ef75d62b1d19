//! Runs that follow their source: updates, noticed changes, and stages.

mod chains;
mod example;
mod live;
mod noticing;
mod updates;

use serde_json::Value;

use crate::support::{Finished, Scratch};

/// Notes its value in `ran`, waits while there is a file `hold-VALUE`, and fails if the value is `bad`.
const PROGRAM: &str = r#"echo "$1" >> ran
while [ -e "hold-$1" ]; do sleep 0.01; done
[ "$1" != bad ] && echo "$1" > "$TALLYHO_OUT/value" && echo "{\"length\": ${#1}}" > "$TALLYHO_RECORD"
"#;

/// The line that makes the run or updates it.
const NIGHTLY: &str = "exec rows.csv --out run --workers 2 --device cpu --update -- sh item.sh {value}";

/// A folder with the program, and a manifest `rows.csv`.
struct Project(Scratch);

impl std::ops::Deref for Project {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Project {
    /// `rows` has a word for each line, the header first.
    fn new(rows: &str) -> Self {
        let project = Self(Scratch::new());
        project.write("item.sh", PROGRAM);
        project.write("ran", "");
        project.rows(rows);
        project
    }

    /// With a run of these rows that has passed.
    fn finished(rows: &str) -> Self {
        let project = Self::new(rows);
        project.tallyho(NIGHTLY).exits(0);
        project.take_ran();
        project
    }

    fn rows(&self, rows: &str) {
        self.write("rows.csv", rows.replace(' ', "\n") + "\n");
    }

    fn update(&self, rows: &str) -> Finished {
        self.rows(rows);
        self.tallyho(NIGHTLY)
    }

    /// The values that have started since the last call, sorted.
    fn take_ran(&self) -> String {
        let mut ran = Vec::from_iter(self.read("ran").lines().map(String::from));
        ran.sort();
        self.write("ran", "");
        ran.join(" ")
    }

    /// The id and the value of each outcome, in the run's order.
    fn outcomes(&self) -> String {
        let pair =
            |outcome: Value| format!("{},{}", outcome["id"], outcome["item"]["value"]).replace('"', "");
        Vec::from_iter(self.records("run").into_iter().map(pair)).join(" ")
    }
}

fn ids(scratch: &Scratch, run: &str) -> String {
    Vec::from_iter(scratch.records(run).iter().map(|outcome| outcome["id"].as_str().unwrap())).join(" ")
}
