"""Adding, listing, editing and undoing labels."""

import itertools
import os
import shutil
import time

import pytest
from helpers import (
    blobs,
    by_class,
    cli,
    cli_error,
    cli_json,
    fill,
    given_labels,
    imported,
    labels_of,
    write_labels,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import featx


def test_the_tutorials_loop_keeps_every_round(tmp_path, photos, extract):
    store = extract(fill(photos, [f"new{number}.png" for number in range(8)], 200)).path
    expected = labels_of(store)
    for names, counts in (
        (["cat", "dog", ""], "2 added, 0 changed, 18"),
        ("abc", "3 added, 0 changed, 20"),
    ):
        paths = [row["path"] for row in cli_json("suggest", store, "-n", 3)]
        file = write_labels(tmp_path / "labels.csv", labels := dict(zip(paths, names, strict=True)))
        assert f"{counts} kept" in cli("extract", photos, store, "--labels", file).stderr
        assert labels_of(store) == (expected := expected | labels)


def test_a_blank_changes_nothing_unless_the_file_replaces(tmp_path, photos, store):
    featx.labels(store, add={"square/0.png": "box"})
    before = labels_of(store)
    file = write_labels(
        tmp_path / "l.csv", {"ring/0.png": "hoop", "ring/1.png": "", "square/0.png": ""}
    )
    assert "0 added, 1 changed, 17 kept" in cli("extract", photos, store, "--labels", file).stderr
    assert labels_of(store) == before | {"ring/0.png": "hoop"}
    cli("extract", photos, store, "--labels", file, "--replace-labels")
    assert cli_json("labels", store) == [
        {"path": "ring/0.png", "label": "hoop", "origin": "file", "missing": False}
    ]
    cli("labels", store, "--undo")
    assert labels_of(store) == before | {"ring/0.png": "hoop"}
    assert "--labels" in cli_error("extract", photos, store, "--replace-labels")


@pytest.mark.parametrize(
    ("rows", "are_classes"),
    [
        ("ring/0=square square/0=ring", True),
        ("ring/0=Ring ring/1=hoop square/0=box", True),
        ("ring/0=blurred ring/1=blurred square/0=blurred stripes/0=blurred", True),
        ("ring/0=hoop square/0=box", True),
        ("ring/0=thin ring/1=thin ring/2=thick ring/3=thick", True),
        ("ring/0=deer ring/1=fox square/0=deer", False),
        ("ring/0=deer ring/1=deer square/0=fox square/1=fox", False),
    ],
)
def test_folder_names_stay_unless_the_file_shows_that_they_are_not_classes(
    photos, store, rows, are_classes
):
    before, labels = (
        labels_of(store),
        dict(row.replace("=", ".png=").split("=") for row in rows.split()),
    )
    featx.extract(photos, store, labels=labels)
    assert labels_of(store) == (before if are_classes else dict.fromkeys(before, "")) | labels
    for options in ({}, {"labels": labels}):
        featx.extract(photos, store, **options, **({} if options else {"label_depth": 1}))
        assert labels_of(store) == before | labels
    featx.extract(photos, store, label_depth=1, replace_labels=True)
    assert labels_of(store) == before


def test_small_files_add_up_against_the_folders(tmp_path, photos, store):
    for labels in ({"ring/0.png": "deer", "square/0.png": "deer"}, {"ring/1.png": "fox"}):
        assert "ring" in labels_of(store).values()
        notes = cli("labels", store, "--add", write_labels(tmp_path / "l.csv", labels)).stderr
    assert "leaves 15 images" in notes and set(labels_of(store).values()) == {"deer", "fox", ""}


def test_a_new_file_gives_back_a_label_that_was_removed(tmp_path, photos, store):
    for name in ("first.csv", "second.csv"):
        file = write_labels(tmp_path / name, {"ring/0.png": "hoop"})
        os.utime(file, (time.time() + 1,) * 2)  # the disk's clock is coarser than a test is quick
        assert labels_of(featx.extract(photos, store, labels=file))["ring/0.png"] == "hoop"
        featx.labels(store, remove="ring/0.png")


def test_the_same_file_again_spares_later_corrections(tmp_path, photos, store):
    file = write_labels(tmp_path / "l.csv", {"ring/0.png": "hop", "ring/1.png": "ring"})
    cli("extract", photos, store, "--labels", file)
    cli("labels", store, "--rename", "hop", "hoop")
    changes = cli_json("labels", store, "--history")
    assert "were kept: ring/0.png" in cli("extract", photos, store, "--labels", file).stderr
    assert cli_json("labels", store, "--history") == changes
    cli("extract", photos, store, "--labels", write_labels(file, {"ring/0.png": "loop"}))
    assert labels_of(store)["ring/0.png"] == "loop"


def test_a_renamed_class_takes_its_folders_later_images(photos, store):
    featx.labels(store, add={"square/0.png": "ring"})
    cli("labels", store, "--rename", "ring", "hoop")
    cli("labels", store, "--rename", "stripes", "hoop")
    featx.extract(fill(photos, ["ring/new.png"], 70), store)
    assert featx.labels(store)["label"].value_counts().to_dict() == {"hoop": 14, "square": 5}
    assert "Did you mean 'hoop'" in cli_error("labels", store, "--rename", "hop", "x")
    for _ in range(2):
        cli("labels", store, "--undo")
    assert featx.labels(store)["label"].value_counts()["ring"] == 8


def test_an_imported_store_is_labelled_without_extracting(tmp_path):
    store = imported(tmp_path, blobs(2, 2)[0], ["a", "", "", "b"]).path
    cli("labels", store, "--add", write_labels(tmp_path / "l.csv", {"000001": "=a", "000003": "c"}))
    cli("labels", store, "--remove", "000000")
    assert given_labels(store) == {"000001": "=a", "000003": "c"}
    assert "'=a" in cli("labels", store, "--format", "csv").stdout
    columns = ("change", "origin", "action", "path", "before", "after")
    assert [
        [row[key] for key in columns] for row in cli_json("labels", store, "--history")[2:]
    ] == [
        [2, "file", "add l.csv", "000001", "", "=a"],
        [2, "file", "add l.csv", "000003", "b", "c"],
        [3, "command", "remove", "000000", "a", ""],
    ]


def test_an_imported_stores_labels_pass_to_its_extracted_images(tmp_path, photos, store, tiny):
    featx.labels(store, add={"ring/0.png": "hoop"})
    copy = featx.import_(featx.export(store, tmp_path / "a.npz"), tmp_path / "copy")
    assert labels_of(featx.extract(photos, copy, weights=tiny, replace=True)) == labels_of(store)


def test_a_write_that_expects_another_label_changes_nothing(tmp_path, store):
    file = write_labels(tmp_path / "new.csv", {"ring/0.png": "hoop", "ring/1.png": "hoop"})
    command = "labels", store, "--add", file, "--expect"
    for path, message in (("ring/0.png", "ring/0.png is 'ring'"), ("none.png", "none.png")):
        expected = write_labels(tmp_path / "e.csv", {"ring/1.png": "ring", path: ""})
        assert message in cli_error(*command, expected)
    assert given_labels(store) == {}
    cli(*command, write_labels(expected, {"ring/0.png": "ring"}))
    assert len(given_labels(store)) == 2


def test_an_earlier_change_is_undone_unless_a_later_one_builds_on_it(photos, store):
    for labels in ({"ring/0.png": "a"}, {"ring/1.png": "b"}, {"ring/1.png": "c"}):
        featx.labels(store, add=labels)
    (photos / "ring/0.png").rename(photos / "moved.png")
    featx.extract(photos, store)
    assert "ring/1.png" in cli_error("labels", store, "--undo", "--change", 2)
    cli("labels", store, "--undo", "--change", 1)
    assert given_labels(store) == {"ring/1.png": "c"}
    assert "already" in cli_error("labels", store, "--undo", "--change", 1)
    cli("labels", store, "--undo", "--change", 4)
    assert given_labels(store) == {"moved.png": "a", "ring/1.png": "c"}
    assert featx.labels(store, history=True)["undone"].tolist() == [
        False,
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--undo"], "no change"),
        (["--undo", "--change", 10**30], "not in the history"),
        (["--change", 1], "goes with"),
        (["--remove", "none.png"], "none.png"),
        (["--rename", "ring", " "], "empty"),
        (["--rename", "ring", "x" * 1001], "limit"),
        (["--undo", "--remove", "ring/0.png"], "one change at a time"),
    ],
)
def test_a_mistaken_edit_changes_nothing(store, options, cause):
    before = labels_of(store)
    assert cause in cli_error("labels", store, *options)
    assert labels_of(store) == before and cli_json("labels", store, "--history") == []


paths, names = st.sampled_from(by_class(2)), st.sampled_from(["ring", "square", "a", "b"])
tables = st.dictionaries(paths, names, min_size=1)
edits = st.one_of(
    st.fixed_dictionaries({"add": tables}),
    st.fixed_dictionaries({"remove": paths}),
    st.fixed_dictionaries({"rename": st.tuples(names, names)}),
    st.fixed_dictionaries({"labels": tables, "replace_labels": st.booleans()}),
)
copies = itertools.count()


@settings(max_examples=40)
@given(edits=st.lists(edits, min_size=2, max_size=7))
def test_undoing_retraces_any_series_of_edits(tmp_path, photos, store, edits):
    store = shutil.copytree(store, tmp_path / f"copy{next(copies)}")
    states = {0: featx.labels(store)}
    for edit in edits:
        if "labels" in edit:
            featx.extract(photos, store, **edit)
        elif "rename" not in edit or edit["rename"][0] in set(featx.labels(store)["label"]):
            featx.labels(store, **edit)
        states[featx.labels(store, history=True)["change"].nunique()] = featx.labels(store)
    for number in reversed(range(max(states))):
        assert featx.labels(store, undo=True).equals(states[number])
