//! Items for `exec`.

use std::fs;

use serde_json::{Value, json};

use super::{column, refused};
use crate::support::{Finish, Finished, Scratch};

#[test]
fn a_manifest_gives_the_same_items_however_it_was_saved() {
    let scratch = Scratch::new();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let saved: [(&str, Vec<u8>); 6] = [
        ("clean.csv", "id,scan,gain\n007,a b,1.10\nNO,é/x,1e\n".into()),
        (
            "excel.CSV",
            b"Night 2;;\r\n;;\r\n ID ;Scan;GAIN\r\n007;a b;1.10\r\n\r\nNO;\xe9/x;1e\r\n;;\r\n".into(),
        ),
        ("unicode.txt", utf16("\u{feff}id\tscan\tgain\r\n007\ta b\t1.10\r\nNO\té/x\t1e\r\n")),
        ("typed.yml", "items:\r- {id: 007, scan: a b, gain: 1.10}\r- {id: NO, scan: é/x, gain: 1e}\r".into()),
        (
            "a.json",
            r#"[{"id":"007","scan":"a b","gain":"1.10"},{"id":"NO","scan":"é/x","gain":"1e"}]"#.into(),
        ),
        ("-", "\u{feff}id,scan,gain\n\"007\", \"a b\",1.10\nNO,é/x,1e".into()),
    ];
    let expected =
        json!([{"id": "007", "scan": "a b", "gain": "1.10"}, {"id": "NO", "scan": "é/x", "gain": "1e"}]);
    for (name, bytes) in saved {
        let file = fs::File::open(scratch.write(name, bytes)).unwrap();
        let mut command = scratch.command(&format!("exec {name} --out run{name} -- true {{scan}}"));
        Finished::from(command.stdin(file).finish()).exits(0);
        assert_eq!(column(&scratch, &format!("run{name}"), "/item"), expected, "{name}");
    }
}

