"""The batch loader: its worker processes, its resizer, and what it leaves behind when killed."""

import io
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from helpers import assert_same_store, by_class, drawing, fill, given_labels, photo
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

import featx
from featx.extraction import embedder, engines, loader
from featx.images import batch_decoder
from featx.images.decode import decode
from featx.images.identity import read_file
from featx.images.unreadable import UnreadableImage
from featx.images.view import PILLOW_THUMBNAIL, THUMBNAIL, PillowView, View

USE_WORKERS = """
import sys, featx
from featx.extraction import embedder, engines, loader
embedder.select_device = lambda *_: "cuda"
embedder.get_engine = lambda spec, device, count, int8: engines.get_engine(spec, "cpu", count)
loader._GPU_BATCH_SIZE = 16
"""


@pytest.fixture
def workers(monkeypatch):
    """Images are decoded as for a GPU, in worker processes, and embedded on the CPU."""
    monkeypatch.setattr(embedder, "select_device", lambda *_: "cuda")
    monkeypatch.setattr(
        embedder, "get_engine", lambda spec, _, count, int8: engines.get_engine(spec, "cpu", count)
    )
    monkeypatch.setattr(loader, "_MIN_IMAGES_FOR_WORKERS", 1)


def test_workers_give_the_store_that_threads_give(request, monkeypatch, photos, extract):
    Image.new("1", (8000, 8000), 1).save(photos / "ring/huge.png")
    (photos / "ring/cut.png").write_bytes((photos / "ring/0.png").read_bytes()[:200])
    (photos / "ring/gone.png").symlink_to("nowhere.png")
    shutil.copy(photos / "ring/0.png", photos / "square/copy.png")
    for index in range(3):  # more bytes than a worker holds at once
        content = (photos / f"square/{index}.png").read_bytes()
        (photos / f"square/{index}-padded.png").write_bytes(content + b"x" * 9_000_000)
    expected = extract(photos, "threads")
    request.getfixturevalue("workers")
    monkeypatch.setattr(batch_decoder, "read_file", reads := Mock(wraps=batch_decoder.read_file))
    children = psutil.Process().children()
    actual = extract(photos, "workers")
    assert_same_store(actual, expected)
    thumbnails = (store.thumbnails(store.listing().vector_ids)[:] for store in (actual, expected))
    np.testing.assert_array_equal(*thumbnails)
    read_by_parent = {call.args[0].name for call in reads.call_args_list}
    assert read_by_parent == {"huge.png", "cut.png", "gone.png"}
    assert psutil.Process().children() == children


def test_workers_keep_the_order_of_files_among_other_images(request, photos, tiny):
    files = sorted(photos.glob("*/*"))
    images = [
        Image.open(io.BytesIO(file.read_bytes())) if index % 3 else file
        for index, file in enumerate(files)
    ]
    expected = featx.Extractor(weights=tiny).transform(files)
    request.getfixturevalue("workers")
    np.testing.assert_allclose(featx.Extractor(weights=tiny).transform(images), expected, atol=1e-4)


def test_each_file_is_opened_once(tmp_path, photos, tiny):
    script = """
import json, sys, featx
paths = []
sys.addaudithook(lambda event, arguments: event == "open" and paths.append(str(arguments[0])))
featx.extract(sys.argv[1], sys.argv[2], weights=sys.argv[3])
print(json.dumps(paths))
"""
    output = subprocess.check_output([sys.executable, "-c", script, photos, tmp_path / "s", tiny])
    counts = Counter(json.loads(output))
    assert [counts[str(file.resolve())] for file in photos.glob("*/*")] == [1] * 18


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and /dev/shm")
def test_a_killed_extraction_leaves_no_worker_and_no_shared_memory(tmp_path, tiny, extract):
    source_directory, store = fill(tmp_path / "photos", by_class(80)), tmp_path / "killed"
    expected, segments = extract(source_directory), set(Path("/dev/shm").iterdir())
    script = f"""{USE_WORKERS}
import time
from featx.store.bulk_writer import BulkWriter
add = BulkWriter.add
def write_and_block(writer, *arguments):
    add(writer, *arguments)
    writer.close()
    print(flush=True)
    time.sleep(600)
BulkWriter.add = write_and_block
featx.extract(sys.argv[1], sys.argv[2], weights=sys.argv[3])
"""
    command = [sys.executable, "-c", script, source_directory, store, tiny]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline()
            children = psutil.Process(parent.pid).children()
            assert "memfd:featx" in Path(f"/proc/{parent.pid}/maps").read_text()
        finally:
            parent.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert children and not any(map(is_running, children))
    assert not [path for path in set(Path("/dev/shm").iterdir()) - segments if "featx" in path.name]
    assert 0 < featx.info(store)["images"] < 240
    assert_same_store(extract(source_directory, "killed"), expected)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@settings(max_examples=150)
