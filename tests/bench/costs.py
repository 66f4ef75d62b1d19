"""What an item pays for writing a file, for failing and for sharing an input, and what an audit holds."""

import json
import shutil
import sys

from harness import Bench

ITEMS = 2000


def seconds_for(bench: Bench, *words: str, exits: int = 0) -> float:
    shutil.rmtree(bench.scratch / "run", ignore_errors=True)
    start = ("exec", "--out", "run", "--device", "cpu", "--workers", "2")
    return bench.run(bench.binary, *start, *words, exits=exits).seconds


def files_and_failures(bench: Bench) -> None:
    items = ("--range", f"1..{ITEMS}")
    seconds = bench.race(
        f"{ITEMS:,} processes on 2 workers (whole commands)",
        {
            "echo": lambda: seconds_for(bench, *items, "--", "/bin/echo", "{item}"),
            "echo with --stdout": lambda: seconds_for(
                bench, *items, "--stdout", "o", "--", "/bin/echo", "{item}"
            ),
            "true": lambda: seconds_for(bench, *items, "--", "/bin/true", "{item}"),
            "false": lambda: seconds_for(bench, *items, "--", "/bin/false", "{item}", exits=1),
        },
        items=ITEMS,
        turns=2,
    )
    bench.speedup("writing a file against not", seconds["echo with --stdout"], seconds["echo"], required=0.75)
    bench.speedup("failing against succeeding", seconds["false"], seconds["true"], required=0.75)


def shared_inputs(bench: Bench) -> None:
    (bench.scratch / "model").mkdir()
    for number in range(5000):
        (bench.scratch / f"model/{number}").touch()
    (bench.scratch / "weights").write_bytes(bytes(50_000_000))
    (bench.scratch / "rows.csv").write_text(
        "n,folder,file\n" + "".join(f"{n},model,weights\n" for n in range(300))
    )
    command = ("--", "/bin/true", "{folder}", "{file}")
    seconds = bench.race(
        "300 items that name one folder of 5,000 files, or one file of 50 MB",
        {
            "with no input": lambda: seconds_for(bench, "rows.csv", "--", "/bin/true", "{n}"),
            "the folder": lambda: seconds_for(bench, "rows.csv", "--input", "folder", *command[:3]),
            "the file, hashed": lambda: seconds_for(
                bench, "rows.csv", "--input", "file", "--hash-inputs", *command[:2], "{file}"
            ),
        },
    )
    for name in ("the folder", "the file, hashed"):
        bench.speedup(f"{name} against no input", seconds[name], seconds["with no input"])


def audits(bench: Bench) -> None:
    print("\nAuditing a manifest of 36 MB")
    (bench.scratch / "schema.json").write_text('{"type": "object"}')
    (bench.scratch / "noop.py").write_text("import tallyho\ntallyho.serve(lambda item: {})\n")
    resident = ("--resident", "--", sys.executable, "noop.py")
    for rows in (40, 4000):
        row = json.dumps({"values": [1] * (18_000_000 // rows)}, separators=(",", ":"))
        (bench.scratch / "large.jsonl").write_text(f"{row}\n" * rows)
        bench.tallyho("exec", "large.jsonl", "--record-schema", "schema.json", *resident, items=rows)
        peak = bench.run(bench.binary, "audit", "run").peak_bytes
        bench.target(f"{rows:,} rows: peak memory of the largest process", [peak / 1e6], "MB", at_most=200)


def measure(bench: Bench) -> None:
    files_and_failures(bench)
    shared_inputs(bench)
    audits(bench)
