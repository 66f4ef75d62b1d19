//! Compiling kernels, checking launches, and moving buffers.

use serde_json::{Value, json};

use super::{KERNELS, Machine, assert_failed, buffer, place_of, sound_item};

const RUN: &str = "run launcher.wasm items.jsonl --out run";

#[test]
fn a_strangers_kernels_need_the_users_trust() {
    let machine = Machine::new("1 --calls calls");
    machine.prepare(KERNELS, &[sound_item()]);
    machine.tallyho(RUN).exits(2).says("--trust-kernels").says("--device cpu");
    assert!(!machine.scratch.path("run").exists());
    assert_eq!(machine.calls("cuModuleLoadDataEx"), 0);
}

#[test]
fn a_launch_that_does_not_fit_its_kernel_is_refused_and_costs_no_worker() {
    let [values, count, factor] = [json!({"values": [1]}), json!({"i32": 1}), json!({"f64": 1})];
    let with = |kernel: &str, arguments| json!({"kernel": kernel, "arguments": arguments});
    let shaped = |key: &str, size: u32| json!({"kernel": "idle", key: size, "arguments": [values]});
    let cases = [
        (with("scale", json!([values, count])), "it takes 3 arguments, and was given 2"),
        (
            with("scale", json!([values, factor, count])),
            "argument 2 is the f64 1.0, but the kernel takes an integer of 32",
        ),
        (
            with("idle", json!([{"u64": 8}])),
            "argument 1 is the u64 8, but the kernel takes a pointer to double",
        ),
        (
            with("poke", json!([values, values])),
            "argument 2 is a buffer of f64, but the kernel takes an integer of 64",
        ),
        (with("takes_floats", json!([values])), "a buffer of f64, but the kernel takes a pointer to float"),
        (with("sca\0le", json!([])), "the workload has copy, idle,"),
        (with("mangled", json!([])), "declare it extern \"C\""),
        (shaped("blocks", 0), "its grid is [0, 1, 1]"),
        (shaped("threads", 1025), "its block is [1025, 1, 1]"),
        (shaped("shared", 1 << 20), "1048576 bytes of shared memory"),
    ];
    let mut items = Vec::from_iter(cases.iter().map(|(item, _)| item.clone()));
    items.push(shaped("shared", 100 << 10));
    let machine = Machine::new("1 --calls calls");
    machine.launch(KERNELS, &items, "").exits(1);
    let outcomes = machine.outcomes();
    for (outcome, (_, phrase)) in outcomes.iter().zip(&cases) {
        assert_failed(outcome, "guest", &[phrase]);
    }
    assert_eq!(outcomes[cases.len()]["status"], "succeeded");
}

#[test]
fn buffers_are_reused_but_never_show_old_contents() {
    let machine = Machine::new("1 --calls calls");
    let idle = |argument| json!({"kernel": "idle", "arguments": [argument]});
    machine
        .launch(KERNELS, &[idle(json!({"zeros": 3})), sound_item(), idle(json!({"zeros": 3}))], "")
        .exits(0);
    let shown = Vec::from_iter(machine.outcomes().iter().map(|outcome| buffer(outcome, 0)));
    assert_eq!(shown, [[0.0; 3], [2.0, 4.0, 6.0], [0.0; 3]]);
    assert_eq!([machine.calls("cuMemAlloc_v2"), machine.calls("cuMemHostAlloc")], [1, 1]);
}

#[test]
fn a_long_transfer_is_shared_by_threads_arrives_whole_and_never_spins() {
    let (machine, count) = (Machine::new("1 --calls calls"), 2_700_001_u64);
    let arguments = json!([{"ramp": count}, {"zeros": count}, {"i32": count}]);
    machine
        .launch(
            KERNELS,
            &[json!({"kernel": "copy", "blocks": 8, "threads": 256, "arguments": arguments})],
            "",
        )
        .exits(0);
    assert_eq!(
        buffer(&machine.outcomes()[0], 1),
        [(0..count).map(|at| at * (at % 1000)).sum::<u64>() as f64]
    );
    let threads = std::thread::available_parallelism().unwrap().get().min(2);
    assert_eq!([machine.calls("cuMemHostAlloc"), machine.calls("spin")], [threads, 0]);
    assert!(machine.calls("cuEventSynchronize") > 0 && machine.calls("cuStreamSynchronize") > 0);
}

#[test]
fn a_compile_error_names_the_line() {
    let source = KERNELS.replace("*= factor", "*= fator");
    let finished = Machine::new("1").launch(&source, &[sound_item()], "");
    finished.exits(2).says(&place_of("fator", &source)).says("\"fator\" is undefined");
}

