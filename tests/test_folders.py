"""Names, links and layouts."""

import os
import shutil

import pandas as pd
import pytest
from helpers import by_class, cli, cli_error, cli_json, contents, fill, labels_of

import featx


def test_system_files_are_neither_images_nor_classes(tmp_path, extract):
    junk = ["ring/._a.png", "__MACOSX/ring/a.png", "ring/.ipynb_checkpoints/a.png", "Thumbs.db"]
    kept = ["ring/1.jpg", "square/1.jpg", "square/1.png"]
    store = extract(fill(tmp_path / ".hidden", junk + kept))
    assert contents(store)[:2] == (kept, ["ring", "square", "square"])
    assert featx.info(store)["skipped"] == []


def test_any_name_is_stored_queried_exported_and_drawn(tmp_path, extract):
    names = ["é 猫/ü.png", 'a,b/"q".png', "new\nline/#1 100%.png", "=1+1/[x]?.png"]
    folder = fill(tmp_path / "f#%é", [*names, os.fsdecode(b"caf\xe9/\xff.png")])
    store = extract(folder, os.fsdecode(b"st?re #1%20\xe9.featx")).path
    paths = contents(store)[0]
    assert set(paths) == {*names, r"caf\xe9/\xff.png"}
    for path in paths:
        hits = cli_json("query", store, path, "-k", 1, "--sheet", tmp_path / "sheet.png")
        assert hits[0]["path"] == path
    cli("export", store, tmp_path / "all.parquet")
    assert pd.read_parquet(tmp_path / "all.parquet")["path"].tolist() == paths


def test_links_are_followed_once(tmp_path, extract):
    folder = fill(tmp_path / "photos", ["ring/1.png"])
    other = fill(tmp_path / "elsewhere", ["2.png"], 5)
    (folder / "square").symlink_to(other)
    (folder / "again").symlink_to(folder / "ring")
    (folder / "ring/loop").symlink_to(folder)
    (folder / "ring/3.png").symlink_to(other / "2.png")
    (folder / "ring/gone.png").symlink_to(tmp_path / "nothing.png")
    os.mkfifo(folder / "ring/pipe.png")
    store = extract(folder)
    assert contents(store)[0] == ["ring/1.png", "ring/3.png", "square/2.png"]
    assert [row["path"] for row in featx.info(store)["skipped"]] == ["ring/gone.png"]


def test_nothing_learns_from_a_test_folder(tmp_path, extract):
    folder = fill(tmp_path / "photos", by_class(5, "train/") + by_class(4, "test/"))
    (folder / "test/ring").rename(folder / "test/only-in-test")
    (folder / "test/square").rename(folder / "swap")
    (folder / "test/stripes").rename(folder / "test/square")
    (folder / "swap").rename(folder / "test/stripes")
    store = extract(folder)
    assert featx.fit(store, transductive=True).classes == ["ring", "square", "stripes"]
    table = featx.evaluate(store, shots=[3, "all"], method="svm")
    assert table.query("features == 'fc7'")["accuracy"].max() < 0.2  # the swapped test labels


def test_nested_folders_name_no_class_unless_asked(tmp_path, tiny):
    folder = fill(tmp_path / "traps", ["north/may/1.png", "south/june/1.png", "loose.png"])
    store = tmp_path / "store"
    assert "--label-depth" in cli("extract", folder, store, "--weights", tiny).stderr
    assert contents(store)[1] == ["", "", ""]
    cli("extract", folder, store, "--label-depth", 1)
    assert contents(store)[1] == ["", "north", "south"]
    cli("extract", folder, store, "--label-depth", -1)
    assert contents(store)[1] == ["", "may", "june"]


def test_output_inside_the_source_is_not_input(photos, tiny):
    for _ in range(2):
        cli("run", photos, "-o", photos / "out", "--weights", tiny)
        cli("cluster", photos / "out/store.featx", "--sheet", photos / "ring/sheet.jpg")
    facts = cli_json("info", photos / "out/store.featx")
    assert (facts["images"], facts["skipped"]) == (18, [])


@pytest.mark.parametrize("left", ["nothing", "an empty folder", "a broken file"])
def test_a_vanished_source_costs_no_vector(photos, store, left):
    before = labels_of(store)
    shutil.rmtree(photos)
    if left != "nothing":
        photos.mkdir()
    if left == "a broken file":
        (photos / "a.jpg").write_text("no")
    assert str(photos) in cli_error("extract", photos, store)
    assert labels_of(store) == before


def test_another_folder_by_mistake_costs_no_vector(tmp_path, store):
    other = fill(tmp_path / "other", ["a.png"], 99)
    assert "--replace" in cli_error("extract", other, store)
    assert featx.info(store)["images"] == 18
    cli("extract", other, store, "--replace")
    assert contents(store)[0] == ["a.png"]
