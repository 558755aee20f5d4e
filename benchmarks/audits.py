"""`audit` and `duplicates` on planted faults, beside cleanlab and cleanvision."""

import os
import shutil
import sys
from collections import Counter
from contextlib import redirect_stderr
from itertools import combinations, permutations, product
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve

import featx
from benchmarks import audit_peers
from benchmarks.common import (
    FEATX,
    SUBSETS,
    WORK,
    caltech,
    caltech_pool5,
    fresh,
    pool5,
    run,
    table,
)
from benchmarks.planted import EDITS, RESAVES, SPOILS, parts, planted
from benchmarks.searching import real_store
from featx.analysis.findings import wrong_label_chances
from featx.analysis.snapshot import Snapshot

SAMPLES = {"Caltech-101": "caltech-3030", "EuroSAT": "eurosat-3000", "CIFAR-10": "cifar10-1000"}
PHOTOS = SAMPLES["Caltech-101"]
_MODELS, _DRAWS = ("pool5", "dinov2"), range(5)
_PEER = [sys.executable, "-m", "benchmarks.audit_peers"]


def store_of(folder, model):
    path = Path("runs/audit", f"{folder.name}-{model}.featx")
    return pool5(folder, path) if model == "pool5" else featx.extract(folder, path, model=model)


def _percent(*shares):
    return [f"{100 * share:.1f}" for share in shares]


