"""Solves each item of a run again in the plainest way, with whole design matrices, and compares.

    plain.py RUN OPTIONS_JSON < records

Inputs and outputs are NPY. Nothing here is separable, tiled or reduced to normal equations.
"""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.polynomial import chebyshev, polynomial

run, options = Path(sys.argv[1]), json.loads(sys.argv[2])
shape = options.get("kernel_height", 15), options.get("kernel_width", 15)
gaussians = list(
    zip(options.get("basis_sigmas", [1.5, 3, 6]), options.get("basis_degrees", [2, 1, 0]), strict=True)
)


def line(side, sigma, power):
    t = np.arange(side) - side // 2
    return t**power * np.exp(-(t**2) / (2 * sigma**2))


def degrees(total):
    return [(i, j) for i in range(total + 1) for j in range(total + 1 - i)]


def surfaces(vander, total, size):
    """One polynomial of the position for each pair of degrees, on the last axis."""
    y, x = (vander(np.linspace(-1, 1, length), total) for length in size)
    return np.stack([np.outer(y[:, j], x[:, i]) for i, j in degrees(total)], -1)


def least_squares(design, data, root, ridge=None):
    design, data = design * root[:, None], data * root
    if ridge is not None:
        design, data = np.vstack([design, np.diag(np.sqrt(ridge))]), np.append(data, 0 * ridge)
    norms = np.linalg.norm(design, axis=0)
    return np.linalg.lstsq(design / norms, data)[0] / norms


def constant(boxes, target, root, used):
    basis = np.array(
        [np.outer(line(shape[0], s, j), line(shape[1], s, i)) for s, d in gaussians for i, j in degrees(d)]
    )
    sky = surfaces(polynomial.polyvander, options.get("background_degree", 0), target.shape)
    design = np.concatenate([np.tensordot(boxes, basis, ([2, 3], [1, 2])), sky], -1)
    solved = least_squares(design[used], target[used], root[used])
    kernel = np.tensordot(solved[: len(basis)], basis, 1)
    return kernel, design @ solved, sky @ solved[len(basis) :], len(solved), {}


def profile_lines(side):
    raw = np.array([line(side, s, power) for s, d in gaussians for power in range(d + 1)])
    unit = raw[0] / raw[0].sum()
    rest = raw[1:] - options.get("flux_conserve", False) * np.outer(raw[1:].sum(1), unit)
    return np.vstack([unit, rest / np.linalg.norm(rest, axis=1)[:, None]])


def spatial(boxes, target, root, used):
    degree, ridge = options.get("spatial_degree", 2), options.get("als_regularization", 1e-6)
    fields = surfaces(chebyshev.chebvander, degree, target.shape)
    sky = surfaces(chebyshev.chebvander, options.get("background_degree", 0), target.shape)
    down, across = profile_lines(shape[0]), profile_lines(shape[1])
    both = down @ boxes @ across.T
    alpha = np.zeros((len(down) - 1, fields.shape[-1]))
    penalties = np.append(np.full(alpha.size, ridge), np.zeros(sky.shape[-1]))

    def weights(leading, corrections, at=fields):
        return np.concatenate([leading + 0 * at[..., :1], at @ corrections.T], -1)

    def design(images):
        return np.concatenate(
            [(images[..., 1:, None] * fields[..., None, :]).reshape(*target.shape, -1), sky], -1
        )

    history = []
    while len(history) < options.get("als_iterations", 30):
        images = np.einsum("yxlm,yxm->yxl", both, weights(1, alpha))
        columns = np.concatenate([images[..., :1], design(images)], -1)
        scale, *rest = least_squares(columns[used], target[used], root[used], np.append(0, penalties))
        beta = np.reshape(rest[: alpha.size], alpha.shape)
        images = np.einsum("yxlm,yxl->yxm", both, weights(scale, beta))
        solved = least_squares(design(images)[used], (target - images[..., 0])[used], root[used], penalties)
        alpha, matched = solved[: alpha.size].reshape(alpha.shape), images[..., 0] + design(images) @ solved
        history.append((((target - matched) * root)[used] ** 2).sum() + ridge * (alpha**2 + beta**2).sum())
        if (
            len(history) > 1
            and 0 <= history[-2] - history[-1] <= options.get("als_tolerance", 1e-6) * history[-2]
        ):
            break
    centre = surfaces(chebyshev.chebvander, degree, (3, 3))[1, 1]
    kernel = np.outer(weights(scale, beta, centre) @ down, weights(1, alpha, centre) @ across)
    unknowns = alpha.size + len(solved) + 1
    return (
        kernel,
        matched,
        sky @ solved[alpha.size :],
        unknowns,
        {"iterations": len(history), "flux_scale": scale},
    )


def load(item, field, default):
    if field not in item:
        return default
    y, x = options.get("crop_y0", 0), options.get("crop_x0", 0)
    return np.load(item[field])[y:, x:][: options.get("crop_height"), : options.get("crop_width")].astype(
        float
    )


def compare(outcome):
    item = outcome["item"]
    reference = np.where(load(item, "reference_mask", 0) == 0, load(item, "reference", None), np.nan)
    target = np.where(load(item, "target_mask", 0) == 0, load(item, "target", None), np.nan)
    variance, repeats = (
        load(item, "variance", np.ones(target.shape)),
        load(item, "fit_mask", np.ones(target.shape)),
    )
    if "fit_positions" in item:
        repeats[:] = 0
        np.add.at(repeats, tuple(np.load(item["fit_positions"]).T), 1)
    padded = np.pad(reference, [(side // 2,) * 2 for side in shape], constant_values=np.nan)
    boxes = np.lib.stride_tricks.sliding_window_view(padded, shape)[..., ::-1, ::-1]
    valid = np.isfinite(boxes).all((2, 3)) & np.isfinite(target) & np.isfinite(variance) & (variance > 0)
    used, root = valid & (repeats > 0), np.sqrt(repeats / variance)

    solver = spatial if "solver" in options else constant
    kernel, matched, background, unknowns, expected = solver(boxes, target, root, used)
    matched[~valid] = np.nan
    residual = target - matched
    r, rows = residual[used], repeats[used].sum()
    expected |= {
        "chi2": ((residual * root)[used] ** 2).sum(),
        "dof": rows - unknowns,
        "fit_pixel_count": rows,
        "valid_pixel_count": valid.sum(),
        "nonpositive_variance_count": (variance <= 0).sum(),
        "kernel_sum": kernel.sum(),
        "residual_mean": r.mean(),
        "residual_std": r.std(),
        "residual_rms": np.sqrt((r**2).mean()),
        "residual_median": np.median(r),
        "robust_sigma": 1.4826 * np.median(abs(r - np.median(r))),
        "all_pixels_residual_mean": residual[valid].mean(),
        "all_pixels_residual_std": residual[valid].std(),
    }
    for key, value in expected.items():
        np.testing.assert_allclose(outcome["record"][key], value, rtol=1e-7, atol=1e-6, err_msg=key)
    planes = {
        "kernel": kernel,
        "residual": residual,
        "matched": matched,
        "background": background,
        "fit_mask": used,
    }
    for name in ["kernel", *options["planes"]]:
        written, plane = np.load(run / "outputs" / outcome["id"] / f"{name}.npy"), planes[name]
        np.testing.assert_allclose(
            written, plane, rtol=0, atol=1e-7 * np.nanmax(abs(plane)), strict=True, err_msg=name
        )


with np.errstate(all="ignore"):
    for record in sys.stdin:
        compare(json.loads(record))
        print("agrees")
