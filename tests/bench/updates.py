"""What an update costs, and what a year of them does to `status`."""

import json
import shutil
import sys

from harness import Bench

ROWS, ADDED, EDITED = 100_000, 100, 20
DAYS, ROWS_A_DAY = 365, 100
PROGRAM = ("--resident", "--", sys.executable, "noop.py")


def write_rows(bench: Bench, count: int, edited: int = 0) -> None:
    rows = (f"row-{n},text number {n}{' (edited)' * (n < edited)},{n % 5}\n" for n in range(count))
    (bench.scratch / "rows.csv").write_text("id,text,stars\n" + "".join(rows))


def nightly(bench: Bench, out: str, *flags: str) -> float:
    line = ("exec", "rows.csv", "--out", out, "--update", "--device", "cpu", *flags)
    return bench.run(bench.binary, *line, *PROGRAM).seconds


def update(bench: Bench) -> float:
    shutil.rmtree(bench.scratch / "run", ignore_errors=True)
    shutil.copytree(bench.scratch / "before", bench.scratch / "run")
    seconds = nightly(bench, "run")
    bench.check_passed(ROWS + ADDED)
    events = (json.loads(line)["event"] for line in (bench.scratch / "run/journal/0002.jsonl").open())
    if (ran := sum("ended" in event for event in events)) != ADDED + EDITED:
        sys.exit(f"error: the update ran {ran} items")
    return seconds


def measure(bench: Bench) -> None:
    (bench.scratch / "noop.py").write_text("import tallyho\ntallyho.serve(lambda item: {})\n")
    write_rows(bench, ROWS)
    nightly(bench, "before")
    write_rows(bench, ROWS + ADDED, EDITED)
    seconds = bench.race(
        f"{ADDED} rows added to {ROWS:,} and {EDITED} edited, of which exactly {ADDED + EDITED} run (whole commands)",
        {
            "update": lambda: update(bench),
            "listing the changes": lambda: nightly(bench, "before", "--dry-run"),
            "reading the manifest": lambda: nightly(bench, "new", "--dry-run"),
        },
        turns=2,
    )
    bench.speedup(
        "the update's time over that of reading", seconds["reading the manifest"], seconds["update"]
    )

    for day in range(1, DAYS + 1):
        write_rows(bench, day * ROWS_A_DAY, day)
        nightly(bench, "year")
    nightly(bench, "once")
    seconds = bench.race(
        f"status of {DAYS * ROWS_A_DAY:,} items",
        {
            f"after {DAYS} updates": lambda: bench.run(bench.binary, "status", "year").seconds,
            "run at once": lambda: bench.run(bench.binary, "status", "once").seconds,
        },
        turns=5,
    )
    ratios = [grown / once for grown, once in zip(*seconds.values(), strict=True)]
    bench.target("the time after a year over that of one run", ratios, "times", at_most=2)
