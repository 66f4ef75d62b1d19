//! New projects, and the mistakes that authors make in them.

use serde_json::Value;

use super::{as_author, shell};
use crate::support::{BINARY, Finish, Finished, Scratch};

fn edit(scratch: &Scratch, name: &str, from: &str, to: &str) {
    let text = scratch.read(name);
    assert!(text.contains(from), "{from:?} is not in {name}");
    scratch.write(name, text.replace(from, to));
}

#[test]
fn a_new_workload_runs_anywhere_and_test_finds_what_is_wrong_with_its_kernel() {
    let scratch = Scratch::new();
    let (cpu, gpu) = (|line: &str| shell(&scratch, false, line), |line: &str| shell(&scratch, true, line));
    let tested = cpu("tallyho new gain --kind workload && tallyho test gain").exits(0);
    tested
        .says("ok      values are doubled: the GPU agrees with the CPU (emulated)")
        .says("7 passed, 0 failed, 0 skipped");
    cpu("tallyho run gain/gain.wasm gain/items.yaml --out cpu").exits(0);
    gpu("tallyho run gain/gain.wasm gain/items.yaml --out gpu --device cuda --trust-kernels").exits(0);
    for (run, kind) in [("cpu", "cpu"), ("gpu", "cuda")] {
        assert_eq!(scratch.records(run)[0]["devices"][0]["kind"], kind);
        assert_eq!(scratch.read(&format!("{run}/outputs/short/scaled.txt")), "2\n4\n6\n");
    }

    // The sum stays the same, so only the outputs can tell.
    edit(&scratch, "gain/src/kernels.cu", "output[at]", "output[count - 1 - at]");
    edit(&scratch, "gain/examples.yaml", "sum: 13", "sum: 14");
    let tested = gpu("tallyho test gain").exits(1).says("scale: ").says("registers, 0 bytes spilled");
    tested.says("record.sum is 13.0, not 14").says(r#"scaled.txt: line 1 is "7", not "2""#);

    edit(&scratch, "gain/src/kernels.cu", "output[count - 1 - at]", r#"asm("pmevent 1;"); output[at]"#);
    cpu("tallyho test gain").exits(1).says("skipped the gain is an option: the GPU agrees").says("pmevent");

    edit(&scratch, "gain/src/kernels.cu", "* gain;", "* gian;");
    let report: Value = serde_json::from_str(&gpu("tallyho test gain --json").exits(1).stdout).unwrap();
    assert_eq!((&report["passed"], &report["checks"][0]["status"]), (&false.into(), &"failed".into()));
    assert!(report["checks"][0]["details"][0].as_str().unwrap().contains("kernels.cu(6)"), "{report}");
}

#[test]
fn test_finds_a_workload_that_fails_or_differs_the_second_time() {
    let scratch = Scratch::new();
    shell(&scratch, false, "tallyho new tired --kind workload").exits(0);
    let counting = r#"static CALLS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        let is_second = CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 2 == 1;
        outputs::write("second.txt", is_second.to_string());
        if is_second && options.gain < 0.0 { return Err(Error::new("worn out")); }
        let scale = if"#;
    edit(&scratch, "tired/src/lib.rs", "let scale = if", counting);
    let tested = shell(&scratch, false, "tallyho test tired").exits(1);
    let tested = tested.says(r#"the second time in one worker, second.txt: line 1 is "true", not "false""#);
    tested.says("the second time in one worker, the item failed (guest): worn out");
}

#[test]
fn a_dependency_that_wants_randomness_a_clock_or_files_is_named() {
    let scratch = Scratch::new();
    let run = |line: &str| shell(&scratch, false, line);
    run("tallyho new needy").exits(0);
    let manifest = "[package]\nname = 'helper'\nedition = '2024'\n[dependencies]\n";
    scratch.write("needy/helper/Cargo.toml", manifest);
    scratch.write(
        "needy/helper/src/lib.rs",
        "#[inline(never)] pub fn age() -> f64 { std::time::Instant::now().elapsed().as_secs_f64() }
         #[inline(never)] pub fn size() -> f64 { std::fs::read(\"table\").unwrap().len() as f64 }",
    );
    edit(&scratch, "needy/Cargo.toml", "[dependencies]", "[dependencies]\nhelper = { path = 'helper' }");
    assert!(!run("tallyho build needy").exits(0).stderr.contains("the crate"));
    edit(&scratch, "needy/src/lib.rs", "unwrap_or(2.0)", "unwrap_or_else(|| helper::size() + helper::age())");
    let built = run("tallyho build needy")
        .exits(0)
        .says("the crate helper reads the clock, which panics in the sandbox, in helper::age");
    built.says("the crate helper opens files, which in the sandbox fails");
    scratch.write("needy/helper/Cargo.toml", format!("{manifest}getrandom = '0.4'"));
    run("tallyho build needy")
        .exits(2)
        .says("helper wants the system's randomness (needy → helper → getrandom)");
}

#[test]
fn a_build_that_the_sandbox_would_refuse_is_explained_and_keeps_the_earlier_file() {
    let scratch = Scratch::new();
    let run = |line: &str| shell(&scratch, false, line);
    run("tallyho new native").exits(0);
    scratch.write("native/.tallyho/sdk/src/compute.rs", "left by another release");
    run("cd native && tallyho build").exits(0).says("built native.wasm");
    let built = std::fs::read(scratch.path("native/native.wasm")).unwrap();

    scratch.write("native/examples.yaml", "- outcome: {}\n- outcome: {}\n  eror: [a]\n");
    run("tallyho test native").exits(2).says("native/examples.yaml line 2: unknown field `eror`");
    scratch.write("native/examples.yaml", "- outputs: {a: gone.npy}\n");
    run("tallyho test native").exits(2).says("line 1: cannot read the project's file gone.npy");

    let import =
        r#"#[link(wasm_import_module = "libgsl")] unsafe extern "C" { safe fn gsl_limit() -> f64; }"#;
    edit(&scratch, "native/src/lib.rs", "struct Checks;", &format!("struct Checks; {import}"));
    edit(&scratch, "native/src/lib.rs", "unwrap_or(2.0)", "unwrap_or(gsl_limit())");
    run("tallyho build native").exits(2).says(r#"imports gsl_limit from "libgsl", which the sandbox lacks"#);
    scratch.write("native/src/lib.rs", "");
    run("tallyho build native").exits(2).says("export_validator!");
    scratch.write("native/src/lib.rs", "fn");
    run("tallyho build native").exits(2).says("src/lib.rs:1").says("native does not compile");
    assert!(std::fs::read(scratch.path("native/native.wasm")).unwrap() == built);
}

#[test]
fn numpy_in_a_python_validator_is_explained() {
    let scratch = Scratch::new();
    scratch.tallyho("new arrays --lang python").exits(0);
    edit(&scratch, "arrays/validator.py", "from tallyho_checks", "import numpy\nfrom tallyho_checks");
    let refused = shell(&scratch, false, "tallyho build arrays").exits(2);
    refused.says(r#"File "validator.py", line 1"#).says("only pure Python loads in the sandbox");
}

#[test]
fn a_python_validator_judges_a_whole_run_names_its_keys_and_reads_large_integers() {
    let scratch = Scratch::new();
    scratch.tallyho("new sums --lang python").exits(0);
    scratch.write(
        "sums/validator.py",
        "def check_run(outcomes, findings):
    for outcome in list(outcomes):
        if outcome.outputs:
            findings.warning('values', str(outcome.output('a.npy').array().values()), item=outcome.id)
        if outcome.record.get('n', 0) > outcome.param('most', 5):
            findings.error('large', 'too large', item=outcome.id)
",
    );
    scratch.write(
        "sums/examples.yaml",
        "- {outcomes: [{record: {n: 9}}, {record: {n: 1}}], errors: [large], flagged: [1]}
- {outcomes: [{record: {n: 9}}], params: {most: 10}}
",
    );
    shell(&scratch, false, "tallyho test sums").exits(0).says("survives 6 mutations");

    scratch.write(
        "save.py",
        "import numpy, sys\nnumpy.save(sys.argv[1], numpy.array([2**53 + 1, int(sys.argv[3])], sys.argv[2]))",
    );
    scratch.write("items.csv", "kind,last\nint64,-1\nuint64,18446744073709551615\n");
    let flags = "--out run --device cpu --validator sums/sums.wasm";
    shell(
        &scratch,
        false,
        &format!("tallyho exec items.csv {flags} -- python3 save.py {{out}}/a.npy {{kind}} {{last}}"),
    )
    .exits(0);
    let read = Vec::from_iter(
        scratch.records("run").iter().map(|outcome| outcome["warnings"][0]["message"].clone()),
    );
    assert_eq!(read, ["[9007199254740993, -1]", "[9007199254740993, 18446744073709551615]"]);
    shell(&scratch, false, "tallyho audit run --validator-set moost=1")
        .exits(2)
        .says("the keys that they read: most");
}

#[test]
fn useful_validators_are_short() {
    let scratch = Scratch::new();
    for (language, source, limit) in [("rust", "src/lib.rs", 25), ("python", "validator.py", 15)] {
        scratch.tallyho(&format!("new {language} --lang {language}")).exits(0);
        assert!(scratch.read(&format!("{language}/{source}")).lines().count() < limit);
    }
}

#[test]
fn new_overwrites_nothing_and_refuses_what_cannot_work() {
    let scratch = Scratch::new();
    scratch.write("mine/notes.txt", "mine");
    scratch.tallyho("new mine").exits(2).says("already exists");
    scratch.tallyho("new 'my checks'").exits(2).says("cannot be a project's name");
    scratch.tallyho("new snake --kind workload --lang python").exits(2).says("validators only");
    scratch.tallyho("build mine").exits(2).says("mine is not a project");
    assert_eq!(std::fs::read_dir(scratch.path("")).unwrap().count(), 1);
    assert_eq!(std::fs::read_dir(scratch.path("mine")).unwrap().count(), 1);
}

#[test]
fn a_missing_toolchain_comes_with_the_command_that_installs_it() {
    let scratch = Scratch::new();
    scratch.tallyho("new a").exits(0);
    scratch.tallyho("new b --lang python").exits(0);
    let build = |project: &str, cargo: &str| {
        let mut command = as_author(&scratch, BINARY);
        command.args(["build", project]).env("PATH", scratch.path("")).env("TALLYHO_GUEST_CARGO", cargo);
        Finished::from(command.finish()).exits(2)
    };
    build("a", "").says("rustup target add wasm32-unknown-unknown");
    build("a", "/no/cargo").says("TALLYHO_GUEST_CARGO is /no/cargo, which is not a program");
    build("b", "").says("pip install 'componentize-py");
}
