"""`run`, pipeline files and the report."""

import pandas as pd
import pytest
from helpers import ROOT, by_class, cli, cli_error, fill, given_labels, labels_of, write_labels

import featx
from featx.pipeline.plan_file import read_plan


def test_a_folder_goes_to_a_report_and_is_then_up_to_date(tmp_path, photos, tiny):
    fill(photos, ["new-ring.png"], 300)
    command = "run", photos, "-o", (out := tmp_path / "out"), "--weights", tiny
    first = cli(*command)
    assert pd.read_csv(out / "predictions.csv").values[0, :2].tolist() == ["new-ring.png", "ring"]
    assert set(pd.read_csv(out / "accuracy.csv")["features"]) == {"fc7", "pixels", "hog"}
    written = (out / "report.html").stat().st_mtime_ns
    assert cli(*command).stdout == first.stdout
    assert (out / "report.html").stat().st_mtime_ns == written
    fill(photos, ["new-square.png"], 301)
    cli(*command)
    assert len(pd.read_csv(out / "predictions.csv")) == 2


def test_results_do_not_outlive_their_labels(tmp_path, photos, tiny):
    command = "run", photos, "-o", (out := tmp_path / "out"), "--weights", tiny
    cli(*command)
    for file in list(photos.glob("*/*")):
        file.rename(photos / f"{file.parent.name}{file.name}")
    cli(*command)
    page = (out / "report.html").read_text()
    assert "Nearest neighbours" in page and "Confusion" not in page
    assert not any((out / name).exists() for name in ("accuracy.csv", "predictions.csv"))


def results_in(folder):
    classifier = folder / "classifier.safetensors"
    classes = classifier.exists() and featx.Classifier.load(classifier).classes
    return (
        labels_of(folder / "store.featx"),
        classes,
        sorted(file.name for file in folder.iterdir()),
    )


@pytest.mark.parametrize("edit", ["no file", "fewer rows", "no depth"])
def test_an_edited_pipeline_gives_what_a_fresh_folder_would(tmp_path, photos, tiny, edit):
    file = write_labels(
        tmp_path / "l.csv", {path: "ab"[at % 2] for at, path in enumerate(by_class(4))}
    )
    fill(photos, ["deep/er/1.png"], 80)
    stages = f"[fit]\n[extract]\nsource = 'photos'\nweights = '{tiny}'\n"
    plan = tmp_path / "plan.toml"
    plan.write_text(stages + ("label_depth = 1" if edit == "no depth" else "labels = 'l.csv'"))
    cli("run", plan, "-o", tmp_path / "out")
    if edit == "fewer rows":
        write_labels(file, {"ring/0.png": "square"})
    else:
        plan.write_text(stages)
    for name in ("out", "fresh"):
        assert "Skipped" not in cli("run", plan, "-o", tmp_path / name).stderr
    assert results_in(tmp_path / "out") == results_in(tmp_path / "fresh")
    assert "Skipped fit" in cli("run", plan, "-o", tmp_path / "out").stderr


def test_a_pipeline_takes_back_only_its_own_labels(tmp_path, photos, tiny):
    stage, plan = f"[extract]\nsource = 'photos'\nweights = '{tiny}'\n", tmp_path / "plan.toml"
    write_labels(tmp_path / "l.csv", {"ring/0.png": "theirs"})
    plan.write_text(f"{stage}labels = 'l.csv'")
    featx.run(plan, tmp_path / "out")
    mine = write_labels(tmp_path / "mine.csv", {"ring/1.png": "square"})
    store = featx.extract(photos, tmp_path / "out/store.featx", labels=mine)
    featx.labels(store, rename=("theirs", "renamed"))
    plan.write_text(stage)
    featx.run(plan, tmp_path / "out")
    assert given_labels(store) == {"ring/1.png": "square"}


@pytest.mark.parametrize("names", [by_class(3), ["1.png", "2.png"]], ids=["classes", "flat"])
def test_another_folder_gives_what_a_fresh_output_folder_would(tmp_path, photos, tiny, names):
    file = write_labels(
        tmp_path / "l.csv", {path: "ab"[at % 2] for at, path in enumerate(by_class(4))}
    )
    cli("run", photos, "-o", tmp_path / "out", "--weights", tiny, "--labels", file)
    other = fill(tmp_path / "other", names, 400)
    for name in ("out", "fresh"):
        cli("run", other, "-o", tmp_path / name, "--weights", tiny, "--replace")
    assert results_in(tmp_path / "out") == results_in(tmp_path / "fresh")
    cli("run", photos, "-o", tmp_path / "out", "--replace")
    assert featx.Classifier.load(tmp_path / "out/classifier.safetensors").classes == ["a", "b"]


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path, tiny, browser):
    markup = "<img src=x onerror=alert(1)>"
    folder = fill(tmp_path / "photos", by_class(7))
    (folder / "ring").rename(folder / markup)
    (folder / "square").rename(folder / "=1+1")
    featx.run(folder, tmp_path / "out", weights=tiny)
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "out/report.html").as_uri())
    assert requests == [address]
    assert markup in page.inner_text("body")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    headings = " ".join(page.locator("h2").all_inner_texts())
    for part in ("Accuracy", "Confusion", "mistakes", "neighbours", "Duplicates", "Clusters"):
        assert part in headings
    assert "'=1+1" in (tmp_path / "out/confusion.csv").read_text()


def test_a_pipeline_trains_on_base_classes_and_tests_on_the_others(tmp_path, photos):
    fill(photos, [f"{name}/{number}.png" for name in "ab" for number in range(4)], 200)
    text = (
        '[split]\nbase = ["a", "b"]\n[train]\nsource = "photos"\nepochs = 1\nwidth = 0.25\n'
        '[extract]\nsource = "photos"\n[index]\n[fit]\n[evaluate]\nshots = [2]\n'
    )
    file = tmp_path / "plan.toml"
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    cli("run", file, "-o", out := tmp_path / "out")
    assert featx.Classifier.load(out / "classifier.safetensors").classes[0] == "ring"
    assert "on 2 classes" in (out / "report.html").read_text()
    file.write_text(text.replace("[2]", "[3]"))
    notes = cli("run", file, "-o", out).stderr
    assert "Skipped train" in notes and "Skipped fit" in notes and "Skipped report" not in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[extract]\nsource = "photos"\nlayr = "fc6"', "'layr'. Did you mean 'layer'"),
        ('[extrct]\nsource = "photos"', "'extrct'"),
        ('[train]\nsource = "photos"\nepochs = "many"', "epochs cannot be 'many'"),
        ('[extract]\nsource = "C:\\Users\\me"', "Write paths with /"),
        ("[extract]\nsource = “photos”", "line 2"),
        ("[fit]", "[extract]"),
        ('[split]\nbase = ["a"]\nnovel = ["a"]\n[train]\nsource = "photos"', "overlap in a"),
    ],
)
def test_a_mistyped_pipeline_names_the_fault(tmp_path, text, cause):
    (tmp_path / "plan.toml").write_text(text)
    assert cause in cli_error("run", tmp_path / "plan.toml", "-o", tmp_path / "out")


@pytest.mark.parametrize("file", sorted((ROOT / "pipelines").glob("*.toml")), ids=lambda f: f.stem)
def test_the_published_pipelines_are_valid(file):
    assert read_plan(file).title
