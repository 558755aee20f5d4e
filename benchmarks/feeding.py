"""Feeding a GPU, a model's first use and a cold query, each beside the last release."""

import compileall
import json
import statistics
import sys

from benchmarks.common import FEATX, SHARED, caltech, fresh, run, standin, table
from benchmarks.extraction import few
from benchmarks.revision import RELEASE, checked_out


def _prepare_checkouts():
    checkouts = {RELEASE: str(checked_out(RELEASE)), "Now": "."}
    for checkout in checkouts.values():
        compileall.compile_dir(f"{checkout}/featx", quiet=1)
    return checkouts


def _run_featx(checkout, *arguments, **environment):
    return run(FEATX[0], "-P", *FEATX[1:], *arguments, PYTHONPATH=checkout, **environment)


def _format_row(name, before, after, digits):
    return [name, f"{before:,.{digits}f}", f"{after:,.{digits}f}", f"{after / before:.2f}"]


def measure_free_engine():
    checkouts = _prepare_checkouts()
    _run_featx(".", "extract", few(caltech()), fresh("store"), "--weights", standin())
    results = {name: [] for name in checkouts}
    for _ in range(3):
        for name, checkout in checkouts.items():
            command = "-P", "benchmarks/free_engine.py", caltech(), fresh("store"), standin()
            output = run(sys.executable, *command, PYTHONPATH=checkout).output
            results[name].append(json.loads(output))
    medians = [list(map(statistics.median, zip(*runs, strict=True))) for runs in results.values()]
    names = "The parent process", "The workers"
    rows = [_format_row(*cells, 0) for cells in zip(names, *medians, strict=True)]
    return table(["CPU microseconds an image", *checkouts, "Ratio"], rows)


def measure_cold_query():
    checkouts, store = _prepare_checkouts(), fresh("query-store")
    _run_featx(
        checkouts[RELEASE], "extract", SHARED / "data/caltech20", store, "--weights", standin()
    )
    photo, seconds = min((SHARED / "data/camera").iterdir()), {name: [] for name in checkouts}
    for _ in range(15):
        for name, checkout in checkouts.items():
            seconds[name].append(_run_featx(checkout, "query", store, photo).seconds)
    row = _format_row("`featx query`", *map(statistics.median, seconds.values()), 2)
    return table(["Seconds, the median of 15", *checkouts, "Ratio"], [row])


def measure_first_use():
    """The first `extract` of 100 images with an empty cache, less a second one."""
    checkouts, source_directory, rows = _prepare_checkouts(), few(caltech(), 100), []
    models = {"AlexNet `fc7`": ["--weights", standin()], "`dinov2`": ["--model", "dinov2"]}
    for model, options in models.items():
        _run_featx(".", "extract", source_directory, fresh("store"), *options)  # any download
        extra_seconds = {name: [] for name in checkouts}
        for _ in range(2):
            for name, checkout in checkouts.items():
                home = str(fresh("home"))
                first, second = (
                    _run_featx(
                        checkout,
                        "extract",
                        source_directory,
                        fresh("store"),
                        *options,
                        FEATX_HOME=home,
                    ).seconds
                    for _ in range(2)
                )
                extra_seconds[name].append(first - second)
        rows.append(_format_row(model, *map(min, extra_seconds.values()), 1))
    fresh("home")
    return table(["Seconds for the export and the tuning", *checkouts, "Ratio"], rows)
