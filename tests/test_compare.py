"""`compare`, and several layers in one pass."""

import shlex
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import by_class, cli, cli_error, cli_json, contents, cosines, fill, write_labels

import featx
from featx.analysis.accuracy import Results
from featx.analysis.comparison import Entrant, weigh
from featx.extraction.cpu_engine import CpuEngine
from featx.images import batch_decoder
from featx.models.candidates import Candidate

pytestmark = pytest.mark.xdist_group("compare")
LAYERS = ("conv2", "pool5", "fc7")


@pytest.fixture
def layers(tiny):
    return ",".join(f"{tiny}:{layer}" for layer in LAYERS)


def test_one_pass_gives_the_separate_commands_results(tmp_path, drawings, tiny, layers):
    rows = cli_json("compare", drawings, "--models", layers, "--shots", "1,5", "-o", tmp_path)
    table = pd.DataFrame(rows)
    assert (table.query("layer != ''")["images_per_second"] > 0).all()
    for layer in LAYERS[1:]:
        alone = featx.extract(drawings, tmp_path / layer, weights=tiny, layer=layer)
        kept = featx.Store(tmp_path / f"tiny.safetensors-{layer}.featx")
        assert kept.spec == alone.spec and contents(kept)[:2] == contents(alone)[:2]
        assert cosines(kept.features(), alone.features()).min() > 0.9999
        expected = featx.evaluate(alone, shots=[1, 5], method="svm")
        found = table[table["layer"].isin([layer, ""])]
        np.testing.assert_allclose(found["accuracy"], expected["accuracy"], atol=0.005)
    page = (tmp_path / "report.html").read_text()
    assert "Accuracy against speed" in page and "Accuracy by layer" in page


def test_each_image_is_decoded_and_run_once(tmp_path, drawings, tiny, layers, monkeypatch):
    other = shutil.copy(tiny, tmp_path / "other.safetensors")
    featx.compare(drawings, models=[layers, other], shots=1, per_class=2)  # fills the cache
    counts, decode, embed = Counter(), batch_decoder.decode_with_time, CpuEngine.embed
    seen = []
    monkeypatch.setattr(
        batch_decoder, "decode_with_time", lambda *a: seen.append("file") or decode(*a)
    )
    monkeypatch.setattr(CpuEngine, "embed", lambda e, x: seen.extend([e] * len(x)) or embed(e, x))
    featx.compare(drawings, models=[layers, other], shots=1, per_class=10)
    counts.update(seen)
    assert counts.pop("file") == 30
    assert sorted(counts.values()) == [31, 31]  # and a blank image, to warm up


