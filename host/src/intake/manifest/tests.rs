use std::{fs, path::Path};

use proptest::prelude::*;

use super::*;

/// Each entry as `key=value` pairs, each fault as `line: message`, and the notes.
#[derive(Debug, Default)]
struct Seen {
    entries: Vec<String>,
    lines: Vec<u32>,
    faults: Vec<String>,
    notes: Vec<String>,
}

impl Sink for Seen {
    fn entry(&mut self, entry: Entry) -> anyhow::Result<()> {
        let pair = |(key, node): &(String, Node)| format!("{key}={}", node.spelling().unwrap_or("…"));
        self.entries.push(entry.fields.iter().map(pair).collect::<Vec<_>>().join("|"));
        self.lines.push(entry.line);
        Ok(())
    }

    fn fault(&mut self, Fault { line, message, hint }: Fault) {
        self.faults.push(format!("{}: {message} ({})", line.unwrap_or(0), hint.unwrap_or_default()));
    }

    fn note(&mut self, note: String) {
        self.notes.push(note);
    }
}

fn read_source(source: &Source, wanted: &[&str]) -> Seen {
    let mut seen = Seen::default();
    let wanted: Vec<String> = wanted.iter().map(|&name| name.into()).collect();
    if let Err(error) = source.read(Path::new(""), &wanted, &mut seen) {
        seen.fault(error.downcast().unwrap());
    }
    seen
}

fn read_wanting(name: &str, bytes: impl AsRef<[u8]>, wanted: &[&str]) -> Seen {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    read_source(&Source::File(folder.path().join(name)), wanted)
}

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Seen {
    read_wanting(name, bytes, &["scan", "id", "weight"])
}

const ENTRIES: [&str; 2] = ["id=007|scan=a b.fits|gain=1.10", "id=NO|scan=é,x/y|gain=2"];
const CSV: &str = "id,scan,gain\n007,a b.fits,1.10\nNO,\"é,x/y\",2\n";
const TSV: &str = "id\tscan\tgain\n007\ta b.fits\t1.10\nNO\té,x/y\t2\n";
const LINES: &str = r#"{"id": "007", "scan": "a b.fits", "gain": 1.10}
{"id": "NO", "scan": "é,x/y", "gain": 2}
"#;
const JSON: &str = r#"{"schema": "v2", "pairs": [
  {"id": "007", "scan": "a b.fits",
   "gain": 1.10},
  {"id": "NO", "scan": "\u00e9,x/y", "gain": 2}
]}"#;
const YAML: &str =
    "schema: v2\npairs:\n- id: 007\n  scan: a b.fits\n  gain: 1.10\n- {id: NO, scan: 'é,x/y', gain: 2}\n";
const FORMATS: [(&str, &str); 5] =
    [("m.csv", CSV), ("m.tsv", TSV), ("m.jsonl", LINES), ("m.json", JSON), ("m.yaml", YAML)];

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[track_caller]
fn assert_clean(seen: Seen) {
    assert!(seen.entries == ENTRIES && seen.faults.is_empty(), "{seen:?}");
}

#[test]
fn every_format_reads_alike_in_every_encoding_and_under_any_name() {
    for (name, text) in FORMATS {
        for text in
            [text.to_owned(), text.replace('\n', "\r\n"), text.replace('\n', "\r"), format!("{text}\n \n")]
        {
            let marked = format!("\u{feff}{text}");
            for bytes in [
                text.clone().into_bytes(),
                marked.clone().into_bytes(),
                utf16(&marked, u16::to_le_bytes),
                utf16(&marked, u16::to_be_bytes),
                encoding_rs::WINDOWS_1252.encode(&text).0.into_owned(),
            ] {
                for name in [name, &name.to_uppercase(), "piped"] {
                    assert_clean(read(name, &bytes));
                }
            }
        }
    }
}

#[test]
fn entries_know_their_lines() {
    let lines = FORMATS.map(|(name, text)| read(name, text.replace('\n', "\r\n")).lines);
    assert_eq!(lines, [[2, 3], [2, 3], [1, 2], [2, 4], [3, 6]]);
}

