"""SigLIP, search by words and classifiers from names, on a tiny model of that architecture."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from fastapi.testclient import TestClient
from helpers import (
    KINDS,
    by_class,
    cli,
    cli_error,
    cli_json,
    contents,
    cosines,
    drawing,
    fill,
    photo,
    unit,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import featx
from featx.extraction import model_cache
from featx.extraction.device_check import start_engine
from featx.extraction.texts import TextEngine
from featx.graphs.runtimes import onnxruntime
from featx.images.find import Found
from featx.store import writing
from featx.web.api import make_app
from featx.web.workbench import Workbench

pytestmark = pytest.mark.xdist_group("words")  # so that one process imports transformers


@pytest.fixture(scope="module")
def reference(siglip):
    from transformers import SiglipModel, SiglipProcessor

    return SiglipModel.from_pretrained(siglip).eval(), SiglipProcessor.from_pretrained(siglip)


@pytest.fixture(autouse=True)
def _in_this_process():
    pass


@pytest.fixture
def labelled(tmp_path, drawings, siglip):
    return featx.extract(drawings, tmp_path / "labelled.featx", weights=siglip)


@pytest.fixture
def loose(tmp_path):
    """No labels. A file's name tells its kind, and most are rings."""
    counts = zip(KINDS, (14, 4, 2), strict=True)
    return fill(
        tmp_path / "loose", [f"{kind}{n}.png" for kind, many in counts for n in range(many)]
    )


@pytest.fixture
def unlabelled(tmp_path, loose, siglip):
    return featx.extract(loose, tmp_path / "loose.featx", model="siglip", weights=siglip)


def kinds_of(paths):
    return [next(kind for kind in KINDS if kind in path) for path in paths]


def assert_right(predictions):
    assert predictions["label"].tolist() == kinds_of(predictions["path"])


def test_both_towers_equal_those_of_transformers(tmp_path, photos, siglip, reference):
    photo().save(photos / "cat.png")
    store, (model, processor) = featx.extract(photos, tmp_path / "s", weights=siglip), reference
    paths, _, features = contents(store)
    texts, images = (
        ["A photo of Red!", "stripes " * 40],
        [Image.open(photos / one) for one in paths],
    )
    options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    inputs = processor(text=texts, images=images, **options)
    with torch.inference_mode():
        expected = model(input_ids=inputs["input_ids"], pixel_values=inputs["pixel_values"])
    assert cosines(features, expected.image_embeds.numpy()).min() > 0.9999
    found = featx.query(store, text=texts, k=99).pivot(index="query", columns="path")["similarity"]
    np.testing.assert_allclose(found, expected.text_embeds @ expected.image_embeds.T, atol=2e-3)
    tuned = model_cache.graph_file(store.spec, model_cache.Tuning(False, False))
    assert b"MultiHeadAttention" in tuned.read_bytes()

    (tmp_path / "node").mkdir()  # as on a Ray worker with a GPU
    first, *_ = [shutil.copy(one, tmp_path / "node") for one in model_cache.loaded_from(store.spec)]
    pixels = np.array(images[0].resize((32, 32), Image.Resampling.BICUBIC))[None]
    engine = start_engine(store.spec, "cpu", tmp_path / first)
    assert cosines(engine.embed(pixels), features[:1]) > 0.9999


def test_the_published_sizes_need_no_download():
    assert featx.list_models("siglip")["shape"].tolist() == ["768"]


def test_the_tokenizer_equals_that_of_transformers(labelled, reference):
    engine, tokenizer = (
        TextEngine(model_cache.text_graph_file(labelled.spec)),
        reference[1].tokenizer,
    )

    @settings(max_examples=200)
    @given(
        st.lists(st.sampled_from([*KINDS, *" \t\n.,_-'’ÉßﬁA1猫🐘\xa0"]), max_size=25).map("".join)
    )
    def check(text):
        expected = tokenizer(text, padding="max_length", truncation=True)["input_ids"]
        assert engine.tokens(text) == expected

    check()