#[test]
fn machine_code_is_loaded_cached_and_launched_as_ptx_is() {
    let machine = Machine::new("1");
    let mismatch = json!({"kernel": "takes_floats", "arguments": [{"values": [1]}]});
    // Machine code does not tell the emulator the line, so this shows which of the two it was given.
    let wild = json!({"kernel": "poke", "arguments": [{"zeros": 1}, {"u64": 1}]});
    for _compiled_and_then_cached in 0..2 {
        let _ = std::fs::remove_dir_all(machine.scratch.path("run"));
        let items = [sound_item(), mismatch.clone(), wild.clone()];
        machine.launch_with("TALLYHO_CUBIN=1 TALLYHO_CACHE=cache", KERNELS, &items, "").exits(1);
        let outcomes = machine.outcomes();
        assert_eq!(buffer(&outcomes[0], 0), [2.0, 4.0, 6.0]);
        assert_failed(&outcomes[1], "guest", &["takes a pointer to float"]);
        assert_failed(&outcomes[2], "device", &["`st.global.u64`, in thread"]);
    }
}

#[test]
fn kernels_are_compiled_once_and_a_damaged_entry_is_rebuilt() {
    // The compiler's warning reaches the worker's log only when it has run.
    let machine = Machine::new("1");
    machine.prepare(&format!("{KERNELS}\n__device__ void spare() {{ int never_used; }}"), &[sound_item()]);
    let compiles = |run: &str| {
        machine.tallyho(&format!("TALLYHO_CACHE=cache {RUN}{run} --trust-kernels")).exits(0);
        let logs = std::fs::read_dir(machine.scratch.path(format!("run{run}/logs"))).unwrap();
        logs.flatten().any(|log| std::fs::read_to_string(log.path()).unwrap().contains("never_used"))
    };
    assert_eq!([compiles("1"), compiles("2")], [true, false]);
    let entries =
        std::fs::read_dir(machine.scratch.path("cache")).unwrap().flatten().map(|entry| entry.path());
    for entry in entries.filter(|entry| std::fs::read(entry).unwrap().starts_with(b"{")) {
        std::fs::File::options().write(true).open(entry).unwrap().set_len(100).unwrap();
    }
    assert!(compiles("3"));
}

#[test]
fn a_missing_or_unsuitable_compiler_is_explained() {
    let machine = Machine::new("1");
    machine.prepare(KERNELS, &[sound_item()]);
    let finished = machine.tallyho(&format!("TALLYHO_NVRTC=nowhere {RUN} --trust-kernels"));
    finished.exits(2).says("NVRTC cannot be loaded").says("pip install nvidia-cuda-nvrtc");
    machine.tallyho("TALLYHO_NVRTC=nowhere exec items.jsonl --out programs --device cuda -- true").exits(0);

    let old = Machine::new("1 --driver 12040").launch(KERNELS, &[sound_item()], "");
    old.exits(2).says("too new for a driver that supports CUDA 12.4").says("nvidia-cuda-nvrtc-cu12");
}

#[test]
fn kernels_and_transfers_are_timed_only_under_profiling() {
    let machine = Machine::new("1");
    let slow = json!({"kernel": "wait", "arguments": [{"i32": 1}]});
    machine.launch(KERNELS, &[slow, sound_item(), sound_item()], "--profile-first 2").exits(0);
    let trace: Value = serde_json::from_str(&machine.scratch.tallyho("trace run").exits(0).stdout).unwrap();
    let on_gpu = |event: &&Value| event["cat"] == "kernel" || event["cat"] == "transfer";
    let spans = Vec::from_iter(trace["traceEvents"].as_array().unwrap().iter().filter(on_gpu));
    let names = Vec::from_iter(spans.iter().map(|span| span["name"].as_str().unwrap()));
    assert_eq!(names, ["wait", "upload 24 bytes", "scale", "download 24 bytes"]);
    assert!(spans[0]["dur"].as_f64().unwrap() >= 1e6, "it is the kernel's time, not the launch's");
}

#[test]
fn a_profiler_that_cannot_start_is_only_a_warning() {
    let machine = Machine::new("1 --fault 0:no-timers");
    machine.launch(KERNELS, &[sound_item(), sound_item()], "--profile-first 1").exits(0);
    assert_eq!(machine.scratch.summary("run")["warning_counts"], json!({"profiler-unavailable": 1}));
}

#[test]
fn what_a_kernel_writes_to_a_buffer_that_was_passed_as_an_input_is_not_lost() {
    let (machine, source) = (Machine::new("1"), r#"extern "C" __global__ void set(double* x) { *x = 7; }"#);
    machine.launch(source, &[json!({"kernel": "set", "arguments": [{"input": 1}]})], "").exits(0);
    assert_eq!(buffer(&machine.outcomes()[0], 0), [7.0]);
}
