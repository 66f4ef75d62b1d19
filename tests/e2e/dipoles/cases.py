"""Inputs for the dipoles workload, and checks of run/results/fits.csv by NumPy alone.

cases.py FUNCTION [ARGUMENT...] calls one of the functions below in the current folder.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

WORKLOAD = Path(__file__).resolve().parents[3] / "workloads/dipoles"
sys.path.insert(0, str(WORKLOAD))
from make_stamps import draw_parameters, render

NAMES = ["amplitude", "sigma_x", "sigma_y", "theta", "x_pos", "y_pos", "x_neg", "y_neg"]
ERRORS = [f"{name}_standard_error" for name in NAMES]
RNG = np.random.default_rng(2)


def stamps(count, split=False, height=15, width=17):
    planes = RNG.normal(render(draw_parameters(RNG, count), height, width))
    return planes if split else planes[:, 0]


def save(inputs):
    with open("inputs.jsonl", "w") as manifest:
        for name, members in inputs.items():
            members = {"candidate_id": np.arange(len(members["images"])), **members}
            write = np.savez_compressed if "packed" in name else np.savez
            write(f"{name}.npz", **{key: value for key, value in members.items() if value is not None})
            print(json.dumps({"id": name, "input": f"{name}.npz"}), file=manifest)


def table():
    return pd.read_csv("run/results/fits.csv", dtype={"candidate_id": str})


def variants():
    """Every kind of input, as small as it can be, since the emulator fits them too."""
    masked, mask = stamps(2), RNG.random((2, 15, 17)) > 0.1
    masked[~mask] = np.nan
    truth = draw_parameters(RNG, 2)
    save(
        {
            "even": {"images": stamps(2, height=14, width=16).astype("f4")},
            "masked": {"images": masked, "mask": mask, "variance": np.where(mask, 2.0, -1.0)},
            "packed-columns": {"images": np.asfortranarray(stamps(2)), "variance": np.float64(4)},
            "shared": {"images": stamps(2), "mask": mask[0], "variance": RNG.uniform(1, 2, (15, 17))},
            "split": {"images": stamps(2, split=True), "mask": mask},
            "per-plane": {"images": stamps(2, split=True), "variance": RNG.uniform(1, 2, (3, 15, 17))},
            "three": {"images": stamps(3, split=True), "variance": RNG.uniform(1, 2, (3, 15, 17))},
            "started": {"images": RNG.normal(render(truth, 15, 17)[:, 0]), "initial": truth},
            "faint-units": {"images": stamps(2) * 1e-17},
        }
    )


def weighted_residuals(members, index):
    """The residuals of one stamp as a function of its parameters, and its degrees of freedom."""
    images = members["images"].astype(float)
    split = images.ndim == 4

    def spread(name):
        values = members[name] if name in members else np.ones(())
        each = split and values.shape == (len(images), *images.shape[2:])
        return np.broadcast_to(values[:, None] if each else values, images.shape)[index]

    used = spread("mask") != 0
    planes = np.array([1, 0.5, 0.5])[:, None, None] if split else 1
    weights = (planes / np.sqrt(np.abs(spread("variance"))))[used]

    def residuals(parameters):
        model = render(parameters[None], *images.shape[-2:])[0]
        return weights * ((model if split else model[0]) - images[index])[used]

    return residuals, used.sum() - 8


def check_optima():
    """Each row is a least-squares optimum, and has the errors that numerical derivatives give."""
    fits = table()
    assert set(fits.entry) == {path.stem for path in Path().glob("*.npz")}
    for _, fit in fits.iterrows():
        members = np.load(f"{fit.entry}.npz")
        residuals, freedom = weighted_residuals(members, fit.candidate_index)
        parameters = fit[NAMES].to_numpy(float)
        units = np.array([parameters[0], *[1] * 7])
        at = residuals(parameters)
        steps = np.diag(1e-6 * units)
        jacobian = np.column_stack(
            [(residuals(parameters + h) - residuals(parameters - h)) / 2e-6 for h in steps]
        )
        covariance = np.linalg.inv(jacobian.T @ jacobian)
        gain = at @ jacobian @ covariance @ jacobian.T @ at
        assert fit.status.startswith("converged") and gain < 1e-6 * (at @ at), fit
        assert fit.degrees_of_freedom == freedom and fit.chi_square < 0.3 * fit.null_chi_square, fit
        np.testing.assert_allclose(fit.chi_square, at @ at, rtol=1e-10)
        scatter = 1 if "variance" in members else at @ at / freedom
        np.testing.assert_allclose(
            fit[ERRORS].to_numpy(float), units * np.sqrt(np.diag(covariance) * scatter), 1e-6
        )


def ellipses(parameters):
    """Parameters in a form that stays when the widths swap and the angle turns by a right angle."""
    amplitude, sigma_x, sigma_y, theta, *centres = parameters.T
    stretch = sigma_x**2 - sigma_y**2
    shape = [sigma_x**2 + sigma_y**2, stretch * np.cos(2 * theta), stretch * np.sin(2 * theta)]
    return np.column_stack([amplitude, *shape, *centres])


def check_published(path):
    fits, expected = table(), json.loads(Path(path).read_text())
    assert list(fits.candidate_id) == [f"c{number:03}" for number in range(64)]
    assert (fits.chi_square <= np.array(expected["chi_square"]) * (1 + 1e-6)).all()
    assert list(fits.degrees_of_freedom) == expected["degrees_of_freedom"]
    assert fits.theta.between(-np.pi / 2, np.pi / 2, inclusive="left").all()
    wanted = ellipses(np.array(expected["parameters"]))
    np.testing.assert_allclose(ellipses(fits[NAMES].to_numpy()), wanted, rtol=1e-5, atol=1e-4)
    # Sorted, so that the widths' errors may swap with the widths.
    np.testing.assert_allclose(np.sort(fits[ERRORS]), np.sort(expected["standard_errors"]), rtol=1e-4)


def many(count):
    save({"packed": {"images": stamps(int(count))}})


def check_residuals():
    images, fits = np.load("packed.npz")["images"], table()
    chunks = [np.load(path) for path in sorted(Path("run/outputs").glob("*/residuals.npy"))]
    model = render(fits[NAMES].to_numpy(), *images.shape[1:])[:, 0]
    np.testing.assert_allclose(np.concatenate(chunks), model - images, atol=1e-10)


def bad_stamps():
    images, mask, variance = stamps(6), np.ones((6, 15, 17)), np.ones((6, 15, 17))
    images[1, 3, 3], mask[2], variance[3, 0, 0], images[4] = np.inf, 0, 0, 0
    ids = ["=1+1", "infinite", "masked", "no variance", "blank", 'a,"b"']
    save({"mixed": {"images": images, "mask": mask, "variance": variance, "candidate_id": ids}})


def check_bad_stamps():
    fits = table()
    assert list(fits.candidate_id[[0, 5]]) == ["'=1+1", 'a,"b"']
    assert list(fits.status == "invalid_input") == [False, True, True, True, False, False]
    assert list(fits.amplitude.isna()) == [False, True, True, True, False, False]
    assert list(fits.amplitude_standard_error.isna()) == [False, True, True, True, True, False]


def kinds():
    """Dipoles, noise, and single sources of either sign from faint to bright, with a variance and without."""
    y, x = np.mgrid[-7:8, -8:9]
    source = np.exp(-((y - 0.3) ** 2 + (x + 0.4) ** 2) / (2 * 1.8**2))
    heights = np.geomspace(2, 2000, 30) * (-1) ** np.arange(30)
    dipoles = RNG.normal(np.linspace(6, 60, 30)[:, None, None] * (source - np.roll(source, 3, 1)))
    inputs = {"empty": {"images": np.zeros((0, 15, 17)), "variance": np.zeros((0, 15, 17))}}
    for name, images in {
        "dipoles": dipoles,
        "noise": RNG.normal(size=(30, 15, 17)),
        "single": RNG.normal(heights[:, None, None] * source),
    }.items():
        inputs[name] = {"images": 7 * images}
        inputs[f"{name}-weighted"] = {"images": 7 * images, "variance": np.float64(49)}
    save(inputs)


def check_kinds():
    fits = table()
    assert len(fits) == 180
    assert list(fits.significant) == list(fits.entry.str.startswith("dipoles")), fits.significance
    fit = fits[fits.entry == "dipoles-weighted"].iloc[0]
    model = render(fit[NAMES].to_numpy(float)[None], 15, 17)[0, 0]
    image = np.load("dipoles.npz")["images"][0]
    sides = [(side * image).sum() / np.linalg.norm(side) / 7 for side in (model.clip(0), model.clip(None, 0))]
    np.testing.assert_allclose(fit.significance, min(sides), rtol=1e-9)


def bad_files():
    images = stamps(2)
    save(
        {
            "good": {"images": images},
            "no-ids": {"images": images, "candidate_id": None},
            "few-ids": {"images": images, "candidate_id": [1]},
            "flat": {"images": images[0]},
            "mask": {"images": images, "mask": images[0].T},
            "pickled": {"images": images, "variance": np.array([None])},
            "damaged": {"images": stamps(300)},
        }
    )
    with open("damaged.npz", "r+b") as damaged:
        damaged.seek(50_000)
        damaged.write(bytes(8))


def check_registers(*capabilities):
    """The kernel compiles without spills or local memory."""
    folder = next(Path(np.__file__).parents[1].glob("nvidia/**/libnvrtc.so*")).parent
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so*"))))
    nvrtc = ctypes.CDLL(str(next(folder.glob("libnvrtc.so*"))))
    for capability in capabilities:
        program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
        nvrtc.nvrtcCreateProgram(
            ctypes.byref(program), (WORKLOAD / "src/sums/sums.cu").read_bytes(), None, 0, None, None
        )
        options = (ctypes.c_char_p * 2)(f"-arch=sm_{capability}".encode(), b"--ptxas-options=-v")
        status = nvrtc.nvrtcCompileProgram(program, 2, options)
        nvrtc.nvrtcGetProgramLog(program, log)
        print(text := log.value.decode())
        assert status == 0 and " 0 bytes stack frame, 0 bytes spill stores" in text


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
