//! `records --format csv`.

use crate::support::{Finish, Finished, Scratch, tools};

const CHECK: &str = r#"
import json, pandas
table = pandas.read_csv("records.csv", dtype={"id": str}, float_precision="round_trip").set_index("id")
assert list(table.index) == ["007", "'=1+1", "bad"], table.index
assert table["record.fit.chi2"].dtype == float and table["record.fit.chi2"]["007"] == -0.1234567890123456
assert table["record.note"]["007"] == 'é, "x"\ny' and table["record.note"]["'=1+1"] == "'@SUM(A1)"
assert json.loads(table["record.list"]["007"]) == [1, "a"] and table["record.late"]["'=1+1"] is True
assert table["error.kind"].isna().tolist() == [True, True, False] and "error" not in table
"#;

#[test]
fn pandas_loads_records_as_they_are() {
    let scratch = Scratch::new();
    scratch.write(
        "a.json",
        r#"{"fit": {"chi2": -0.1234567890123456}, "note": "é, \"x\"\ny", "list": [1, "a"]}"#,
    );
    scratch.write("b.json", r#"{"note": "@SUM(A1)", "fit": null, "late": true}"#);
    scratch.write("m.csv", "id,from\n007,a.json\n=1+1,b.json\nbad,gone.json\n");
    scratch.tallyho("exec m.csv --out run -- cp {from} {record}").exits(1);
    scratch.write("records.csv", scratch.tallyho("records run --format csv").exits(0).stdout);
    let python = scratch.program(tools().join("venv/bin/python")).args(["-c", CHECK]).finish();
    Finished::from(python).exits(0);
}
