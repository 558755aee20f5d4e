"""Queries, the index, and stores of 10,000 to 1,000,000 vectors."""

import json
import sys
import zipfile

import faiss
import numpy as np
from numpy.lib import format as npy

import featx
from benchmarks.common import (
    FEATX,
    PEER,
    SHARED,
    SUBSETS,
    WORK,
    caltech,
    fresh,
    median_seconds,
    require,
    run,
    standin,
    table,
    timed,
    vectors_of,
)
from benchmarks.draws import labels_file
from benchmarks.extraction import few
from featx.arrays import unit_length

_WALK = """
import os, sys
for folder, _, names in os.walk(sys.argv[1], followlinks=True):
    for name in names: os.stat(os.path.join(folder, name))
"""


def cifar(name):
    """Extracts in int8, which is quickest. The store is kept for later runs."""
    source = {"10000": "data/cifar10/test", "100000": SUBSETS / "cifar-100000"}[name]
    return *FEATX, "extract", source, WORK / f"cifar-{name}", "--weights", standin(), "--fast"


def real_store(name):
    run(*cifar(name))
    return featx.Store(WORK / f"cifar-{name}")


def caltech_fc7():
    return featx.extract(caltech(), WORK / "caltech-fc7", weights=standin())


def large_folders():
    # The model's cache is made apart from the measurement.
    featx.extract(few(caltech(), 9), fresh("store"), weights=standin(), fast=True)
    rows = []
    for name in ("10000", "100000"):
        fresh(f"cifar-{name}")
        first = run(*cifar(name), watch_memory=True)
        again = median_seconds(lambda name=name: run(*cifar(name)), 3)
        walk = median_seconds(lambda name=name: run(sys.executable, "-c", _WALK, cifar(name)[4]), 3)
        cells = f"{first.seconds:.0f}", f"{first.megabytes:,.0f}", f"{again:.2f}", f"{walk:.2f}"
        rows.append([f"{int(name):,}", *cells])
    header = ["Images", "Extraction, s", "Peak memory, MB", "Again, unchanged, s", "Bare walk, s"]
    return table(header, rows)


def large_stores():
    store = real_store("100000")
    paths = store.listing().paths
    names = [path.split("/")[1] if path.startswith("cifar10/") else "other" for path in paths]
    fit = "fit", store.path, WORK / "classifier", "--labels", labels_file(paths, names), "--method"
    commands = {
        "`fit`, SVM": (*fit, "svm"),
        "`fit`, logistic regression": (*fit, "logreg"),
        "`duplicates`": ("duplicates", store.path),
    }
    runs = {name: run(*FEATX, *command, watch_memory=True) for name, command in commands.items()}
    rows = [[name, f"{one.seconds:.0f}", f"{one.megabytes:,.0f}"] for name, one in runs.items()]
    return table(["100,000 images", "Seconds", "Peak memory, MB"], rows)


def start_up():
    store, image = caltech_fc7(), next((SHARED / "data/camera").glob("*.[jJ]*"))
    flat = faiss.IndexFlatIP(store.dimensions)
    flat.add(unit_length(vectors_of(store)))
    faiss.write_index(flat, index := str(WORK / "peer.faiss"))
    featx.index(store)
    script = *PEER, "query", index, image, standin()
    query = *FEATX, "query", store.path, image, "--format", "json"
    paths = store.listing().paths[list(map(int, run(*script).output.split()))]
    require(len({*paths} & {hit["path"] for hit in json.loads(run(*query).output)}) >= 9, "query")
    bare = "`import click, numpy`", (sys.executable, "-c", "import click, numpy")
    pairs = {
        "`featx query` with a camera photo": (query, "A torchvision and FAISS script", script),
        "`featx --help`": ((*FEATX, "--help"), *bare),
        "`featx info`": ((*FEATX, "info", store.path), *bare),
    }
    rows = []
    for name, (ours, peer, theirs) in pairs.items():
        times = 3 if ours is query else 15
        mine, other = (median_seconds(lambda c=c: run(*c), times) for c in (ours, theirs))
        rows.append([name, f"{mine:.2f}", peer, f"{other:.2f}", f"{other / mine:.2f}x"])
    return table(["Cold process", "Seconds", "Peer", "Seconds", "Speed"], rows)


