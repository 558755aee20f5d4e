"""Files as cameras, scanners and editors write them."""

import io
import resource
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from helpers import cli_json, contents, cosines, drawing, photo, process, shared
from PIL import Image, ImageDraw

import featx

pillow_heif.register_heif_opener()
TURNED_BACK = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.fixture
def similarity(convolutions, tmp_path):
    """Of a picture saved with these options to the plain one."""

    def measured(image, name, plain, view="whole", **options):
        image.save(tmp_path / name, **options)
        extractor = featx.Extractor(weights=convolutions, layer="pool5", view=view)
        return cosines(*extractor.transform([tmp_path / name, plain.convert("RGB")]))

    return measured


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("CMYK", "a.jpg", {"quality": 100}),
        ("CMYK", "a.tif", {}),
        ("L", "a.jpeg", {"quality": 100}),
        ("1", "a.png", {}),
        ("1", "a.tiff", {"compression": "group4"}),
        ("P", "a.png", {}),
        ("P", "a.jpg", {"format": "GIF"}),
        ("LAB", "a.tif", {}),
        ("RGB", "a.webp", {"lossless": True}),
        ("RGB", "a.avif", {"quality": 100}),
        ("RGB", "a.HEIC", {"quality": 100}),
        ("RGB", "a.BMP", {}),
        ("RGB", "a.tga", {}),
        ("RGB", "a.jp2", {}),
        ("RGB", "a.ppm", {}),
        ("RGB", "a.jfif", {"quality": 100}),
    ],
)
def test_each_format_matches_the_plain_picture(similarity, mode, name, options):
    image = photo().convert(mode)
    assert similarity(image, name, photo() if mode == "LAB" else image, **options) > 0.99


@pytest.mark.parametrize("orientation", TURNED_BACK)
@pytest.mark.parametrize(
    ("suffix", "view"), [("jpg", "crop"), ("png", "whole"), ("tif", "whole"), ("heic", "whole")]
)
def test_each_orientation_stands_upright(similarity, orientation, suffix, view):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = photo().transpose(TURNED_BACK[orientation])
    options = {"exif": exif.tobytes()} | ({} if suffix == "tif" else {"quality": 100})
    assert similarity(stored, f"a.{suffix}", photo(), view, **options) > 0.99


@pytest.mark.parametrize(
    ("dtype", "white", "name"),
    [
        ("uint16", 65535, "a.png"),
        ("uint16", 4095, "a.tif"),
        ("int32", 65535, "a.tif"),
        ("float32", 1, "a.tif"),
        ("float32", 255, "a.tif"),
    ],
)
def test_deep_grey_is_scaled(similarity, dtype, white, name):
    grey = photo("camera")
    deep = Image.fromarray((np.asarray(grey) / 255 * white).astype(dtype))
    assert similarity(deep, name, grey) > 0.99


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_lies_on_white(similarity, mode):
    clear, white = Image.new("RGBA", (99, 99)), Image.new("RGB", (99, 99), "white")
    for image in (clear, white):
        ImageDraw.Draw(image).ellipse((10, 20, 80, 70), outline="black", width=5)
    assert similarity(clear.convert(mode), "a.png", white) > 0.99


def test_an_animation_counts_as_its_first_frame(similarity):
    first = photo().convert("P")
    later = [first.rotate(180)]
    assert similarity(first, "a.gif", first, save_all=True, append_images=later) > 0.99


@pytest.mark.filterwarnings("ignore:Corrupt EXIF data:UserWarning")
def test_damaged_metadata_does_not_spoil_the_pixels(similarity):
    exif = b"Exif\0\0MM\0*\0\0\0\x08\xff\xff" + b"\xfe" * 40
    assert similarity(photo(), "a.jpg", photo(), quality=100, exif=exif) > 0.99


def test_unreadable_files_are_listed_and_shift_no_row(photos, extract):
    before = contents(extract(photos, "before.featx"))
    whole = io.BytesIO()
    photo().save(whole, "JPEG")
    broken = {
        "ring/0-cut.jpg": (whole.getvalue()[: whole.tell() * 6 // 10], "truncated"),
        "ring/1-empty.png": (b"", "empty"),
        "square/2-page.jpg": (b"<html>Not found</html>", "not an image"),
        "square/3-raw.NEF": (whole.getvalue(), "RAW"),
    }
    for name, (content, _) in broken.items():
        (photos / name).write_bytes(content)
    store = extract(photos)
    skipped = {row["path"]: row["reason"] for row in cli_json("info", store.path)["skipped"]}
    assert skipped.keys() == broken.keys()
    assert all(word in skipped[name] for name, (_, word) in broken.items())
    assert contents(store)[0] == before[0]
    np.testing.assert_allclose(contents(store)[2], before[2], atol=1e-4)


def png_header(width, height):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")


def test_odd_sizes_are_read_and_giants_refused_under_a_memory_cap(tmp_path, photos, store):
    drawing(1).resize((1, 20_000)).save(photos / "strip.png")
    drawing(2).resize((1, 1)).save(photos / "dot.png")
    drawing(3).convert("L").resize((25_000, 8_000), 0).save(photos / "panorama.jpg")
    (photos / "giant.png").write_bytes(png_header(20_000, 20_000))
    (photos / "bomb.png").write_bytes(png_header(900_000, 900_000))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    result = process("extract", photos, store, "--device", "cpu", preexec_fn=cap)
    assert result.returncode == 0, result.stderr
    facts = featx.info(store)
    assert facts["images"] == 18 + 3
    assert [row["path"] for row in facts["skipped"]] == ["bomb.png", "giant.png"]
    assert all("300,000,000 pixels" in row["reason"] for row in facts["skipped"])


def test_every_sample_is_read(extract):
    folder = shared("data", "formats")
    store = extract(folder)
    assert featx.info(store)["skipped"] == []
    assert len(store) == sum(file.is_file() for file in folder.rglob("*.*"))
