//! Parquet and Excel manifests as pandas and openpyxl write them, and the Parquet table of `records`.

use serde_json::json;

use super::{column, refused};
use crate::support::{Finish, Finished, Scratch};

#[track_caller]
fn python(scratch: &Scratch, code: &str) {
    let code = format!("import datetime as dt, numpy as np, openpyxl, pandas as pd\n{code}");
    Finished::from(scratch.program("python3").args(["-c", &code]).finish()).exits(0);
}

const TABLE: &str =
    "table = pd.DataFrame({'ID': ['007', 'b'], 'count': [1, 2**40], 'gain': [0.1, None], 'ok': [True, False],
    'day': [dt.date(2026, 1, 2)] * 2, 'text': ['12', 'é\\nx']}, index=[5, 3])";

#[test]
fn both_formats_keep_their_types() {
    let scratch = Scratch::new();
    python(&scratch, &format!("{TABLE}
table.to_excel('a.xlsx')
for codec in ['snappy', 'zstd', 'gzip', 'brotli', 'lz4']: table.to_parquet(f'{{codec}}.pq', compression=codec)"));
    let items = json!([
        {"id": "007", "count": 1, "gain": 0.1, "ok": true, "day": "2026-01-02", "text": "12"},
        {"id": "b", "count": 1u64 << 40, "gain": null, "ok": false, "day": "2026-01-02", "text": "é\nx"},
    ]);
    for name in ["a.xlsx", "snappy.pq", "zstd.pq", "gzip.pq", "brotli.pq", "lz4.pq"] {
        scratch.tallyho(&format!("exec {name} --out {name}.run -- true")).exits(0);
        assert_eq!(column(&scratch, &format!("{name}.run"), "/item"), items, "{name}");
    }
}

#[test]
fn parquet_has_lists_objects_categories_and_times_and_a_null_leaves_a_default() {
    let scratch = Scratch::new();
    scratch.write("a.txt", "one");
    python(
        &scratch,
        "pd.DataFrame({'v': [np.float32([0.1, 2])], 's': [{'a': 1}], 'c': pd.Categorical(['x']),
    't': [pd.Timestamp('2026-01-02 03:04', tz='Europe/Paris')]}).to_parquet('a.parquet')
pd.DataFrame({'input': ['a.txt', None]}).to_parquet('b.parquet')",
    );
    scratch.tallyho("exec a.parquet --out a -- true").exits(0);
    let item = json!({"v": [0.1, 2.0], "s": {"a": 1}, "c": "x", "t": "2026-01-02T03:04:00+01:00"});
    assert_eq!(column(&scratch, "a", "/item"), json!([item]));
    scratch.tallyho("run minimal b.parquet --out b").exits(0);
}

#[test]
fn an_index_that_pandas_only_describes_still_names_the_rows() {
    let scratch = Scratch::new();
    python(
        &scratch,
        "for name, ids in [('up', range(0, 3)), ('down', range(9, 4, -2))]:
    pd.DataFrame({'text': list('abc')}, index=pd.RangeIndex(ids, name='id')).to_parquet(f'{name}.parquet')",
    );
    for (name, ids) in [("up", ["0", "1", "2"]), ("down", ["9", "7", "5"])] {
        scratch.tallyho(&format!("exec {name}.parquet --out {name} -- true")).exits(0);
        assert_eq!(column(&scratch, name, "/id"), json!(ids));
    }
}

