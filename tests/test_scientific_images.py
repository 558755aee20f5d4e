"""Images from microscopes, thermal cameras, satellites and machine-vision cameras, and logos."""

import io
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import contents, cosines, drawing, photo, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import featx
from benchmarks.depths import FORMS, resaved
from featx.images.decode import preview

COLOUR = np.asarray(photo("astronaut").resize((160, 128)))
GREY = np.asarray(Image.fromarray(COLOUR).convert("L"))
PLANES = np.moveaxis(COLOUR, 2, 0)
BEADS = 250 * np.exp(-((np.mgrid[:128, :160].T - [60.1, 60.3]).T ** 2).sum(0) / 4)
BEADS += np.random.default_rng(0).uniform(0, 5, GREY.shape)


def error_of(file, plain):
    """In levels of 255, on average."""
    seen = np.asarray(preview(file, 160), float)
    return abs(seen - np.atleast_3d(plain)).mean()


def times(values, factor, offset=0, dtype="uint16"):
    return (values.astype(float) * factor + offset).astype(dtype)


def with_corner(values, value, side):
    values = values.copy()
    values[:side, :side] = value
    return values


RGB, PAGES = {"photometric": "rgb"}, {"photometric": "minisblack"}
TIFFS = {
    "10 bits": (times(COLOUR, 4), RGB, COLOUR),
    "12 bits, LZW": (times(COLOUR, 16), RGB | {"compression": "lzw"}, COLOUR),
    "14 bits in planes": (times(PLANES, 64), RGB | {"planarconfig": "separate"}, COLOUR),
    "big-endian tiles": (times(COLOUR, 4), RGB | {"byteorder": ">", "tile": (32, 32)}, COLOUR),
    "BigTIFF": (times(COLOUR, 257), RGB | {"bigtiff": True}, COLOUR),
    "turned": (times(np.rot90(COLOUR), 4), RGB | {"extratags": [(274, "H", 1, 6)]}, COLOUR),
    "opaque": (np.dstack([times(COLOUR, 4), np.full_like(GREY, 65535, "uint16")]), RGB, COLOUR),
    "float": (times(COLOUR, 1 / 255, 0, "float32"), RGB, COLOUR),
    "half": (times(COLOUR, 1 / 255, 0, "float16"), RGB, COLOUR),
    "double, to 255": (times(COLOUR, 1, 0, "float64"), RGB, COLOUR),
    "ImageJ channels": (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}, COLOUR),
    "OME stack": (
        np.stack([times(PLANES, 16), times(PLANES, 0)], 1),
        PAGES | {"ome": True, "metadata": {"axes": "CZYX"}},
        COLOUR,
    ),
    "bare pages": (times(PLANES, 16), PAGES | {"metadata": None}, COLOUR),
    "two channels": (PLANES[:2], {"imagej": True, "metadata": {"axes": "CYX"}}, COLOUR * [1, 1, 0]),
    "bands": (np.dstack([COLOUR, GREY, GREY]), PAGES | {"planarconfig": "contig"}, COLOUR),
    "bands in planes": (PLANES, PAGES | {"planarconfig": "separate"}, COLOUR),
    "a document": (np.stack([GREY, 255 - GREY, GREY // 2]), PAGES | {"metadata": None}, GREY),
    "a time series": (times(PLANES, 4), {"imagej": True, "metadata": {"axes": "TYX"}}, PLANES[0]),
    "thermal": (times(GREY, 3, 29_000), {}, GREY),
    "hundredths of a degree": (times(GREY, 9, 1500), {}, GREY),
    "degrees": (times(GREY, 0.07, 18, "float32"), {}, GREY),
    "signed": (times(GREY, 9, -1000, "int16"), {}, GREY),
    "negative": (times(255 - GREY, 16), {"photometric": "miniswhite"}, GREY),
    "dark": (times(GREY // 8, 257), {}, GREY // 8),
    "hot pixel": (with_corner(times(GREY, 4), 65535, 1), {}, with_corner(GREY, 255, 1)),
    "hot in colour": (with_corner(times(COLOUR, 4), 40_000, 2), RGB, with_corner(COLOUR, 255, 2)),
    "dead border": (with_corner(times(GREY, 3, 7000), 0, 70), {}, with_corner(GREY, 0, 70)),
    "two no-data values": (
        with_corner(with_corner(times(GREY, 0.2, 200, "f4"), -9999, 70), 0, 40),
        {},
        with_corner(GREY, 0, 70),
    ),
    "telemetry": (
        np.vstack([np.arange(160, dtype="u2") * 400, times(GREY, 2, 8000)[1:]]),
        {},
        GREY,
    ),
    "beads": (times(BEADS, 4, 20_000), {}, BEADS),
    "tiny": (times(GREY, 1e-12, 0, "f4"), {}, GREY),
    "int8": (times(GREY, 1, -128, "int8"), {}, GREY),
    "bands last": (np.dstack([times(COLOUR, 30)] * 3), PAGES, COLOUR),
    "flat": (times(GREY, 0, 65535), {}, np.full_like(GREY, 255)),
    "all NaN": (times(GREY, np.nan, 0, "float32"), {}, np.zeros_like(GREY)),
} | {
    f"no data as {value}": (
        with_corner(times(GREY, 1 / 255, 0, dtype), value, 70),
        {},
        with_corner(GREY, 0, 70),
    )
    for value, dtype in [(-9999, "f4"), (np.nan, "f4"), (-3.4e38, "f4"), (-1.7e308, "f8")]
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TIFFS)
def test_a_tiff_shows_the_plain_picture(tmp_path, name):
    values, options, plain = TIFFS[name]
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert error_of(tmp_path / "a.tif", plain) < 2


@pytest.mark.parametrize("plain", [COLOUR, GREY])
@pytest.mark.parametrize("alpha", [[], [np.full(GREY.shape, 65535, "uint16")]])
def test_a_png_with_10_bits_in_16(plain, alpha):
    data = imagecodecs.png_encode(np.dstack([times(plain, 4), *alpha]))
    assert error_of(io.BytesIO(data), plain) < 2


@settings(max_examples=60)
@given(gain=st.floats(1e-3, 1e4), offset=st.floats(2, 50), hot=st.floats(3, 1e3))
def test_no_gain_offset_or_hot_pixel_hides_a_picture(gain, offset, hot):
    values = times(GREY, gain, offset * 255 * gain, "float32")
    file = io.BytesIO()
    tifffile.imwrite(file, with_corner(values, values.max() * hot, 1))
    assert error_of(file, GREY) < 2


@pytest.mark.parametrize("folder", ["same-as-colour", "same-as-grey"])
def test_the_awkward_samples_match(tmp_path, convolutions, folder):
    source = shared("data", "awkward", folder)
    store = featx.extract(source, tmp_path / "s", weights=convolutions, layer="pool5")
    paths, _, features = contents(store)
    assert len(paths) == len(list(source.iterdir()))
    assert cosines(features, features[paths.index("plain.png")]).min() >= 0.95


@pytest.mark.slow
def test_accuracy_holds_in_thermal_grey_and_10_bit_colour(tmp_path, convolutions):
    accuracy, source = {}, tmp_path / "half"
    for folder in sorted(shared("data", "caltech20").iterdir())[::2]:
        shutil.copytree(folder, source / folder.name)
    for form in FORMS:
        folder = resaved(source, tmp_path / form, form)
        store = featx.extract(
            folder, tmp_path / f"{form}.featx", weights=convolutions, layer="pool5"
        )
        table = featx.evaluate(store, shots=5, method="svm")
        accuracy[form] = table.query("features == 'pool5'")["accuracy"].item()
    assert accuracy["thermal grey"] == pytest.approx(accuracy["8-bit grey"], abs=0.02)
    assert accuracy["10-bit colour"] == pytest.approx(accuracy["8-bit colour"], abs=0.02)


def test_a_damaged_or_giant_tiff_is_listed(photos, extract):
    tifffile.imwrite(photos / "cut.tif", times(COLOUR, 1, 0, "float32"), **RGB)
    (photos / "cut.tif").write_bytes((photos / "cut.tif").read_bytes()[:9000])
    (photos / "stub.tif").write_bytes(b"II*\0\xff\xff\0\0")
    tifffile.imwrite(photos / "giant.tif", shape=(18_000, 18_000), dtype="float16")  # sparse
    skipped = {row["path"]: row["reason"] for row in featx.info(extract(photos))["skipped"]}
    assert skipped.keys() == {"cut.tif", "stub.tif", "giant.tif"}
    assert "limit" in skipped["giant.tif"]


TIFF_LAYOUTS = {
    "RGB": (times(COLOUR, 16), RGB),
    "grey": (times(GREY, 16), {}),
    "channel pages": (times(PLANES, 16), {"photometric": "minisblack", "metadata": None}),
    "ImageJ": (times(PLANES, 16), {"imagej": True, "metadata": {"axes": "CYX"}}),
    "OME": (times(PLANES, 16), {"ome": True, "metadata": {"axes": "CYX"}}),
    "bands last": (np.dstack([times(COLOUR[:24], 16)] * 2), PAGES),
}
TIFF_ENCODINGS = [{}, {"compression": "lzw"}, {"compression": "zlib"}, {"tile": (32, 32)}]


@pytest.mark.parametrize("encoding", TIFF_ENCODINGS, ids=str)
@pytest.mark.parametrize("layout", TIFF_LAYOUTS)
def test_a_truncated_tiff_is_refused(layout, encoding):
    values, options = TIFF_LAYOUTS[layout]
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options, **encoding)
    data = file.getvalue()
    assert np.asarray(preview(io.BytesIO(data), 64)).std() > 10
    for percent in range(5, 100, 10):
        with pytest.raises(featx.FeatxError):
            preview(io.BytesIO(data[: len(data) * percent // 100]), 64)


JPEGS = [{}, {"progressive": True}, {"restart_marker_blocks": 2}, {"subsampling": 0, "quality": 99}]


def jpeg(image, options):
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("tail", [b"", b"\xff", b"\0" * 999])
def test_a_jpeg_without_its_end_marker_is_whole(options, tail):
    for image in [photo().resize((1500, 1000)), *map(drawing, range(20))]:
        data = jpeg(image, options)
        found, whole = (preview(io.BytesIO(one), 64) for one in (data[:-2] + tail, data))
        assert found.tobytes() == whole.tobytes()


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("tail", [b"", b"\0" * 9999])
def test_a_jpeg_that_is_cut_anywhere_is_refused(options, tail):
    data = jpeg(drawing(1).resize((48, 32)), options)
    # A zero byte is a valid end for the last block of pixels.
    for end in range(len(data) - (32 if tail else 10)):
        with pytest.raises(featx.FeatxError):
            preview(io.BytesIO(data[:end] + tail), 64)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("hidden", [(0, 0, 0, 0), (255, 255, 255, 0)])
def test_a_white_logo_stays_visible(tmp_path, mode, hidden):
    logo = Image.new("RGBA", (160, 160), hidden)
    ImageDraw.Draw(logo).ellipse((20, 20, 140, 140), outline="white", width=6)
    logo.convert(mode).save(tmp_path / "logo.png")
    seen = np.asarray(preview(tmp_path / "logo.png", 160))
    assert seen[80, 22].min() > 240 and seen[80, 80].max() < 100


def test_a_white_shape_with_a_dark_outline_stays_on_white():
    sketch = Image.new("RGBA", (160, 160))
    ImageDraw.Draw(sketch).ellipse((20, 20, 140, 140), "white", "black", 4)
    assert preview(sketch, 160).getpixel((0, 0)) == (255, 255, 255)
