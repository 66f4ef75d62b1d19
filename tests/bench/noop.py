"""The cost of an item on a warm worker."""

import sys

from harness import Bench

ITEMS = 20_000


def measure(bench: Bench) -> None:
    (bench.scratch / "noop.py").write_text("import tallyho\ntallyho.serve(lambda item: {})\n")
    batch = ("--range", f"1..{ITEMS}", "--workers", "2")
    component = ("run", "minimal", *batch)
    resident = ("exec", *batch, "--resident", "--", sys.executable, "noop.py")
    for release in (bench, bench.earlier()):
        release.tallyho("run", "minimal", "--range", "1..2", items=2)  # Fills the compile cache.
    seconds = bench.race(
        f"{ITEMS:,} no-op items on 2 workers (whole commands; Ray and Parsl without their start-up)",
        {
            "component, validated": lambda: bench.tallyho(*component, items=ITEMS).seconds,
            "resident Python": lambda: bench.tallyho(*resident, items=ITEMS).seconds,
            "component, first release": lambda: bench.earlier().tallyho(*component, items=ITEMS).seconds,
            "Ray": lambda: bench.peer("schedulers.py", "ray", "noop", ITEMS),
            "Parsl": lambda: bench.peer("schedulers.py", "parsl", "noop", ITEMS),
        },
        items=ITEMS,
    )
    ours, ray = seconds["component, validated"], seconds["Ray"]
    bench.speedup("component against the best of Ray and Parsl", ours, ray, seconds["Parsl"], required=15)
    bench.speedup(
        "component against the first release", ours, seconds["component, first release"], required=2
    )
    bench.speedup("resident Python against Ray", seconds["resident Python"], ray, required=12)

    bench.tallyho(*component, items=ITEMS)
    journal = (bench.scratch / "run/journal/0001.jsonl").stat().st_size
    bench.target("the journal, for each item", [journal / ITEMS], "bytes", at_most=400)
