"""Whole extraction commands beside their peers."""

import json
import shutil
import sys
from functools import cache
from typing import NamedTuple

import numpy as np

import featx
from benchmarks.common import (
    CONVOLUTIONS,
    FEATX,
    PEER,
    SHARED,
    SIGLIP_PEER,
    WORK,
    caltech,
    cosines,
    fresh,
    require,
    run,
    standin,
    table,
    vectors_of,
)
from featx.extraction.model_cache import graph_file, resolve
from featx.graphs.runtimes import has_bfloat16
from featx.models.catalogue import MODELS

_EXPERT = [sys.executable, "-m", "benchmarks.experts"]
_RUNTIMES = {"torch": "torch", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
_ROUNDS = 2


class Variant(NamedTuple):
    flags: list[str]
    environment: dict[str, str]


_DEFAULT = {"featx": Variant([], {})}
_FLOAT32 = {"featx, `FEATX_BFLOAT16=0`": Variant([], {"FEATX_BFLOAT16": "0"})}
_FAST = {"featx `--fast`": Variant(["--fast"], {})}


def _all_variants():
    return _DEFAULT | (_FLOAT32 if has_bfloat16() else {}) | _FAST


@cache
def experts(model, weights):
    """For each runtime, its name with its best settings, and those settings."""
    spec = resolve(model, weights, None, None)
    view = spec.input_view
    fixed = {
        "graph": str(graph_file(spec)),
        "weights": str(weights or MODELS[model].timm_name or model),
        "view": [view.scaled and view.scaled[0], view.interpolation],
        "batches": [64, 16, 128] if weights else [1, 2, 4, 8],
        "sample": 256 if weights else 16 if spec.takes_words else 32,
    }
    tuned = {}
    for runtime, name in _RUNTIMES.items():
        precisions = ["float32"] + ["bfloat16"] * (has_bfloat16() and runtime != "onnxruntime")
        given = json.dumps(fixed | {"runtime": runtime, "precisions": precisions})
        best = json.loads(run(*_EXPERT, caltech(), "tune", given).output)
        tuned[f"{name} script: {best['precision']}, batch {best['batch']}"] = json.dumps(best)
    return tuned


def compare(folder, model, weights, plain, variants, peer=PEER):
    """Each command's best round counts. The first of `plain` gives the true vectors."""
    for file in folder.glob("*/*"):
        file.read_bytes()  # so that no command meets a cold disk
    out, options = WORK / "peer.npy", ["--weights", weights] if weights else ["--model", model]
    scripts = {name: [*_EXPERT, folder, out, one] for name, one in experts(model, weights).items()}
    peers = {name: [*peer, script, folder, out, *rest] for name, (script, *rest) in plain.items()}
    for flags, environment in variants.values():  # makes the graphs
        run(*FEATX, "extract", few(caltech(), 9), fresh("store"), *options, *flags, **environment)
    runs, vectors = {name: [] for name in peers | scripts | variants}, {}
    for _ in range(_ROUNDS):
        for name, command in (peers | scripts).items():
            if runs[name] and name == "img2vec":  # slower than the loop, so no ratio is against it
                continue
            runs[name].append(run(*command, TORCH_HOME=str(WORK / "torch")).seconds)
            vectors[name] = np.load(out)
        for name, (flags, environment) in variants.items():
            store = fresh("store")
            command = *FEATX, "extract", folder, store, *options, *flags
            runs[name].append(run(*command, **environment).seconds)
            vectors[name] = vectors_of(store)
            require((featx.info(store)["precision"] == "int8") == bool(flags), name)
    seconds = {name: min(spent) for name, spent in runs.items()}
    *usual, on_openvino = (seconds[name] for name in scripts)
    references = min(seconds[name] for name in peers), min(usual), on_openvino
    rows = []
    for name, spent in seconds.items():
        agreement = cosines(vectors[name], vectors[next(iter(plain))])
        require(agreement.mean() > (0.99 if "--fast" in name else 0.999), name)
        ratios = (f"{reference / spent:.2f}x" for reference in references)
        close = f"{agreement.mean():.4f}, {agreement.min():.4f}"
        rows.append([name, f"{spent:.1f}", f"{len(agreement) / spent:,.1f}", *ratios, close])
    against = "Against plain", "Against torch or ONNX Runtime", "Against OpenVINO"
    return table(["Command", "Seconds", "Images a second", *against, "Cosine: mean, least"], rows)


def linked(files, name):
    (folder := fresh(name) / "images").mkdir(parents=True)
    for number, file in enumerate(files):
        (folder / f"{number:05}{file.suffix}").symlink_to(file.resolve())
    return folder.parent


def few(folder, count=2):
    return linked(sorted(folder.glob("*/*.*"))[:count], "few")


def alexnet(folder, variants):
    checkpoints = fresh("torch") / "hub/checkpoints"  # img2vec takes no weights of the user's
    checkpoints.mkdir(parents=True)
    (checkpoints / MODELS["alexnet"].url.rpartition("/")[2]).symlink_to(standin().resolve())
    plain = {"torchvision loop": ["loop", standin()], "img2vec": ["img2vec"]}
    return compare(folder, "alexnet", standin(), plain, variants)


def on_caltech():
    return alexnet(caltech(), _all_variants())


def on_camera_photos():
    (folder := fresh("camera") / "images").mkdir(parents=True)
    for number, file in enumerate(sorted((SHARED / "data/camera").glob("*.[jJ]*")) * 32):
        # A byte after the picture's end keeps featx from reusing the vector.
        (folder / f"{number:03}.jpg").write_bytes(file.read_bytes() + bytes([number]))
    rows = alexnet(folder.parent, _DEFAULT)
    shutil.rmtree(folder)
    return rows


def _every_18th():
    return linked(sorted(caltech().glob("*/*.jpg"))[::18], "sample")


def timm_model(name):
    plain = {"timm loop": ["timm_eager", MODELS[name].timm_name]}
    return compare(_every_18th(), name, None, plain, _all_variants())


def siglip():
    plain = {"transformers loop": ["loop"]}
    return compare(_every_18th(), "siglip", None, plain, _all_variants(), SIGLIP_PEER)


def arithmetic():
    """What bfloat16 and int8 do to the vectors and to the accuracy."""
    folder, rows = fresh("sample"), []
    for file in sorted(caltech().glob("*/*.jpg"))[2::5]:
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.parent.name / file.name).symlink_to(file.resolve())
    models = {
        "AlexNet `pool5`": ["--weights", CONVOLUTIONS, "--layer", "pool5"],
        "`resnet50`": ["--model", "resnet50"],
        "`dinov2`": ["--model", "dinov2"],
    }
    for name, options in models.items():
        exact = None
        for flags, environment in (_FLOAT32 | _all_variants()).values():
            run(*FEATX, "extract", folder, store := fresh("store"), *options, *flags, **environment)
            exact = vectors_of(store) if exact is None else exact
            agreement = cosines(vectors_of(store), exact)
            found = featx.evaluate(store, shots=[1, 4], method="svm", repeats=20)
            found = found[found["features"] == featx.info(store)["layer"]]
            close = f"{agreement.mean():.4f}, {agreement.min():.4f}"
            accuracies = (f"{100 * one:.1f}" for one in found["accuracy"])
            rows.append([name, featx.info(store)["precision"], close, *accuracies])
    return table(["Model", "Arithmetic", "Cosine: mean, least", "1 label", "4 labels"], rows)
