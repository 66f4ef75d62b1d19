use serde_json::json;

use super::exec;
use crate::support::{Finish, Finished, Scratch};

const READ: &str = "import junitparser
[suite] = junitparser.JUnitXml.fromfile('report.xml')
print(suite.tests, suite.failures, suite.errors, suite.skipped)
for case in suite:
    print(case.name, *(type(result).__name__ for result in case.result))";

#[test]
fn a_junit_parser_reads_the_export() {
    let scratch = Scratch::new();
    let records = [
        json!({"a": 1}),
        json!({"a": 5}),
        json!({"fail": "<&\"\u{1b}\u{0}\u{ffff}]]>"}),
        json!({"a": 6}),
        json!({}),
    ];
    exec(&scratch, "run", records, "--rule 'record.a < 2' --limit 4").exits(3);
    scratch.tallyho("waive run 4 --reason known").exits(0);
    scratch.write("report.xml", scratch.tallyho("records run --format junit").exits(0).stdout);
    let read = Finished::from(scratch.program("python3").args(["-c", READ]).finish()).exits(0).stdout;
    assert_eq!(read, "5 2 1 1\nthe whole run Error\n1\n2 Failure\n3 Failure\n4 Skipped\n");
}