@given(
    source_size=st.tuples(st.integers(1, 500), st.integers(1, 500)),
    mode=st.sampled_from(["RGB", "L"]),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
    crop_mode=st.sampled_from([None, "center", "border", "squash"]),
    orientation=st.integers(1, 8),
)
def test_the_simd_resizer_agrees_with_pillow(
    source_size, mode, interpolation, crop_mode, orientation
):
    image = photo().resize(source_size).convert(mode).point(lambda level: 40 + level * 2 // 3)
    image.getexif()[0x0112] = orientation
    options = (96, 64), crop_mode and (110, 110), interpolation, crop_mode or "center", (9, 8, 7)
    actual = decode(image, [View(*options)])[0]
    expected = decode(ImageOps.exif_transpose(image), [PillowView(*options)])[0]
    assert actual.shape == (64, 96, 3)
    assert np.abs(actual.astype(int) - expected).max() <= 2


@settings(max_examples=120)
@given(
    size=st.tuples(st.integers(1, 700), st.integers(1, 700)),
    mode=st.sampled_from(["RGB", "L", "CMYK"]),
    subsampling=st.integers(0, 2),
    progressive=st.booleans(),
    view=st.sampled_from([THUMBNAIL, PILLOW_THUMBNAIL, View((96, 96))]),
    cut_bytes=st.sampled_from([0, 0, 0, 2, 40]),
)
def test_a_buffered_jpeg_decodes_as_its_file_does(
    tmp_path, size, mode, subsampling, progressive, view, cut_bytes
):
    options = {"subsampling": subsampling, "progressive": progressive}
    photo().resize(size).convert(mode).save(path := tmp_path / "photo.jpg", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size - cut_bytes])

    def try_decode(image):
        try:
            return decode(image, [view])[0].tobytes()
        except UnreadableImage:
            return None

    expected = try_decode(path)
    assert try_decode(read_file(path)[0]) == expected and (expected or cut_bytes)


@pytest.mark.parametrize("is_older_store", [False, True])
def test_labels_follow_new_metadata_among_look_alikes(tmp_path, extract, is_older_store):
    """Only equal thumbnails tell these frames apart, so a store must keep its resizer."""
    (source_directory := tmp_path / "photos").mkdir()
    drawing(0).save(source_directory / "first.png")
    store = extract(source_directory)
    if is_older_store:
        with closing(sqlite3.connect(store.path / "store.sqlite")) as connection, connection:
            assert connection.execute("DELETE FROM meta WHERE key = 'simd_thumbnails'").rowcount
    frames = [photo() for _ in range(6)]
    for index, frame in enumerate(frames):
        frame.paste("white", (60 * index + 20, 100, 60 * index + 23, 103))
        frame.save(source_directory / f"{index}.png")
    extract(source_directory, labels={f"{index}.png": f"frame {index}" for index in range(6)})
    if is_older_store:
        expected = frames[0].resize((32, 32), Image.Resampling.BILINEAR, reducing_gap=4)
        assert store.thumbnails([store.vector_id_of("0.png")])[:].tobytes() == expected.tobytes()
    (metadata := PngImagePlugin.PngInfo()).add_text("Rating", "5")
    for index, frame in enumerate(frames):
        (source_directory / f"{index}.png").unlink()
        frame.save(source_directory / f"rated-{5 - index}.png", pnginfo=metadata)
    expected = {f"rated-{5 - index}.png": f"frame {index}" for index in range(6)}
    assert given_labels(extract(source_directory)) == expected
