"""Fitting, predicting and honest evaluation."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, by_class, cli, cli_error, cli_json, drawing, fill, imported, photo
from skimage.feature import hog

import featx
from featx.fewshot.baselines import hog_descriptors


def test_the_hog_baseline_is_scikit_images():
    images = [photo("astronaut"), photo("chelsea"), *map(drawing, range(6))]
    pixels = np.stack([np.asarray(image.resize((32, 32))) for image in images])
    noise = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)
    pixels = np.concatenate([pixels, noise, noise // 100])
    expected = np.stack([hog(one / 1, 9, (4, 4), (2, 2), channel_axis=-1) for one in pixels])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(
        hog_descriptors(pixels.reshape(len(pixels), -1)), expected, atol=1e-5
    )
    assert not hog_descriptors(np.zeros((1, 3072), np.uint8)).any()


def accuracy(classifier, store, labels):
    return (featx.predict(classifier, store)["label"] == labels).mean()


def test_features_beat_both_baselines_on_real_photos(caltech):
    table = featx.evaluate(caltech, repeats=3, transductive=True)
    scores = table.pivot(index=["method", "shots"], columns="features", values="accuracy")
    plain = scores.loc[["svm", "logreg"]]
    assert len(plain) == 6
    assert (plain["pool5"] > plain[["pixels", "hog"]].max(axis=1) + 0.2).all()
    assert scores.loc[("svm transductive", 1), "pool5"] > plain.loc[("svm", 1), "pool5"] + 0.03
    assert table.query("features == 'pool5' and shots > 1")["calibration_error"].max() < 0.1
    precision = table.groupby("features")["precision_at_10"].first()
    assert precision["pool5"] > precision["pixels"] + 0.2


def test_copies_with_random_labels_score_at_chance(tmp_path, extract):
    labels = np.random.default_rng(0).permutation(120) % 4
    for seed, label in enumerate(labels):
        folder = tmp_path / "photos" / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        image = drawing(seed).resize((192, 192))
        image.save(folder / f"{seed}.png")
        shutil.copy(folder / f"{seed}.png", folder / f"{seed}-copy.png")
        for size, quality in ((192, 90), (128, 70), (160, 80)):
            image.resize((size, size)).save(folder / f"{seed}-{size}.jpg", quality=quality)
    table = featx.evaluate(extract(tmp_path / "photos"), shots=[20, "all"], method="svm")
    assert (table["chance"] == 0.25).all()
    assert table["accuracy"].between(0.1, 0.4).all()


@pytest.mark.parametrize("group_by", ["folder", "Site"])
def test_a_group_stays_on_one_side(tmp_path, extract, group_by):
    """Each site has one look and one arbitrary label, so only a leak can score."""
    rows = []
    for site in range(24):
        (tmp_path / f"traps/s{site}/may").mkdir(parents=True)
        for frame in range(5):
            image = drawing(site)
            image.paste(drawing(100 + frame).resize((14, 14)), (10 * frame, 0))
            image.save(tmp_path / "traps" / (path := f"s{site}/may/{frame}.png"))
            rows.append((path, "ab"[site // 3 % 2], f"camera {site}"))
    pd.DataFrame(rows, columns=["path", "label", "site"]).to_csv(tmp_path / "l.csv", index=False)
    store = extract(tmp_path / "traps", labels=tmp_path / "l.csv")
    options = {"shots": "all", "method": "svm"}
    assert featx.evaluate(store, **options).set_index("features")["accuracy"]["pixels"] > 0.9
    assert featx.evaluate(store, group_by=group_by, **options)["accuracy"].max() < 0.75


def test_a_copy_across_the_users_own_split_is_reported(tmp_path, extract):
    folder = fill(tmp_path / "photos", by_class(4, "train/") + by_class(2, "test/"))
    shutil.copy(folder / "test/ring/0.png", folder / "train/ring/leak.png")
    assert "train/ring/leak.png" in cli("evaluate", extract(folder).path, "--shots", 1).stderr


def test_rare_classes_are_named_and_then_scored(tmp_path):
    features, labels = blobs(3, 30, noise=0.5)
    store = imported(tmp_path, features[:63], labels[:63]).path
    assert "Left out at shots=5, for too few images: 2" in cli("evaluate", store).stderr
    assert cli_json("evaluate", store)[-1]["recall"] == {"0": 1, "1": 1, "2": 1}


@pytest.mark.parametrize("method", ["svm", "logreg"])
def test_uneven_and_single_labels_fit(tmp_path, method):
    features, labels = blobs(3, 200, noise=0.6)
    chosen = [0, 200, 201, *range(400, 600)]
    model = featx.fit(imported(tmp_path, features[chosen], labels[chosen]), method=method)
    assert accuracy(model, imported(tmp_path, features, name="all"), labels) > 0.85


@pytest.mark.parametrize("method", ["svm", "logreg"])
@pytest.mark.parametrize("count", [2, 20])
def test_more_labels_of_some_classes_do_not_hurt_the_others(caltech, method, count):
    table = featx.Store(caltech).to_frame()[: count * 40]
    rank, is_rare = table.index % 40, table.index // 40 % 2 == 1
    tested = table[rank >= 30]

    def recalls(chosen):
        found = featx.predict(featx.fit(caltech, labels=table[chosen], method=method), caltech)
        return (
            (found["label"][tested.index] == tested["label"]).groupby(is_rare[tested.index]).mean()
        )

    uneven, cut = recalls(rank < np.where(is_rare, 1, 30)), recalls(rank < 1)
    assert uneven.mean() >= cut.mean() + (0.04 if count > 2 else 0)
    assert uneven[True] > cut[True] - 0.2


@pytest.mark.parametrize("method", ["svm", "logreg"])
@pytest.mark.slow
def test_the_label_past_ten_thousand_changes_little_and_later_ones_count(method):
    rows, labels = blobs(40, 800, 64, noise=3)
    order = np.random.default_rng(0).permutation(len(rows))
    new, truth = blobs(40, 200, 64, noise=3, seed=1)
    before, after, many = (
        featx.FewShotClassifier(method).fit(rows[order[:count]], labels[order[:count]]).predict(new)
        for count in (10_000, 10_001, 32_000)
    )
    assert (before == after).mean() > 0.98
    assert (many == truth).mean() > (before == truth).mean() + 0.003


def test_transductive_costs_nothing_with_many_labels_and_knows_its_worth_with_one(caltech):
    table = featx.evaluate(caltech, shots=[1, 30], method="svm", transductive=True)
    rows = table.query("features == 'pool5'").set_index(["method", "shots"])
    assert rows["accuracy"]["svm transductive", 30] > rows["accuracy"]["svm", 30] - 0.01
    assert rows["calibration_error"].max() < 0.2


@pytest.mark.parametrize("method", ["svm", "logreg"])
def test_many_labels_fit(tmp_path, method):
    model = featx.fit(imported(tmp_path, *blobs(5, 2100, noise=1.5)), method=method)
    features, labels = blobs(5, 100, noise=1.5, seed=1)
    assert accuracy(model, imported(tmp_path, features, name="new"), labels) > 0.95


@pytest.mark.parametrize("method", ["svm", "logreg"])
def test_confidence_is_the_share_that_is_right(tmp_path, method):
    model = featx.fit(imported(tmp_path, *blobs(8, 30, noise=3.5)), method=method)
    features, labels = blobs(8, 200, noise=3.5, seed=1)
    store = imported(tmp_path, features, name="new")
    table = featx.predict(model, store)
    right = table["label"] == labels
    assert right.mean() < 0.8
    assert table["confidence"].mean() == pytest.approx(right.mean(), abs=0.08)
    sure = featx.predict(model, store, min_confidence=0.8)["label"] != ""
    assert sure.equals(table["confidence"] >= 0.8) and right[sure].mean() > right.mean() + 0.2


def test_a_transductive_classifier_gains_on_new_images(tmp_path):
    features, labels = blobs(8, 80, noise=1.4)
    store = imported(tmp_path, features, np.where(np.arange(640) % 80, "", labels))
    new = imported(tmp_path, blobs(8, 80, noise=1.4, seed=1)[0], name="new")
    plain, taught = (featx.fit(store, transductive=choice) for choice in (False, True))
    assert accuracy(taught, new, labels) > accuracy(plain, new, labels) + 0.1


def test_a_folder_and_its_store_get_the_same_predictions(tmp_path, photos, store):
    cli("fit", store, tmp_path / "model", "--shots", 3)
    stored, read = (featx.predict(tmp_path / "model", source) for source in (store, photos))
    pd.testing.assert_frame_equal(stored, read, atol=1e-3)
    assert (stored["label"] == stored["path"].str.split("/").str[0]).all()


def test_many_labels_on_wide_vectors_fit(tmp_path):
    model = featx.fit(imported(tmp_path, *blobs(5, 2050, dimensions=1200, noise=6)))
    features, labels = blobs(5, 100, dimensions=1200, noise=6, seed=1)
    assert model.head.scores.weights.shape == (5, 1200)
    assert accuracy(model, imported(tmp_path, features, name="new"), labels) > 0.9


def test_shots_count_a_resized_copy_once(tmp_path, extract):
    folder = fill(tmp_path / "photos", by_class(3))
    for number in (1, 2):
        drawing(0, "ring").resize((128 * number, 128 * number)).save(folder / f"ring/{number}.png")
    store = extract(folder).path
    assert "use all: ring." in cli("fit", store, tmp_path / "model", "--shots", 2).stderr
    assert "too few images: ring." in cli("evaluate", store, "--shots", 2).stderr


def test_stores_are_compared_on_the_same_splits(photos, store, extract):
    other = extract(photos, "six", layer="fc6")
    both = featx.evaluate([store, other], shots=2).query("features != 'fc7'")
    pd.testing.assert_frame_equal(both.reset_index(drop=True), featx.evaluate(other, shots=2))


def test_too_few_labels_are_explained(tmp_path, store, extract):
    single = extract(fill(tmp_path / "one", ["ring/1.png", "ring/2.png"]), "single").path
    assert "only the class 'ring'" in cli_error("fit", single, tmp_path / "model")
    assert "lower --shots" in cli_error("evaluate", store, "--shots", 6)
