"""Files in each released format keep opening. Never write those under released/ again."""

import itertools
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    assert_same_store,
    by_class,
    cli,
    cli_json,
    contents,
    cosines,
    fill,
    labels_of,
    process,
    without_root,
)

import featx


@pytest.mark.parametrize("version", ["1"])
def test_a_store_its_classifier_and_its_weights_open_whole(tmp_path, version):
    old = shutil.copytree(ROOT / "tests/released" / version, tmp_path / "old")
    store, expected = old / "store.featx", pd.read_csv(old / "predictions.csv")
    assert contents(store)[1] == ["ring", "hoop", "square", "square", "stripes", "stripes"]
    assert featx.info(store)["index"]["up_to_date"]
    photos = fill(tmp_path / "photos", by_class(2))
    for source in (store, photos):
        found = featx.predict(
            old / "classifier.safetensors", source, weights=old / "weights.safetensors"
        )
        pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-3)


def test_taught_weights_open_whole(tmp_path):
    """A real record on LeNet's tensors, as the smallest taught network takes 19 MB."""
    old, photos = ROOT / "tests/released/2-taught", fill(tmp_path / "photos", by_class(16))
    store = featx.extract(photos, tmp_path / "store", weights=old / "weights.safetensors")
    assert cosines(store.features()[:2], np.load(old / "features.npy")).min() > 0.999
    assert "No test uses the 18 images" in cli("evaluate", store.path, "--shots", 1).stderr


def test_a_classifier_with_names_and_an_index_for_words_open_whole(tmp_path):
    old = shutil.copytree(ROOT / "tests/released/3-names", tmp_path / "old")
    found = featx.predict(old / "classifier.safetensors", old / "store.featx")
    pd.testing.assert_frame_equal(found, pd.read_csv(old / "predictions.csv"), atol=1e-3)
    assert min(featx.info(old / "classifier.safetensors")["name_shares"].values()) > 0.5
    assert featx.info(old / "store.featx")["index"]["text_recall"] == 1


@pytest.fixture
def old(tmp_path):
    """46 images with labels from a file and the page, two more that are away, and an index."""
    return shutil.copytree(ROOT / "tests/released/1-labelled", tmp_path / "old")


