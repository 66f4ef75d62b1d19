"""Image subtraction beside cuPhoton's CPU backend, on seeded star fields with a variance."""

import json
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from harness import Bench

BATCH = 8
PLANES = ("reference", "target", "variance")


def write_pair(folder: Path, side: int, seed: int) -> dict[str, str]:
    """Writes float32 FITS images of one field in sharper and in softer seeing, and gives their entry."""
    name, random = f"field{seed}", np.random.default_rng(seed)
    sharp, soft = np.full((side, side), 100.0), np.full((side, side), 140.0)
    offsets = np.arange(-12, 13)
    for y, x in random.uniform(12, side - 13, (side * side // 1000, 2)):
        flux = min(300 * (1 + random.pareto(0.9)), 2e5)
        rows, columns = int(y) + offsets, int(x) + offsets
        squares = np.add.outer((rows - y) ** 2, (columns - x) ** 2)
        for image, sigma, share in ((sharp, 1.4, 1.0), (soft, 2.1, 0.85)):
            peak = share * flux / (2 * np.pi * sigma**2)
            image[np.ix_(rows, columns)] += peak * np.exp(-squares / (2 * sigma**2))
    entry = {plane: f"{name}-{plane}.fits" for plane in PLANES}
    for plane, pixels in zip(
        PLANES, (random.poisson(16 * sharp) / 16, random.poisson(soft), soft), strict=True
    ):
        fits.writeto(folder / entry[plane], pixels.astype(np.float32))
    return {"id": name, **entry}


def check_agreement(bench: Bench) -> None:
    """A speed means nothing unless both found the same fit."""
    for outcome in bench.records():
        ours, theirs = (
            outcome["record"]["chi2"],
            float((bench.scratch / f"peer/{outcome['id']}.chi2").read_text()),
        )
        if not math.isclose(ours, theirs, rel_tol=1e-8):
            raise SystemExit(f"error: chi2 of {outcome['id']} is {ours}, and cuPhoton's is {theirs}")


def solve_and_apply(bench: Bench, work: str, manifest: str, solver: str, required: float) -> list[float]:
    """Gives the peak memory of our largest process in each round, in MB."""
    options = ("--set", f"solver={solver}", "--set", f"flux_conserve={json.dumps(solver != 'constant')}")
    peaks: list[float] = []

    def ours() -> float:
        peaks.append(bench.tallyho("run", "subtract", manifest, *options, items=1, cores=1).peak_bytes / 1e6)
        timings = bench.records()[0]["timings_sec"]
        return float(timings["solve"] + timings["apply"])

    seconds = bench.race(
        f"solve and apply, {work}, one core",
        {"tallyho": ours, "cuPhoton": lambda: bench.peer("cuphoton_subtract.py", solver, manifest, cores=1)},
    )
    check_agreement(bench)
    bench.speedup(f"{work} against cuPhoton", seconds["tallyho"], seconds["cuPhoton"], required=required)
    return peaks


def measure(bench: Bench) -> None:
    # A command's peak memory starts from that of the process that spawns it, so this one must stay small.
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        *pairs, smaller = pool.map(
            partial(write_pair, bench.scratch), [2048] * BATCH + [1024], range(BATCH + 1)
        )
    manifests = {"one": pairs[:1], "batch": pairs, "smaller": [smaller]}
    for name, entries in manifests.items():
        (bench.scratch / f"{name}.json").write_text(json.dumps(entries))

    peaks = solve_and_apply(bench, "2048² with variance", "one.json", "constant", required=12)
    bench.target("a worker's peak memory", peaks, "MB", at_most=300)
    seconds = bench.race(
        f"{BATCH} such pairs from files to residuals on disk, 2 cores (cuPhoton without its start-up)",
        {
            "tallyho": lambda: (
                bench.tallyho(
                    "run", "subtract", "batch.json", "--set", "solver=constant", items=BATCH
                ).seconds
            ),
            "cuPhoton": lambda: bench.peer("cuphoton_subtract.py", "batch", "batch.json"),
        },
    )
    check_agreement(bench)
    bench.speedup("the batch against cuPhoton", seconds["tallyho"], seconds["cuPhoton"], required=4)
    solve_and_apply(bench, "spatial-als on 1024²", "smaller.json", "spatial-als", required=8)
