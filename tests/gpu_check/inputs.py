"""Makes inputs and reads outputs, without NumPy."""

import array
import ast
import itertools
import math
import random
import zipfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]
TYPECODES = {"<f8": "d", "<f4": "f", "<i8": "q"}


def npy(values: "array.array[Any]", shape: tuple[int, ...]) -> bytes:
    element = next(name for name, code in TYPECODES.items() if code == values.typecode)
    header = f"{{'descr': '{element}', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00\x76\x00" + header.encode() + values.tobytes()


def read_npy(path: Path) -> "array.array[Any]":
    data = path.read_bytes()
    start = 10 + int.from_bytes(data[8:10], "little")
    header = ast.literal_eval(data[10:start].decode())
    return array.array(TYPECODES[header["descr"]], data[start:])


def write_pair(folder: Path, side: int) -> Json:
    """An item of `subtract`: a star field, and the same in softer seeing with every tenth star new."""
    rng = random.Random(side)
    sharp, soft = [100.0] * side**2, [140.0] * side**2
    for star in range(side**2 // 1000):
        y, x, flux = rng.uniform(10, side - 11), rng.uniform(10, side - 11), 10 ** rng.uniform(3.5, 5)
        for image, sigma, share in ((sharp, 1.4, float(star % 10 > 0)), (soft, 2.0, 0.85)):
            for row, column in itertools.product(
                range(int(y) - 9, int(y) + 11), range(int(x) - 9, int(x) + 11)
            ):
                height = math.exp(-((row - y) ** 2 + (column - x) ** 2) / (2 * sigma**2))
                image[row * side + column] += share * flux * height / (2 * math.pi * sigma**2)
    images = {
        "reference": [rng.gauss(mean, math.sqrt(mean) / 4) for mean in sharp],
        "target": [rng.gauss(mean, math.sqrt(mean)) for mean in soft],
        "variance": soft,
    }
    for name, values in images.items():
        (folder / f"{name}{side}.npy").write_bytes(npy(array.array("d", values), (side, side)))
    return {name: f"{name}{side}.npy" for name in images}


def write_stamps(folder: Path, count: int) -> Json:
    """An item of `dipoles`."""
    rng, values = random.Random(count), array.array("d")
    for _ in range(count):
        dx, dy = rng.uniform(1, 3), rng.uniform(-2, 2)
        for y, x in ((y, x) for y in range(-10, 11) for x in range(-10, 11)):
            lobes = [math.exp(-((x - s * dx) ** 2) / 5 - (y - s * dy) ** 2 / 9) for s in (1, -1)]
            values.append(100 * (lobes[0] - lobes[1]) + rng.gauss(0, 1))
    ids = npy(array.array("q", range(count)), (count,))
    with zipfile.ZipFile(folder / "stamps.npz", "w") as archive:
        archive.writestr("images.npy", npy(values, (count, 21, 21)))
        archive.writestr("candidate_id.npy", ids)
    return {"input": "stamps.npz"}


def write_vectors(path: Path, count: int, width: int) -> None:
    """A reference or queries for `neighbours`."""
    rng = random.Random(count)
    path.write_bytes(npy(array.array("f", (rng.random() for _ in range(count * width))), (count, width)))
