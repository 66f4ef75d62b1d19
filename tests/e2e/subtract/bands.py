"""Holds `subtract` on an emulated GPU against the CPU, on a pair too large for one band of rows.

    bands.py TALLYHO

It works in the current folder. The emulator needs minutes, so tests/release-check runs it, and CI does not.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

TALLYHO = sys.argv[1]
SHAPE = (1190, 1162)
# The spatial solver has the most planes, so it fills a band soonest. Any gain short of 100% counts as converged.
OPTIONS = {
    "solver": "spatial-als",
    "als_tolerance": 1,
    "background_degree": 1,
    "output_format": "npy",
}


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def subtract(device, *wrapper):
    """Runs the pair into a folder named as the device, and gives its record."""
    flags = f"--options options.json --out {device} --device {device} --workers 1 --profile-first 1"
    subprocess.run([*wrapper, TALLYHO, "run", "subtract", "pair.jsonl", *flags.split()], check=True)
    return json.loads(output(TALLYHO, "records", device))["record"]


def field(stars, sigma):
    """Gaussian stars, each given as (y, x, flux)."""
    y, x, flux = stars.T
    down = np.exp(-((np.arange(SHAPE[0])[:, None] - y) ** 2) / (2 * sigma**2))
    across = np.exp(-((np.arange(SHAPE[1])[:, None] - x) ** 2) / (2 * sigma**2))
    return (down * flux) @ across.T / (2 * np.pi * sigma**2)


random = np.random.default_rng(2)
stars = random.uniform((0, 0, 2e3), (*SHAPE, 6e4), (600, 3))
variance = 0.9 * field(stars, 1.7) + 140
pair = {
    "reference": random.poisson(16 * (field(stars, 1.2) + 100)) / 16,
    "target": random.poisson(variance).astype(float),
    "variance": variance,
}
for image in pair.values():
    image[random.random(SHAPE) < 2e-4] = np.nan
pair["fit_mask"] = random.random(SHAPE) < 0.7
for name, image in pair.items():
    np.save(f"large_{name}.npy", image)
Path("pair.jsonl").write_text(json.dumps({name: f"large_{name}.npy" for name in pair}))
Path("options.json").write_text(json.dumps(OPTIONS))

wanted, got = subtract("cpu"), subtract("cuda", TALLYHO, "emulate", "1", "--")
events = json.loads(output(TALLYHO, "trace", "cuda"))["traceEvents"]
bands = sum(event.get("cat") == "kernel" and event["name"] == "write_residual" for event in events)
assert bands > 1, f"the pair took {bands} bands, so this check needs a larger one"

for key, value in wanted.items():
    if isinstance(value, int | float):
        np.testing.assert_allclose(got[key], value, rtol=1e-8, err_msg=key)
for name in ("kernel", "residual"):
    cpu, cuda = (np.load(f"{device}/outputs/1/{name}.npy") for device in ("cpu", "cuda"))
    peak = np.nanmax(abs(cpu))
    np.testing.assert_allclose(cuda, cpu, rtol=0, atol=1e-8 * peak, strict=True, err_msg=name)
    print(
        f"(emulated) in {bands} bands, the {name} differs by {np.nanmax(abs(cuda - cpu)) / peak:.1e} of its peak"
    )
