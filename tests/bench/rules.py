"""What rules cost: one beside no-op items, and a file of every kind on a million records."""

import sys

from harness import Bench

ITEMS = 20_000
RULES = """each:
  - record.loss < 2
  - {rule: record.score >= 0.2, name: score, mostly: 0.99}
unique: [record.text_hash, outputs]
outliers: [record.loss]
like: {run: last-week, fields: [record.score]}
"""
PROGRAM = """import random, tallyho
tallyho.serve(lambda item: {"loss": random.gauss(1, 0.1), "score": random.gauss(1, 0.2), "text_hash": item.id})
"""


def measure(bench: Bench) -> None:
    (bench.scratch / "work.py").write_text(PROGRAM)
    (bench.scratch / "noop.py").write_text("import tallyho\ntallyho.serve(lambda item: {'norm': 1})\n")
    batch = ("--range", f"1..{ITEMS}", "--workers", "2")
    resident, rule = ("--resident", "--", sys.executable), ("--rule", "record.lines * 2 < 1.99")
    bench.tallyho("run", "minimal", "--range", "1..2", *rule, items=2)  # Fills the compile cache.

    def seconds_for(*words: str) -> float:
        return bench.tallyho(words[0], *batch, *words[1:], items=ITEMS).seconds

    seconds = bench.race(
        f"{ITEMS:,} no-op items on 2 workers (whole commands)",
        {
            "component": lambda: seconds_for("run", "minimal"),
            "component, one rule": lambda: seconds_for("run", "minimal", *rule),
            "resident": lambda: seconds_for("exec", *resident, "noop.py"),
            "resident, one rule": lambda: seconds_for(
                "exec", "--rule", "record.norm * 2 > 1.99", *resident, "noop.py"
            ),
        },
        items=ITEMS,
        turns=2,
    )
    for kind in ("component", "resident"):
        bench.speedup(
            f"{kind} with one rule against none", seconds[f"{kind}, one rule"], seconds[kind], required=0.5
        )

    bench.tallyho("exec", *batch, *resident, "work.py", items=ITEMS)
    (bench.scratch / "run").rename(bench.scratch / "last-week")
    bench.tallyho("exec", "--range", "1..1000000", "--workers", "2", *resident, "work.py", items=1_000_000)
    (bench.scratch / "rules.yaml").write_text(RULES)
    # These items have no outputs, so each of the million also breaks a rule.
    audit = bench.run(bench.binary, "audit", "run", "--rules", "rules.yaml", exits=1)
    if "1,000,000 of 1,000,000 meet  unique record.text_hash" not in audit.stdout:
        sys.exit(f"error: the rules were not applied:\n{audit.stdout}")
    bench.target("a million records under every kind of rule", [audit.seconds], "s", at_most=60)
    bench.target("peak memory of the largest process", [audit.peak_bytes / 1e6], "MB")
