"""How near the schedule comes to the ideal when nobody says which items are long."""

import random

from harness import Bench

ITEMS = 2000
WORKERS = 16
SHORTEST = 0.005


def measure(bench: Bench) -> None:
    seeded = random.Random(1)
    durations = [round(SHORTEST * 100 ** seeded.random(), 4) for _ in range(ITEMS)]
    (bench.scratch / "items.txt").write_text("".join(f"{duration}\n" for duration in durations))
    ours = ("exec", "items.txt", "--workers", str(WORKERS), "--", "sleep", "{item}")
    seconds = bench.race(
        f"{ITEMS:,} sleeps of {SHORTEST} to {100 * SHORTEST} s, log-uniform, on {WORKERS} workers",
        {"tallyho": lambda: bench.tallyho(*ours, items=ITEMS).seconds},
    )
    ideal = sum(durations) / WORKERS
    static = max(sum(durations[worker::WORKERS]) for worker in range(WORKERS))
    print(f"  computed, not run: the ideal is {ideal:.1f} s, a static split {static / ideal - 1:.1%} over it")
    bench.target(
        "uneven items over the ideal", [100 * (s / ideal - 1) for s in seconds["tallyho"]], "%", at_most=5
    )