#[test]
fn numbers_that_json_would_lose_become_text() {
    let scratch = Scratch::new();
    python(&scratch, "from decimal import Decimal
pd.DataFrame({'f': [[np.inf, -np.inf, np.nan, 1.5]], 'd': [[Decimal('1.10'), None, Decimal('12345678901234567890.12')]]}).to_parquet('a.parquet')");
    scratch.tallyho("exec a.parquet --out a -- true").exits(0);
    let item =
        json!({"f": ["Infinity", "-Infinity", null, 1.5], "d": [1.1, null, "12345678901234567890.12"]});
    assert_eq!(column(&scratch, "a", "/item"), json!([item]));
}

#[test]
fn a_sheet_may_have_a_title_and_neighbours() {
    let scratch = Scratch::new();
    python(&scratch, "book = openpyxl.Workbook()
sheet = book.create_sheet('Scans')
for row in [['Scans of March'], [], ['Scan Name', 'when'], ['a', dt.datetime(2026, 3, 1, 12, 30)], [], ['b', dt.time(8)]]: sheet.append(row)
book.create_sheet('Notes').append(['remember'])
book.save('a.xlsx')");
    scratch.tallyho("exec a.xlsx --out run -- echo {scan_name}").exits(0).says("\"Notes\"");
    let items =
        json!([{"scan_name": "a", "when": "2026-03-01T12:30:00"}, {"scan_name": "b", "when": "08:00:00"}]);
    assert_eq!(column(&scratch, "run", "/item"), items);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_place() {
    let scratch = Scratch::new();
    python(
        &scratch,
        "for name, cell in [('formula', '=1+1'), ('error', '#DIV/0!'), ('old', dt.date(1899, 1, 1))]:
    book = openpyxl.Workbook()
    for row in [['id', 'n'], ['a', 1], ['b', cell]]: book.active.append(row)
    book.save(f'{name}.xlsx')
with pd.ExcelWriter('cover.xlsx') as book:
    pd.DataFrame({'Export': ['of March']}).to_excel(book, sheet_name='About', index=False)
    pd.DataFrame({'id': ['a'], 'n': [1]}).to_excel(book, sheet_name='Data', index=False)
pd.DataFrame({'id': ['a', None, 'a']}).to_parquet('ids.parquet')
open('cut.parquet', 'wb').write(open('ids.parquet', 'rb').read()[:-20])",
    );
    scratch.write("text.xlsx", "id,n\na,1\n");
    for (name, cause) in [
        ("formula.xlsx", "row 3: the cell in column 2 has a formula"),
        ("error.xlsx", "row 3: the cell in column 2 shows the error #DIV/0!"),
        ("cover.xlsx", r#"on the first sheet, "About", or on the larger "Data""#),
        ("old.xlsx", "row 3: the cell in column 2 has a date from before"),
        ("text.xlsx", "cannot be read as an Excel workbook"),
        ("ids.parquet", "row 2: the id is empty"),
        ("ids.parquet", "row 3: duplicate id"),
        ("cut.parquet", "cannot be read as a Parquet table"),
    ] {
        refused(&scratch, &format!("exec {name} --out run -- true")).says(cause);
    }
}

#[test]
fn records_become_typed_columns_with_lists_as_lists() {
    let scratch = Scratch::new();
    scratch.write("1.json", r#"{"n": 1, "x": 1, "v": [[1, 0.5]], "mixed": 1, "big": 18446744073709551615, "o": {"p": [{"a": 1}, {}]}}"#);
    scratch.write(
        "2.json",
        r#"{"n": 2, "x": 0.1, "v": [], "mixed": "one", "big": 1, "late": "=1", "none": [{}]}"#,
    );
    scratch.tallyho("exec --range 1..2 --out run -- cp {item}.json {record}").exits(0);
    for (name, flags) in [("all", ""), ("none", "--failed")] {
        let printed = scratch.command(&format!("records run --format parquet {flags}")).finish();
        scratch.write(&format!("{name}.parquet"), &printed.stdout);
        Finished::from(printed).exits(0);
    }
    python(
        &scratch,
        r#"t = pd.read_parquet('all.parquet')
assert [str(t[f'record.{name}'].dtype) for name in ('n', 'x', 'big')] == ['int64', 'float64', 'uint64']
assert list(t['id']) == ['1', '2'] and list(t['record.x']) == [1, 0.1] and t['record.big'][0] == 2**64 - 1
assert list(t['record.v'][0][0]) == [1, 0.5] and len(t['record.v'][1]) == 0 and t['record.o.p'][0][0] == {'a': 1}
assert list(t['record.mixed']) == ['1', '"one"'] and pd.isna(t['record.late'][0]) and t['record.late'][1] == '=1'
assert pd.read_parquet('none.parquet').empty"#,
    );
}
