"""featx among other Python code."""

import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import drawing, fill, given_labels, labels_of
from PIL import Image
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from torchvision.transforms.functional import pil_to_tensor

import featx


def test_the_extractor_works_in_a_grid_search(tmp_path, photos, tiny):
    files = sorted(photos.glob("*/*"))
    labels = [file.parent.name for file in files]
    pipeline = clone(make_pipeline(featx.Extractor(weights=tiny), LinearSVC()))
    search = GridSearchCV(pipeline, {"extractor__layer": ["fc6", "fc7"]}, cv=2, n_jobs=2)
    assert search.fit(files, labels).best_score_ > 0.8
    joblib.dump(search.best_estimator_, tmp_path / "model")
    assert joblib.load(tmp_path / "model").predict([drawing(99, "ring")]) == ["ring"]


def test_paths_images_and_arrays_give_one_vector(tmp_path, tiny):
    drawing(1).save(file := tmp_path / "a.png")
    extractor = featx.Extractor(weights=tiny)
    vectors = extractor.transform([file, str(file), drawing(1), np.asarray(drawing(1))])
    np.testing.assert_allclose(vectors, vectors[[0] * 4], atol=1e-5)
    with pytest.raises(featx.FeatxError, match="uint8"):
        extractor.transform([np.ones((9, 9, 3))])


def test_tensors_and_columns_give_the_same_vectors(photos, tiny):
    files = sorted(photos.glob("ring/*"))
    extractor = featx.Extractor(weights=tiny)
    expected = extractor.transform(files)
    pixels = torch.stack([pil_to_tensor(Image.open(file)) for file in files])
    frame = pd.DataFrame({"photo": files})
    for images in (pixels, pixels / 255, list(pixels), frame, frame["photo"], frame.to_numpy()):
        np.testing.assert_allclose(extractor.transform(images), expected, atol=1e-5)
    with pytest.raises(featx.FeatxError, match="Normalize"):
        extractor.transform(pixels / 100 - 1)


@pytest.mark.parametrize("shape", [(224, 224), (224, 224, 3), (224, 224, 1), "tensor"])
def test_one_array_is_not_taken_for_many_images(tiny, shape):
    image = torch.zeros(3, 224, 224) if shape == "tensor" else np.zeros(shape, np.uint8)
    with pytest.raises(featx.FeatxError, match="brackets"):
        featx.Extractor(weights=tiny).transform(image)
    assert len(featx.Extractor(weights=tiny).transform([image])) == 1


@pytest.mark.parametrize("column", ["photo", ["photo"]])
def test_the_extractor_works_in_a_column_transformer(photos, tiny, column):
    if column == "photo":
        pytest.importorskip("sklearn", "1.7.1")  # before it, set_output drops a Series' index
    files = list(map(str, sorted(photos.glob("*/*"))))
    frame = pd.DataFrame({"photo": files, "size": 1.0}, index=range(100, 118))
    steps = [("image", featx.Extractor(weights=tiny), column)]
    columns = ColumnTransformer(steps, remainder="passthrough").set_output(transform="pandas")
    table = columns.fit_transform(frame)
    assert table.index.equals(frame.index) and table.shape == (18, 4097)
    assert list(table.columns[[0, -1]]) == ["image__fc7_0", "remainder__size"]


def test_a_store_gives_its_features_and_its_table(tmp_path, tiny, extract):
    folder = fill(tmp_path / "photos", ["train/ring/1.png", "test/square/2.png", "3.png"])
    store = extract(folder)
    table = store.to_frame()
    assert table.to_dict("list") == {
        "path": ["3.png", "test/square/2.png", "train/ring/1.png"],
        "label": ["", "square", "ring"],
        "split": ["", "test", "train"],
    }
    expected = featx.Extractor(weights=tiny).transform([folder / path for path in table["path"]])
    assert store.features().dtype == np.float32
    np.testing.assert_allclose(store.features(), expected, atol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        {"ring/0.png": 1, Path("square/0.png"): np.int64(2), "ring/1.png": None},
        pd.Series({"ring/0.png": 1, "square/0.png": 2, "ring/1.png": np.nan}),
        pd.Series({"ring/0.png": "1", "square/0.png": "2", "ring/1.png": pd.NA}, dtype="category"),
        pd.DataFrame({"Path": ["ring/0.png", "square/0.png"], "label": [1.0, 2.0], "x": [[], []]}),
        pd.DataFrame({"path": ["ring/0.png", "square/0.png"], "label": [1, 2]}).set_index("path"),
    ],
)
def test_labels_come_from_a_dict_a_series_or_a_frame(store, labels):
    assert featx.fit(store, labels=labels).classes == ["1", "2"]
    assert given_labels(store) == {}
    featx.labels(store, add=labels)
    assert given_labels(store) == {"ring/0.png": "1", "square/0.png": "2"}


