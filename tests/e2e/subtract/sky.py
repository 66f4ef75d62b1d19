"""Draws seeded star fields whose truth is known, for the tests of the default solver."""

from dataclasses import dataclass, field, replace

import numpy as np

# A star is a core and a wing: (share of the light, width in sigmas).
PROFILE = ((0.85, 1.0), (0.15, 2.0))
GAIN = 2.0


def draw(image, x, y, flux, sigma):
    down, across = (np.arange(length) - at for length, at in zip(image.shape, (y, x), strict=True))
    for share, width in PROFILE:
        lines = [np.exp(-0.5 * (offsets / (width * sigma)) ** 2) for offsets in (down, across)]
        image += flux * share / (2 * np.pi * (width * sigma) ** 2) * np.outer(*lines)


@dataclass
class Pair:
    reference: np.ndarray
    target: np.ndarray
    reference_variance: np.ndarray
    variance: np.ndarray
    stars: np.ndarray  # x, y and flux in the reference, brightest first
    planted: np.ndarray  # x, y and flux in the target


@dataclass
class Scene:
    seed: int = 1
    shape: tuple = (170, 190)
    stars: int = 45
    transients: int = 4
    sigmas: tuple = (1.3, 1.8)
    flux_ratio: float = 0.8
    # How much broader the target's stars are at the right edge than at the left.
    broadening: float = 0.0
    sky_slope: float = 0.0
    shift: tuple = (0.0, 0.0)
    degrees_turned: float = 0.0
    is_noisy: bool = True
    # (x, y, flux) of what both images have besides.
    more: list = field(default_factory=list)

    def but(self, **changes):
        return replace(self, **changes)

    def pair(self):
        random, (rows, columns) = np.random.default_rng(self.seed), self.shape
        places = random.uniform((5, 5), (columns - 6, rows - 6), (self.stars, 2))
        stars = np.column_stack([places, np.geomspace(1.2e5, 3e3, self.stars)])
        stars = np.vstack([np.reshape(self.more, (-1, 3)), stars])
        planted = []
        while len(planted) < self.transients:
            place = random.uniform((25, 25), (columns - 25, rows - 25))
            if all(np.hypot(*(place - other[:2])) > 13 for other in (*stars, *planted)):
                planted.append([*place, 1500.0 * (1 + len(planted))])

        reference, target = np.full(self.shape, 100.0), np.full(self.shape, 200.0)
        target += self.sky_slope * np.arange(columns)
        centre, turn = complex(columns / 2, rows / 2), np.exp(1j * np.radians(self.degrees_turned))

        def target_sigma(x):
            return self.sigmas[1] * (1 + self.broadening * x / columns)

        for x, y, flux in stars:
            draw(reference, x, y, flux, self.sigmas[0])
            moved = centre + turn * (complex(x, y) - centre) + complex(*self.shift)
            draw(target, moved.real, moved.imag, self.flux_ratio * flux, target_sigma(x))
        for x, y, flux in planted:
            draw(target, x, y, flux, target_sigma(x))
        variances = reference / (4 * GAIN), target / GAIN
        if self.is_noisy:
            reference, target = (
                random.normal(image, np.sqrt(variance))
                for image, variance in zip((reference, target), variances, strict=True)
            )
        return Pair(reference, target, *variances, stars, np.reshape(planted, (-1, 3)))