def assert_whole(old, ask=cli_json):
    store = old / "store.featx"
    saved = pd.read_csv(old / "labels.csv").dropna().replace("red\xa0rose", "red rose")
    labels = pd.DataFrame(ask("labels", store))
    assert labels.query("not missing")[["path", "label"]].values.tolist() == saved.values.tolist()
    assert labels.query("missing")["label"].tolist() == ["SQUARE", "box"]
    assert labels["origin"].value_counts().to_dict() == {"file": 22, "page": 3}
    index = ask("info", store)["index"]
    assert (index["kind"], index["up_to_date"]) == ("compressed", True)
    assert ask("query", store, "ring/3.png")[0]["path"] == "ring/3.png"
    found = pd.DataFrame(ask("predict", old / "classifier.safetensors", store))
    expected = pd.read_csv(old / "predictions.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-3)


@pytest.mark.parametrize("version", ["1-labelled", "2", "3"])
def test_labels_and_a_compressed_index_open_whole_and_go_on_working(tmp_path, version):
    old = shutil.copytree(ROOT / "tests/released" / version, tmp_path / "old")
    assert_whole(old)
    store = old / "store.featx"
    assert featx.info(store)["format_version"] == 3
    assert len(featx.evaluate(store, shots=1, group_by="site", method="svm")) == 3

    photos = fill(tmp_path / "photos", by_class(16))
    (photos / "ring/0.png").rename(photos / "moved.png")
    featx.extract(photos, store, weights=ROOT / "tests/released/1/weights.safetensors")
    labels = labels_of(store)
    assert (labels["moved.png"], labels["square/1.png"]) == ("hoop", "box")
    assert featx.info(store)["missing_labels"] == 0


def test_folder_names_in_format_1_stay_labels(old):
    with closing(sqlite3.connect(old / "store.featx/store.sqlite")) as connection, connection:
        connection.execute("""UPDATE meta SET value = '"folders"' WHERE key = 'labels_from'""")
    labels = labels_of(old / "store.featx")
    assert [labels[f"ring/{n}.png"] for n in range(5)] == ["hoop", "red rose", "", "ring", "ring"]


KILLED_AT_A_STATEMENT = """
import itertools, os, sqlite3, sys
import featx
connect, count = sqlite3.connect, itertools.count()
def traced(*given, **named):
    connection = connect(*given, **named)
    connection.execute("PRAGMA cache_size = 1")  # so that unfinished work reaches the disk
    connection.set_trace_callback(lambda _: next(count) == int(sys.argv[2]) and os._exit(9))
    return connection
sqlite3.connect = traced
featx.Store(sys.argv[1])
"""


def test_a_migration_that_is_killed_loses_nothing(tmp_path, old):
    versions = []
    for statement in itertools.count(4, 3):
        copy = shutil.copytree(old, tmp_path / str(statement))
        script = [sys.executable, "-c", KILLED_AT_A_STATEMENT, copy / "store.featx", str(statement)]
        status = subprocess.run(script).returncode
        with closing(sqlite3.connect(copy / "store.featx/store.sqlite")) as connection:
            versions += connection.execute("PRAGMA user_version").fetchone()
        assert_whole(copy)
        if status != 9:
            break
    assert status == 0 and versions.count(1) > 5 and versions[-1] == 3


@pytest.mark.parametrize("version", ["1-labelled", "2"])
@pytest.mark.parametrize("locked", [["", "store.sqlite"], ["store.sqlite"]])
def test_an_older_format_opens_on_a_read_only_disk(tmp_path, version, locked):
    old = shutil.copytree(ROOT / "tests/released" / version, tmp_path / "old")
    store = old / "store.featx"
    before = (store / "store.sqlite").read_bytes()
    for name in locked:
        (store / name).chmod(0o555)

    def ask(*arguments):
        return json.loads(
            process(*arguments, "--format", "json", check=True, **without_root()).stdout
        )

    assert_whole(old, ask)
    refused = process("labels", store, "--remove", "ring/0.png", **without_root())
    assert refused.returncode == 1 and "may write there" in refused.stderr
    assert (store / "store.sqlite").read_bytes() == before
    store.chmod(0o755)


def test_the_history_of_format_2_can_be_undone(tmp_path):
    store = shutil.copytree(ROOT / "tests/released/2", tmp_path / "old") / "store.featx"
    for _ in range(2):
        featx.labels(store, undo=True)
    assert all(path.startswith(f"{label}/") for path, label in labels_of(store).items())


def test_files_that_now_decode_differently_are_renewed_and_keep_their_labels(tmp_path):
    old = shutil.copytree(ROOT / "tests/released/1-decoded", tmp_path / "old")
    photos, store = old / "photos", old / "store.featx"
    weights = ROOT / "tests/released/1/weights.safetensors"
    before = dict(zip(*contents(store)[::2], strict=True))
    (photos / "zip/train/ring/10-bit.tif").rename(photos / "zip/train/ring/moved.tif")

    assert "Renewed 3 vectors" in cli("extract", photos, store, "--weights", weights).stderr
    fresh = featx.extract(photos, tmp_path / "fresh", weights=weights)
    featx.labels(fresh, add={"thermal.png": "warm", "moved.tif": "deep"})
    assert_same_store(store, fresh)
    assert featx.Store(store).to_frame().equals(fresh.to_frame())
    after = dict(zip(*contents(store)[::2], strict=True))
    same = {path.split("/")[-1] for path in after if (after[path] == before.get(path)).all()}
    assert same == {"plain.png", "plain.jpg", "16-bit.png", "red-logo.png"}
    assert featx.info(store)["index"]["up_to_date"]
    assert cli("extract", photos, store).stderr == "store.featx has 10 images: up to date.\n"


def test_a_secret_in_an_older_stores_source_is_removed(old):
    file = old / "store.featx/store.sqlite"
    with closing(sqlite3.connect(file)) as connection, connection:
        source = json.dumps(["s3://hunter2@bucket/photos?sig=hunter2"])
        connection.execute("UPDATE meta SET value = ? WHERE key = 'source'", [source])
    assert featx.info(old / "store.featx")["source"] == "s3://bucket/photos"
    assert b"hunter2" not in file.read_bytes()


READS_ON_REQUEST = """
import sys, featx
store = featx.Store(sys.argv[1])
for _ in sys.stdin:
    print(featx.labels(store).set_index("path")["label"]["ring/0.png"], flush=True)
"""


@pytest.mark.parametrize("version", ["1-labelled", "3"])
def test_a_reader_without_write_access_sees_the_owners_updates(tmp_path, version):
    store = shutil.copytree(ROOT / "tests/released" / version, tmp_path / "old") / "store.featx"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", READS_ON_REQUEST, store]
    store.chmod(0o555)
    with subprocess.Popen(command, **pipes, **without_root()) as reader:
        for label, new in itertools.pairwise(["hoop", "first", "second", "third"]):
            print(file=reader.stdin, flush=True)
            assert reader.stdout.readline().strip() == label
            store.chmod(0o755)
            featx.labels(store, add={"ring/0.png": new})
            store.chmod(0o555)
    store.chmod(0o755)
