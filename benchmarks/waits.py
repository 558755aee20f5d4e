"""What a user waits for beside extraction."""

import random
import shutil
import sys

import featx
from benchmarks.common import FEATX, SUBSETS, WORK, caltech, fresh, run, standin, table
from benchmarks.extraction import few
from benchmarks.searching import real_store

_TRANSFORM = """
import sys, featx
featx.Extractor(weights=sys.argv[1]).transform(open(sys.argv[2]).read().splitlines())
"""


def _link_largest_classes(class_count):
    (source_directory := fresh("largest-classes")).mkdir()
    classes = [path for path in caltech().iterdir() if path.name != "BACKGROUND_Google"]
    for path in sorted(classes, key=lambda path: len(list(path.iterdir())))[-class_count:]:
        (source_directory / path.name).symlink_to(path.resolve())
    return source_directory


def measure_run_ratio():
    """Time `extract` into an output directory, and then `run`, which finds that store."""
    home = (WORK / "run-ratio-home").resolve()

    def time_command(*arguments):
        return run(*FEATX, *arguments, "--weights", standin(), FEATX_HOME=str(home)).seconds

    time_command("extract", few(caltech(), 9), fresh("store"))  # warms the model cache
    datasets = {
        "Caltech-101's seven largest classes": (_link_largest_classes(7),),
        "`caltech-3030`, with 101 classes": (SUBSETS / "caltech-3030",),
        "Caltech-101": (caltech(),),
        "`cifar-100000`": (SUBSETS / "cifar-100000", "--label-depth", 2),
    }
    rows = []
    for name, (source, *options) in datasets.items():
        for analysis_cache in home.glob("file-checks-*"):
            analysis_cache.unlink()
        output_directory = fresh("run")
        store = output_directory / "store.featx"
        extract_seconds = time_command("extract", source, store, *options)
        rest_seconds = time_command("run", source, "-o", output_directory, *options)
        ratio = (extract_seconds + rest_seconds) / extract_seconds
        cells = f"{extract_seconds:.1f}", f"{rest_seconds:.1f}", f"{ratio:.2f}"
        rows.append([name, f"{len(featx.Store(store)):,}", *cells])
    fresh("run")
    return table(["Data set", "Images", "`extract`, s", "The rest of `run`, s", "Ratio"], rows)


def _hundred():
    folder, source = fresh("hundred"), real_store("10000").source
    for classes in sorted(source.iterdir()):
        (folder / classes.name).mkdir(parents=True)
        for file in random.Random(0).sample(sorted(classes.iterdir()), 10):
            (folder / classes.name / file.name).symlink_to(file)
    return featx.extract(folder, fresh("hundred.featx"), weights=standin(), fast=True)


def _commands(store, depth):
    classifier, files = WORK / "classifier", WORK / "files.txt"
    files.write_text("\n".join(str(store.file_of(path)) for path in store.listing().paths[:10_000]))
    store = featx.extract(
        store.source, shutil.copytree(store.path, fresh("run")), label_depth=depth
    )
    featx.fit(store, classifier, shots=5, overwrite=True)
    return {
        "`predict` on the store": (*FEATX, "predict", classifier, store.path),
        "`Extractor.transform`, up to 10,000": (sys.executable, "-c", _TRANSFORM, standin(), files),
    }


def waits():
    featx.extract(few(caltech(), 9), fresh("store"), weights=standin())  # makes the graph
    columns = []
    for store, depth in (_hundred(), 1), (real_store("10000"), 1), (real_store("100000"), 2):
        columns.append({name: run(*one).seconds for name, one in _commands(store, depth).items()})
    fresh("run")
    rows = [[name, *(f"{column[name]:.1f}" for column in columns)] for name in columns[0]]
    return table(["Whole command, seconds", "100 images", "10,000", "100,000"], rows)