def test_words_find_pictures_without_torch(tmp_path, unlabelled):
    script = (
        "import sys; from featx.cli import main\n"
        "main(sys.argv[1:], standalone_mode=False)\n"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    options = ["--text", "square", "--text", "yellow", "-k", "2", "--format", "json"]
    command = [sys.executable, "-c", script, "query", unlabelled.path, *options]
    hits = json.loads(subprocess.check_output([*command, "--sheet", tmp_path / "a.png"]))
    assert kinds_of(hit["path"] for hit in hits) == ["square"] * 2 + ["stripes"] * 2
    assert [hit["query"] for hit in hits] == ["square"] * 2 + ["yellow"] * 2


def test_odd_texts_get_a_result_or_a_message(unlabelled):
    for text, cause in (("", "empty"), (" \u200b\n", "empty"), ("?!", "punctuation")):
        assert cause in cli_error("query", unlabelled.path, "--text", text)
    assert "long text" in cli("query", unlabelled.path, "--text", "ring " * 200_000).stderr
    for text in ("猫の写真", "кот", "\udc80", "</s>"):
        assert np.isfinite(featx.query(unlabelled, text=text)["similarity"]).sum() == 10
    with pytest.raises(featx.FeatxError, match="string"):
        featx.query(unlabelled, text=[3])


def test_words_mix_with_examples_in_python_and_in_the_api(labelled):
    hits = featx.query(labelled, "ring/0.png", 47, text="blue", combine=True)
    assert set(hits["label"]) == {"ring", "square"} and "ring/0.png" not in set(hits["path"])
    unlike = featx.query(labelled, text=["red", "blue"], not_text="ring")
    assert set(unlike["label"]) == {"square"}

    client = TestClient(make_app(Workbench(labelled), None), "http://127.0.0.1")

    def found(**asked):
        return [row["path"] for row in client.get("/api/search", params=asked).json()["images"]]

    assert found(text="stripes") == featx.query(labelled, text="stripes")["path"].tolist()
    assert found(path="ring/0.png", text="blue", k=47) == hits["path"].tolist()
    assert found(text=["red", "blue"], not_text="ring") == unlike["path"].tolist()
    assert "square/0.png" not in found(path="ring/0.png", k=99, **{"not": "square/0.png"})
    statuses = [client.get(f"/api/search?{end}").status_code for end in ("", "text=", "path=no")]
    assert statuses == [422, 400, 404]


def test_the_index_keeps_its_recall_for_words(labelled):
    random, features = np.random.default_rng(0), unit(labelled.features())
    more = features[random.integers(0, 72, 10_100)] + random.normal(0, 0.05, (10_100, 32))
    entries = [
        writing.Entry(Found(str(at), None, 0), str(at).encode(), vector)
        for at, vector in enumerate(more.astype(np.float32))
    ]
    writing.add(labelled, entries)
    facts = featx.index(labelled)
    assert facts["kind"] == "compressed" and 0.99 <= facts["text_recall"] <= 1
    texts = [f"{kind} {number}" for kind in KINDS for number in range(20)]
    found, truth = (featx.query(labelled, text=texts, exact=exact) for exact in (False, True))
    assert len(found.merge(truth, on=["query", "path"])) >= 0.99 * len(truth)


def test_another_models_store_says_how_to_get_one_that_takes_words(tmp_path, photos, store):
    for command in (
        ["query", store, "--text", "ring"],
        ["fit", store, tmp_path / "c", "--names", "a,b"],
        ["evaluate", store, "--shots", "0,1"],
        ["run", photos, "-o", tmp_path / "out", "--names", "a,b", "--model", "dinov2"],
    ):
        assert "--model siglip" in cli_error(*command)
    assert not (tmp_path / "out").exists()


def test_a_model_folder_is_checked_and_runs_no_code(tmp_path, photos, siglip, labelled):
    folder = shutil.copytree(siglip, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"] |= {"_attn_implementation": "some/kernel", "auto_map": {"a": "b.C"}}
    (folder / "config.json").write_text(json.dumps(config))
    same = featx.Extractor("siglip", weights=folder / "model.safetensors").transform(
        [drawing(1000, "ring")]
    )
    assert cosines(same, labelled.features()[:1]) > 0.9999
    (folder / "config.json").write_text('{"model_type": "clip"}')
    (folder / "model.safetensors").touch()
    assert "'clip'" in cli_error("extract", photos, tmp_path / "s", "--weights", folder)
    (folder / "spiece.model").unlink()
    assert "lacks spiece.model" in cli_error("extract", photos, tmp_path / "s", "--weights", folder)


def test_names_alone_make_an_ordinary_classifier(tmp_path, loose, unlabelled):
    cli("fit", unlabelled.path, file := tmp_path / "c", "--names", "stripes, ring,square")
    for source in (unlabelled, loose):
        assert_right(featx.predict(file, source))
    assert featx.info(file)["method"] == "names"
    assert "every class" in cli_error("predict", file, loose, "--reject-unknown")
    assert "Too few labels" in cli_error("fit", unlabelled.path, file)


@pytest.mark.parametrize("labels", [{}, {"ring0.png": "ring"}, "two classes", "all classes"])
def test_any_number_of_labels_joins_the_names_and_exports(tmp_path, loose, unlabelled, labels):
    if isinstance(labels, str):
        kinds = KINDS[: 2 if labels == "two classes" else 3]
        labels = {f"{kind}{number}.png": kind for kind in kinds for number in range(2)}
    classifier = featx.fit(unlabelled, tmp_path / "c", names=KINDS, labels=labels or None)
    assert_right(featx.predict(tmp_path / "c", unlabelled))
    featx.export(tmp_path / "c", tmp_path / "c.onnx")
    pixels = np.stack([Image.open(one).resize((32, 32), 3) for one in sorted(loose.iterdir())])
    (found,) = onnxruntime().InferenceSession(tmp_path / "c.onnx").run(None, {"pixels": pixels})
    np.testing.assert_allclose(found, classifier.predict_proba(unlabelled), atol=2e-3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.txt", "a: red\nb: a photo of blue\n\nstripes\n"),
        ("n.txt", "\ufeff# Mine\r\n- a : red\r\n- b: blue\r\n- stripes\r\n"),
        ("n.txt", "a: red, b: blue, stripes"),
        ("n.csv", "My classes\n\nID;Description;Class name\n1;red;a\n2;blue;b\n3;;stripes\n;;\n"),
        ("n.csv", 'a,red, red\n"b","a photo of\nblue"\nstripes,\n'),
        ("n.tsv", "name\tdescription\na\tred\na\tring\nb\tblue\nstripes"),
        ("n.csv", "animal,description\na,red\nb,blue\nstripes"),
        ("n.json", '{"a": "red", "b": "blue", "stripes": null}'),
    ],
)
def test_a_file_describes_the_classes(tmp_path, unlabelled, name, text):
    (tmp_path / name).write_bytes(text.encode())
    cli("fit", unlabelled.path, tmp_path / "c", "--names", tmp_path / name)
    found = featx.predict(tmp_path / "c", unlabelled)
    assert_right(found.replace({"label": {"a": "ring", "b": "square"}}))
    assert set(found["label"]) == {"a", "b", "stripes"}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("ring", "two classes"),
        ("", "two classes"),
        ("a: a deer, with a rump,b", "belong to its description"),
        ("no.txt", "not exist"),
        ("a b,A_b", "same"),
        ('a,"b,c', "not closed"),
    ],
)
def test_wrong_names_are_explained(tmp_path, unlabelled, names, cause):
    assert cause in cli_error("fit", unlabelled.path, tmp_path / "c", "--names", names)


