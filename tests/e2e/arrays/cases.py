"""Array files as NumPy and astropy write them, and what the probe workload must make of each.

cases.py make SUITE [SHARED] writes the files and items.jsonl here. Each item says what it expects:
`refused` is part of an error message, and otherwise expected/ID.npy holds the values.
cases.py check reads the outcomes from stdin and compares the outputs in run/ with those.
"""

# ruff: noqa: RUF001
import bz2
import gzip
import io
import json
import os
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

RNG = np.random.default_rng(1)
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
IMAGE = RNG.normal(100, 10, (37, 23))
STATISTICS = {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std, "median": np.median}


def sample(dtype, shape=(7, 5)):
    """Values that reach both ends of the type."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        values = RNG.normal(0, 100, shape).astype(dtype)
        values.flat[:4] = [np.nan, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal]
    elif dtype.kind == "b":
        values = RNG.random(shape) > 0.5
    else:
        limits = np.iinfo(dtype)
        values = RNG.integers(limits.min, limits.max, shape, dtype.newbyteorder("="), endpoint=True)
        values.flat[:2] = [limits.min, limits.max]
    return values.astype(dtype)


def case(name, file, expected, **fields):
    if isinstance(expected, str):
        fields["refused"] = expected
    else:
        np.save(f"expected/{name}.npy", expected)
    return {"id": name, "file": str(file), **fields}


def npy(values):
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def saved(name, content):
    """Bytes, or HDUs, under a name that says nothing of the format."""
    if not isinstance(content, bytes):
        fits.HDUList(content).writeto(buffer := io.BytesIO())
        content = buffer.getvalue()
    Path(name).write_bytes(content)
    return name


def with_card(content, key, value):
    at = content.rindex(f"{key:8}= ".encode())
    return content[:at] + f"{key:8}= {value:>20}".ljust(80).encode() + content[at + 80 :]


def summed(kind):
    buffer, image = io.BytesIO(), kind(IMAGE.astype("i2"), fits.Header({"AIRMASS": 1}))
    fits.HDUList([fits.PrimaryHDU(), image]).writeto(buffer, checksum=True)
    return buffer.getvalue()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


def numpy_files():
    for dtype in ["?", *INTEGERS, "f2", "f4", "f8"]:
        for order, memory in [("<", "C"), (">", "F")]:
            name = f"{np.dtype(dtype).name}-{memory}"
            values = np.asarray(sample(order + dtype), order=memory)
            yield case(name, saved(name, npy(values)), values)
    cube = sample("f8", (5, 3, 1, 4))
    texts = np.array([["a", "Ωμέγα", ""], ["=1+1", "x y", "z"]])
    members = {"cube": cube, "columns": np.asfortranarray(cube), "texts": np.asfortranarray(texts)}
    members |= {"bytes": np.array([b"ab", b"c"]), "scalar": np.float32(2.5), "nothing": np.zeros((0, 3))}
    for save in [np.savez, np.savez_compressed]:
        save(file := f"{save.__name__}.npz", **members)
        for member, values in members.items():
            expected = values.astype(str) if member == "bytes" else values
            yield case(f"{save.__name__}-{member}", file, expected, part=member)
        for member in ["cube", "columns"]:
            for first, last in [(3, 5), (1, 3)]:
                name = f"{save.__name__}-{member}-from-{first}"
                yield case(name, file, cube[first:last], part=member, rows=[first, last])
    yield case("gzipped", saved("gzipped", gzip.compress(npy(IMAGE))), IMAGE, image=True)
    columns = saved("columns", npy(np.asfortranarray(IMAGE)))
    yield case("window", columns, IMAGE[3:9, 4:20], image=True, window=[3, 4, 6, 16])
    bits = np.array([[0, 1 << 62], [(1 << 62) + 1, 3]])
    yield case("mask", saved("mask", npy(bits)), np.array([[0, 0], [np.nan, np.nan]]), image=True, bits=1)


def as_astropy_reads(name, hdus, **fields):
    return case(name, saved(name, hdus), fits.getdata(name, len(hdus) - 1), image=True, **fields)


def fits_files():
    for dtype in [*INTEGERS, "f4", "f8"]:
        values = sample(dtype)
        yield case(dtype, saved(dtype, [fits.PrimaryHDU(values)]), values)
    for stored in ["uint8", "int16", "int32"]:
        for kind in [fits.ImageHDU, fits.CompImageHDU]:
            hdu = kind(IMAGE.copy())
            hdu.scale(stored, bscale=0.3, bzero=64.1)
            hdu.header["BLANK"] = int(hdu.data[2, 3])
            yield as_astropy_reads(f"scaled-{stored}-{kind.__name__}", [fits.PrimaryHDU(), hdu])

    holes = IMAGE.copy()
    holes[5, 5:9] = np.nan
    holes[9] = 0
    tiled = [("PLIO_1", IMAGE.astype(dtype), {}) for dtype in ["u1", "i2", "i4", "i8"]]
    tiled += [("GZIP_1", sample("i8"), {}), ("GZIP_2", sample("u8"), {})]
    for codec in ["RICE_1", "GZIP_1", "GZIP_2", "HCOMPRESS_1", "NOCOMPRESS"]:
        tiled += [(codec, IMAGE.astype(dtype), {}) for dtype in ["u1", "i2", "u2", "i4", "u4", "i8"]]
        for dtype, method in [("f4", 1), ("f4", -1), ("f8", 2)]:
            values = IMAGE if codec == "HCOMPRESS_1" else holes
            tiled.append((codec, values.astype(dtype), {"quantize_method": method, "dither_seed": 7}))
    tiled += [(f"GZIP_{n}", sample(dtype), {"quantize_level": 0}) for n in [1, 2] for dtype in ["f4", "f8"]]
    for number, (codec, values, options) in enumerate(tiled):
        hdu = fits.CompImageHDU(values, compression_type=codec, **options)
        yield as_astropy_reads(f"{codec}-{values.dtype}-{number}", [fits.PrimaryHDU(), hdu])

    large = RNG.integers(0, 99, (300, 500), "i2")
    squares = saved("squares", [fits.PrimaryHDU(), fits.CompImageHDU(large, tile_shape=(64, 48))])
    yield case("tiled-window", squares, large[100:290, 7:99], image=True, window=[100, 7, 190, 92])
    for kind in [fits.ImageHDU, fits.CompImageHDU]:
        cube = saved(kind.__name__, [fits.PrimaryHDU(), kind(large[None, None, :9])])
        yield case(f"one-plane-{kind.__name__}", cube, large[:9], image=True)

    table = fits.BinTableHDU.from_columns([fits.Column("a", "PJ()", array=[[1, 2], [3]])])
    planes = [fits.ImageHDU(IMAGE + number, name=name) for number, name in enumerate(["SCI", "VAR", "SCI"])]
    several = saved("several", [fits.PrimaryHDU(), table, *planes])
    for number, (part, offset) in enumerate([(None, 0), (3, 1), ("var", 1), ("SCI", 0), ("SCI,2", 2)]):
        yield case(f"part-{number}", several, IMAGE + offset, image=True, part=part)
    yield case("gzipped", saved("gz", gzip.compress(Path(several).read_bytes())), IMAGE + 2, part=4)

    plain = Path(saved("plain", [fits.PrimaryHDU(IMAGE)])).read_bytes()
    yield case("bzip2", saved("bz2", bz2.compress(plain[:4000]) + bz2.compress(plain[4000:])), IMAGE)
    edited = with_card(summed(fits.ImageHDU), "AIRMASS", 2)
    yield case("stale-checksum", saved("edited", edited), IMAGE.astype("i2"), image=True)
    yield case("unpadded", saved("unpadded", plain[: 2880 + IMAGE.nbytes]), IMAGE)
    yield case("rubbish-after", saved("rubbish", plain + b"\0" * 99), IMAGE)
    for number, name in enumerate(["a[1].fits", "!b (c).npy", " é+2 ", "-", "mem:"]):
        yield case(f"name-{number}", saved(name, Path(squares).read_bytes()), large, image=True)

    sky = WCS(naxis=2)
    sky.wcs.ctype, sky.wcs.crval, sky.wcs.cdelt = ["RA---TAN", "DEC--TAN"], [150, 2], [-1e-4, 1e-4]
    header = sky.to_header()
    header["OBSERVER"] = "nobody"
    hdus = [fits.PrimaryHDU(), fits.CompImageHDU(large, header)]
    corner = [float(angle) for angle in sky.pixel_to_world_values(4, 3)]
    yield case("wcs", saved("wcs", hdus), large[3:9, 4:9], image=True, window=[3, 4, 6, 5], corner=corner)


def bad_files():
    plain = Path(saved("plain", [fits.PrimaryHDU(IMAGE)])).read_bytes()
    tiled = Path(saved("tiled", [fits.PrimaryHDU(), fits.CompImageHDU(IMAGE.astype("i2"))])).read_bytes()
    huge = with_card(with_card(plain, "NAXIS1", 100_000), "NAXIS2", 100_000)
    np.savez("good.npz", image=IMAGE)
    archive = Path("good.npz").read_bytes()
    packed = gzip.compress(plain)
    contents = {
        "empty": (b"", "it is empty"),
        "html": (b"<html>404</html>", "not FITS, NPY or NPZ"),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        "cut-header": (plain[:400], "truncated"),
        "cut-data": (plain[:5000], "truncated: its 37 × 23 values need 9688 bytes, and it has 5000"),
        "cut-tiles": (tiled[:6000], "truncated"),
        "zeroed-tiles": (tiled[:6100] + bytes(len(tiled) - 6100), "tiles are damaged"),
        "cut-gzip": (packed[:-900], "truncated"),
        "cut-npy": (npy(IMAGE)[:-1], "truncated"),
        "cut-npz": (archive[:3000], "truncated"),
        "changed-npz": (archive[:3000] + b"12345678" + archive[3008:], "checksum"),
        "changed-gzip": (packed[:-8] + bytes(4) + packed[-4:], "damaged"),
        "cut-bzip2": (bz2.compress(plain)[:-900], "truncated"),
        "lzw": (b"\x1f\x9d\x90S", "Unix compress (.Z)"),
        "flipped": (flipped(summed(fits.ImageHDU), 6400), "HDU 1 does not match its DATASUM"),
        "flipped-tile": (flipped(summed(fits.CompImageHDU), 6400), "DATASUM"),
        "edited-and-flipped": (flipped(with_card(summed(fits.ImageHDU), "AIRMASS", 2), 6400), "DATASUM"),
        "claims-much": (huge, "100000 × 100000 values need"),
        "overflows": (with_card(huge, "NAXIS1", 2**63), "too large"),
        "npy-claims-much": (npy(IMAGE).replace(b"(37, 23), }        ", b"(999999, 999999), }"), "truncated"),
        "tiles-claim-much": (with_card(tiled, "ZNAXIS2", 10**9), "do not add up"),
        "negative": (with_card(plain, "NAXIS1", -5), "NAXIS1 = -5 is not a size"),
        "bitpix": (with_card(plain, "BITPIX", 12), "BITPIX = 12"),
        "no-tile": (with_card(tiled, "ZTILE1", 0), "tiles are empty"),
        "codec": (with_card(tiled, "ZCMPTYPE", "'NEW_1'"), "cannot be decoded"),
        "cube": (npy(np.zeros((2, 3, 4))), "no 2-D image; array 0 is 2 × 3 × 4 of float64"),
        "pickle": (npy(np.array([[{}]])), "pickled"),
        "complex": (npy(IMAGE.astype(complex)), "complex"),
        "structured": (npy(np.zeros((2, 2), "i4,f4")), "structured"),
    }
    for name, (content, cause) in contents.items():
        yield case(name, saved(name, content), cause, image=True)
    os.truncate(saved("sparse", huge), 2880 + 8 * 100_000**2)
    yield case("sparse", "sparse", "100000 × 100000 is too large", image=True)
    with zipfile.ZipFile("other.zip", "w") as other:
        other.writestr("notes.txt", "text")
    yield case("zip", "other.zip", "not an NPY file")
    yield case("no-such-number", "plain", "no HDU 3; HDU 0 (PRIMARY) is 37 × 23", part=3)
    yield case("no-such-name", "good.npz", 'no member named "images"', part="images")
    yield case("no-data", "tiled", "HDU 0 (PRIMARY) is no 2-D image", image=True, part=0)
    yield case("outside", "plain", "not inside its 37 × 23", image=True, window=[30, 0, 8, 23])
    yield case("good", "plain", IMAGE, image=True)


def public_files(shared):
    for path, hdus in json.loads(Path(shared, "expected/formats.json").read_text()).items():
        file, name = Path(shared, path), Path(path).name
        images = [hdu["hdu"] for hdu in hdus if len(hdu.get("shape", [])) == 2]
        if not images:
            yield case(name, file, "holds no 2-D image", image=True)
        for hdu in hdus:
            number = hdu["hdu"]
            expected = fits.getdata(file, number) if "shape" in hdu else "is no array"
            part = None if images[:1] == [number] else number
            yield case(f"{name}-{number}", file, expected, image=number in images, part=part, published=hdu)


def check(outcome):
    item, record = outcome["item"], outcome["record"]
    expect = json.loads(item["expect"])
    if "refused" in expect:
        error = outcome["error"]
        assert error and error["kind"] == "bad-input", error
        assert expect["refused"] in error["message"] and item["file"] in error["message"], error
        return
    assert outcome["error"] is None, outcome["error"]
    expected, outputs = np.load(f"expected/{outcome['id']}.npy"), Path("run/outputs", outcome["id"])
    copy = np.load(outputs / "copy.npy") if item.get("image") else np.load(outputs / "copy.npz")["copy"]
    assert copy.shape == expected.shape, copy.shape
    if expected.dtype.kind == "u" and expected.itemsize == 8 and not item.get("image"):
        copy = copy.view("u8")
    if item.get("image") and expected.dtype.kind in "iu":
        expected = expected.astype(float)
    np.testing.assert_array_equal(copy, expected)
    if item.get("image"):
        check_image(outputs, expected, expect)
    if expected.dtype.kind != "U" and not {"rows", "window", "bits"} & {key for key in item if item[key]}:
        check_statistics(record, expected.astype(float), expect.get("published", {}))


def check_image(outputs, expected, expect):
    with fits.open(outputs / "copy.fits") as hdus:
        hdus.verify("exception")
        np.testing.assert_array_equal(hdus[0].data, expected)
        np.testing.assert_array_equal(hdus["NARROW"].data, expected.astype("f4"))
        if "corner" in expect:
            np.testing.assert_allclose(WCS(hdus[0]).pixel_to_world_values(0, 0), expect["corner"], rtol=1e-12)
            assert "OBSERVER" not in hdus[0].header
    assert (outputs / "picture.png").read_bytes().startswith(b"\x89PNG")


def check_statistics(record, values, published):
    finite = values[np.isfinite(values)]
    assert (record["finite"], record["nan"]) == (finite.size, np.isnan(values).sum()), record
    for key, function in STATISTICS.items():
        if finite.size:
            np.testing.assert_allclose(record[key], function(finite), rtol=1e-10, err_msg=key)
    if "sum" in published:
        found = [record["mean"] * record["finite"], record["min"], record["max"], record["nan"]]
        np.testing.assert_allclose(
            found, [published[key] for key in ["sum", "min", "max", "nan_count"]], 1e-10
        )


def main():
    warnings.simplefilter("ignore")
    if sys.argv[1] == "make":
        os.mkdir("expected")
        with open("items.jsonl", "w") as manifest:
            for item in globals()[sys.argv[2]](*sys.argv[3:]):
                expect = {key: item.pop(key) for key in ["refused", "published", "corner"] if key in item}
                print(json.dumps({**item, "expect": json.dumps(expect)}), file=manifest)
        return
    outcomes, wrong = [json.loads(line) for line in sys.stdin], 0
    assert len(outcomes) == len(Path("items.jsonl").read_text().splitlines()) > 0
    for outcome in outcomes:
        try:
            check(outcome)
        except AssertionError as error:
            print(f"{outcome['id']}: {error}")
            wrong += 1
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