def _changed(labels, seed):
    random, classes = np.random.default_rng(seed), labels.max() + 1
    chosen, changed = random.choice(len(labels), len(labels) // 20, False), labels.copy()
    changed[chosen] = (labels[chosen] + random.integers(1, classes, len(chosen))) % classes
    return changed


def _by_cleanlab(vectors, penalty, method, labels, truth):
    """The average precision of its ranking of all labels, and of the list that it flags."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    chances = audit_peers.held_out_probabilities(vectors, labels, penalty)
    flagged, found = find_label_issues(labels, chances, n_jobs=1), {}
    for one in [method] if method else ["self_confidence", "normalized_margin"]:
        doubt = 1 - get_label_quality_scores(labels, chances, method=one)
        found[one] = [average_precision_score(labels != truth, doubt * cut) for cut in (1, flagged)]
    return found


def _whole(descriptors):
    """The same geometry, in no more dimensions than there are images."""
    centred = descriptors - descriptors.mean(0)
    points = np.linalg.qr(centred.T, "r").T if len(centred) < centred.shape[1] else centred
    return points / np.sqrt((points**2).sum(1).mean())


def wrong_labels():
    rows = []
    for (name, subset), model in product(SAMPLES.items(), _MODELS):
        store = store_of(SUBSETS / subset, model)
        snapshot = Snapshot.of(store)
        paths, descriptors = snapshot.images.paths, snapshot.hold_descriptors()
        classes, truth = np.unique(snapshot.images.labels, return_inverse=True)
        forms = audit_peers.shortened(descriptors), _whole(descriptors)
        # cleanlab gets whichever settings do best on the first draw.
        tried = {
            (form, penalty, method): precisions[0]
            for form, penalty in product((0, 1), (1, 3, 10, 30))
            for method, precisions in _by_cleanlab(
                forms[form], penalty, None, _changed(truth, 0), truth
            ).items()
        }
        form, penalty, method = max(tried, key=tried.get)
        scores = []
        for labels in (_changed(truth, seed) for seed in _DRAWS):
            given = dict(zip(paths, classes[labels], strict=True))
            listed = featx.audit(snapshot, labels=given).query("issue == 'wrong_label'")
            rankings = (
                wrong_label_chances(snapshot.with_labels(given)),
                listed.set_index("path")["score"].reindex(paths, fill_value=0),
            )
            own = [average_precision_score(labels != truth, one) for one in rankings]
            peer = _by_cleanlab(forms[form], penalty, method, labels, truth)[method]
            scores.append([own[0], peer[0], own[1], peer[1]])
        untouched = featx.audit(snapshot)["issue"].eq("wrong_label").sum()
        rows.append([f"{name}, {model}", *_percent(*np.mean(scores, 0)), untouched])
        print(rows[-1], file=sys.stderr, flush=True)
    rows.append(["Mean", *np.array([row[1:5] for row in rows], float).mean(0).round(1), ""])
    header = ["Average precision", "featx, all ranked", "cleanlab, all ranked"]
    return [*header, "featx's list", "cleanlab's list", "Listed with no change"], rows


def _found_strays(host, guest, seed):
    """With and without labels: strays found, strays there, and images flagged."""
    random, labels = np.random.default_rng(seed), host.listing().labels
    strays = random.choice(len(guest), len(host) // 49, False)
    arrays = {
        "features": np.vstack([host.features(), guest.features()[strays]]),
        "paths": [*(f"own/{n}" for n in range(len(host))), *(f"stray/{n}" for n in strays)],
    }
    counts = []
    for extra in ({"labels": np.r_[labels, random.choice(labels, len(strays))].astype(str)}, {}):
        np.savez(WORK / "strays.npz", **arrays, **extra)
        store = featx.import_(WORK / "strays.npz", fresh("strays.featx"))
        flagged = featx.audit(store).query("issue == 'outlier'")["path"]
        counts.append([flagged.str.startswith("stray").sum(), len(strays), len(flagged)])
    return counts


def strays():
    stores = {name: store_of(SUBSETS / subset, "dinov2") for name, subset in SAMPLES.items()}
    counts = {
        f"{guest} in {host}": np.sum(
            [_found_strays(stores[host], stores[guest], seed) for seed in _DRAWS], 0
        )
        for host, guest in permutations(stores, 2)
    }
    counts["All"] = sum(counts.values())
    rows = [
        [name, *_percent(*(found / max(1, of) for found, *others in both for of in others))]
        for name, both in counts.items()
    ]
    return ["Strays", "Recall", "Precision", "Recall, no labels", "Precision, no labels"], rows


def _scored(folder, groups):
    """Recall, precision, and pairs of two different photos' files. Then recall by kind."""
    made = Counter(filter(None, (parts(file.name)[1] for file in folder.glob("*.jpg"))))
    found, others = Counter(), set()
    for first, second in (pair for paths in groups for pair in combinations(map(parts, paths), 2)):
        if first[0] == second[0]:
            found[first[1] or second[1]] += 1
        else:
            others.add(frozenset([first[0], second[0]]))
    right = found.total()
    by_kind = ", ".join(f"{kind} {found[kind] / made[kind]:.0%}" for kind in sorted(made))
    return [*_percent(right / made.total(), right / (right + len(others))), len(others), by_kind]


def _cleanvision(folder, *kinds):
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        return audit_peers.cleanvision(folder, *kinds)


def copies():
    rows = []
    for title, folder, models in (
        ("Resaved", planted(PHOTOS, "resaved", RESAVES, 2, phone_sized=60), ["pool5"]),
        ("Edited", planted(PHOTOS, "edited", EDITS, 3), _MODELS),
    ):
        for model in models:
            found = featx.duplicates(store_of(folder, model), near=title == "Edited")
            groups = found.groupby("group")["path"].agg(list)
            rows.append([f"{title}: featx, {model}", *_scored(folder, groups)])
        info = _cleanvision(folder, "exact_duplicates", "near_duplicates").info
        sets = [*info["exact_duplicates"]["sets"], *info["near_duplicates"]["sets"]]
        groups = [[Path(file).name for file in files] for files in sets]
        rows.append([f"{title}: cleanvision", *_scored(folder, groups)])
    return ["Copies", "Recall", "Precision", "Other pairs", "Recall by kind"], rows


def poor_images():
    folder = planted(PHOTOS, "spoiled", SPOILS, 10, replace=True)
    peer = _cleanvision(folder, "blurry", "dark").issues.rename(lambda file: Path(file).name)
    found, faults = featx.audit(store_of(folder, "pool5")), peer.index.map(lambda n: parts(n)[1])
    rows = []
    for issue, kinds in {"blurry": ["defocused", "shaken"], "dark": ["darkened"]}.items():
        truth = faults.isin(kinds)
        lists = peer.index.isin(found["path"][found["issue"] == issue]), peer[f"is_{issue}_issue"]
        precision, recall, _ = precision_recall_curve(truth, -peer[f"{issue}_score"])
        best = np.max(2 * precision * recall / (precision + recall + 1e-12))
        scores = (2 * (one & truth).sum() / (one.sum() + truth.sum()) for one in lists)
        rows.append([issue, truth.sum(), *_percent(*scores, best)])
    return ["F1", "Planted", "featx", "cleanvision", "cleanvision at its best threshold"], rows


TABLES = {one.__name__: one for one in (wrong_labels, strays, copies, poor_images)}


def speed():
    store = caltech_pool5()
    snapshot, file = Snapshot.of(store), WORK / "descriptors.npz"
    labels = np.unique(snapshot.images.labels, return_inverse=True)[1]
    np.savez(file, descriptors=snapshot.hold_descriptors(), labels=labels)
    cleanlab = run(*_PEER, "cleanlab", file).seconds
    cleanvision = run(*_PEER, "cleanvision", caltech(), TQDM_DISABLE="1").seconds
    both, home = cleanlab + cleanvision, {"FEATX_HOME": str(fresh("home"))}
    rows = [["cleanlab", f"{cleanlab:.1f}", ""], ["cleanvision", f"{cleanvision:.1f}", ""]]
    for name, command, is_first in (
        ("`audit`", ["audit"], True),
        ("`audit` again", ["audit"], False),
        ("`audit -o`", ["audit", "-o", fresh("audit")], True),
        ("`duplicates`", ["duplicates"], True),
        ("`duplicates --near`", ["duplicates", "--near"], True),
        ("`cluster --map`", ["cluster", "--map"], True),
    ):
        if is_first:
            shutil.rmtree(home["FEATX_HOME"], ignore_errors=True)
        seconds = run(*FEATX, *command, store.path, **home).seconds
        rows.append([name, f"{seconds:.1f}", f"{both / seconds:.1f}x" * ("audit" in name)])
    return table(["Whole command", "Seconds", "Against both"], rows)


def scale():
    rows, stores = [], [real_store(size).path for size in ("10000", "100000")]
    for name, options in (("`audit`", []), ("`audit -o`", ["-o", WORK / "audit"])):
        runs = []
        for store in stores:
            home = {"FEATX_HOME": str(fresh("home"))}
            fresh("audit")
            runs.append(run(*FEATX, "audit", store, *options, watch_memory=True, **home))
        cells = [f"{one.seconds:.0f} s, {one.megabytes:,.0f} MB" for one in runs]
        ratios = (large / small for small, large in zip(runs[0][:2], runs[1][:2], strict=True))
        rows.append([name, *cells, ", ".join(f"{ratio:.1f}x" for ratio in ratios)])
    return table(["Time and peak memory", "10,000 images", "100,000 images", "Ratios"], rows)
