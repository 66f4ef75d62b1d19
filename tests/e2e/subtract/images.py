"""Writes the seeded images of the `subtract` tests into the current folder. With `fits`, also as FITS."""

import sys

import numpy as np

ROWS, COLUMNS = 70, 83
# (y, x, flux), brightest first. The second is too near the first for a stamp of its own, the third too near the edge.
STARS = [
    (20, 20, 9e4),
    (26, 21, 8e4),
    (3, 60, 7e4),
    (50, 62, 6e4),
    (45, 30, 3e4),
    (22, 55, 1e4),
    (58, 12, 5e3),
]
TRANSIENT = (34, 43.6, 9e3)

random = np.random.default_rng(1)
y, x = np.mgrid[:ROWS, :COLUMNS]


def field(stars, sigma, shift=0.0):
    spots = (
        flux / (2 * np.pi * sigma**2) * np.exp(-((y - cy) ** 2 + (x - cx - shift) ** 2) / (2 * sigma**2))
        for cy, cx, flux in stars
    )
    return sum(spots)


reference = random.poisson(16 * (field(STARS, 1.2) + 100)) / 16
variance = 0.9 * field([*STARS, TRANSIENT], 1.7 + 0.1 * x / COLUMNS, shift=0.4) + 140 + 0.1 * y
target = random.poisson(variance).astype(float)
images = {"reference": reference, "target": target, "variance": variance}

for name, holes in (("reference", [np.nan, np.inf]), ("target", [-np.inf]), ("variance", [np.nan, 0, -1])):
    images[f"holed_{name}"] = images[name].copy()
    for at, hole in enumerate(holes):
        images[f"holed_{name}"][30 + 9 * at + len(name), 70 - 25 * at - len(name)] = hole

images["fit_mask"] = (random.random(y.shape) < 0.7) & (y % 20 > 2)
images["bits"] = ((random.random(y.shape) < 0.001) << random.integers(0, 12, y.shape)).astype(np.int32)
images["bits"][12, 40], images["bits"][55, 45] = 1 << 8, 1 << 10
positions = random.integers((8, 8), (ROWS - 8, COLUMNS - 8), (2500, 2))
images["positions"] = np.vstack([positions, positions[:100]])
images |= {
    "wild": np.where((y == 40) & (x == 40), 1e300, target),
    "same": reference * 0.5 + 3,
    "flat": np.ones(y.shape),
    "blank": np.full(y.shape, np.nan),
    "small": reference[:9, :40],
    "nothing": np.zeros(y.shape, bool),
    "few": (y == 30) & (x > 30) & (x < 36),
    "edge_positions": np.array([[30, 30], [2, 30]]),
}
for name, image in images.items():
    np.save(f"{name}.npy", image)

if "fits" in sys.argv:
    from astropy.io import fits

    def write(name, *planes, header=None):
        hdus = [fits.ImageHDU(data, header, name=extension) for extension, data in planes]
        fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(name)

    names = ["BAD", "SAT", "INTRP", "CR", "EDGE", "SUSPECT", "NO_DATA", "CROSSTALK", "UNMASKEDNAN"]
    header = fits.Header({f"HIERARCH MP_{name}": bit for bit, name in enumerate(names)})
    header.update(CTYPE1="RA---TAN", CTYPE2="DEC--TAN", CRPIX1=40.5, CRPIX2=30.0, CRVAL1=150.0, CRVAL2=2.0)
    for name in ("reference", "target"):
        planes = ("SCI", images[name]), ("MASK", images["bits"]), ("VAR", variance), ("OTHER", variance * 2)
        write(f"{name}.fits", *planes, header=header)
    write("errors.fits", ("ERR", np.sqrt(variance)))
    write("weights.fits", ("IVAR", 1 / variance), ("SCI", target))
    write("twice.fits", ("VAR", variance), ("VARIANCE", variance))

    # A 16-bit CCD under a bright sky, in each form that an archive hands out.
    for name in ("reference", "target"):
        counts = random.poisson(images[name] + 8000).astype(np.uint16)
        np.save(f"ccd_{name}.npy", counts)
        fits.writeto(f"ccd_{name}.fits", counts)
        fits.writeto(f"ccd_{name}.fits.gz", counts)
        fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(counts)]).writeto(f"ccd_{name}.fits.fz")
