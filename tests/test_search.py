"""The index, and queries against brute force."""

import shutil

import numpy as np
import pytest
from helpers import KINDS, blobs, cli_error, cli_json, contents, drawing, imported, unit
from PIL import Image

import featx
from featx.images.find import Found
from featx.store import writing


def test_query_on_real_photos_is_brute_force(caltech):
    paths, labels, features = contents(caltech)
    for row in range(0, 800, 97):
        hits = featx.query(caltech, paths[row])
        similarities = unit(features) @ unit(features[row])
        best = np.argsort(-similarities)[:10]
        assert hits["path"].tolist() == [paths[at] for at in best]
        assert hits["label"].tolist() == [labels[at] for at in best]
        np.testing.assert_allclose(hits["similarity"], similarities[best], atol=1e-5)
        nearest = np.argsort(np.linalg.norm(features - features[row], axis=1))[:10]
        hits = featx.query(caltech, paths[row], metric="euclidean")
        assert hits["path"].tolist() == [paths[at] for at in nearest]


@pytest.mark.parametrize("count", [1, 3, 111, 255])
def test_small_indexes_give_only_real_rows(tmp_path, count):
    features = blobs(1, count)[0]
    features[-1] *= count == 1
    store = imported(tmp_path, features)
    featx.index(store)
    for path in ("000000", f"{count - 1:06}") * 2:
        hits = featx.query(store, path, k=300)
        assert sorted(hits["path"]) == contents(store)[0]
        assert np.isfinite(hits["similarity"]).all()


def test_an_outside_image_finds_its_kind_and_is_drawn(tmp_path, store):
    drawing(900, "ring").save(tmp_path / "new.jpg")
    sheet = tmp_path / "sheet.png"
    hits = cli_json("query", store, tmp_path / "new.jpg", "square/1.png", "-k", 3, "--sheet", sheet)
    assert [hit["label"] for hit in hits] == ["ring"] * 3 + ["square"] * 3
    assert [hit["rank"] for hit in hits] == [1, 2, 3] * 2
    with Image.open(sheet) as sheet_image:
        assert sheet_image.size == (626, 390)
    assert "neither" in cli_error("query", store, "nothing.png")


def test_examples_combine_into_one_query_that_leaves_them_out(tmp_path, photos, store):
    paths, _, features = contents(store)
    shutil.copy(photos / "ring/1.png", tmp_path / "copy.png")
    hits = cli_json("query", store, "ring/0.png", tmp_path / "copy.png", "--combine", "-k", 50)
    examples = [paths.index("ring/0.png"), paths.index("ring/1.png")]
    similarities = unit(features) @ unit(unit(features[examples]).mean(0))
    expected = [paths[at] for at in np.argsort(-similarities) if at not in examples]
    assert [hit["path"] for hit in hits] == expected and len({hit["query"] for hit in hits}) == 1
    in_memory = [Image.open(photos / "ring/0.png"), features[examples[1]]]
    assert featx.query(store, in_memory, 50, combine=True)["path"].tolist() == expected
    (photos / "ring/broken.jpg").touch()
    assert set(featx.query(store, photos / "ring", 50, combine=True)["label"]) == set(KINDS[1:])
    assert "cosine" in cli_error("query", store, "ring/0.png", "--combine", "--metric", "euclidean")


def test_a_negative_example_pushes_its_kind_down(tmp_path):
    store = imported(tmp_path, np.float32([[1, 1, 1], [1, 1, 0], [1, 0, 0.9], [0, 1, 0]])).path
    assert featx.query(store, "000000")["path"].tolist()[1:3] == ["000001", "000002"]
    hits = cli_json("query", store, "000000", "--not", "000003", "--sheet", tmp_path / "a.png")
    assert [hit["path"] for hit in hits] == ["000002", "000001"]
    assert "Give an image" in cli_error("query", store, "--not", "000003")
    assert "image files" in cli_error("query", store, "000000", "--copy-to", tmp_path / "out")


def test_hits_are_saved_without_touching_the_originals(tmp_path, photos, store):
    hits = cli_json("query", store, "ring/0.png", "-k", 9, "--copy-to", tmp_path / "copies")
    saved = sorted(file.read_bytes() for file in (tmp_path / "copies").iterdir())
    assert saved == sorted((photos / hit["path"]).read_bytes() for hit in hits)
    featx.query(store, ["ring/0.png", "square/0.png"], 1, link_to=tmp_path / "links")
    linked = {link.resolve() for link in tmp_path.glob("links/*/*")}
    assert linked == {photos / "ring/0.png", photos / "square/0.png"}
    for folder, cause in ((tmp_path / "copies", "exists"), (photos / "more", "within")):
        assert cause in cli_error("query", store, "ring/0.png", "--copy-to", folder)


def test_a_large_index_is_compressed_reaches_its_recall_and_follows_changes(tmp_path):
    mixing = np.random.default_rng(1).normal(size=(40, 1024)).astype(np.float32)
    features = np.maximum(blobs(200, 61, dimensions=40)[0] @ mixing, 0)
    np.random.default_rng(2).shuffle(features)
    stored, asked, added = features[:12_000], features[12_000:12_100], features[12_100:]
    store = imported(tmp_path, stored)
    facts = featx.index(store)
    assert facts["kind"] == "compressed" and facts["recall"] >= 0.99
    assert facts["bytes"] < stored.nbytes / 4

    similarities = unit(asked) @ unit(stored).T
    truth = np.argsort(-similarities)[:, :10]
    hits = featx.query(store, asked)
    found = hits["path"].astype(int).to_numpy().reshape(-1, 10)
    assert (found[:, :, None] == truth[:, None, :]).any(1).mean() >= 0.99
    exact = np.take_along_axis(similarities, found, 1).ravel()
    np.testing.assert_allclose(hits["similarity"], exact, atol=1e-5)

    replaced = f"{truth[0, 0]:06}"
    entries = [
        writing.Entry(Found(path, None, 0), path.encode(), vector)
        for path, vector in zip([replaced, "new"], added, strict=False)
    ]
    writing.add(store, entries)
    for _ in ("before indexing again", "after"):
        assert featx.query(store, added[:2], k=1)["path"].tolist() == [replaced, "new"]
        assert replaced not in featx.query(store, asked[0])["path"].tolist()
        assert featx.index(store)["kind"] == "compressed"
    assert featx.index(store, exact=True)["kind"] == "exact"
