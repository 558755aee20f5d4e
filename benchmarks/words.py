"""The published SigLIP: class names with and without labels, and search by words."""

import json
import shutil
import string
from functools import cache

import numpy as np
from playwright.sync_api import sync_playwright

import featx
from benchmarks.common import (
    FEATX,
    SIGLIP_PEER,
    SUBSETS,
    WORK,
    cosines,
    fresh,
    median_seconds,
    require,
    run,
    table,
)
from benchmarks.page import serving
from benchmarks.searching import one_at_a_time, recall
from featx.analysis.named_classes import in_words
from featx.arrays import unit_length
from featx.extraction.model_cache import text_folder
from featx.extraction.texts import text_vectors
from featx.search.index_file import index_info
from featx.store.writing import import_store

_SETS = {"Caltech-101": "caltech-3030", "EuroSAT": "eurosat-3000"}
_UNTIL_RESULTS = """async () => {
    const started = performance.now();
    document.querySelector("#search").requestSubmit();
    do await new Promise(requestAnimationFrame); while (!document.querySelector("#grid li"));
    return performance.now() - started;
}"""
_SHOTS, _DRAWS = (1, 5, 20), 20


@cache
def store_of(subset):
    fast = subset.startswith("dev-")
    return featx.extract(SUBSETS / subset, f"runs/siglip/{subset}.featx", model="siglip", fast=fast)


def _without_pixels(stores, name):
    vectors = np.vstack([store.features() for store in stores])
    labels = np.concatenate([store.listing().labels for store in stores])
    paths = [f"{number:05}" for number in range(len(vectors))]
    return import_store(fresh(name), stores[0].spec, paths, labels.tolist(), [vectors])


def _classes(store):
    return sorted(set(store.listing().labels))


def _cell(row):
    return f"{100 * row.accuracy:.1f} ± {100 * row.ci95:.1f}"


def _nonsense(seed):
    return "".join(np.random.default_rng(seed).choice(list(string.ascii_lowercase), 6))