def test_given_names_take_the_labels_spelling_and_pass_over_other_classes(labelled):
    classifier = featx.fit(labelled, names=["RING", "Square", "yellow"])
    assert classifier.classes == ["ring", "square", "yellow"]
    assert classifier.label_counts == [24, 24, 0]
    frame = pd.DataFrame({"species": ["100 euro", "200 euro"]})
    for names in (frame, frame["species"]):
        classifier = featx.fit(labelled, names=names, labels={"ring/0.png": "200 euro"})
        assert classifier.classes == ["100 euro", "200 euro"]
    assert featx.labels(labelled)["label"].nunique() == 3


@pytest.mark.parametrize("names", [("square", "stripes", "ring"), ("class_3", "n01440764", "7")])
@pytest.mark.parametrize("shots", [1, 5])
def test_misleading_and_meaningless_names_do_no_harm(labelled, names, shots):
    images = labelled.to_frame().set_index("path")["label"]
    labels = images.map(dict(zip(KINDS, names, strict=True)))
    table = featx.evaluate(labelled, labels=labels, shots=shots, method="svm")
    accuracy = table.query("features == 'pool'").set_index("method")["accuracy"]
    assert accuracy["svm + names"] >= accuracy["svm"] - 0.01
    wrong, right = (featx.fit(labelled, labels=one, shots=shots) for one in (labels, images))
    assert np.mean(wrong.name_shares) < 0.4 < min(right.name_shares)


