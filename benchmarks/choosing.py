"""`compare` against the separate commands, AlexNet by layer, and teaching."""

import io
import shutil
from pathlib import Path

import pandas as pd

import featx
from benchmarks.common import (
    CONVOLUTIONS,
    FEATX,
    SHARED,
    SUBSETS,
    WORK,
    caltech,
    fresh,
    require,
    run,
    standin,
    table,
)
from benchmarks.extraction import few
from featx.labelling.survey import Survey, shuffled
from featx.training.job import USUAL_SAMPLE

LAYERS = ("conv1", "pool1", "conv2", "pool2", "conv3", "conv4", "conv5", "pool5")
_DENSE = ("pool5", "fc6", "fc7")
_ENOUGH_TO_TUNE = 9
_TAUGHT = WORK / "taught.safetensors"


def _rows(*arguments, **environment):
    done = run(*FEATX, *arguments, "--format", "csv", **environment)
    return done.seconds, pd.read_csv(io.StringIO(done.output))


def _against_separate_commands(model, *, cold):
    source = SHARED / "data/caltech20"
    options = {layer: ["--weights", standin(), "--layer", layer] for layer in _DENSE}
    options[model] = ["--model", model]
    models = ",".join([*(f"alexnet:{layer}" for layer in _DENSE), model])
    compare = "compare", source, "--models", models, "--weights", standin()
    if not cold:
        run(*FEATX, *compare, "--per-class", 2, "--shots", 1)
        for own in options.values():
            run(*FEATX, "extract", few(source, _ENOUGH_TO_TUNE), fresh("store"), *own)

    def home():
        return {"FEATX_HOME": str(fresh("home"))} if cold else {}

    seconds, ours = _rows(*compare, **home())
    stores, environment = [fresh(f"{name}.featx") for name in options], home()
    extractions = [
        run(*FEATX, "extract", source, store, *own, **environment).seconds
        for store, own in zip(stores, options.values(), strict=True)
    ]
    each = sum(_rows("evaluate", store, "--method", "svm", **environment)[0] for store in stores)
    together, theirs = _rows("evaluate", *stores, "--method", "svm", **environment)
    gap = 100 * (ours["accuracy"] - theirs["accuracy"]).abs().max()
    require(gap < 0.5, f"accuracies with {model}")
    totals = sum(extractions) + each, sum(extractions) + together
    foreseen = ours.drop_duplicates(["model", "layer"])["folder_seconds"].tolist()
    return [
        f"`{model}`" + ", first use" * cold,
        f"{seconds:.1f}",
        *(f"{total:.1f}, {total / seconds:.2f}x" for total in totals),
        f"{gap:.2f}",
        "" if cold else "; ".join(f"{foreseen[at]:.1f}, {extractions[at]:.1f}" for at in (2, 3)),
    ]


def compare():
    header = [
        "Seconds, with",
        "`compare`",
        "Four `extract`, four `evaluate`",
        "With one `evaluate`",
    ]
    header += ["Largest gap, points", "Foreseen and real `extract`: `fc7`; the other"]
    cases = [("resnet18", False), ("resnet18", True), ("dinov2", False)]
    return table(header, [_against_separate_commands(model, cold=cold) for model, cold in cases])


def teaching():
    options = "--teacher", "dinov2", "--init", CONVOLUTIONS, "--overwrite"
    home = str(fresh("teaching-home"))
    seconds, history = _rows("train", caltech(), _TAUGHT, *options, FEATX_HOME=home)
    rows = [
        ["`train --teacher dinov2`, first use", f"{seconds / 60:.1f} min"],
        [f"Of that, the {len(history)} epochs", f"{history['seconds'].sum() / 60:.1f} min"],
    ]
    return table(["Whole command", "Time"], rows)


