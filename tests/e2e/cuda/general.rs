//! Templates, defines, structures, native types, and what a worker prepares.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Machine, assert_failed};
use crate::support::{Finished, Running, build_guest, wait_until};

/// The workload in `general/`.
static GENERAL: LazyLock<Vec<u8>> = LazyLock::new(|| build_guest("general"));
const RUN: &str = "run general.wasm items.jsonl --out run --trust-kernels";

/// It has a table whose first value is 7.
pub struct Project(pub(super) Machine);

impl Project {
    pub fn new(tasks: &[Value]) -> Self {
        Self::of_items(tasks.iter().map(|task| json!({"task": task})))
    }

    fn of_items(items: impl IntoIterator<Item = Value>) -> Self {
        let machine = Machine::new("1 --memory 3");
        machine.scratch.write("general.wasm", &*GENERAL);
        let line = |mut item: Value| {
            item["weight"] = 1.into();
            format!("{item}\n")
        };
        machine.scratch.write("items.jsonl", String::from_iter(items.into_iter().map(line)));
        machine.scratch.python("numpy.save('table.npy', numpy.arange(7, 200_007))");
        Self(machine)
    }

    pub fn run(&self, variables: &str, flags: &str) -> Finished {
        self.0.tallyho(&format!("{variables} {RUN} {flags}"))
    }

    fn values(&self) -> Vec<Value> {
        self.0.outcomes().iter().map(|outcome| outcome["record"]["values"].clone()).collect()
    }
}

#[test]
fn templates_are_launched_by_name_with_a_structure_a_half_and_a_define() {
    let misuses = [("fill<float>", 1), ("fill<int64_t>", 2), ("fill<__half, WIDTH>", 2), ("fill<double>", 2)];
    let project =
        Project::new(&[&[json!("templates")], &misuses.map(|it| json!({"misuse": it}))[..]].concat());
    project.run("", "--set gain=-2.0f").exits(1);
    assert_eq!(project.values()[0], json!([-19.75, -24.75, -19.0, -24.0, -19.75, -24.75, -29.75]));
    let faults = [
        "argument 2 is a structure of 4 bytes, but the kernel takes a structure of 8 bytes",
        "a buffer of f32, but the kernel takes a pointer to int64_t",
        "a buffer of f32, but the kernel takes a pointer to __half",
        "list it in the `with_instances` of its source",
    ];
    for (outcome, fault) in project.0.outcomes()[1..].iter().zip(faults) {
        assert_failed(outcome, "guest", &[fault]);
    }
}

#[test]
fn a_define_cannot_bring_code_that_inspect_does_not_show() {
    let project = Project::new(&[json!("templates")]);
    project.run("", "--set 'gain=(__trap(), 1)'").exits(2).says("is not a name with a number or a type");
    let shown = project.0.tallyho("inspect general.wasm --kernels").exits(0);
    let shown =
        shown.says("main.cu\n  with the instance fill<int64_t>\n").says("    3  struct Line { int start;");
    assert_eq!(shown.stdout.lines().filter(|line| line.contains("#include")).count(), 5);
}

#[test]
fn a_workload_says_how_many_workers_share_a_gpu_unless_the_user_does() {
    let project = Project::new(&[json!("templates")]);
    for (flags, workers) in
        [("", 2), ("--workers 1", 1), ("--workers-per-gpu 3", 3), ("--gpus-per-item 1", 1)]
    {
        let plan: Value =
            serde_json::from_str(&project.run("", &format!("--dry-run --json {flags}")).stdout).unwrap();
        assert_eq!(plan["workers"], workers, "{flags}");
    }
    project.0.tallyho("inspect general.wasm").says("2 for each GPU");
}

#[test]
fn what_is_prepared_owes_nothing_to_an_item_and_is_freed_by_a_trap() {
    let prepared = json!({"task": {"prepared": {}}});
    let [reading, writing] =
        ["prepare-from-item", "prepare-and-write"].map(|task| json!({"task": task, "file": "items.jsonl"}));
    // The GPU has room for only one table.
    let project = Project::of_items([prepared.clone(), reading, prepared.clone(), writing, prepared]);
    project.run("", "--set table=table.npy --workers 1").exits(1);
    let outcomes = project.0.outcomes();
    assert_failed(&outcomes[1], "bad-input", &["a preparation reads only the files among the options"]);
    assert_failed(&outcomes[3], "bad-output", &["a preparation serves all items"]);
    let summary =
        |at: usize| (project.values()[at].clone(), outcomes[at]["timings_sec"]["prepare"].is_number());
    assert_eq!([0, 2, 4].map(summary), [true, false, true].map(|prepares| (json!([7.0]), prepares)));
}

