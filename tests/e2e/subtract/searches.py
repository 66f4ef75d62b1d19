"""Pairs for the default solver, and checks of what it made of them in `run`.

searches.py CASE make|check works in the current folder. A case is a function that writes pairs.json, yields, and is
then given the outcomes by their ids.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from sky import GAIN, Scene, draw

CASE, STEP = sys.argv[1:]
PLAIN = Scene()
TAN = {
    "CTYPE1": "RA---TAN",
    "CTYPE2": "DEC--TAN",
    "CRPIX1": -300.5,
    "CRPIX2": 420.0,
    "CRVAL1": 0.02,
    "CRVAL2": -61.0,
    "CD1_1": -7e-5,
    "CD1_2": 2e-5,
    "CD2_1": 2e-5,
    "CD2_2": 7e-5,
}


def write(name, *planes, primary=None, **more):
    """A plane is (EXTNAME, pixels) or (EXTNAME, pixels, cards)."""
    if STEP == "make":
        hdus = [
            fits.ImageHDU(data, fits.Header(*cards), name=extension) for extension, data, *cards in planes
        ]
        fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary or {})), *hdus]).writeto(name, **more)
    return name


def entry(name, pair, cards=None, reference_cards=None):
    """Each image with its variance behind it."""
    reference = ("SCI", pair.reference, reference_cards or {}), ("VAR", pair.reference_variance)
    target = ("SCI", pair.target, cards or {}), ("VAR", pair.variance)
    return {
        "id": name,
        "reference": write(f"{name}-r.fits", *reference),
        "target": write(f"{name}-t.fits", *target),
    }


def bare_entry(name, pair):
    images = {"reference": pair.reference, "target": pair.target}
    return {"id": name} | {role: write(f"{name}-{role}.fits", ("", image)) for role, image in images.items()}


def table(name):
    return pd.read_csv(f"run/outputs/{name}/candidates.csv", dtype={"flags": str}).fillna({"flags": ""})


def near(rows, x, y, within=1.0):
    return rows[np.hypot(rows.x - x, rows.y - y) < within]


def said(outcome):
    """All that was found wrong, with the codes."""
    notes = [*outcome["problems"], *outcome["warnings"], *filter(None, [outcome["error"]])]
    return "; ".join(
        f"{note.get('finding') or note.get('code') or note['kind']}: {note['message']}" for note in notes
    )


def finds_the_planted(outcome, pair, flux_ratio=PLAIN.flux_ratio):
    """They are the only clean rows, with the right fluxes, and the audit has nothing to say."""
    assert not said(outcome), (outcome["id"], said(outcome))
    rows = table(outcome["id"])
    clean = rows[rows["flags"] == ""]
    assert len(clean) == len(pair.planted) == outcome["record"]["clean_candidates"], (outcome["id"], rows)
    for x, y, flux in pair.planted:
        [row] = near(clean, x, y).itertuples()
        assert abs(row.flux - flux) < 3.5 * row.flux_error < 0.4 * flux, (outcome["id"], flux, row)
    # Wings that reach beyond a stamp count as its sky.
    assert abs(outcome["record"]["kernel_sum"] / flux_ratio - 1) < 0.025, outcome


def scenes():
    made = {
        "plain": PLAIN,
        "sharper-target": PLAIN.but(sigmas=(1.9, 1.3)),
        "equal-seeing": PLAIN.but(sigmas=(1.5, 1.5)),
        "varying-seeing": PLAIN.but(broadening=0.3),
        "sloping-sky": PLAIN.but(sky_slope=0.4),
        "shifted": PLAIN.but(shift=(0.6, -0.4)),
        "close-pair": PLAIN.but(more=[(90, 80, 3e5), (96, 81, 2.7e5)]),
        "few-stars": PLAIN.but(stars=3),
        "broad": PLAIN.but(sigmas=(2.0, 3.0), stars=20, shape=(240, 240)),
    }
    pairs = {name: scene.pair() for name, scene in made.items()}
    outcomes = yield [entry(name, pair) for name, pair in pairs.items()]
    for name, pair in pairs.items():
        finds_the_planted(outcomes[name], pair)
    record = {name: outcome["record"] | outcome["record"]["chosen"] for name, outcome in outcomes.items()}
    assert (record["plain"]["convolved"], record["sharper-target"]["convolved"]) == ("reference", "target")
    assert record["plain"]["spatial_degree"] == 0 < record["varying-seeing"]["spatial_degree"]
    assert record["plain"]["background_degree"] == 0 < record["sloping-sky"]["background_degree"]
    assert (
        record["close-pair"]["reference"]["saturation"]
        is record["close-pair"]["target"]["saturation"]
        is None
    )
    assert record["few-stars"]["unknowns"] < record["plain"]["unknowns"]
    assert record["broad"]["kernel_width"] > record["plain"]["kernel_width"]

    merged = pd.read_csv("run/results/candidates.csv")
    assert list(merged) == ["id", *table("plain")]
    assert merged.groupby("id").size().to_dict() == {name: len(table(name)) for name in pairs}
    assert merged.ra.isna().all()
    for name in ("plain", "sharper-target"):
        with fits.open(f"run/outputs/{name}/residual.fits") as hdus:
            residual, variance, mask = (hdus[plane].data for plane in ("SCI", "VARIANCE", "MASK"))
            assert np.array_equal(np.isnan(residual), mask != 0)
            assert 0.95 < 1.4826 * np.nanmedian(abs(residual) / np.sqrt(variance)) < 1.08, name
        spots = [(spot["x"], spot["y"]) for spot in record[name]["hot_spots"][:4]]
        np.testing.assert_allclose(spots, pairs[name].planted[::-1, :2], atol=1.2)


def defects():
    """With no card that tells the gain or the saturation."""
    pair = PLAIN.but(more=[(60.2, 50.7, 3e6), (150.0, 120.4, 6e4), (100.3, 140.0, 6e4)], seed=3).pair()
    # A star that faded, one that moved, and a hit.
    draw(pair.target, 150.0, 120.4, -2e4, 1.8)
    draw(pair.target, 100.3, 140.0, -4.8e4, 1.8)
    draw(pair.target, 101.3, 140.5, 4.8e4, 1.8)
    pair.target[30, 120:123] += 2000
    draw(pair.target, 30.4, 140.2, 3e6, 1.8)
    pair.reference, pair.target = np.minimum(pair.reference, 4e4), np.minimum(pair.target, 4e4)
    outcomes = yield [bare_entry("defects", pair)]
    record, rows = outcomes["defects"]["record"], table("defects")
    assert not outcomes["defects"]["problems"] and abs(record["kernel_sum"] - 0.8) < 0.01, outcomes
    assert 3.5e4 < record["target"]["saturation"] < 4e4 and record["chosen"]["stamps_rejected"] >= 2, record
    assert record["target"]["gain_is_measured"] and GAIN / 2 < record["target"]["gain"] < GAIN * 2, record
    assert np.isnan(fits.getdata("run/outputs/defects/residual.fits")[51, 60])
    assert ["cosmic-ray" in flags for flags in near(rows, 121, 30, 2)["flags"]] == [True], rows
    assert ["dipole" in flags for flags in near(rows, 100.8, 140.2, 4)["flags"]] == [True, True], rows
    [nova] = rows[rows["flags"] == "saturated"].itertuples()
    assert np.hypot(nova.x - 30.4, nova.y - 140.2) < 0.5 and 1e6 < nova.flux < 3e6, nova
    clean = rows[rows["flags"] == ""]
    assert len(clean) == len(pair.planted) + 1, rows
    [faded] = near(clean, 150.0, 120.4).itertuples()
    assert abs(faded.flux / -2e4 - 1) < 0.06 and faded.significance < 0, faded


def planes():
    pair = PLAIN.pair()
    science, variance = ("SCI", pair.target), pair.variance
    reference = write("reference.fits", ("ERR", np.sqrt(pair.reference_variance)), ("SCI", pair.reference))
    layouts = {
        "behind": [science, ("VAR", variance)],
        "before": [("VAR", variance), ("MASK", np.zeros(variance.shape, "i2")), science],
        "inverse": [science, ("IVAR", 1 / variance)],
        "weight": [("WHT", 1 / variance), science],
        "error": [science, ("ERR", np.sqrt(variance))],
        "astropy": [science, ("UNCERT", 1 / variance, {"UTYPE": "InverseVariance"})],
    }
    entries = [{"id": name, "target": write(f"{name}.fits", *layout)} for name, layout in layouts.items()]
    alone = write("alone.fits", science)
    unnamed = {"a": variance, "b": np.sqrt(variance), "c": 1 / variance, "d.weight": 50 / variance}
    for name, plane in unnamed.items():
        entries.append({"id": name, "target": alone, "variance": write(f"{name}.fits", ("", plane))})
    if STEP == "make":
        fits.HDUList([fits.PrimaryHDU(pair.target), fits.ImageHDU(variance)]).writeto("unclear.fits")
    entries.append({"id": "unclear", "target": "unclear.fits"})
    entries.append({"id": "told", "target": "unclear.fits", "variance_hdu": 1})
    entries.append({"id": "own", "target": alone, "variance": alone})
    entries.append({"id": "no-image", "target": write("no-image.fits", ("VAR", variance))})
    outcomes = yield [{"reference": reference, **fields} for fields in entries]
    for name in (*layouts, "a", "b", "c", "told"):
        for key in ("chi2", "kernel_sum", "residual_std"):
            np.testing.assert_allclose(outcomes[name]["record"][key], outcomes["behind"]["record"][key], 1e-7)
    finds_the_planted(outcomes["before"], pair)
    assert 40 < outcomes["d.weight"]["record"]["target"]["variance_scale"] < 75, outcomes["d.weight"]
    assert "no EXTNAME tells a CCD from noise" in said(outcomes["unclear"]), outcomes["unclear"]
    record = outcomes["before"]["record"]
    found = [record[role][key] for role in ("reference", "target") for key in ("hdu", "variance_hdu")]
    assert found == [2, 1, 3, 1], record
    assert "has no such plane by its name, but HDU 1 (SCI)" in said(outcomes["own"]), outcomes["own"]
    assert "has only HDU 1 (VAR)" in said(outcomes["no-image"]), outcomes["no-image"]


def bad_pixels():
    pair, mask = PLAIN.pair(), np.zeros(PLAIN.shape, "i2")
    mask[:, 15], mask[150:160, 40:52] = 1, 4
    pair.target[mask != 0] = 3e4
    pair.reference[:, -9:] = 0
    reference = write("reference.fits", ("SCI", pair.reference, {"GAIN": 4 * GAIN}))
    target = write("target.fits", ("SCI", pair.target, {"GAIN": GAIN}), ("DQ", mask))
    outcomes = yield [{"id": "bad", "reference": reference, "target": target}]
    finds_the_planted(outcomes["bad"], pair)
    record = outcomes["bad"]["record"]
    assert (record["reference"]["zero_pixel_count"], record["target"]["bad_pixel_count"]) == (170 * 9, 290)
    written = fits.getdata("run/outputs/bad/residual.fits", "MASK")
    assert np.array_equal(written & 2 != 0, mask != 0) and np.array_equal(
        written & 1 != 0, pair.reference == 0
    )


def ccds():
    pairs = {
        name: PLAIN.but(seed=seed, shape=(120, 130), stars=15).pair()
        for seed, name in enumerate(["N1", "S7"])
    }
    named = [(name, pair.target) for name, pair in pairs.items()]
    named += [(f"{name}_WHT", 1 / pair.variance) for name, pair in pairs.items()]
    backwards = [(name, pair.reference, {"GAIN": 4 * GAIN}) for name, pair in reversed(pairs.items())]

    def versioned(image, variance):
        return [
            (name, getattr(pair, plane), {"EXTVER": version})
            for version, pair in enumerate(pairs.values(), 1)
            for name, plane in (("SCI", image), ("VAR", variance))
        ]

    primary = {"OBJECT": "a field", "MJD-OBS": 60000.25}
    target = write("named.fits", *named, primary=primary)
    outcomes = yield [
        {"id": "named", "reference": write("backwards.fits", *backwards), "target": target},
        {
            "id": "versions",
            "reference": write("r.fits", *versioned("reference", "reference_variance")),
            "target": write("t.fits", *versioned("target", "variance")),
        },
        {"id": "lacking", "reference": write("one.fits", backwards[0]), "target": target},
        {"id": "chosen", "reference": "backwards.fits", "target": target, "target_hdu": "S7"},
    ]
    ids = {"named-N1": "N1", "named-S7": "S7", "versions-SCI1": "N1", "versions-SCI2": "S7"}
    ids |= {"lacking-S7": "S7", "chosen": "S7"}
    assert set(outcomes) == {*ids, "lacking-N1"}
    for name, ccd in ids.items():
        finds_the_planted(outcomes[name], pairs[ccd])
    assert "has no CCD for the target's HDU 1 (N1)" in said(outcomes["lacking-N1"])
    assert outcomes["named-S7"]["record"]["target"]["variance_hdu"] == 4
    header = fits.getheader("run/outputs/named-S7/residual.fits")
    assert {key: header[key] for key in primary} == primary


def coordinates():
    sip = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 3}
    sip |= {"A_2_0": 2e-5, "A_1_1": -1e-5, "B_0_2": 3e-5, "B_2_1": 1e-8}
    terms = {"PV1_1": 1.001, "PV1_4": 0.05, "PV1_7": 0.4, "PV2_0": 1e-4, "PV2_1": 0.999, "PV2_5": -0.07}
    old = {key: value for key, value in TAN.items() if not key.startswith("CD")}
    headers = {
        "tan": TAN,
        "sip": TAN | sip,
        "tpv": TAN | terms | {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV"},
        "scamp": TAN | terms,
        "zpn": TAN | {"CTYPE1": "RA---ZPN", "CTYPE2": "DEC--ZPN", "PV2_1": 1.0, "PV2_3": 44.0},
        "rotated": old | {"CDELT1": -7e-5, "CDELT2": 7e-5, "CROTA2": 33.0},
        "pole": TAN | {"CRVAL2": 89.99, "CRPIX1": 90.0, "CRPIX2": 80.0},
        "swapped": TAN | {"CTYPE1": "DEC--SIN", "CTYPE2": "RA---SIN", "CRVAL1": 20.0, "CRVAL2": 200.0},
        "galactic": TAN | {"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN"},
        "b1950": TAN | {"RADESYS": "FK4", "EQUINOX": 1950.0},
        "fk5-1975": TAN | {"RADESYS": "FK5", "EQUINOX": 1975.0},
    }
    pair = PLAIN.pair()
    outcomes = yield [entry(name, pair, cards) for name, cards in headers.items()]
    options = json.loads(Path("options.json").read_text())
    left, top = options.get("crop_x0", 0), options.get("crop_y0", 0)
    warnings.simplefilter("ignore")
    for name, cards in headers.items():
        rows, wcs = table(name), WCS(fits.Header(cards))
        assert len(rows) >= 3 and not said(outcomes[name]), (name, outcomes[name])
        for given, (x, y) in (
            (wcs, (left, top)),
            (WCS(fits.getheader(f"run/outputs/{name}/residual.fits")), (0, 0)),
        ):
            wanted = given.pixel_to_world(rows.x.to_numpy() + x, rows.y.to_numpy() + y)
            frame = "icrs" if name == "galactic" else wanted.frame.replicate_without_data()
            pixels = (
                wanted.separation(
                    SkyCoord(rows.ra.to_numpy(), rows.dec.to_numpy(), unit="deg", frame=frame)
                ).deg
                / 7e-5
            )
            assert pixels.max() < 0.01, (name, pixels)


def misregistered():
    made = {
        "near": PLAIN.but(shift=(4.0, -2.0)),
        "far": PLAIN.but(shift=(-24.0, 10.0)),
        "turned": PLAIN.but(degrees_turned=2.5),
    }
    entries = [entry(name, scene.pair()) for name, scene in made.items()]
    other = PLAIN.pair()
    other.target = PLAIN.but(seed=9).pair().target
    entries.append(entry("other", other, TAN | {"CRVAL2": -1.0}, TAN))
    outcomes = yield entries
    causes = {
        "near": ["misregistered", "4.5 pixels (x +4.0, y -2.0)"],
        "far": ["misregistered", "26.0 pixels (x -24.0, y +10.0)"],
        "turned": ["misregistered", "rotation"],
        "other": ["another field", "60.0° apart"],
    }
    for name, words in causes.items():
        outcome = outcomes[name]
        assert outcome["problems"] or outcome["error"], outcome
        assert all(word in said(outcome) for word in words), (name, said(outcome))


def nothing_changed():
    same, empty = PLAIN.pair(), PLAIN.but(stars=0, transients=0).pair()
    same.target = same.reference
    still = PLAIN.but(transients=0)
    pairs = {
        "same": same,
        "still": still.pair(),
        "noiseless": still.but(is_noisy=False).pair(),
        "empty": empty,
    }
    outcomes = yield [bare_entry(name, pair) for name, pair in pairs.items()]
    for name in ("same", "still", "noiseless"):
        assert outcomes[name]["record"]["clean_candidates"] == 0 and not outcomes[name]["problems"], outcomes[
            name
        ]
    assert outcomes["still"]["record"]["candidates"] == 0 and not said(outcomes["still"]), outcomes["still"]
    assert "solver=constant fits all pixels" in said(outcomes["empty"]), outcomes["empty"]


def checksums():
    pair = PLAIN.pair()
    reference = write("reference.fits", ("SCI", pair.reference))
    names = ["sound", "flipped", "edited"]
    for name in names:
        write(f"{name}.fits", ("SCI", pair.target, {"OBJECT": "before"}), checksum=True)
    if STEP == "make":
        damaged = bytearray(Path("flipped.fits").read_bytes())
        damaged[2 * 2880 + 8 * (190 * 85 + 95) + 1] ^= 0x80
        Path("flipped.fits").write_bytes(damaged)
        Path("edited.fits").write_bytes(Path("edited.fits").read_bytes().replace(b"before", b"after "))
    outcomes = yield [{"id": name, "reference": reference, "target": f"{name}.fits"} for name in names]
    finds_the_planted(outcomes["sound"], pair)
    assert "DATASUM" in outcomes["flipped"]["error"]["message"], outcomes["flipped"]
    assert outcomes["edited"]["record"] == outcomes["sound"]["record"] and not outcomes["edited"]["problems"]
    assert [warning["code"] for warning in outcomes["edited"]["warnings"]] == ["checksum-stale"]
    with fits.open("run/outputs/sound/residual.fits") as hdus:
        assert all(hdu.verify_checksum() != 0 and hdu.verify_datasum() != 0 for hdu in hdus)


def two_pairs():
    small = PLAIN.but(shape=(110, 120), stars=14, transients=2)
    pairs = {"plain": small.pair(), "holed": small.but(sigmas=(1.8, 1.3), broadening=0.1, seed=2).pair()}
    pairs["holed"].target[10:20, 60:70] = np.nan
    outcomes = yield [entry(name, pair) for name, pair in pairs.items()]
    for name, pair in pairs.items():
        finds_the_planted(outcomes[name], pair)


case = globals()[CASE]()
entries = next(case)
if STEP == "make":
    Path("pairs.json").write_text(json.dumps(entries))
else:
    try:
        case.send({outcome["id"]: outcome for outcome in map(json.loads, sys.stdin)})
    except StopIteration:
        print("holds")
