"""What `predict` says, the folders that it fills, and classifiers handed to others."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import ROOT, blobs, by_class, cli, cli_error, cli_json, fill, imported, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import featx


@pytest.fixture
def model(tmp_path, store):
    featx.fit(store, tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("method", ["svm", "logreg"])
@pytest.mark.parametrize("known", [2, 5])
def test_an_image_of_no_known_class_is_unfamiliar_and_unsure(tmp_path, method, known):
    model = featx.fit(imported(tmp_path, *blobs(known, 20, 200)), method=method)
    new = imported(tmp_path, blobs(15, 60, 200, seed=1)[0], name="new")
    table, is_known = featx.predict(model, new), np.arange(900) < known * 60
    assert table["familiar"][is_known].mean() > 0.85 and not table["familiar"][~is_known].any()
    assert table["confidence"][~table["familiar"]].max() < 0.8
    assert table["confidence"][is_known].median() > 0.95 and all(table["label"])
    rejected = featx.predict(model, new, reject_unknown=True)["label"] == ""
    assert rejected.equals(~table["familiar"])


def test_foreign_photos_are_rejected(caltech):
    table = featx.Store(caltech).to_frame()
    is_known = table["label"].isin(table["label"].unique()[::4])
    train = table[is_known].groupby("label").head(20)
    familiar = featx.predict(featx.fit(caltech, labels=train), caltech)["familiar"]
    assert familiar[is_known].drop(train.index).mean() > 0.85
    assert familiar[~is_known].mean() < 0.3


def test_one_label_a_class_keeps_its_own_kind(tmp_path):
    model = featx.fit(imported(tmp_path, *blobs(3, 1, 200)))
    assert featx.predict(model, imported(tmp_path, blobs(3, 50, 200, seed=1)[0], name="new"))[
        "familiar"
    ].all()


def test_top_agrees_with_the_probabilities(store, model):
    classifier, table = featx.Classifier.load(model), featx.predict(model, store, top=9)
    probabilities = classifier.predict_proba(store)
    confidences = table[["confidence", "confidence_2", "confidence_3"]]
    np.testing.assert_allclose(confidences, -np.sort(-probabilities), atol=1e-6)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert table["label_3"].tolist() == [classifier.classes[at] for at in probabilities.argmin(1)]
    assert list(cli_json("predict", model, store, "--top", 2)[0]) == [
        *("path", "label", "confidence", "familiar", "label_2", "confidence_2")
    ]


def test_it_says_how_many_it_got_right(tmp_path, model, extract):
    folder = fill(tmp_path / "new", [*by_class(2, "test/"), "test/other/1.png", "loose.png"], 50)
    (folder / "test/ring/0.png").rename(folder / "test/square/wrong.png")
    for source in (folder, extract(folder, "new.featx").path):
        said = cli("predict", model, source).stderr
        assert "Right on 5 of 6 (83.3%)" in said and "class that it lacks: other" in said
    assert "Right on" not in cli("predict", model, folder / "loose.png").stderr


def files_in(folder):
    return {
        file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()
    }


@pytest.mark.parametrize("option", ["--copy-to", "--link-to"])
@pytest.mark.parametrize("from_store", [False, True])
def test_images_are_sorted_into_a_new_folder(tmp_path, model, extract, option, from_store):
    folder = fill(tmp_path / "new", ["a/ring.png", "b/ring.png", "b/RING.png", "square.png"], 50)
    (folder / "a/broken.png").write_text("no")
    shutil.copy(fill(tmp_path, ["ring.png"], 70) / "ring.png", folder / "b/RING.png")
    before = {name: file.read_bytes() for name, file in files_in(folder).items()}
    source = extract(folder, "new.featx").path if from_store else folder
    cli("predict", model, source, option, tmp_path / "sorted")
    found = files_in(tmp_path / "sorted")
    assert {name: file.read_bytes() for name, file in found.items()} == {
        "ring/ring.png": before["a/ring.png"],
        "ring/RING (2).png": before["b/RING.png"],
        "ring/ring (3).png": before["b/ring.png"],
        "square/square.png": before["square.png"],
    }
    assert {file.is_symlink() for file in found.values()} == {option == "--link-to"}
    assert "already exists" in cli_error("predict", model, source, option, tmp_path / "sorted")
    assert "lies within" in cli_error("predict", model, source, option, folder / "sorted")
    assert {name: file.read_bytes() for name, file in files_in(folder).items()} == before


def test_rejected_images_are_left_unsorted(tmp_path, model, photos):
    (tmp_path / "sorted").mkdir(0o700)
    featx.predict(model, photos / "ring/0.png", min_confidence=1, copy_to=tmp_path / "sorted")
    assert (tmp_path / "sorted").stat().st_mode & 0o777 == 0o700
    assert list(files_in(tmp_path / "sorted")) == ["unsorted/0.png"]
    image = Image.open(photos / "ring/0.png")
    with image, pytest.raises(featx.FeatxError, match="Only image files"):
        featx.predict(model, image, copy_to=tmp_path / "other")


NAMES = st.sampled_from(
    ["..", "../up", "/etc", "CON", "nul.txt", "unsorted", "a", "A", "a.", "é" * 400]
)


@settings(max_examples=30)
@given(
    names=st.lists(
        NAMES | st.text("a./\\:*? 猫", min_size=1).filter(str.strip),
        min_size=3,
        max_size=3,
        unique_by=str.strip,
    )
)
def test_any_class_name_gives_its_own_safe_folder(tmp_path_factory, store, names):
    table, out = featx.Store(store).to_frame(), tmp_path_factory.mktemp("around")
    labels = dict(zip(table["path"], np.repeat(names, 6), strict=True))
    featx.predict(featx.fit(store, labels=labels), store, link_to=out / "sorted")
    folders = os.listdir(out / "sorted")  # noqa: PTH208
    assert [one.name for one in out.iterdir()] == ["sorted"] and len(files_in(out)) == 18
    assert len({name.casefold() for name in folders} - {"unsorted", "con", "nul.txt"}) == 3
    assert not any(re.search(r"[\\:*?]|^\.|[. ]$", name) for name in folders)


def test_info_describes_a_classifier(model, store):
    described = cli_json("info", model)
    assert described["labels"] == {"ring": 6, "square": 6, "stripes": 6}
    assert described["held_out"] == {"right": 18, "tested": 18}
    assert described["fingerprint"] == featx.info(store)["fingerprint"]
    assert featx.info(featx.fit(store)) == described
    assert "stripes" in cli("info", model).stdout
    assert "not a classifier" in cli_error("info", ROOT / "tests/released/1/weights.safetensors")


@pytest.mark.parametrize("view", ["whole", "crop"])
def test_the_docs_example_gives_predicts_labels_from_the_onnx_file_alone(
    tmp_path, convolutions, view
):
    files = sorted(shared("data", "caltech20").glob("*/*"))[:200:4]
    store = featx.extract(files, tmp_path / "s", weights=convolutions, layer="pool5", view=view)
    classifier = featx.fit(store, tmp_path / "model")
    cli("export", tmp_path / "model", tmp_path / "animals.onnx")
    assert str(sys.prefix).encode() not in (tmp_path / "animals.onnx").read_bytes()
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/sharing.md").read_text(), re.S)[1]
    assert len(list(filter(None, example.splitlines()))) <= 10
    photos = sorted(shared("data", "caltech20").glob("*/*"))[1::20]
    blocked = "import sys; sys.modules.update(featx=None, torch=None, onnx=None)\n"
    script = blocked + "".join(example.replace('"new.jpg"', repr(str(one))) for one in photos)
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    labels, confidences = zip(*map(str.split, printed.splitlines()), strict=True)
    # Eight at a time run in float32, as the ONNX file does, also on a processor with bfloat16.
    batches = (photos[start : start + 8] for start in range(0, len(photos), 8))
    expected = pd.concat(featx.predict(classifier, batch) for batch in batches)
    assert list(labels) == expected["label"].tolist() and not expected["familiar"].all()
    np.testing.assert_allclose(np.array(confidences, float), expected["confidence"], atol=0.05)


def test_the_onnx_file_has_its_stated_form_and_takes_moved_weights(tmp_path, photos):
    from featx.graphs.runtimes import onnxruntime

    old = ROOT / "tests/released/1"
    weights, file = old / "weights.safetensors", tmp_path / "old.onnx"
    featx.export(old / "classifier.safetensors", file, weights=weights)
    onnx.checker.check_model(file)
    session, classifier = (
        onnxruntime().InferenceSession(file),
        featx.Classifier.load(old / "classifier.safetensors"),
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classifier.classes
    pixels = np.stack([Image.open(one).resize((32, 32), 2) for one in sorted(photos.glob("*/*"))])
    (found,) = session.run(None, {"pixels": pixels})
    expected = featx.predict(classifier, photos, weights=weights)["confidence"]
    assert session.get_outputs()[0].name == "probabilities"
    np.testing.assert_allclose(found.max(1), expected, atol=1e-3)


def test_exports_that_cannot_be_made_are_explained(tmp_path, store, model):
    featx.fit(imported(tmp_path, *blobs(2, 3)), tmp_path / "of-vectors")
    assert "imported" in cli_error("export", tmp_path / "of-vectors", tmp_path / "a.onnx")
    assert "featx fit" in cli_error("export", store, tmp_path / "a.onnx")
    assert ".onnx" in cli_error("export", model, tmp_path / "a.npz")
    old = ROOT / "tests/released/1/classifier.safetensors"
    assert "Fit it again" in cli_error("predict", old, store, "--reject-unknown")


def test_a_few_copies_among_even_classes_do_not_change_what_is_familiar(tmp_path):
    """They make the held-out folds uneven, though the whole is not."""
    features, labels = blobs(30, 10, dimensions=300, noise=1.5)
    new = imported(tmp_path, blobs(30, 10, dimensions=300, noise=1.5, seed=1)[0], name="new")
    copied = features.copy()
    copied[1:100:10] = copied[2:100:10] = features[:100:10]
    shares = [
        featx.predict(featx.fit(imported(tmp_path, one, labels)), new)["familiar"][100:].mean()
        for one in (features, copied)
    ]
    assert abs(shares[0] - shares[1]) < 0.1