def test_a_list_of_paths_is_a_source(tmp_path, monkeypatch, photos, store, extract):
    monkeypatch.chdir(tmp_path)
    files = ["photos/square/1.png", photos / "ring/2.png", "photos/ring/2.png"]
    listed = extract(files, "listed", labels={files[0]: "box"})
    assert labels_of(listed) == {"ring/2.png": "ring", "square/1.png": "box"}
    assert len(extract(photos.glob("ring/*"), "listed")) == 6
    assert given_labels(listed) == {"square/1.png?": "box"}
    assert labels_of(extract(pd.Series(files[:1]), "listed")) == {"square/1.png": "box"}
    with pytest.raises(featx.FeatxError, match="lacks most"):
        featx.extract(files, store)
    with pytest.raises(featx.FeatxError, match=r"do not exist: none\.png"):
        featx.extract([*files, "none.png"], store)


def test_a_whole_sets_labels_fit_a_list_from_one_folder(photos, extract):
    labels = {file: file.parent.name for file in photos.glob("*/*")}
    assert set(labels_of(extract(photos.glob("ring/*"), labels=labels)).values()) == {"ring"}


def test_a_classifier_takes_images_a_store_or_features(photos, store):
    store, classifier = featx.Store(store), featx.fit(store)
    table = featx.predict(classifier, store)
    files = [photos / path for path in table["path"]]
    for images in (store, files, store.features(), pd.DataFrame({"photo": files})):
        probabilities = classifier.predict_proba(images)
        np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
        np.testing.assert_allclose(probabilities.max(1), table["confidence"], atol=1e-4)
        assert classifier.predict(images).tolist() == table["label"].tolist()
    assert classifier.predict(drawing(5, "ring")).tolist() == ["ring"]
    assert classifier.predict_proba([]).shape == (0, 3)
    (photos / "broken.jpg").write_text("no")
    with pytest.raises(featx.FeatxError, match=r"Cannot read .*broken\.jpg"):
        classifier.predict([photos / "broken.jpg"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: featx.query(store, "ring/0.png", k="5"), "k must be a whole number"),
        (lambda store: featx.query(store, 5), "of type int"),
        (lambda store: featx.query(None, "a.png"), "store must be a Store or a path"),
        (lambda store: featx.fit(store, shots=-1), "^shots must be at least 0"),
        (lambda store: featx.fit(store, classes="ring"), "classes must be a list"),
        (lambda store: featx.fit(store, labels=["ring"]), "of type list"),
        (lambda store: featx.fit(store, labels={"ring/0.png": ["a"]}), "one name or number"),
        (lambda store: featx.fit(store, labels=pd.DataFrame({"a": [1]})), "with path_column and"),
        (lambda store: featx.fit(store, labels=pd.Series(["a", "b"])), "Index it by path"),
        (lambda store: featx.labels(store, undo=2), "undo must be True or False"),
        (lambda store: featx.labels(store, remove=[["a"]]), "no image was found"),
        (lambda store: featx.evaluate([store, 1]), "Each store must be"),
        (lambda store: featx.evaluate(store, shots=2.5), "^shots must be"),
        (lambda store: featx.extract([np.zeros(3)], store), "list of local paths"),
        (lambda store: featx.predict(featx.fit(store), store, min_confidence=2), "^min_confidence"),
        (lambda store: featx.labels(store, rename="ring"), "rename must be"),
        (lambda store: featx.run(store, modle="x"), "Did you mean 'model'"),
        (lambda store: featx.Extractor(5).fit(), "model must be"),
        (lambda store: featx.Extractor("alexnet-small").fit(), "with weights=FILE"),
        (lambda store: featx.Store(3), "path must be a path"),
    ],
)
def test_a_mistake_is_explained_in_pythons_words(store, call, message):
    with pytest.raises(featx.FeatxError, match=message) as raised:
        call(store)
    assert "--" not in str(raised.value)


def test_a_users_own_module_runs_and_is_left_alone():
    module = torch.nn.Sequential(torch.nn.Dropout(0.9), torch.nn.AdaptiveAvgPool2d(1))
    (vector,) = featx.Extractor(module).fit_transform([np.full((9, 9, 3), 255, np.uint8)])
    np.testing.assert_allclose(vector, [2.249, 2.429, 2.64], atol=0.01)
    assert module.training


def test_importing_is_light_and_changes_no_setting():
    script = """
import logging, os, sys
state = lambda: (dict(os.environ), logging.root.level, logging.root.handlers[:])
before = state()
import featx
assert not {"numpy", "torch", "pandas"} & set(sys.modules)
assert state() == before
print(sum(callable(getattr(featx, name)) for name in featx.__all__))
assert state()[1:] == before[1:] and "torch" not in sys.modules
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) == len(featx.__all__)


def test_a_script_needs_no_main_guard(tmp_path, photos, tiny):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys, featx\nmultiprocessing.set_start_method('spawn')\n"
        "print(len(featx.extract(*sys.argv[1:3], weights=sys.argv[3], layer='pool5')))"
    )
    command = [sys.executable, tmp_path / "script.py", photos, tmp_path / "store", tiny]
    assert subprocess.check_output(command) == b"18\n"
