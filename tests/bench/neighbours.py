"""Exact nearest neighbours on one core, beside faiss's flat index."""

import json

import numpy as np
from harness import Bench

REFERENCE, WIDTH, QUERIES, ITEMS, K = 100_000, 384, 1000, 8, 10


def measure(bench: Bench) -> None:
    random = np.random.default_rng(1)
    np.save(bench.scratch / "reference.npy", random.standard_normal((REFERENCE, WIDTH), np.float32))
    names = [f"queries-{item}.npy" for item in range(ITEMS)]
    for name in names:
        np.save(bench.scratch / name, random.standard_normal((QUERIES, WIDTH), np.float32))
    rows = (json.dumps({"id": str(item), "queries": name}) + "\n" for item, name in enumerate(names))
    (bench.scratch / "items.jsonl").write_text("".join(rows))

    def ours() -> float:
        options = ("--set", "reference=reference.npy", "--set", f"k={K}")
        words = ("neighbours", "items.jsonl", *options, "--workers", 1)
        return bench.tallyho("run", *words, items=ITEMS, cores=1).seconds

    ours()  # Fills the compile cache.
    seconds = bench.race(
        f"{ITEMS} items of {QUERIES:,} queries among {REFERENCE:,} vectors of {WIDTH}, k = {K}, on one core"
        " (our whole command with its validator; faiss from loading to saving)",
        {"tallyho": ours, "faiss": lambda: bench.peer("faiss_flat.py", "reference.npy", K, *names, cores=1)},
        items=ITEMS,
    )
    bench.speedup("neighbours against faiss", seconds["tallyho"], seconds["faiss"], required=0.7)

    found = [np.load(bench.scratch / f"run/outputs/{item}/indices.npy") for item in range(ITEMS)]
    same = np.mean(np.concatenate(found) == np.load(bench.scratch / "peer.npy"))
    # faiss ranks by float32 estimates, so it swaps a few that are nearly equally far.
    bench.target("neighbours that are faiss's too", [100 * float(same)], "%", at_least=99.9)