@pytest.mark.parametrize("name", ["class_3", "n01440764", "blue"])
def test_one_bad_name_costs_its_class_nothing_and_exports(tmp_path, labelled, name):
    labels = labelled.to_frame().set_index("path")["label"].replace({"ring": name})
    named, plain = (featx.fit(labelled, labels=labels, shots=5, names=one) for one in (None, False))
    shares = dict(zip(named.classes, named.name_shares, strict=True))
    assert shares[name] == 0 < shares["stripes"]
    mixtures = np.random.default_rng(0).dirichlet([0.02] * 72, 300) @ labelled.features()
    np.testing.assert_array_equal(named.predict(mixtures) == name, plain.predict(mixtures) == name)
    featx.export(named, tmp_path / "c.onnx")
    pixels = np.asarray(drawing(7).convert("L").convert("RGB").resize((32, 32), 3))[None]
    (found,) = onnxruntime().InferenceSession(tmp_path / "c.onnx").run(None, {"pixels": pixels})
    np.testing.assert_allclose(found, named.predict_proba(list(pixels)), atol=2e-3)


def test_a_class_known_by_labels_alone_stands_beside_those_known_by_name(unlabelled):
    labels = {f"ring{number}.png": "class_3" for number in range(3)}
    classifier = featx.fit(unlabelled, names=["class_3", "square", "stripes"], labels=labels)
    assert classifier.label_counts == [3, 0, 0]
    found = featx.predict(classifier, unlabelled).replace({"label": {"class_3": "ring"}})
    assert (found["label"] == kinds_of(found["path"])).mean() >= 0.8
    assert set(found["label"]) == set(KINDS)


def test_evaluate_shows_rows_with_and_without_names(tmp_path, labelled):
    rows = cli_json("evaluate", labelled.path, "--shots", "0,2", "--transductive", "-o", tmp_path)
    found = {(row["method"], row["shots"]): row for row in rows if row["features"] == "pool"}
    assert {("names", 0), ("svm", 2), ("svm + names", 2), ("logreg + names", 2)} <= found.keys()
    assert found["names", 0]["accuracy"] > 0.95 and found["names", 0]["calibration_error"] < 0.05
    assert "0 per class" in (tmp_path / "report.html").read_text()
    swapped = {"ring": "blue", "square": "yellow", "stripes": "red"}
    alone = featx.evaluate(labelled, shots=0, names=swapped, out=tmp_path / "alone")
    assert alone["method"].tolist() == ["names"] and alone["accuracy"][0] < 0.05
    assert featx.evaluate(labelled, shots=0, ways=2, repeats=3)["chance"].tolist() == [0.5]
    rows = cli_json("evaluate", labelled.path, "--no-names", "--repeats", 1)
    assert {row["method"] for row in rows} == {"svm", "logreg"}


def test_run_goes_from_a_folder_to_predictions_and_follows_the_names(tmp_path, siglip):
    photos, out = fill(tmp_path / "photos", by_class(3, "trip-")), tmp_path / "out"
    (names := tmp_path / "names.txt").write_text("\n".join(KINDS))
    command = "run", photos, "-o", out, "--names", names, "--weights", siglip
    cli(*command)
    assert_right(found := pd.read_csv(out / "predictions.csv"))
    assert len(found) == 9 and "Skipped fit" in cli(*command).stderr
    names.write_text("red\nblue\nyellow")
    cli(*command)
    assert set(pd.read_csv(out / "predictions.csv")["label"]) == {"red", "blue", "yellow"}

    fill(tmp_path / "sorted", by_class(3))
    stages = f"[extract]\nsource = 'sorted'\nweights = '{siglip}'\n[fit]\nnames = 'names.txt'\n"
    (tmp_path / "p.toml").write_text(stages + "[evaluate]\nshots = 1")
    names.write_text("ring: red\nsquare: blue")
    assert "gets about 100.0%" in cli("run", tmp_path / "p.toml", "-o", tmp_path / "p").stderr
    assert featx.info(tmp_path / "p/classifier.safetensors")["classes"] == ["ring", "square"]