def student():
    """After `teaching`."""
    source, seconds = SUBSETS / "caltech-split/test", []
    for options in (["--weights", _TAUGHT], ["--model", "dinov2"]):
        run(*FEATX, "extract", few(source, _ENOUGH_TO_TUNE), fresh("store"), *options)
        seconds.append(run(*FEATX, "extract", source, fresh("store"), *options).seconds)
    ours, theirs = seconds
    row = ["`extract`", f"{ours:.1f}", f"{theirs:.1f}, {theirs / ours:.1f}x"]
    return table(["Seconds", "The student", "`dinov2`"], [row])


def layers():
    out, models = Path("runs/layers"), [f"alexnet:{layer}" for layer in LAYERS]
    rows = featx.compare(SHARED / "data/caltech20", models=models, weights=CONVOLUTIONS, out=out)
    Path("results/layers").mkdir(exist_ok=True)
    rows.iloc[:, :5].to_csv("results/layers/accuracy.csv", index=False)
    shutil.copy(out / "layers.png", "results/layers")
    return "![Accuracy by layer](../results/layers/layers.png)"


def gains(accuracies):
    """From each teaching pipeline's table, by the data set's name."""
    names = {"alexnet pool5": "pool5", "alexnet fc7": "fc7", "dinov2 pool": "teacher"}
    sets = {
        name: 100
        * rows.query("method == 'svm'").pivot(index="shots", columns="features")["accuracy"]
        for name, rows in accuracies.items()
    }
    sets = {name: rows.rename(columns=names).loc[[1, 5, 30]] for name, rows in sets.items()}
    sets["Mean"] = sum(sets.values()) / len(sets)
    lines = []
    for name, rows in sets.items():
        gain, gap = (rows[column].astype(float) - rows["pool5"] for column in ("fc7", "teacher"))
        lines.append([name, *(f"{a:+.1f}, {a / b:.0%}" for a, b in zip(gain, gap, strict=True))])
    return table(["Labels per class", "1", "5", "30"], lines)


def teaching_with_new_labels():
    """Neither network has seen the labelled images either."""
    tuned_on = {file.resolve() for file in SUBSETS.glob("dev-caltech-teaching/*/*")}
    survey, cifar = Survey.of(caltech()), SUBSETS / "cifar10-split"
    unseen = [file.file(survey.folder) for file in shuffled(survey.files, 0)[USUAL_SAMPLE:]]
    sets = {
        "Caltech-101": (caltech(), [file for file in unseen if file not in tuned_on]),
        "CIFAR-10": (cifar, cifar / "test"),
    }
    accuracies = {}
    for name, (source, new) in sets.items():
        weights = WORK / f"taught on {name}.safetensors"
        featx.train(source, weights, teacher="dinov2", init=CONVOLUTIONS, overwrite=True)
        stores = [
            featx.extract(new, fresh(layer), weights=weights, layer=layer)
            for layer in ("fc7", "pool5")
        ]
        rows = featx.evaluate(stores, shots=[1, 5, 30], method="svm", repeats=10)
        accuracies[name] = 100 * rows.pivot(index="shots", columns="features", values="accuracy")
    accuracies["Mean"] = sum(accuracies.values()) / len(accuracies)
    lines = [
        [name, *(f"{one.fc7:.1f}, {one.fc7 - one.pool5:+.1f}" for one in rows.itertuples())]
        for name, rows in accuracies.items()
    ]
    return table(["Labels per class", "1", "5", "30"], lines)


def compare_sizes():
    models = "dinov2@168,dinov2,dinov2@448"
    results = featx.compare(SHARED / "data/caltech20", models=models, shots=[1, 5], per_class=10)
    rows = [
        [
            f"`{model}`",
            f"{group['images_per_second'].iloc[0]:.1f}",
            *(f"{100 * row.accuracy:.1f} ± {100 * row.ci95:.1f}" for row in group.itertuples()),
        ]
        for model, group in results.query("layer != ''").groupby("model", sort=False)
    ]
    return table(["Model", "Images a second", "1 label", "5 labels"], rows)
