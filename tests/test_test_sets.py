"""Which images `evaluate` tests on, and what it reports."""

import shutil

import numpy as np
import pytest
from helpers import KINDS, blobs, by_class, cli, cli_error, cli_json, fill, imported

import featx


def swapped(tmp_path, prefix, count=3):
    """Each class's folder holds the next class's pictures, so that a true test scores 0."""
    folder = fill(tmp_path, by_class(count, f"{prefix}-"), 500)
    for kind, other in zip(KINDS, np.roll(KINDS, 1), strict=True):
        (folder / prefix).mkdir(exist_ok=True)
        (folder / f"{prefix}-{kind}").rename(folder / prefix / other)
    return folder / prefix


def learned(table):
    return table.query("features == 'fc7'")


def test_val_is_the_test_set_where_test_has_no_labels(tmp_path, extract):
    folder = fill(tmp_path / "set", [*by_class(12, "train/"), "test/1.png"])
    swapped(folder, "val")
    table = learned(featx.evaluate(extract(folder), shots=[2, "all"], transductive=True))
    assert table["accuracy"].max() == 0 and table["precision_at_10"].max() < 0.05


def test_one_label_in_a_test_folder_is_no_test_set(tmp_path, extract):
    folder = fill(tmp_path / "set", by_class(5, "train/") + [f"test/ring{n}.png" for n in range(9)])
    before = featx.evaluate(store := extract(folder), shots=[2, "all"])
    featx.labels(store, add={"test/ring0.png": "square"})
    assert "only 1 label, too few to test on" in cli("evaluate", store.path, "--shots", 2).stderr
    assert featx.evaluate(store, shots=[2, "all"]).equals(before)


def test_another_store_as_the_test_set(tmp_path, photos, store, extract):
    folder = swapped(tmp_path, "other")
    fill(folder, ["novel/1.png"], 600)
    shutil.copy(photos / "ring/0.png", folder / "square/leak.png")
    test = extract(folder, "test.featx").path
    said = cli(
        "evaluate", store, "--test", test, "--shots", "1,all", "-o", tmp_path / "report"
    ).stderr
    assert "among the test images: ring/0.png" in said and "no training label: novel" in said
    table = featx.evaluate(store, test=test, shots=["all"], transductive=True)
    assert (
        set(table["features"]) == {"fc7", "pixels", "hog"} and learned(table)["accuracy"].max() == 0
    )
    assert "square/leak.png" in (tmp_path / "report/mistakes.csv").read_text()

    six = [extract(one, f"{one.name}.fc6", layer="fc6").path for one in (photos, folder)]
    assert "same features" in cli_error("evaluate", store, "--test", six[1])
    assert "once for each" in cli_error("evaluate", store, six[0], "--test", test)
    both = cli_json("evaluate", store, six[0], "--test", test, "--test", six[1], "--shots", 2)
    assert [row["accuracy"] for row in both if row["features"] == "fc6"] == [0, 0]


def test_episodes(tmp_path):
    store = imported(tmp_path, *blobs(12, 25, noise=2.5))
    options = {"method": "svm", "repeats": 30, "transductive": True}
    table = featx.evaluate(store, ways=3, **options)
    assert table["shots"].tolist() == [1, 5, 1, 5] and np.allclose(table["chance"], 1 / 3)
    every_class = featx.evaluate(store, shots=[1, 5], **options)
    assert (table["accuracy"] > every_class["accuracy"] + 0.1).all()
    assert table.equals(featx.evaluate(store, ways=3, **options))
    assert "13 classes" in cli_error("evaluate", store.path, "--ways", 13)
    assert "not 'all'" in cli_error("evaluate", store.path, "--ways", 3, "--shots", "all")


def test_run_reports_the_classifier_that_it_saved(tmp_path, tiny):
    folder = fill(tmp_path / "set", by_class(8, "train/") + by_class(4, "test/"))
    (folder / "test/ring/0.png").rename(folder / "test/square/wrong.png")
    for _ in range(2):
        said = cli("run", folder, "-o", tmp_path / "out", "--weights", tiny).stderr
        assert "classifier.safetensors gets about 93.3%" in said
    table = featx.predict(tmp_path / "out/classifier.safetensors", folder / "test")
    truth = table["path"].str.partition("/")[0]
    assert (table["label"] == truth).groupby(truth).mean().mean() == pytest.approx(0.933, abs=1e-3)
    assert "with all the labels" in (tmp_path / "out/report.html").read_text()


def test_a_report_leads_with_the_best_store(tmp_path):
    (noisy, labels), (clear, _) = blobs(4, 9, noise=9), blobs(4, 9, noise=0.3)
    stores = imported(tmp_path, noisy, labels, "noisy"), imported(tmp_path, clear, name="clear")
    featx.evaluate(stores, shots=3, out=tmp_path / "report")
    assert "<b>100.0%</b>clear imported" in (tmp_path / "report/report.html").read_text()
    assert len((tmp_path / "report/mistakes.csv").read_text().splitlines()) == 1


@pytest.mark.parametrize("typos", [1, 2])
def test_a_mistyped_label_adds_at_most_one_fit_on_everything(tmp_path, typos):
    features, labels = blobs(4, 400)
    labels[:typos] = "typo"
    table = featx.evaluate(imported(tmp_path, features, labels), out=tmp_path, method="svm")
    assert ("all" in set(table["shots"])) == (typos == 2)
    if typos == 2:
        tested = sum(
            int(line.split(",")[-1]) for line in (tmp_path / "recall.csv").read_text().split()[1:]
        )
        assert "typo" in table["recall"].iloc[-1] and tested < 330


def test_a_val_folder_of_one_class_is_no_test_set(tmp_path, extract):
    folder = fill(tmp_path / "set", [*by_class(5, "train/"), "val/ring/0.png", "val/ring/1.png"])
    assert set(featx.evaluate(extract(folder), shots="all")["recall"][0]) == set(KINDS)


@pytest.mark.parametrize("fitting", ["", "shots = 3", "transductive = true"])
def test_a_pipeline_reports_its_classifier_on_test_stores(tmp_path, photos, tiny, extract, fitting):
    fill(photos, ["lone/1.png"], 700)
    extract(swapped(tmp_path, "other"), "test.featx")
    stage = f"[[extract]]\nsource = 'photos'\nweights = '{tiny}'\n"
    plan = f"{stage}{stage}name = 'b'\n[fit]\n{fitting}\n[evaluate]\nmethod = 'svm'\ntest = "
    command = "run", tmp_path / "plan.toml", "-o", tmp_path / "out"
    (tmp_path / "plan.toml").write_text(plan + "'test.featx'")
    assert "a store for each" in cli_error(*command)
    (tmp_path / "plan.toml").write_text(plan + "['test.featx', 'test.featx']")
    said = cli(*command).stderr
    assert "gets about 0.0%" in said and "over 3 of its 4 classes" in said
    assert "If one is a typo" not in said
    featx.labels(tmp_path / "out/store.featx", rename=("square", "ring"))
    assert "--rename`: lone" in cli("fit", tmp_path / "out/store.featx", tmp_path / "model").stderr
