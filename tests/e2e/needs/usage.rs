//! What attempts are measured to use, and the advice that follows.

use serde_json::{Value, json};

use super::{number, on_gpus, with_rows};
use crate::support::{Finish, Finished};

const MIB: f64 = (1 << 20) as f64;

fn peak(outcome: &Value) -> f64 {
    number(&outcome["usage"]["max_rss_bytes"]) / MIB
}

#[test]
fn time_and_memory_are_within_5_percent_of_gnu_time() {
    let scratch = with_rows([json!({"mb": 300, "cpu": 0.6}), json!({"mb": 40, "cpu": 1})]);
    scratch.tallyho("exec items.jsonl --out run -- time -o {out}/time -f '%U %S %M' python3 use.py").exits(0);
    for outcome in scratch.records("run") {
        let theirs = scratch.read(&format!("run/outputs/{}/time", outcome["id"].as_str().unwrap()));
        let theirs = Vec::from_iter(theirs.split_whitespace().map(|word| word.parse::<f64>().unwrap()));
        let ratios = [
            number(&outcome["usage"]["cpu_sec"]) / (theirs[0] + theirs[1]),
            peak(&outcome) * 1024.0 / theirs[2],
        ];
        println!("against GNU time: {ratios:.4?}");
        assert!(ratios.iter().all(|ratio| (0.95..1.05).contains(ratio)), "{theirs:?} {outcome}");
        assert!(
            ["gpu_memory_bytes", "gpu_busy", "energy_joules"]
                .iter()
                .all(|name| outcome["usage"].get(name) == Some(&Value::Null))
        );
    }
}

#[test]
fn a_tree_of_processes_is_summed_and_its_shared_pages_count_once() {
    let rows = [json!({"mb": 100, "forks": 3, "fork_mb": 50, "sleep": 2})];
    for flags in ["", "--resident"] {
        let scratch = with_rows(rows.clone());
        // Counted for each process, it would be 550 MiB.
        scratch
            .tallyho(&format!("exec items.jsonl --out run --node-memory 400MiB {flags} -- python3 use.py"))
            .exits(0);
        let outcome = &scratch.records("run")[0];
        assert!((250.0..290.0).contains(&peak(outcome)), "{outcome}");
    }
}

#[test]
fn a_resident_programs_items_are_charged_neither_its_start_nor_each_other() {
    let scratch =
        with_rows([json!({"mb": 200, "cpu": 0.5}), json!({"sleep": 0.1}), json!({"mb": 80, "cpu": 0.2})]);
    scratch.tallyho("exec items.jsonl --out run --workers 1 --resident -- python3 use.py 30").exits(0);
    let outcomes = scratch.records("run");
    for (outcome, (own, cpu)) in outcomes.iter().zip([(200.0, 0.5..9.0), (0.0, 0.0..0.05), (80.0, 0.2..9.0)])
    {
        assert!((own + 30.0..own + 55.0).contains(&peak(outcome)), "{outcome}");
        assert!(cpu.contains(&number(&outcome["usage"]["cpu_sec"])), "{outcome}");
    }
}

#[test]
fn a_workload_is_measured_and_rules_see_it_but_diff_does_not() {
    let scratch = with_rows([json!({"input": "large.txt"}), json!({"input": "use.py"})]);
    scratch.write("large.txt", "a line\n".repeat(8_000_000));
    scratch.tallyho("run minimal items.jsonl --out a --workers 1").exits(0);
    let [large, small] = <[Value; 2]>::try_from(scratch.records("a")).unwrap().map(|it| it["usage"].clone());
    assert!(
        number(&large["cpu_sec"]) > 5.0 * number(&small["cpu_sec"]) && number(&large["max_rss_bytes"]) > 56e6
    );
    scratch.tallyho("run minimal items.jsonl --out b --rule 'usage.max_rss_bytes > 1e6'").exits(0);
    scratch.tallyho("diff a b").exits(0);
    scratch.tallyho("audit b --rule 'usage.cpu_sec > 100'").exits(1).says("0 of 2 meet");
}

#[test]
fn a_gpus_load_and_energy_count_only_for_an_item_that_has_it_alone() {
    let usage = |gpus: &str, flags: &str| {
        let scratch = with_rows([json!({"gpu_mb": 64, "sleep": 2.5})]);
        let mut command =
            on_gpus(&scratch, gpus, &format!("exec items.jsonl --out run {flags} -- python3 use.py"));
        Finished::from(command.finish()).exits(0);
        scratch.records("run").remove(0)
    };
    let alone = usage("1", "");
    assert_eq!(
        (&alone["usage"]["gpu_memory_bytes"], &alone["usage"]["gpu_busy"]),
        (&json!(64 << 20), &json!(0.0))
    );
    // An idle emulated card draws 50 W.
    assert!(
        (45.0..55.0).contains(&(number(&alone["usage"]["energy_joules"]) / number(&alone["wall_sec"]))),
        "{alone}"
    );
    for (gpus, flags) in [("1", "--gpus-per-item 0.5"), ("1 --mig 0:2", "")] {
        let usage = &usage(gpus, flags)["usage"];
        assert!(
            usage["gpu_memory_bytes"] == 64 << 20
                && usage["gpu_busy"].is_null()
                && usage["energy_joules"].is_null()
        );
    }
    assert!(usage("1 --fault 0:contained", "")["usage"]["gpu_memory_bytes"].is_null());
}

#[test]
fn a_trial_tells_the_time_the_flags_and_that_gpus_sat_idle() {
    let scratch = with_rows((0..101).map(|_| json!({"mb": 100, "gpu_mb": 300, "sleep": 3})));
    let mut trial =
        on_gpus(&scratch, "1 --memory 1000", "exec items.jsonl --out run --limit 1 -- python3 use.py");
    let said =
        Finished::from(trial.finish()).exits(3).says("the other 100 items would take").says("on 1 worker");
    let said =
        said.says("300.0 MiB on its GPU").says("the GPUs sat idle 100% of the time").says("--mem ").stdout;
    let flags = said.lines().find_map(|line| line.trim().strip_prefix("flags that would fit: ")).unwrap();
    assert!(flags.starts_with("--workers-per-gpu 2 --cpus-per-item 1 --memory-per-item "), "{flags}");
    let mut rest = on_gpus(&scratch, "1 --memory 1000", &format!("resume run --dry-run {flags}"));
    Finished::from(rest.finish()).exits(0).says("2 workers on 1 GPU");
    let page = scratch.read("run/report.html");
    assert!(
        page.contains("300.0 MiB of 1000.0 MiB")
            && page.contains(" load</span>")
            && page.contains("Peak memory of an item")
    );
}
