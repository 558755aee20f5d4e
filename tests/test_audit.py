"""`audit`, and acting on what it finds."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import (
    blobs,
    by_class,
    cli,
    cli_error,
    cli_json,
    drawing,
    fill,
    imported,
    labels_of,
    shared,
    write_labels,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import featx


def flagged(table, issue):
    return set(table["path"][table["issue"] == issue])


def rows_of(table, issue):
    return {int(path) for path in flagged(table, issue)}


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def untidy(tmp_path_factory, convolutions):
    """Uneven classes of real photos in two splits, with one fault of each kind."""
    folder = tmp_path_factory.mktemp("untidy") / "photos"
    for name, count in {"accordion": 32, "brain": 24, "chair": 12, "dolphin": 2}.items():
        for number, file in enumerate(sorted(shared("data", "caltech20", name).iterdir())[:count]):
            place = folder / ("test" if number % 4 == 3 else "train") / name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place / f"{number}.jpg")
    train = folder / "train"
    (train / "accordion/0.jpg").rename(train / "brain/<b>misfiled.jpg")
    (folder / "test/accordion/3.jpg").rename(folder / "test/chair/misfiled.jpg")
    shutil.copy(train / "accordion/1.jpg", train / "chair/=twice.jpg")
    ImageOps.mirror(Image.open(folder / "test/brain/7.jpg")).save(train / "brain/leak.jpg")
    Image.open(train / "brain/1.jpg").filter(ImageFilter.GaussianBlur(3)).save(
        train / "brain/1.jpg"
    )
    dark = ImageEnhance.Brightness(Image.open(train / "chair/0.jpg")).enhance(0.15)
    dark.save(train / "chair/0.jpg")
    Image.new("RGB", (200, 150), "#808080").save(train / "accordion/empty.png")
    return featx.extract(folder, folder.parent / "s", weights=convolutions, layer="pool5")


@pytest.mark.xdist_group("untidy")
def test_each_kind_of_fault_is_found_and_little_else(untidy):
    table = pd.DataFrame(cli_json("audit", untidy.path))
    assert list(table.columns) == ["path", "issue", "score", "detail"]
    details = {(row.issue, row.path): row.detail for row in table.itertuples()}
    expected = {
        ("wrong_label", "train/brain/<b>misfiled.jpg"): "labelled brain, likely accordion",
        ("wrong_label", "test/chair/misfiled.jpg"): "labelled chair, likely accordion",
        ("copy", "train/chair/=twice.jpg"): "copy of train/accordion/1.jpg: identical; "
        "labels conflict: chair here, accordion there",
        ("leak", "train/brain/leak.jpg"): "copy of test/brain/7.jpg in test: mirrored",
        ("blank", "train/accordion/empty.png"): "0% of the usual contrast",
    }
    assert expected.items() <= details.items()
    assert flagged(table, "blurry") == {"train/brain/1.jpg"}
    assert flagged(table, "dark") == {"train/chair/0.jpg"}
    assert "train/accordion/empty.png" in flagged(table, "outlier")
    assert table["path"].nunique() <= 10 and not table["path"].str.contains("dolphin").any()
    assert table.groupby("issue")["score"].is_monotonic_decreasing.all()


@pytest.mark.xdist_group("untidy")
def test_the_report_shows_the_findings_and_its_corrections_mend_the_labels(
    untidy, tmp_path, browser
):
    store = shutil.copytree(untidy.path, tmp_path / "s")
    table = featx.audit(store, out=tmp_path / "audit")
    page = browser.new_page()
    page.goto((tmp_path / "audit/report.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["Audit", "Map"]
    assert page.locator(".findings > div").count() == len(table)
    assert page.locator("figcaption b").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 20)")
    page.close()
    cli("labels", store, "--add", tmp_path / "audit/corrections.csv")
    assert labels_of(store)["train/brain/<b>misfiled.jpg"] == "accordion"
    assert "train/brain/<b>misfiled.jpg" not in set(featx.audit(store)["path"])
    (tmp_path / "audit/corrections.csv").write_text("path,label\nmy,work\n")
    assert "--overwrite" in cli_error("audit", store, "-o", tmp_path / "audit")


@pytest.mark.xdist_group("untidy")
@pytest.mark.parametrize("links", [False, True])
def test_a_clean_folder_has_all_but_the_flagged_images_in_their_places(untidy, tmp_path, links):
    before = files_in(untidy.source)
    table = featx.audit(untidy, clean_to=tmp_path / "clean", links=links)
    assert files_in(tmp_path / "clean") == before - set(table["path"])
    assert {"train/accordion/1.jpg", "test/brain/7.jpg"} < files_in(tmp_path / "clean")
    assert (tmp_path / "clean/test/brain/7.jpg").is_symlink() == links
    assert files_in(untidy.source) == before


def test_a_clean_folder_keeps_labels_that_folders_do_not_give(tmp_path, extract):
    folder = fill(tmp_path / "photos", [name.replace("/", "-") for name in by_class(6)])
    shutil.copy(folder / "ring-0.png", folder / "r.png")
    labels = {file.name: file.name[:4] for file in folder.glob("*-*")}
    file = write_labels(tmp_path / "given.csv", labels)
    cli("audit", extract(folder).path, "--labels", file, "--clean-to", tmp_path / "clean")
    cleaned = labels_of(
        extract(tmp_path / "clean", "clean.featx", labels=tmp_path / "clean/labels.csv")
    )
    assert cleaned.items() <= labels.items() and "ring-0.png" in cleaned


def test_a_clean_folder_must_be_new_and_outside_the_images(store, photos, tmp_path):
    assert "already exists" in cli_error("audit", store, "--clean-to", photos)
    assert "lies within" in cli_error("audit", store, "--clean-to", photos / "clean")
    assert "--clean-to" in cli_error("audit", store, "--links")
    made = imported(tmp_path, blobs(2, 10)[0]).path
    assert "imported vectors" in cli_error("audit", made, "--clean-to", tmp_path / "clean")


@settings(max_examples=6)
@given(st.sampled_from([2, 5, 40]), st.integers(0, 99))
def test_changed_labels_are_listed_with_their_class_and_right_ones_are_not(
    tmp_path_factory, classes, seed
):
    features, truth = blobs(classes, 400 // classes, noise=0.8, seed=seed)
    store = imported(tmp_path_factory.mktemp("blobs"), features, truth)
    assert not rows_of(clean := featx.audit(store), "wrong_label") and len(clean) < 4
    changed, labels = np.random.default_rng(seed).choice(400, 16, replace=False), truth.copy()
    labels[changed] = (truth[changed].astype(int) + 1) % classes
    table = featx.audit(store, labels=dict(zip(store.to_frame()["path"], labels, strict=True)))
    surest = table.query("issue == 'wrong_label'")[:14]
    assert (
        rows_of(surest, "wrong_label") < set(changed)
        and len(surest) == 14
        and len(rows_of(table, "wrong_label")) < 20
    )
    assert list(surest["detail"].str.split().str[-1]) == list(truth[surest["path"].astype(int)])


def test_labels_that_say_nothing_give_no_corrections(tmp_path):
    features, labels = blobs(4, 50)
    store = imported(tmp_path, features, np.random.default_rng(0).permutation(labels))
    assert (featx.audit(store).query("issue == 'wrong_label'")["score"] < 0.5).all()


@pytest.mark.parametrize("is_labelled", [True, False])
def test_strays_are_outliers_even_when_they_come_twice(tmp_path, is_labelled):
    features, labels = blobs(4, 60, dimensions=200, noise=0.6)
    strays = np.random.default_rng(5).normal(size=(3, 200)).astype(np.float32).repeat(2, 0)
    labels = [*labels, *"001122"] if is_labelled else None
    table = featx.audit(imported(tmp_path, np.vstack([features, strays]), labels))
    assert rows_of(table, "outlier") == set(range(240, 246))
    assert not rows_of(table, "wrong_label")


def test_darkness_is_no_fault_where_it_is_usual(tmp_path, extract):
    folder = fill(tmp_path / "photos", [f"day/{number}.png" for number in range(40)])
    (folder / "night").mkdir()
    for number in range(9):
        dark = ImageEnhance.Brightness(drawing(100 + number)).enhance(0.2)
        dark.save(folder / ("night" if number else "day") / f"dark{number}.png")
    assert flagged(featx.audit(extract(folder)), "dark") == {"day/dark0.png"}


@settings(max_examples=12)
@given(st.integers(1, 12), st.sampled_from([1, 2, 40]), st.sampled_from([0, 1]), st.booleans())
def test_any_small_store_can_be_audited_and_mapped(tmp_path_factory, count, width, spread, named):
    features = spread * np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)
    labels = [str(row % 2) for row in range(count)] if named else None
    store = imported(tmp_path_factory.mktemp("small"), features, labels)
    assert np.isfinite(featx.audit(store)["score"]).all()
    assert np.isfinite(featx.cluster(store, map=True)[["x", "y"]]).all(axis=None)


def test_images_that_are_gone_are_still_judged_by_their_vectors(tmp_path, extract):
    folder = fill(tmp_path / "photos", by_class(10), first_seed=5000)
    (folder / "ring/0.png").rename(folder / "square/moved.png")
    store = extract(folder)
    shutil.rmtree(folder)
    result = cli("audit", store.path, "--format", "csv")
    assert "square/moved.png,wrong_label" in result.stdout
    assert "30 images are gone" in result.stderr


def test_the_report_of_a_run_has_the_counts_and_the_worst_cases(tmp_path, photos, tiny):
    shutil.copy(photos / "ring/0.png", photos / "ring/again.png")
    featx.run(photos, tmp_path / "out", weights=tiny)
    assert flagged(pd.read_csv(tmp_path / "out/audit.csv"), "copy") == {"ring/again.png"}
    page = (tmp_path / "out/report.html").read_text()
    assert '<b>1</b><a href="#copy">' in page and "<h2>Map</h2>" in page


def test_a_clean_folder_keeps_the_sound_and_labelled_one_of_two_copies(tmp_path, extract):
    folder = fill(tmp_path / "photos", [*by_class(6, "train/"), "test/other.png"])
    ImageEnhance.Brightness(Image.open(folder / "train/ring/0.png")).enhance(0.3).save(
        folder / "train/ring/d.png"
    )
    os.utime(folder / "train/ring/d.png", (0, 0))
    shutil.copy(folder / "train/square/0.png", folder / "test/unlabelled.png")
    table = featx.audit(store := extract(folder), clean_to=tmp_path / "clean")
    assert flagged(table, "copy") == flagged(table, "dark") == {"train/ring/d.png"}
    assert flagged(table, "leak") == {"test/unlabelled.png"}
    assert {"train/ring/0.png", "train/square/0.png"} < files_in(tmp_path / "clean")
    drawing(99).save(folder / "train/ring/0.png")
    assert "have changed" in cli_error("audit", store.path, "--clean-to", tmp_path / "again")


def test_one_colour_is_blank_however_common(tmp_path, extract):
    folder = fill(tmp_path / "photos", ["a.png", "b.png"])
    for shade in range(4):
        Image.new("RGB", (40, 30), (60 * shade,) * 3).save(folder / f"{shade}.png")
    assert flagged(featx.audit(extract(folder)), "blank") == {f"{n}.png" for n in range(4)}


def test_the_corrections_of_a_clean_set_change_nothing(tmp_path):
    store = imported(tmp_path, *blobs(2, 20, noise=0.5))
    featx.audit(store, out=tmp_path / "audit")
    added = cli("labels", store.path, "--add", tmp_path / "audit/corrections.csv")
    assert "0 added, 0 changed" in added.stderr


def test_a_class_of_all_sorts_is_not_a_list_of_outliers(tmp_path):
    features, labels = blobs(4, 100, dimensions=200, noise=0.6)
    others = 0.25 + np.random.default_rng(5).normal(size=(60, 200)).astype(np.float32)
    others[:, ::2] -= 0.5
    store = imported(tmp_path, np.vstack([features, others]), [*labels, *["other"] * 60])
    assert len(flagged(featx.audit(store), "outlier")) <= 3
