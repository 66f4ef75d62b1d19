"""The default subtraction from files to audited candidates, beside a NumPy prototype that ends at the residual."""

import json
import multiprocessing
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from harness import ONE_THREAD, Bench

PROTOTYPE = Path(__file__).resolve().parents[3] / "shared/subtraction/prototype.py"
TRANSIENTS = 100


def write_pair(folder: Path, side: int) -> None:
    """A star to each 1,000 pixels, in a target whose seeing varies. Both files have a float32 variance."""
    random = np.random.default_rng(side)
    sharp, soft = np.full((side, side), 100.0), np.full((side, side), 140.0)
    offsets = np.arange(-12, 13)
    for star, (y, x) in enumerate(random.uniform(12, side - 13, (side * side // 1000, 2))):
        flux = 2000 if star < TRANSIENTS else min(300 * (1 + random.pareto(0.9)), 2e5)
        rows, columns = int(y) + offsets, int(x) + offsets
        squares = np.add.outer((rows - y) ** 2, (columns - x) ** 2)
        seeing = 1.9 + 0.3 * ((x / side) ** 2 + y / side) / 2
        for image, sigma, share in ((sharp, 1.4, float(star >= TRANSIENTS)), (soft, seeing, 0.85)):
            peak = share * flux / (2 * np.pi * sigma**2)
            image[np.ix_(rows, columns)] += peak * np.exp(-squares / (2 * sigma**2))
    entry = {"id": "pair"}
    for role, mean, gain in (("reference", sharp, 16), ("target", soft, 1)):
        pixels = (random.poisson(gain * mean) / gain).astype(np.float32)
        cards = fits.Header({"GAIN": gain, "SATURATE": 50_000})
        entry[role] = f"{role}{side}.fits"
        planes = [fits.PrimaryHDU(pixels, cards), fits.ImageHDU(pixels / gain, name="VAR")]
        fits.HDUList(planes).writeto(folder / entry[role])
    (folder / f"{side}.json").write_text(json.dumps({"pairs": [entry]}))


def measure(bench: Bench) -> None:
    # A command's peak memory starts from that of the process that spawns it, so this one must stay small.
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        list(pool.map(partial(write_pair, bench.scratch), [2048, 4096]))
    peaks: dict[int, list[float]] = {2048: [], 4096: []}

    def ours(side: int) -> float:
        finished = bench.tallyho("run", "subtract", f"{side}.json", items=1)
        clean = bench.records()[0]["record"]["clean_candidates"]
        # Noise alone passes 5 sigma about once in 2048².
        if not 0.9 * TRANSIENTS <= clean <= TRANSIENTS + 4 * (side // 2048) ** 2:
            raise SystemExit(f"error: {clean} clean candidates for {TRANSIENTS} transients in {side}²")
        peaks[side].append(finished.peak_bytes / 1e6)
        return finished.cpu_seconds

    def prototype() -> float:
        shutil.rmtree(bench.scratch / "peer", ignore_errors=True)
        words = ("run", "subtract", "2048.json", "--out", "peer")
        return bench.run(sys.executable, "-B", PROTOTYPE, *words, env=ONE_THREAD).cpu_seconds

    ours(2048)  # It fills the cache of compiled components.
    peaks[2048].clear()
    contenders = {"tallyho": lambda: ours(2048), "tallyho, 4096²": lambda: ours(4096)}
    if PROTOTYPE.exists():
        contenders["the prototype"] = prototype
    else:
        print(f"SKIPPED: the comparison with {PROTOTYPE}, which is absent")
    seconds = bench.race("A 2048² pair, in CPU time of the whole command", contenders)
    if PROTOTYPE.exists():
        bench.speedup("against the prototype", seconds["tallyho"], seconds["the prototype"], required=5)
    growth = [
        large / small for large, small in zip(seconds["tallyho, 4096²"], seconds["tallyho"], strict=True)
    ]
    bench.target("4096² against 2048²", growth, "times", at_most=4.5)
    bench.target("a worker's peak memory", peaks[2048], "MB", at_most=400)
    bench.target("a worker's peak memory, 4096²", peaks[4096], "MB")
