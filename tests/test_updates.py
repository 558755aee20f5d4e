"""Extracting again."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_store, cli, cli_error, cli_json, cosines, drawing, fill
from hypothesis import given, settings
from hypothesis import strategies as st

import featx

names = st.sampled_from(["a.png", "b.png", "x/a.png", "x/c.png", "y/d.png"])
steps = st.one_of(
    st.tuples(st.just("write"), names, st.integers(0, 6)),
    st.tuples(st.sampled_from(["rename", "copy"]), names, names),
    st.tuples(st.just("delete"), names, st.none()),
    st.tuples(st.sampled_from(["extract", "index"]), st.none(), st.none()),
)


@settings(max_examples=40)
@given(steps=st.lists(steps, min_size=4, max_size=14))
def test_any_history_leaves_query_equal_to_brute_force(tiny, tmp_path, steps):
    work = Path(tempfile.mkdtemp(dir=tmp_path))
    folder = fill(work / "photos", ["kept.png", "a.png", "x/c.png", "y/d.png"])
    store = featx.extract(folder, work / "store", weights=tiny)
    for step, name, other in steps:
        if step == "write":
            drawing(other).save(folder / name)
        elif step == "extract":
            featx.extract(folder, store)
        elif step == "index":
            featx.index(store)
        elif (folder / name).exists() and name != other:
            if step != "delete":
                shutil.copy(folder / name, folder / other)
            if step != "copy":
                (folder / name).unlink()
    featx.extract(folder, store)

    files = sorted(folder.rglob("*.png"))
    asked, *vectors = featx.Extractor(weights=tiny).transform([drawing(77), *files])
    paths = [file.relative_to(folder).as_posix() for file in files]
    expected = dict(zip(paths, cosines(np.stack(vectors), asked).tolist(), strict=True))
    hits = featx.query(store, drawing(77), k=10)
    assert dict(zip(hits["path"], hits["similarity"], strict=True)) == pytest.approx(
        expected, abs=1e-4
    )
    assert hits["similarity"].is_monotonic_decreasing
    assert len(hits) == len(paths)


def test_only_new_pictures_are_extracted(photos, store, extract):
    (photos / "ring/0.png").rename(photos / "ring/renamed.png")
    shutil.copy(photos / "ring/1.png", photos / "square/copy.png")
    (photos / "ring/2.png").unlink()
    fill(photos, ["ring/3.png", "ring/new.png"], 500)
    summary = cli("extract", photos, store).stderr
    assert all(part in summary for part in ("2 extracted", "2 reused", "2 removed"))
    assert_same_store(store, extract(photos, "fresh"))


def test_a_run_without_changes_loads_no_model(photos, store):
    featx.index(store)
    script = (
        "import sys, featx; featx.extract(*sys.argv[1:]); "
        "print({'torch', 'onnxruntime', 'faiss', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, photos, store]) == b"set()\n"


def test_a_store_finds_photos_that_moved_with_it(tmp_path, photos, store):
    (tmp_path / "new").mkdir()
    for item in (photos, store):
        item.rename(tmp_path / "new" / item.name)
    assert cli_json("info", tmp_path / "new" / store.name)["source"] == str(tmp_path / "new/photos")


def test_a_store_says_how_to_point_it_at_moved_photos(tmp_path, photos, store):
    moved = photos.rename(tmp_path / "moved")
    assert "featx extract NEW_FOLDER" in cli("info", store).stderr
    assert cli_json("query", store, "ring/0.png", "--sheet", tmp_path / "s.png")[0]["rank"] == 1
    assert "extracted" not in cli("extract", moved, store).stderr
    assert cli("info", store).stderr == ""


def test_other_settings_are_refused_naming_both(tmp_path, photos, store, extract):
    message = cli_error("extract", photos, store, "--layer", "fc6")
    assert "fc6" in message and "fc7" in message
    assert "crop" in cli_error("extract", photos, store, "--view", "crop")
    cli("fit", store, tmp_path / "model")
    message = cli_error("predict", tmp_path / "model", extract(photos, "six", layer="fc6").path)
    assert "fc6" in message and "fc7" in message
