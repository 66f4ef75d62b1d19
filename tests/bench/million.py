"""How time and memory grow with the batch. It runs once, whatever the number of rounds."""

import json
import re
import shutil
from datetime import datetime

from harness import Bench, Finished, Samples

LEFT = 10


def run_and_resume(bench: Bench, items: int) -> tuple[Finished, Finished]:
    """Runs all but a few items, so that the resume has the longest journal to read, and then those."""
    shutil.rmtree(bench.scratch / "run", ignore_errors=True)
    batch = ("--range", f"1..{items}", "--limit", items - LEFT, "--workers", 2, "--device", "cpu")
    run = bench.run(bench.binary, "run", "minimal", "--out", "run", *batch, exits=3)
    resume = bench.run(bench.binary, "resume", "run")
    bench.check_passed(items)
    print(f"  {items:>9,} items: {run.seconds:.1f} s, {items / run.seconds:,.0f} items/s", flush=True)
    return run, resume


def first_start(bench: Bench) -> float:
    """When the first item of the resume started, by the wall clock."""
    starts = re.findall(r'"started_at":"(.*?)"', (bench.scratch / "run/journal/0002.jsonl").read_text())
    return min(datetime.fromisoformat(start).timestamp() for start in starts)


def reading_times(bench: Bench) -> dict[str, Samples]:
    last_id = json.loads(bench.run("tail", "-1", "run/items.jsonl").stdout)["id"]
    commands = {"status": ("status", "run"), "logs": ("logs", "run", last_id)}
    return {
        name: [bench.run(bench.binary, *words).seconds for _ in range(3)] for name, words in commands.items()
    }


def measure(bench: Bench) -> None:
    print("\nValidated no-op component items on 2 workers (whole commands)")
    bench.tallyho("run", "minimal", "--range", "1..2", items=2)  # Fills the compile cache.
    tenth, _ = run_and_resume(bench, 100_000)
    run, resume = run_and_resume(bench, 1_000_000)
    peak = max(run.peak_bytes, resume.peak_bytes) / 1e6
    bench.target("a million items, peak memory of the largest process", [peak], "MB", at_most=300)
    bench.target("time for ten times the items", [run.seconds / tenth.seconds], "times", at_most=12)
    ready = first_start(bench) - resume.began
    bench.target("resuming a million items, until the next one starts", [ready], "s", at_most=10)
    bench.target("the whole resume, with its report", [resume.seconds], "s")

    bench.target("report.html", [(bench.scratch / "run/report.html").stat().st_size / 1e6], "MB", at_most=10)
    status, report = (bench.run(bench.binary, verb, "run").seconds for verb in ("status", "report"))
    # Both first read the journal in the same way, which a run that has just ended need not do.
    bench.target("the report's share of the run", [100 * (report - status) / run.seconds], "%")

    ours = reading_times(bench)
    run_and_resume(bench.earlier(), 1_000_000)
    for (command, seconds), earlier in zip(
        ours.items(), reading_times(bench.earlier()).values(), strict=True
    ):
        bench.target(command, seconds, "s")
        bench.speedup(f"{command} against the first release", seconds, earlier, required=4)
