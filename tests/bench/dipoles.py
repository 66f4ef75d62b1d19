"""Dipole fits on one core."""

import csv
import sys
from pathlib import Path

import numpy as np
from harness import Bench

STAMPS = 2048


def measure(bench: Bench) -> None:
    maker = Path(__file__).parents[2] / "workloads/dipoles/make_stamps.py"
    bench.run(sys.executable, "-B", maker, "stamps.npz", STAMPS)
    (bench.scratch / "stamps.jsonl").write_text('{"id": "stamps", "input": "stamps.npz"}\n')

    def ours() -> float:
        words = ("dipoles", "stamps.jsonl", "--workers", 1)
        return bench.tallyho("run", *words, items=STAMPS // 256, cores=1).seconds

    ours()  # Fills the compile cache.
    seconds = bench.race(
        f"{STAMPS:,} dipole stamps of 21² on one core (our whole command; cuPhoton's fit alone)",
        {
            "tallyho": ours,
            "cuPhoton": lambda: bench.peer("cuphoton_dipoles.py", "stamps.npz", "peer.npy", cores=1),
        },
        items=STAMPS,
    )
    bench.speedup("dipoles against cuPhoton", seconds["tallyho"], seconds["cuPhoton"], required=10)
    fitting = sum(outcome["timings_sec"]["fit"] for outcome in bench.records())
    bench.target("of which the fit, for each stamp", [1e6 * fitting / STAMPS], "µs")

    with (bench.scratch / "run/results/fits.csv").open() as table:
        chi_square = np.array([float(row["chi_square"]) for row in csv.DictReader(table)])
    worse = np.count_nonzero(~(chi_square <= np.load(bench.scratch / "peer.npy") * (1 + 1e-6)))
    bench.target("fits with a higher chi-square than cuPhoton's", [int(worse)], "stamps", at_most=0)