#[test]
fn a_column_is_spelled_as_its_placeholder_is() {
    let scratch = Scratch::new();
    scratch.write("m.csv", "ID,Scan File,Time (s),Sky Level\na,b,30,7\n");
    let planned =
        scratch.tallyho("exec m.csv --out run --dry-run -- echo {ID} {scan_file} '{Time (s)}'").exits(0);
    planned.says("a: echo a b 30").says(r#"the column "Sky Level" is the field sky_level"#);
}

#[test]
fn globs_ranges_and_grids_need_no_file() {
    let scratch = Scratch::new();
    let [b, a, _] = ["in/b.fits", "in/a [1].fits", "in/.hidden.fits"].map(|name| scratch.write(name, name));
    scratch.tallyho("exec --glob 'in/*.fits' --out glob -- test -f {item}").exits(0);
    assert_eq!(column(&scratch, "glob", "/item/item"), json!([a, b]));
    scratch.tallyho("exec --range 9..11 --out range -- true {item}").exits(0);
    assert_eq!(column(&scratch, "range", "/item/item"), json!([9, 10, 11]));
    scratch.tallyho("exec --grid rate=0.10,2 --grid seed=1 --out grid -- true {rate}").exits(0);
    assert_eq!(
        column(&scratch, "grid", "/item"),
        json!([{"rate": "0.10", "seed": "1"}, {"rate": "2", "seed": "1"}])
    );

    refused(&scratch, "exec --glob 'in/*.npy' --out run -- true").says("matches no file");
    refused(&scratch, "exec --glob in/a in/b --out run -- true").says("quote the pattern");
    refused(&scratch, "exec --range 5..1 --out run -- true").says("did you mean 1..5");
    refused(&scratch, "exec --range 1..99999999999 --out run -- true").says("limit");
    refused(&scratch, "exec in --out run -- true").says("--glob");
}

#[test]
fn inputs_start_at_the_manifest_and_weigh_their_bytes() {
    let scratch = Scratch::new();
    let [a, b] =
        [("data/sub/a", "123"), ("data/e\u{301}", "12345")].map(|(name, text)| scratch.write(name, text));
    scratch.write("data/m.yaml", "- scan: sub\\a\n- scan: [./sub/a, \u{e9}]\n- {scan: sub/a, weight: 0.5}\n");
    scratch.tallyho("exec data/m.yaml --input scan --out run -- true").exits(0);
    assert_eq!(column(&scratch, "run", "/item/scan"), json!([a, [a, b], a]));
    let weight = |line| serde_json::from_str::<Value>(line).unwrap()["weight"].as_f64().unwrap();
    assert_eq!(scratch.read("run/items.jsonl").lines().map(weight).collect::<Vec<_>>(), [3.0, 8.0, 0.5]);
}

#[test]
fn the_first_twenty_faults_are_listed_in_order_and_a_dry_run_lists_all() {
    let scratch = Scratch::new();
    let rows: String =
        (2..=26).map(|line| if line == 5 { "ragged\n".into() } else { format!("{line},gone\n") }).collect();
    scratch.write("m.csv", format!("id,scan\n{rows}"));
    let places = |finished: Finished| -> Vec<u32> {
        let lines = finished.stderr.lines().filter_map(|line| line.trim().strip_prefix("m.csv line "));
        lines.map(|rest| rest.split(':').next().unwrap().parse().unwrap()).collect()
    };
    let listed = refused(&scratch, "exec m.csv --input scan --out run -- true").says("and 5 more");
    let listed = listed.says(r#"line 2: the file in column "scan" does not exist: gone"#);
    assert_eq!(places(listed.says("relative to the manifest's folder")), Vec::from_iter(2..22));
    let all = refused(&scratch, "exec m.csv --input scan --out run --dry-run -- true");
    assert_eq!(places(all), Vec::from_iter(2..27));
}

#[test]
fn a_dry_run_lists_the_faults_of_manifest_program_and_checks_together() {
    let scratch = Scratch::new();
    scratch.write("m.csv", "id,scan\na,gone\n");
    let flags = "--input scan --validator one.wasm --validator two.wasm --record-schema fit.json";
    let said =
        refused(&scratch, &format!("exec m.csv --out run --dry-run {flags} -- no-such-program")).stderr;
    let faults = Vec::from_iter(said.lines().filter(|line| line.starts_with("error:")));
    for name in ["m.csv", "one.wasm", "two.wasm", "fit.json", "no-such-program"] {
        assert!(said.contains(name), "{said}");
    }
    assert_eq!(faults.len(), 5, "{said}");
}

#[test]
fn what_would_mix_two_items_up_is_refused_even_where_bad_input_only_fails() {
    let scratch = Scratch::new();
    for (rows, flags, cause) in [
        ("a,1\nb,2\na,3", "", r#"line 4: duplicate id "a": line 2 has it too"#),
        ("Run,1\nrun,2", "", "line 3: the id \"run\" is a duplicate of that of line 2, but for letter case"),
        ("\u{e9},1\ne\u{301},2", "", "letter case or accents"),
        ("a,1\n,2", "", "line 3: the id is empty"),
        ("a,1\nb,1", "--output {n}.txt", "1.txt is that of line 2 too"),
        ("a,1", "--output {m}.txt", r#"no field "m""#),
    ] {
        scratch.write("m.csv", format!("id,n\n{rows}"));
        refused(&scratch, &format!("exec m.csv --out run --on-bad-input fail {flags} -- true")).says(cause);
    }
}

#[test]
fn a_fault_cannot_steer_the_terminal_or_pass_for_another() {
    let scratch = Scratch::new();
    scratch.write("m.jsonl", r#"{"scan": "a\u001b[2J\nerror: b"}"#);
    let said = refused(&scratch, "exec m.jsonl --input scan --out run -- true").stderr;
    assert!(said.contains(r"a\u{1b}[2J\nerror: b") && !said.contains('\x1b'), "{said}");
}
