"""Curves and first-layer filters, for weights from `featx train`."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from featx import tensorfile
from featx.errors import FeatxError
from featx.models.catalogue import TrainingRecord, training_record
from featx.report.content import Report, Section

FILES = ("training.csv", "training.png")


def build(report: Report) -> Section | None:
    records = _records(report)
    if not records:
        return None
    from featx.report import plots

    trainings, histories = [], []
    for file, record in records.items():
        history = pd.DataFrame(record.history).astype(float).astype({"epoch": int})
        histories.append(history.assign(weights=file.stem))
        filters = tensorfile.read(file, "weights")[0]["features.0.weight"]
        drawn = {"curves": plots.training_plot(history), "filters": plots.filter_grid(filters)}
        trainings.append(vars(record) | drawn | {"name": file.name})
    files = {"training.csv": pd.concat(histories), "training.png": trainings[0]["curves"]}
    return Section({"trainings": trainings}, files)


def _records(report: Report) -> dict[Path, TrainingRecord]:
    used = (snapshot.store.spec.weights for snapshot in report.snapshots)
    records = {}
    for file in [*report.weights, *map(Path, filter(None, used))]:
        with suppress(FeatxError):  # the vectors outlive their weights file
            if (record := training_record(file)) and record.history:
                records[file] = record
    return records