def names():
    rows = []
    for title, subset in _SETS.items():
        classes = _classes(store := store_of(subset))
        order = np.random.default_rng(0).permutation(classes)
        kinds = {
            "The names": None,
            "Meaningless names": {name: _nonsense(at) for at, name in enumerate(order)},
            "Shuffled names": dict(zip(order, map(in_words, np.roll(order, 1)), strict=True)),
        }
        few = order[: max(2, len(order) // 10)]
        kinds["A few swapped"] = {name: in_words(name) for name in order} | dict(
            zip(few, map(in_words, np.roll(few, 1)), strict=True)
        )
        for kind, given in kinds.items():
            shots = [0, *(_SHOTS[:2] if given else _SHOTS)]
            found = featx.evaluate(
                store, shots=shots, names=given, method="svm", repeats=_DRAWS
            ).query("features == 'pool'")
            lines = {} if given else {"Labels alone": found.query("method == 'svm'")}
            for name, line in (lines | {kind: found.query("method != 'svm'")}).items():
                cells = {row.shots: _cell(row) for row in line.itertuples()}
                errors = ", ".join(f"{100 * error:.0f}" for error in line["calibration_error"])
                rows.append([title, name, *(cells.get(one, "") for one in (0, *_SHOTS)), errors])
    return ["Set", "Labels per class", "0", *map(str, _SHOTS), "Calibration errors"], rows


def _precision_at_10(store):
    classes = _classes(store)
    hits = featx.query(store, text=list(map(in_words, classes)))
    return (hits["label"] == np.repeat(classes, 10)).mean()


def _all_sets():
    """One store of every sample, which is large enough for a compressed index."""
    subsets = [*_SETS.values(), *(f"dev-{one}" for one in ("cifar10", "cifar100", "eurosat"))]
    stores = [store_of(subset) for subset in [*subsets, "dev-fashion"]]
    return _without_pixels(stores, "words.featx")


def search():
    rows = [
        [f"Precision@10 of the class names, {title}", f"{_precision_at_10(store_of(subset)):.3f}"]
        for title, subset in _SETS.items()
    ]
    featx.index(store := _all_sets())
    subsets = *_SETS.values(), "dev-cifar100"
    words = [in_words(name) for subset in subsets for name in _classes(store_of(subset))]
    sentences = [f"a {a} next to a {b}" for a, b in zip(words[::2], words[1::2], strict=False)]
    similarities = text_vectors(store.spec, words + sentences) @ unit_length(store.features()).T
    truth = store.listing().paths[np.argsort(-similarities)[:, :10]]
    found = featx.query(store, text=words + sentences)["path"].to_numpy().reshape(-1, 10)
    require(index_info(store).text_candidates > 0, "words do not go through the index")
    title = f"Recall@10 of the index, {len(found)} texts on {len(store):,} images"
    rows.append([title, f"{recall(found, truth):.3f}"])

    caltech = store_of(_SETS["Caltech-101"])
    texts, paths = [*words[::10], "Ein Hund, im Schnee!", "大象"], caltech.listing().paths[::50]
    files = [caltech.file_of(path) for path in paths]
    run(*SIGLIP_PEER, "towers", out := WORK / "towers.npz", json.dumps(texts), *files)
    ours = {"images": caltech.features()[::50], "texts": text_vectors(caltech.spec, texts)}
    with np.load(out) as theirs:
        for kind, vectors in ours.items():
            least = cosines(vectors, theirs[kind]).min()
            require(least > 0.999, kind)
            rows.append([f"Least cosine to transformers, {len(vectors)} {kind}", f"{least:.5f}"])
    return ["Measure", "Value"], rows


def speed():
    store, text = store_of(_SETS["Caltech-101"]), "an elephant in the water"
    np.save(vectors := WORK / "siglip.npy", unit_length(store.features()))
    ours = *FEATX, "query", store.path, "--text", text, "--format", "json"
    theirs = *SIGLIP_PEER, "query", vectors, text
    expected = store.listing().paths[list(map(int, run(*theirs).output.split()))]
    require([hit["path"] for hit in json.loads(run(*ours).output)] == list(expected), "query")
    mine, other = (median_seconds(lambda c=c: run(*c), 5) for c in (ours, theirs))
    texts = [f"a {in_words(name)} at night" for name in _classes(store)[:30]]
    warm = one_at_a_time(lambda text: featx.query(store, text=text), texts)[0]
    with serving(store.path) as client:
        served = one_at_a_time(lambda text: client.get("/api/search", params={"text": text}), texts)
    examples = store.listing().paths[:10]
    combined = median_seconds(lambda: featx.query(store, examples, combine=True), 9)
    rows = [
        ["A cold `query --text`", f"{mine:.2f}"],
        ["A transformers script", f"{other:.2f}, or {other / mine:.1f} times as long"],
        ["Warm, in Python", f"{warm / 1000:.3f}"],
        ["Warm, through the JSON API", f"{served[0] / 1000:.3f}"],
        ["Ten stored examples with `combine`, warm", f"{combined:.3f}"],
    ]
    shutil.rmtree(text_folder(store.spec).with_suffix(".vectors"), ignore_errors=True)
    fit = *FEATX, "fit", store.path, WORK / "names.safetensors"
    for title, options in {
        "`fit` on 101 names alone, the first time": ["--shots", 0],
        "Later": ["--shots", 0],
        "`fit` on the names and 3,030 labels": [],
        "With `--no-names`": ["--no-names"],
    }.items():
        rows.append([title, f"{run(*fit, *options).seconds:.2f}"])
    return table(["", "Seconds"], rows)


def on_the_page():
    store = store_of(_SETS["Caltech-101"])
    texts = [f"a {in_words(name)} in the rain" for name in _classes(store)[:21]]
    with serving(store.path) as api, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(str(api.base_url))
        page.wait_for_selector("#grid li")
        times = []
        for text in texts:
            page.wait_for_timeout(1000)  # a person types, and the last pictures arrive
            page.fill("#words", text)
            times.append(page.evaluate(_UNTIL_RESULTS))
    row = [f"{value:.0f}" for value in (times[0], np.median(times[1:]), max(times[1:]))]
    return table(
        ["Milliseconds", "The first", "Median of 20", "Worst"], [["Search by words", *row]]
    )