def one_at_a_time(search, queries):
    """The median milliseconds, and the answers."""
    search(queries[0]), search(queries[0])
    seconds, answers = zip(*(timed(lambda q=q: search(q)) for q in queries), strict=True)
    return 1000 * np.median(seconds), answers


def recall(found, truth):
    return np.mean([len({*a} & {*b}) / 10 for a, b in zip(found, truth, strict=True)])


def index():
    store = real_store("100000")
    queries = unit_length(vectors_of(real_store("10000"))[::33])
    vectors, paths = unit_length(vectors_of(store)), store.listing().paths
    flat = faiss.IndexFlatIP(vectors.shape[1])
    flat_build = timed(lambda: flat.add(vectors))[0]
    truth = flat.search(queries, 10)[1]

    graph = faiss.index_factory(vectors.shape[1], "HNSW15", faiss.METRIC_INNER_PRODUCT)
    build = timed(lambda: graph.add(vectors))[0]
    for graph.hnsw.efSearch in (64, 128, 256, 512, 1024):
        if recall(graph.search(queries, 10)[1], truth) >= 0.99:
            break
    ms, found = one_at_a_time(lambda query: graph.search(query[None], 10)[1][0], queries)
    size = vectors.nbytes + 4 * graph.hnsw.neighbors.size()
    name = f"`HNSW15`, efSearch {graph.hnsw.efSearch}"
    on_graph = name, build, size, ms, recall(found, truth)

    store.index_file.unlink(missing_ok=True)
    build, facts = timed(lambda: featx.index(store))
    times = []
    for _ in range(5):  # by turns, as the host's memory is shared
        flat_ms = one_at_a_time(lambda query: flat.search(query[None], 10), queries[:20])[0]
        ms, found = one_at_a_time(lambda query: featx.query(store, query), queries)
        times.append((flat_ms, ms))
    flat_ms, ms = np.median(times, axis=0)
    found = recall([hits["path"] for hits in found], paths[truth])
    require(found >= 0.99, f"recall {found}")
    measured = [
        ("`IndexFlatIP`", flat_build, vectors.nbytes, flat_ms, 1),
        on_graph,
        ("`featx.query`", build, facts["bytes"], ms, found),
    ]
    return table(
        ["Index", "Build, s", "Size, MB", "One query, ms", "Against flat", "Recall@10"],
        [
            [
                name,
                f"{build:.1f}",
                f"{size / 1e6:,.0f}",
                f"{ms:.2f}",
                f"{flat_ms / ms:.0f}x",
                f"{found:.3f}",
            ]
            for name, build, size, ms, found in measured
        ],
    )


def write_vectors(file, real, count):
    """The real vectors first. Each further one is the mean of two of them."""
    random = np.random.default_rng(0)
    with (
        zipfile.ZipFile(file, "w") as archive,
        archive.open("features.npy", "w", force_zip64=True) as member,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, real.shape[1])}
        npy.write_array_header_1_0(member, header)
        for start in range(0, count, 1000):
            first, second = random.integers(len(real), size=(2, 1000))
            block = (
                real[start : start + 1000]
                if start < len(real)
                else (real[first] + real[second]) / 2
            )
            member.write(block.tobytes())


def scale():
    rows, file = [], WORK / "vectors.npz"
    for count in (10_000, 100_000, 1_000_000):
        write_vectors(file, vectors_of(real_store("100000")), count)
        runs = [run(*FEATX, "import", file, store := fresh("imported"), watch_memory=True)]
        file.unlink()
        for command in (["index", store], ["query", store, "5"]):
            runs.append(run(*FEATX, *command, watch_memory=True))
        facts = featx.info(store)["index"]
        queries = vectors_of(real_store("10000"))[:: 200 if facts["kind"] == "compressed" else 9999]
        opened = featx.Store(store)
        warm = one_at_a_time(lambda query, opened=opened: featx.query(opened, query), queries)[0]
        cells = [f"{one.seconds:.1f} s, {one.megabytes:,.0f} MB" for one in runs]
        rows.append(
            [f"{count:,}", *cells, f"{warm:.1f} ms", f"{facts['kind']}, {facts['recall']:.3f}"]
        )
    fresh("imported")
    return table(
        ["Vectors", "`import`", "`index`", "`query`, cold", "Warm", "Index, own recall"], rows
    )
