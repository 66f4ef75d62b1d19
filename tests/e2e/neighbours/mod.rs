//! The bundled `neighbours`, against NumPy.

use serde_json::{Value, json};

use crate::support::{Finish, Finished, Scratch};

const RUN: &str = "run neighbours --glob queries.npy --set reference=reference.npy";

fn with_case(case: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("cases.py", include_str!("cases.py"));
    scratch.python(&format!("import cases; cases.make({case:?})"));
    scratch
}

fn on_gpu(scratch: &Scratch, gpus: &str, arguments: &str) -> Finished {
    scratch.emulated(gpus).args(arguments.split(' ')).args(["--device", "cuda"]).finish().into()
}

fn only_output(scratch: &Scratch, run: &str) -> String {
    let path = scratch.records(run)[0]["artifacts"][0]["path"].as_str().unwrap().to_owned();
    format!("{run}/{}", path.rsplit_once('/').unwrap().0)
}

#[test]
fn it_agrees_with_numpy_on_the_cpu_and_on_the_emulator() {
    let cases = [
        ("plain", 10),
        ("far", 5),
        ("ties", 400),
        ("ties", 33),
        ("tiny", 3),
        ("half", 1),
        ("many-queries", 2),
        ("long-reference", 10),
        ("no-queries", 10),
    ];
    for (case, k) in cases {
        let scratch = with_case(case);
        scratch.tallyho(&format!("{RUN} --set k={k} --out cpu --device cpu")).exits(0);
        on_gpu(&scratch, "1", &format!("{RUN} --set k={k} --out cuda")).exits(0);
        let folders = ["cpu", "cuda"].map(|run| only_output(&scratch, run));
        scratch.python(&format!("import cases\nfor folder in {folders:?}: cases.check(folder, {k})"));
    }
}

#[test]
fn the_reference_is_uploaded_once_for_three_items() {
    let scratch = with_case("plain");
    scratch.write("items.csv", "id,queries\na,queries.npy\nb,queries.npy\nc,queries.npy\n");
    on_gpu(
        &scratch,
        "1",
        "run neighbours items.csv --set reference=reference.npy --out run --profile-first 3",
    )
    .exits(0);
    let trace: Value = serde_json::from_str(&scratch.tallyho("trace run").exits(0).stdout).unwrap();
    let uploads = |rows: usize| {
        let name = format!("upload {} bytes", rows * 37 * 4);
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name).count()
    };
    assert_eq!([uploads(700), uploads(70)], [1, 3]);
}

#[test]
fn a_bad_reference_is_refused_at_the_start_and_bad_queries_fail_alone() {
    let scratch = with_case("plain");
    scratch.python(
        "numpy.save('flat', numpy.zeros(37)); numpy.save('narrow', numpy.zeros((2, 5)))
holed = numpy.zeros((3, 37)); holed[2, 1] = numpy.nan; numpy.save('holed', holed)",
    );
    for (options, cause) in [
        ("--set reference=gone.npy", r#"the file in option "reference" does not exist: gone.npy"#),
        ("--set reference=cases.py", "it is not FITS, NPY or NPZ"),
        ("--set reference=flat.npy", "has the shape [37]"),
        ("--set reference=reference.npy --set k=701", "has only 700 vectors"),
        ("--set reference=reference.npy --set k=0", "minimum of 1"),
        ("--set k=1", r#"the option "reference" is required"#),
    ] {
        scratch
            .tallyho(&format!("run neighbours --glob queries.npy --out run --dry-run {options}"))
            .exits(2)
            .says(cause);
    }
    // A path in a file of options is relative to that file.
    scratch.write("settings/options.yaml", "reference: ../reference.npy");
    scratch.write("items.csv", "queries\nqueries.npy\nnarrow.npy\nholed.npy\n");
    let finished =
        scratch.tallyho("run neighbours items.csv --options settings/options.yaml --out run --device cpu");
    finished
        .exits(1)
        .says("has vectors of 5 numbers, and the reference of 37")
        .says("row 2 has a number that is NaN");
    assert_eq!(scratch.summary("run")["counts"]["succeeded"], 1);
}

#[test]
fn its_validator_finds_a_wrong_list_a_wrong_distance_and_a_missed_neighbour() {
    let findings = |scratch: &Scratch, run: &str| {
        let problems = scratch.records(run)[0]["problems"].as_array().unwrap().clone();
        std::collections::BTreeSet::from_iter(
            problems.iter().filter_map(|problem| Some(problem["finding"].as_str()?.to_owned())),
        )
    };
    let scratch = with_case("plain");
    on_gpu(&scratch, "1 --fault 0:wrong:keep_nearest", &format!("{RUN} --out idle")).exits(1);
    assert_eq!(json!(findings(&scratch, "idle")), json!(["bad-list"]));

    // The reference changes behind the audit's back, as if the search had been wrong.
    scratch.tallyho(&format!("{RUN} --out run --device cpu")).exits(0);
    let folder = only_output(&scratch, "run");
    for (row, finding) in
        [("indices[0, 0]", "wrong-distance"), ("min(set(range(700)) - set(indices[0]))", "missed-neighbour")]
    {
        scratch.python(&format!(
            "import os
then, reference, indices = os.stat('reference.npy'), numpy.load('reference.npy'), numpy.load('{folder}/indices.npy')
reference[{row}] = numpy.load('queries.npy')[0]
numpy.save('reference.npy', reference)
os.utime('reference.npy', ns=(then.st_atime_ns, then.st_mtime_ns))"
        ));
        scratch.tallyho("audit run").exits(1);
        assert!(findings(&scratch, "run").contains(finding), "{finding}");
    }
}