#[test]
fn a_file_among_the_options_that_changes_is_prepared_again_and_makes_earlier_items_stale() {
    let tasks =
        [json!({"prepared": {}}), json!({"prepared": {"awaits": 1_700_000}}), json!({"prepared": {}})];
    let project = Project::new(&tasks);
    let scratch = &project.0.scratch;
    let run = Running::start(
        scratch.emulated("1").args(RUN.split(' ')).args(["--set=table=table.npy", "--workers=1"]),
    );
    let logs = || glob::glob(scratch.path("run/logs/*").to_str().unwrap()).unwrap().flatten();
    let said = || String::from_iter(logs().flat_map(std::fs::read_to_string));
    wait_until("the second item waits", || said().matches("prepared").count() == 2);
    scratch.python(
        "numpy.save('new.npy', numpy.arange(8, 300_008)); import os; os.rename('new.npy', 'table.npy')",
    );
    run.wait().exits(1).says(r#"the input "options.table""#);
    assert_eq!(project.values(), [7.0, 7.0, 8.0].map(|value| json!([value])));
    assert_eq!(scratch.summary("run")["problem_counts"], json!({"input-changed": 2}));

    std::fs::rename(scratch.path("table.npy"), scratch.path("away.npy")).unwrap();
    scratch.write("ids", "1");
    project.0.tallyho("resume run --redo-ids ids").exits(2).says("every item reads options.table");
    std::fs::rename(scratch.path("away.npy"), scratch.path("table.npy")).unwrap();
    project.0.tallyho("resume run --redo stale").exits(0);
    assert_eq!(project.values(), [8.0; 3].map(|value| json!([value])));
    scratch.python(
        "first = numpy.load('run/results/first.npy'); assert first.dtype == 'int32' and list(first) == [8]",
    );
}

#[test]
fn arrays_are_read_loaded_and_written_in_each_native_type_whole_and_in_pieces() {
    const TYPES: [&str; 6] = ["uint8", "int32", "int64", "float16", "float32", "float64"];
    let item = |id: &str, file: &str, name: &str| json!({"id": id, "task": {"convert": name}, "file": file});
    let mut items = Vec::new();
    for name in TYPES {
        items.push(item(&format!("own-{name}"), &format!("{name}.npy"), name));
        items.push(item(&format!("whole-{name}"), "whole.npy", name));
    }
    items.extend(["float16", "float32"].map(|name| item(&format!("rounded-{name}"), "fine.npy", name)));
    items.extend([
        item("cut", "fine.npy", "int64"),
        item("huge", "int32.npy", "float16"),
        item("wide", "int64.npy", "int32"),
        item("broken", "fine.npy", "uint8"),
        json!({"id": "unlike", "task": "append-unlike"}),
    ]);
    let project = Project::of_items(items);
    let scratch = &project.0.scratch;
    scratch.python(&format!(
        "rng = numpy.random.default_rng(1)
for name in {TYPES:?}:
    values = numpy.frombuffer(rng.bytes(240), name)[:30].reshape(5, 3, 2)
    numpy.save(name, numpy.where(numpy.isnan(values), 1, values).astype(name))
numpy.save('whole', numpy.asfortranarray(numpy.arange(241, 256).reshape(5, 3).astype('>i8')))
numpy.save('fine', numpy.array([2, 0.1, 2049 + 1e-9, -1e-7, 1 / 3]))"
    ));
    scratch.tallyho("run general.wasm items.jsonl --out run --device cpu").exits(1);
    scratch.python(&format!(
        "cases = [(f'{{kind}}-{{name}}', file or name, name) for name in {TYPES:?} for kind, file in [('own', ''), ('whole', 'whole')]]
for item, file, name in cases + [('rounded-' + name, 'fine', name) for name in ['float16', 'float32']]:
    for output in ['loaded', 'read', 'pieces']:
        found = numpy.load(f'run/outputs/{{item}}/{{output}}.npy')
        numpy.testing.assert_array_equal(found, numpy.load(file + '.npy').astype(name), item, strict=True)"
    ));
    let [.., cut, huge, wide, broken, unlike] = &project.0.outcomes()[..] else { panic!() };
    assert_failed(cut, "bad-input", &["fine.npy: it has the value 0.1, which is no int64"]);
    assert_failed(huge, "bad-input", &["which is no float16"]);
    assert_failed(wide, "bad-input", &["int64.npy: element 0 is ", "which is no int32"]);
    assert_failed(broken, "bad-input", &["fine.npy: element 1 is 0.1, which is no uint8"]);
    assert_failed(unlike, "bad-output", &["1 × 2 of int32 does not continue its 1 × 2 of '<f4'"]);
}
