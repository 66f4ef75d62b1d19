"""The bundled workloads give on the GPU what they give on the CPU."""

import base64
import csv
import math
import os
import statistics
from collections.abc import Iterator
from unittest import mock

from .harness import Lab, require
from .inputs import read_npy, write_stamps


def places(lab: Lab, run: str) -> set[tuple[int, int, str]]:
    """The pixel and the flags of each candidate of the first pair."""
    with (lab.folder / run / "outputs/1/candidates.csv").open() as table:
        rows = csv.DictReader(table)
        return {(round(float(row["x"])), round(float(row["y"])), row["flags"]) for row in rows}


def subtract_agrees_with_the_cpu(lab: Lab) -> Iterator[str]:
    rich = "--set kernel_height=21 --set kernel_width=21 --set basis_degrees=4,3,2 --set background_degree=1"
    cases = [
        ("default", "", 1e-6),
        ("constant", "--set solver=constant", 1e-8),
        ("31 basis kernels", f"--set solver=constant {rich}", 1e-8),
        ("spatial", "--set solver=spatial-als --set flux_conserve=true", 1e-6),
    ]
    for name, options, tolerance in cases:
        # A fit that does not converge is a finding, and can be compared all the same.
        cpu, [wanted] = lab.run("subtract", [lab.pair], f"--device cpu {options}", 0, 1)
        gpu, [got, again] = lab.run("subtract", [lab.pair] * 2, f"--device cuda {options}", 0, 1)
        require(wanted["status"] == got["status"] == "succeeded", f"{wanted['error'] or got['error']}")
        for key, value in wanted["record"].items():
            if isinstance(value, int | float):
                close = math.isclose(got["record"][key], value, rel_tol=tolerance, abs_tol=tolerance)
                require(close, f"{name}: {key} is {got['record'][key]} on the GPU and {value} on the CPU")
        theirs, ours = (read_npy(lab.folder / run / "outputs/1/kernel.npy") for run in (cpu, gpu))
        error = max(abs(a - b) for a, b in zip(theirs, ours, strict=True)) / max(map(abs, theirs))
        require(error <= tolerance, f"{name}: the kernels differ by {error:.1e} of their peak")
        tables = [places(lab, run) for run in (cpu, gpu)]
        require(bool(tables[0]) and tables[0] == tables[1], f"{name}: the candidates differ")
        require(got["record"] == again["record"], f"{name}: a second attempt gave other bits")
        yield f"{name}, {lab.side}²: kernels differ by {error:.1e} of their peak; the result repeats exactly"


def dipoles_agrees_with_the_cpu(lab: Lab) -> Iterator[str]:
    stamps, sums = write_stamps(lab.folder, 16 if lab.emulated else 1000), []
    for device in ("cpu", "cuda"):
        run, _ = lab.run("dipoles", [stamps], f"--device {device}")
        with (lab.folder / run / "results/fits.csv").open() as table:
            sums.append([float(row["chi_square"]) for row in csv.DictReader(table)])
    error = max(abs(b / a - 1) for a, b in zip(*sums, strict=True))
    require(error <= 1e-6, f"χ² differs by {error:.1e}")
    yield f"{len(sums[0])} stamps: χ² differs by at most {error:.1e} of itself"


def neighbours_agrees_with_the_cpu(lab: Lab) -> Iterator[str]:
    item, (reference, queries, width) = {"queries": "queries.npy"}, lab.vectors
    for k in (10, 100):
        options = f"--set reference=reference.npy --set k={k}"
        cpu, _ = lab.run("neighbours", [item], f"--device cpu {options}")
        gpu, outcomes = lab.run("neighbours", [item] * 3, f"--device cuda --profile-first 3 {options}")
        theirs, ours = (read_npy(lab.folder / run / "outputs/1/indices.npy") for run in (cpu, gpu))
        require(theirs == ours, f"k = {k}: the neighbours differ")
        seconds = statistics.median(each["timings_sec"]["search"] for each in outcomes)
        rate = 2 * reference * queries * width / seconds / 1e9
        yield f"k = {k}: the same neighbours; {queries} queries in {1e3 * seconds:.1f} ms, {rate:.1f} GFLOP/s"


def a_cubin_agrees_with_ptx(lab: Lab) -> Iterator[str]:
    """A cubin is what the driver gets where NVRTC is newer than it."""
    records = []
    for forced in ({}, {"TALLYHO_CUBIN": "1"}):
        cache = lab.folder / f"cache{len(forced)}"
        with mock.patch.dict(os.environ, forced, TALLYHO_CACHE=str(cache)):
            _, [outcome] = lab.run("subtract", [lab.pair], "--device cuda")
        records.append(outcome["record"])
    compiled = [path.read_bytes() for path in cache.rglob("*") if path.is_file()]
    require(any(base64.b64encode(b"\x7fEL") in entry for entry in compiled), "no cubin was made")
    usual, cubin = (record["candidates"] for record in records)
    require(usual == cubin, f"{cubin} candidates from the cubin, and {usual} without")
    yield f"subtract passes its validator, with the same {cubin} candidates"