def test_the_printed_command_runs_as_it_stands(tmp_path, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [name.replace("/", "-") for name in by_class(4)]
    fill(tmp_path / "my $photos", [*names, "unlabelled.png"])
    labels = write_labels(tmp_path / "it's.csv", {name: name.split("-")[0] for name in names})
    options = "--models", "alexnet-small", "--weights", tiny, "--labels", labels, "-o", "out"
    result = cli("compare", "my $photos", *options)
    assert "Comparing on 12 of 13 images" in result.stderr
    assert set(contents("out/alexnet-small-fc7.featx")[1]) == {"ring", "square", "stripes"}
    cli(*shlex.split(result.stderr.partition("Go on with: featx ")[2]))
    assert pd.read_csv("featx-alexnet-small-fc7/predictions.csv")["path"].tolist() == [
        "unlabelled.png"
    ]


def test_a_second_run_follows_uneven_and_changed_images(tmp_path, tiny, capsys):
    folder = fill(tmp_path / "photos", by_class(12)[:27])
    options = {"models": tiny, "shots": [1, 5], "per_class": 8, "out": tmp_path / "out"}
    featx.compare(folder, **options)
    assert "Left out at shots=5, for too few images: stripes" in capsys.readouterr().err
    store = tmp_path / "out/tiny.safetensors-fc7.featx"
    assert Counter(contents(store)[1]) == {"ring": 8, "square": 8, "stripes": 3}
    fill(folder, ["stripes/0.png", *(f"stripes/new{number}.png" for number in range(4))], 900)
    (folder / "stripes/broken.png").write_bytes(b"")
    again = featx.compare(folder, **options)
    assert "Left out" not in (notes := capsys.readouterr().err) and "broken.png" in notes
    afresh = featx.compare(folder, **options | {"out": None})
    pd.testing.assert_series_equal(again["accuracy"], afresh["accuracy"])

    twin = shutil.copy(tiny, tmp_path / "twin.safetensors")
    more = featx.compare(folder, **options | {"models": [twin, tiny, tiny]})
    assert (more["images_per_second"][:4] > 0).all() and len(more) == 8

    featx.extract(folder, store)
    with pytest.raises(featx.FeatxError, match="holds a whole folder"):
        featx.compare(folder, **options)
    assert len(featx.Store(store)) == 31


def test_the_test_split_has_no_say(tmp_path, tiny):
    folder = fill(tmp_path / "photos", by_class(3, "train/") + by_class(8, "test/"))
    featx.compare(folder, models=tiny, shots=1, out=tmp_path)
    assert contents(tmp_path / "tiny.safetensors-fc7.featx")[0] == by_class(3, "train/")


def test_a_store_gives_its_own_labels(tmp_path, extract, tiny, capsys):
    names = [name.replace("/", "-") for name in by_class(4)]
    labels = {name: name.split("-")[0] for name in names[:8]}
    store = extract(fill(tmp_path / "flat", names), labels=labels)
    table = featx.compare(store, models=tiny, shots=1)
    assert table["accuracy"][0] == 1 and table.attrs["options"]["weights"] == str(tiny)
    notes = capsys.readouterr().err
    assert "on 8 of 12" in notes and "featx.extract(" in notes and "replace=True" in notes


@pytest.mark.isolated
def test_a_model_that_cannot_be_downloaded_is_left_out(tmp_path, photos, tiny, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("FEATX_ALEXNET_URL", (tmp_path / "absent-12345678.pth").as_uri())
    result = cli("compare", photos, "--models", f"alexnet:pool5,{tiny}", "-o", tmp_path / "out")
    assert "alexnet" not in result.stdout and "alexnet is left out" in result.stderr
    assert "alexnet is left out" in (tmp_path / "out/report.html").read_text()
    assert "Could not download" in cli_error("compare", photos, "--models", "alexnet")


@pytest.mark.parametrize(
    ("slow_accuracy", "expected", "words"),
    [(0.81, "alexnet", "within the noise"), (0.9, "dinov2", "The fastest is alexnet")],
)
def test_the_faster_is_recommended_within_the_noise(slow_accuracy, expected, words):
    scores = {"alexnet fc7": 0.8, "dinov2 pool": slow_accuracy, "pixels": 0.3}
    measured = pd.DataFrame({"features": scores.keys(), "accuracy": scores.values()})
    results = Results(measured.assign(shots=5, ci95=0.01), None, ("", "svm", 5), [], 0, None)
    entrants = [
        Entrant(Candidate.parse("dinov2"), 10, 384),
        Entrant(Candidate.parse("AlexNet : FC7"), 200, 4096),
    ]
    comparison = weigh(entrants, results, 72_000)
    assert comparison.table.query("recommended")["model"].tolist() == [expected]
    assert all(text in comparison.reason for text in (words, "6 min", "2.0 h"))


def test_a_rare_classs_wide_interval_does_not_let_a_worse_model_pass():
    measured = pd.DataFrame(
        [
            [features, shots, accuracy, interval]
            for features, accuracy in (("alexnet fc7", 0.8), ("dinov2 pool", 0.9))
            for shots, interval in ((20, 0.01), ("all", 0.15))
        ],
        columns=["features", "shots", "accuracy", "ci95"],
    )
    results = Results(measured, None, ("", "svm", "all"), [], 0, None)
    entrants = [Entrant(Candidate.parse(n), r, 1) for n, r in (("alexnet", 200), ("dinov2", 10))]
    assert weigh(entrants, results, 1000).recommended.model == "dinov2"


def test_a_pipeline_extracts_what_its_comparison_recommends(tmp_path, photos, tiny):
    shutil.copy(tiny, tmp_path / "tiny.safetensors")
    stage = "[compare]\nsource = 'photos'\nmodels = ['tiny.safetensors:pool5']\nshots = 1\n"
    (plan := tmp_path / "plan.toml").write_text(stage + "[extract]\nsource = 'photos'\n")
    cli("run", plan, "-o", tmp_path / "out")
    assert featx.Store(tmp_path / "out/store.featx").spec.layer == "pool5"
    assert "Skipped compare" in cli("run", plan, "-o", tmp_path / "out").stderr
    fill(photos, ["ring/new.png"], 77)
    assert "on 19 of 19" in cli("run", plan, "-o", tmp_path / "out").stderr
    plan.write_text(stage)
    assert cli_json("run", plan, "-o", tmp_path / "alone")[0]["layer"] == "pool5"


def test_an_extractor_takes_layers_in_any_order(tmp_path, photos):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=0).eval()
    torch.save(network.state_dict(), weights := tmp_path / "w.pth")
    extractor = featx.Extractor("timm/test_resnet", weights=weights, layer=["pool", "layer4"])
    table = extractor.set_output(transform="pandas").transform(sorted(photos.glob("ring/*")))
    pooled, maps = table.filter(like="pool_"), table.filter(like="layer4_")
    assert list(table) == [*pooled, *maps]
    means = maps.to_numpy().reshape(*pooled.shape, -1).mean(2)
    np.testing.assert_allclose(pooled, means, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["extract", "s", "--layer", "pool5", "--layer", "fc7"], "holds one layer"),
        (["compare", "--models", "dinov3"], "Did you mean 'dinov2'"),
        (["compare", "--models", " , "], "at least one"),
        (["compare", "--models", "dinov2,resnet50", "--weights", __file__], "for alexnet"),
        (["compare", "--shots", "5", "--per-class", "5"], "no image to test on"),
        (["compare", "--shots", "0"], "cannot have 0"),
        (["compare", "--exclude", "s*"], "only 'ring'"),
    ],
)
def test_mistakes_are_explained_before_any_work(photos, arguments, message, monkeypatch):
    monkeypatch.chdir(photos.parent)
    assert message in cli_error(arguments[0], photos, *arguments[1:])
