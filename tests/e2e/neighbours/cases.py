"""Inputs for `neighbours`, and NumPy's answers."""

import numpy as np


def make(case):
    rng = np.random.default_rng(7)

    def normal(*shape):
        return rng.standard_normal(shape, dtype=np.float32)

    reference, queries = {
        # Neither side fills its last tile.
        "plain": lambda: (normal(700, 37), normal(70, 37)),
        # |q|² + |r|² - 2 q·r has no digit left in float32.
        "far": lambda: (3000 + normal(300, 24), 3000 + normal(9, 24)),
        "ties": lambda: (rng.integers(0, 3, (400, 4), dtype=np.uint8), rng.integers(0, 3, (20, 4))),
        "tiny": lambda: (1e-24 * normal(200, 8), 1e-24 * normal(5, 8)),
        "half": lambda: (np.asfortranarray(normal(200, 8).astype(np.float16)), normal(5, 8).astype(">f4")),
        "many-queries": lambda: (normal(40, 3), normal(1100, 3)),
        "long-reference": lambda: (normal(66_000, 2), normal(3, 2)),
        "no-queries": lambda: (normal(40, 3), normal(0, 3)),
    }[case]()
    np.save("reference.npy", reference)
    np.save("queries.npy", queries)


def check(folder, k):
    reference, queries = (np.load(f"{name}.npy").astype(np.float64) for name in ("reference", "queries"))
    squares = ((queries[:, None] - reference[None]) ** 2).sum(axis=2)
    indices = np.argsort(squares, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(np.load(f"{folder}/indices.npy"), indices, strict=True)
    distances = np.take_along_axis(squares, indices, axis=1).astype(np.float32)
    np.testing.assert_allclose(np.load(f"{folder}/distances.npy"), distances, rtol=2e-7, strict=True)