#[test]
fn a_table_reads_alike_however_a_spreadsheet_saved_it() {
    let semicolons = TSV.replace('\t', ";");
    for text in [
        semicolons.clone(),
        TSV.to_owned(),
        format!("sep=;\n{semicolons}"),
        format!("Night 2, second try;;\n;;\n{semicolons};;\n"),
        format!("Night 2\n{CSV}"),
        format!("Exported,today\nId,17\n\n{CSV}"),
        format!("# by a, b, c, d\n# version 2\n{CSV}"),
        format!("Details,,Values\n{CSV}"),
        CSV.replace("id,scan,gain", " ID , Scan ,GAIN"),
        CSV.replace("\nNO,", "\n\n,,\n \nNO, "),
        CSV.replace('\n', ",,\n"),
        CSV.replace("\nNO", "\n\u{feff}id,scan,gain\nNO"),
        ",id,scan,gain\n0,007,a b.fits,1.10\n1,NO,\"é,x/y\",2".to_owned(),
    ] {
        assert_clean(read("m.csv", &text));
        assert_clean(read_wanting("m.csv", &text, &[]));
    }
    assert_clean(read("excel.txt", TSV));
}

#[test]
fn a_guess_is_said_aloud() {
    assert!(read("m.csv", format!("Night 2\n{CSV}")).notes[0].contains("line 2 is the header"));
    assert!(read("m.csv", b"scan\n\xe9").notes[0].contains("windows-1252"));
    let russian = read("m.csv", b"scan\n\xf1\xed\xe8\xec\xee\xea\n");
    assert!(russian.entries == ["scan=снимок"] && russian.notes[0].contains("windows-1251"));
    assert!(read("m.csv", "scan,Sky Level\na,b").notes[0].contains("sky_level"));
    assert!(read("m.json", r#"{"options": {"a": [1]}, "items": [1]}"#).notes[0].contains("\"options\""));
    assert!(FORMATS.iter().all(|(name, text)| read(name, text).notes.is_empty()));
}

#[test]
fn values_are_not_taken_for_syntax() {
    for (name, text, entries) in [
        ("m.csv", "scan\na;b\nc;d\n", &["scan=a;b", "scan=c;d"][..]),
        ("m.csv", "kind\nheight\nweight\n", &["kind=height", "kind=weight"]),
        (
            "m.csv",
            "scan,n\n\" a\n\"\"b\"\" \",5\" x\n\"a\" b,\n",
            &["scan= a\n\"b\" |n=5\" x", "scan=\"a\" b|n="],
        ),
        ("m.csv", "kind\nname\nid\n\nweight\n", &["kind=name", "kind=id", "kind=weight"]),
        ("m.csv", "Tonight\nscan\na\n", &["scan=a"]),
        ("m.csv", "scan\na,b\nc,d\n", &["scan=a,b", "scan=c,d"]),
        ("m.csv", "city\n\"Rome, Italy\"\n\"Lima, Peru\"\n", &["city=Rome, Italy", "city=Lima, Peru"]),
        ("m.csv", "Tonight\n\ncity,n\nRome,1\n", &["city=Rome|n=1"]),
        ("m.csv", "Exported,2024-01-02\nid,op\na,1\nSum,2\n", &["id=a|op=1", "id=Sum|op=2"]),
        ("m.txt", "a,b\n[c] d\n\n e# \n", &["item=a,b", "item=[c] d", "item=e#"]),
        (
            "m.csv",
            "Full name,lang\na,en\nb,id\nc,fr\n",
            &["full_name=a|lang=en", "full_name=b|lang=id", "full_name=c|lang=fr"],
        ),
        ("m.csv", "Country,2020\nen,1\n\nid,2\n", &["country=en|2020=1", "country=id|2020=2"]),
        ("m.csv", "lang,2024-01\nid,x\nfr,y\n", &["lang=id|2024-01=x", "lang=fr|2024-01=y"]),
        ("m.csv", "lang,2024-01-02\nid,7\n", &["lang=id|2024-01-02=7"]),
        ("m.csv", "lang,,text\nid,,halo\nfr,,salut\n", &["lang=id|text=halo", "lang=fr|text=salut"]),
        ("m.csv", "column,type\nscan,str\n", &["column=scan|type=str"]),
        ("m.csv", "scan,kind\na,b\nid,scan\n", &["scan=a|kind=b", "scan=id|kind=scan"]),
        ("m.csv", "a,b,c\n1,2,\nid,weight,x\n", &["a=1|b=2|c=", "a=id|b=weight|c=x"]),
        (
            "m.csv",
            "scan,n\n# one\na,1\n#two, \"and, more\n# three,\n\"#b\",2\n",
            &["scan=a|n=1", "scan=#b|n=2"],
        ),
        ("m.csv", "#scan,n\na,1\n", &["scan=a|n=1"]),
        ("piped", "[draft] a\nb: c\n", &["item=[draft] a", "item=b: c"]),
        ("piped", "{\"scan\": \"a\", \"sizes\": [1]}\n", &["scan=a|sizes=…"]),
        ("m.json", "[\"a\", 1.10]", &["item=a", "item=1.10"]),
        ("m.yaml", "base: &b {n: 1, k: 2}\nitems:\n- {<<: *b, n: 3}\n---\n", &["n=3|k=2"]),
    ] {
        let seen = read(name, text);
        assert!(seen.entries == entries && seen.faults.is_empty(), "{text:?}: {seen:?}");
    }
    assert_eq!(read_wanting("piped", "id,a\nb,c\n", &["item", "id"]).entries, ["item=id,a", "item=b,c"]);
}

#[test]
fn a_fault_names_its_line_and_its_cause() {
    for (name, bytes, expected) in [
        ("m.csv", &b"id,scan\na,b\nc\n"[..], "3: the row has 1 cell, but the header has 2"),
        ("m.csv", b"id,scan\na,b,c\nd,e,f\n", "2: the row has 3 cells"),
        ("m.csv", b"id,scan\na,\"b\nc,\"d\"\n", "2: a quote opens a cell"),
        ("m.csv", b"id,Scan,scan\na,b,c\n", "1: duplicate column \"scan\""),
        ("m.csv", b"id,,scan\na,b,c\n", "2: column 2 has a value, but no name"),
        ("m.csv", b"a,b;c\n1,2;3\n", "1: it is unclear whether ',' or ';'"),
        ("m.csv", b"city\nRome, Italy\nLima, Peru\n", "1: it is unclear whether \"city\" is a title"),
        ("m.csv", b"\ncity\nOslo\nRome;Italy\nLima;Peru\n", "2: it is unclear whether \"city\""),
        ("m.csv", b"scan,n\na,1\n#b,2\n", "3: it is unclear whether the line, which starts with #"),
        ("m.csv", b"scan\na\n# b\n", "3: it is unclear whether the line, which starts with #"),
        ("m.txt", b"a\n#b\n", "2: it is unclear whether the line, which starts with #"),
        ("m.csv", b"By,me\n\nid,name\na,b\n", "3: it is unclear whether this line or line 1"),
        ("m.csv", b"a.fits,1\nb.fits,2\n", "1: the table has no header"),
        ("m.csv", b"scan,t\n,(s)\na,1\n", "2: the row looks like units"),
        ("m.csv", b"scan,t\na,1\nTotal,1\n", "3: the last row looks like totals"),
        ("m.csv", b"scan\n\xc3\xa9\n\xe9\n", "3: it is not UTF-8, though line 2 is"),
        ("m.csv", b"i\0d\0\n\0", "1: it has a NUL character, so it is not text (save UTF-16 with"),
        ("m.csv", b"PK\x03\x04", "0: it is a spreadsheet"),
        ("m.txt", b"a\nb.fits\0c", "2: it has a NUL"),
        ("m.json", b"```json\n[]\n```", "1: it is a Markdown code fence"),
        ("m.json", b"[\n{\"a\": 1, \"a\": 2}]", "2: duplicate key \"a\""),
        ("m.json", b"{\"a\": [1],\n\"b\": []}", "2: both \"a\" and \"b\" are lists"),
        ("m.json", b"{\"a\": 1}", "0: it has no list"),
        ("m.json", b"[1,\n2,\n]", "3: not valid JSON at column 1: trailing comma"),
        (
            "m.jsonl",
            b"{}\n{\"a\": NaN}\n{}",
            "2: not valid JSON at column 7: expected value (JSON has no NaN",
        ),
        ("m.yaml", b"- a: 1\n  a: 2\n", "2: duplicate key \"a\""),
        ("m.yaml", b"- a\n---\n- b\n", "3: a second YAML document"),
        ("m.yaml", b"- a: 1\n- a:\xc2\xa02\n", "2: a colon is followed by a no-break space"),
        ("m.yaml", b"- &a [*a]\n", "1: the alias stands inside"),
        ("m.yaml", b"- a: 1\n b: 2\n", "2: not valid YAML"),
    ] {
        let seen = read(name, bytes);
        assert!(seen.faults.first().is_some_and(|fault| fault.starts_with(expected)), "{expected}: {seen:?}");
    }
}

#[test]
fn what_is_over_a_limit_is_refused() {
    let long = "x".repeat(ENTRY_LIMIT);
    let mut laughs = String::from("- {a0: &a0 [lol]");
    for level in 1..12 {
        laughs += &format!(", a{level}: &a{level} [{}]", format!("*a{},", level - 1).repeat(9));
    }
    let repeated = format!("- &a {}\n{}", &long[..100_000], "- *a\n".repeat(1000));
    for (name, text, cause) in [
        ("m.json", "[".repeat(50_000) + &"]".repeat(50_000), "nested"),
        ("m.yaml", "[".repeat(50_000), "recursion limit"),
        ("m.yaml", "- ".repeat(50_000), "nested"),
        ("m.json", format!("[\"{long}\"]"), "1 MiB"),
        ("m.txt", format!("{long}x"), "1 MiB"),
        ("m.yaml", format!("- {}", long.repeat(5)), "1 MiB"),
        ("m.yaml", laughs + "}", "aliases expand the file"),
        ("m.yaml", repeated, "aliases expand the file"),
    ] {
        let faults = read(name, text).faults;
        assert!(faults.len() == 1 && faults[0].contains(cause), "{cause}: {faults:?}");
    }
}

#[test]
fn characters_and_line_ends_may_straddle_a_block() {
    for padding in 65_530..65_537 {
        let long = "x".repeat(padding);
        for ending in ["é\r\nz".as_bytes(), b"\xe9\r\nz"] {
            let seen = read("m.txt", [long.as_bytes(), ending].concat());
            assert!(seen.entries == [format!("item={long}é"), "item=z".into()] && seen.lines == [1, 2]);
        }
    }
}

#[test]
fn ranges_include_both_ends_and_grids_every_combination() {
    let range = |text: &str| read_source(&Source::Range(text.parse().unwrap()), &[]);
    assert_eq!(range("-1..1").entries, ["item=-1", "item=0", "item=1"]);
    assert_eq!(range("09..10").entries, ["item=09", "item=10"]);
    assert!(range("0..9000000000000000000").faults[0].contains("limit"));
    let grid =
        |axes: &[&str]| read_source(&Source::Grid(axes.iter().map(|a| a.parse().unwrap()).collect()), &[]);
    assert_eq!(grid(&["a=1,2", "b=x,y"]).entries, ["a=1|b=x", "a=1|b=y", "a=2|b=x", "a=2|b=y"]);
    assert!(grid(&["a=1", "a=2"]).faults[0].contains("twice"));
}

proptest! {
    #![proptest_config(crate::seeded_cases(200))]

    #[test]
    fn cells_come_back_as_the_csv_crate_wrote_them(
        rows in prop::collection::vec(("x[a\",;\t\né ]{0,6}", "[a\",;\t\né ]{0,6}"), 1..5),
        separator in prop::sample::select(&b",;\t"[..]),
    ) {
        let mut builder = csv::WriterBuilder::new();
        let mut writer = builder.delimiter(separator).quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
        writer.write_record(["id", "scan"]).unwrap();
        rows.iter().for_each(|row| writer.serialize(row).unwrap());
        let expected: Vec<_> = rows.iter().map(|(id, scan)| format!("id={id}|scan={scan}")).collect();
        prop_assert_eq!(read("m.csv", writer.into_inner().unwrap()).entries, expected);
    }

    #[test]
    fn a_damaged_file_gives_entries_or_faults_but_never_a_panic(
        (name, text) in prop::sample::select(&FORMATS[..]),
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        cut in any::<prop::sample::Index>(),
    ) {
        let mut bytes = text.as_bytes().to_vec();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        for bytes in [&bytes[..], &bytes[..cut.index(bytes.len())]] {
            let seen = read(name, bytes);
            prop_assert!(seen.lines.is_sorted(), "{:?}", seen);
        }
    }
}
