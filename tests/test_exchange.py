"""Export and import."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_error, cli_json, contents, imported

import featx


def test_every_format_holds_the_same_values(tmp_path, store):
    paths, labels, features = contents(store)
    assert features.dtype == np.float32 and features.shape == (18, 4096)
    table = pd.read_csv(featx.export(store, tmp_path / "a.csv"))
    assert (table["path"].tolist(), table["label"].tolist()) == (paths, labels)
    np.testing.assert_array_equal(table.iloc[:, 2:].to_numpy(np.float32), features)
    file = featx.export(store, tmp_path / "a.parquet")
    np.testing.assert_array_equal(np.stack(pd.read_parquet(file)["features"]), features)
    rows = duckdb.read_parquet(str(file)).project("path, len(features)").fetchall()
    assert rows == [(path, 4096) for path in paths]


def test_an_export_imports_to_a_store_that_works(tmp_path, photos, store):
    cli("export", store, tmp_path / "a.npz")
    cli("import", tmp_path / "a.npz", copy := tmp_path / "copy")
    for image in ("ring/1.png", photos / "ring/1.png"):
        assert cli_json("query", copy, image) == cli_json("query", store, image)
    cli("evaluate", copy, "--shots", 2, "-o", tmp_path / "report")
    assert (tmp_path / "report/report.html").exists()
    assert "--overwrite" in cli_error("import", tmp_path / "a.npz", store)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"vectors": np.ones((2, 3))}, "'features'"),
        ({"features": np.ones(3)}, "shaped"),
        ({"features": [[1, 2], [np.nan, 3]]}, "Row 1"),
        ({"features": np.ones((2, 3)), "paths": ["a"]}, "'paths'"),
        ({"features": np.ones((2, 3)), "paths": ["a", "a"]}, "repeat"),
        ({"features": np.ones((2, 3)), "labels": np.array(["a", 1], object)}, "pickles"),
    ],
)
def test_a_wrong_file_makes_no_store(tmp_path, arrays, cause):
    np.savez(tmp_path / "in.npz", **arrays)
    assert cause in cli_error("import", tmp_path / "in.npz", tmp_path / "store")
    assert [file.name for file in tmp_path.iterdir()] == ["in.npz"]


@pytest.mark.parametrize("dtype", ["float16", ">f8", "int8"])
@pytest.mark.parametrize("order", "CF")
def test_any_numeric_layout_imports(tmp_path, dtype, order):
    features = np.arange(12).reshape(3, 4).astype(dtype, order=order)
    _, labels, found = contents(imported(tmp_path, features, [1, 2, 10]))
    assert labels == ["1", "2", "10"]
    np.testing.assert_array_equal(found, features)


def test_import_replaces_an_empty_store(tmp_path, tiny):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/a.jpg").write_text("no")
    cli_error("extract", tmp_path / "broken", tmp_path / "made.featx", "--weights", tiny)
    assert len(featx.Store(tmp_path / "made.featx")) == 0
    assert len(imported(tmp_path, np.eye(3))) == 3


def test_an_import_that_fails_leaves_the_old_store_whole(tmp_path):
    store = imported(tmp_path, np.eye(3), list("abc"))
    with pytest.raises(featx.FeatxError):
        imported(tmp_path, np.vstack([np.ones((9000, 512)), np.full((1, 512), np.nan)]))
    assert contents(store)[1] == list("abc")
    imported(tmp_path, np.eye(2), list("xy"))
    assert featx.labels(store)["label"].tolist() == list("xy")
