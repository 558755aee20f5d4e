"""`compare`."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featx.analysis.accuracy import USUAL_SHOTS, Design, measure_accuracy
from featx.analysis.comparison import Entrant, weigh
from featx.analysis.snapshot import Snapshot, TooFewLabels
from featx.arguments import checked
from featx.arrays import sample
from featx.console import counted, note, silenced
from featx.errors import DownloadFailed, FeatxError, invocation, option
from featx.extraction.device_choice import plan_preparation
from featx.extraction.engines import BATCH_SIZE
from featx.extraction.model_cache import Preparation, resolve_layers
from featx.extraction.shared_pass import fill_stores
from featx.fewshot.evaluation import Shots
from featx.files import PathLike, cache_folder
from featx.images.exclusion import as_patterns
from featx.images.find import Found, find_images
from featx.images.sources import source_folder
from featx.labelling.changes import Request
from featx.labelling.columns import Row
from featx.labelling.folders import how_to_label
from featx.labelling.survey import Survey
from featx.labelling.tables import Labels, LabelTable, label_table
from featx.models.candidates import USUAL_CANDIDATES, Candidate, candidates
from featx.models.spec import FeatureSpec
from featx.report.content import Report
from featx.report.page import check_report
from featx.stages.evaluation import checked_design
from featx.stages.extraction_notes import skipped_list
from featx.stages.labelling import save_extracted
from featx.stages.reporting import write_report
from featx.stages.snapshots import open_snapshot
from featx.store import LabelHistory, Store, is_store

_USUAL_SAMPLE, _TESTED_PER_CLASS, _MOST_CLASSES = 1000, 10, 200


@checked
def compare(
    source: Store | PathLike,
    *,
    models: PathLike | Sequence[PathLike] = USUAL_CANDIDATES,
    weights: PathLike | None = None,
    size: int | None = None,
    shots: Shots | Sequence[Shots] | None = None,
    per_class: int | None = None,
    repeats: int | None = None,
    method: str = "svm",
    labels: "Labels | None" = None,
    path_column: str | None = None,
    label_column: str | None = None,
    label_depth: int | None = None,
    exclude: str | Sequence[str] | None = None,
    group_by: str | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    device: str = "auto",
    out: PathLike | None = None,
    title: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Try several models and layers on a sample of the labelled images, and recommend one.

    Each image is decoded once, and each network runs once for all of its layers. A `test`
    split is left out, so that it can still judge the choice.

    Parameters
    ----------
    source
        A folder, an fsspec URL or a named data set; or a store, for its images and labels.
    models
        Names from `list_models` or weights files, each with an optional "@SIZE" and ":LAYER", as in
        "dinov2@168". A list, or one string with commas.
    weights
        In place of the published ones: for the only model, or else for the file's own or AlexNet.
    size
        As for `extract`, for the models that name no size.
    shots
        Labels per class, as for `evaluate`.
    per_class
        The most images to take of a class, in each split. By default 10 more than the most
        `shots`, or enough for 1,000 in all.
    repeats
        Random draws for each number of labels. By default 5.
    method
        "svm" or "logreg".
    labels
        Labels in place of the folder names, as for `fit`.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.
    label_depth, exclude
        As for `extract`.
    group_by, classes
        As for `evaluate`.
    seed
        For the sample and the draws.
    device
        As for `extract`.
    out
        A folder for the report, and for a store of the sample for each model and layer.
    title
        The report's title.
    overwrite
        Replace files that featx did not write.

    Returns
    -------
    pandas.DataFrame
        A row for each `model`, `layer` and `shots`, and for the baselines, with `accuracy`, `ci95`,
        `images_per_second`, `folder_seconds` (to extract every image) and `recommended`.
        `attrs["options"]` has the recommended `model`, `weights` and `layer`, for `extract`,
        and `attrs["left_out"]` says which models could not be downloaded.

    Examples
    --------
    >>> table = featx.compare("photos/", models="alexnet:pool5,alexnet:fc7", shots=1)
    >>> table["layer"].tolist()
    ['pool5', 'fc7', '', '']
    """
    entered = candidates(models, weights, size)
    design = replace(checked_design(shots, repeats, method, group_by, seed), calibrate=False)
    if 0 in (design.shots or []):
        raise FeatxError(f"Models are compared on labels, so {option('shots')} cannot have 0.")
    fewest = next((one for one in design.shots or [] if isinstance(one, int)), 1)
    if per_class is not None and per_class <= fewest:
        raise FeatxError(
            f"{option('per_class', per_class)} leaves no image to test on: it must be above "
            f"{option('shots')}."
        )
    if out is not None:
        out = Path(out).expanduser()
        check_report(out, overwrite)
    table = label_table(labels, path_column, label_column)
    if is_store(source):
        if exclude or label_depth:
            raise FeatxError(
                f"A store has its own {option('exclude')} and {option('label_depth')}. Leave them "
                "out, or give the folder."
            )
        survey = _survey_of_store(source, table)
    else:
        survey = Survey.of(source_folder(source), table, label_depth, as_patterns(exclude))
    files = _sample(survey, survey.classes(classes), per_class, design)
    notes: list[str] = []
    specs = _resolve(entered, plan_preparation(device, len(files)), notes)
    names = _file_names(list(specs))
    note(f"Comparing on {len(files):,} of {counted(len(survey.files), 'image')}.")

    with _folder_for_stores(out) as folder, ExitStack() as stack:
        places = {folder / f"{names[one]}.featx": spec for one, spec in specs.items()}
        timed = [files[at] for at in sample(len(files), BATCH_SIZE)]
        rates = fill_stores(places, survey.folder, files, device, timed=timed)
        snapshots = _snapshots(stack, list(rates), survey)
        results = measure_accuracy(snapshots, [], design, [one.title for one in specs])
        results.notes.extend(notes)
        entrants = [
            Entrant(candidate, rate, store.dimensions)
            for candidate, (store, rate) in zip(specs, rates.items(), strict=True)
        ]
        comparison = weigh(entrants, results, len(survey.files))
        chosen = comparison.recommended
        options = {"model": chosen.model, "weights": chosen.weights, "layer": chosen.layer}
        given: dict[str, Any] = {
            "labels": table and (table.file or "YOUR LABELS"),
            "path_column": path_column,
            "label_column": label_column,
        }
        if is_store(source):
            next_step = invocation(
                "extract", survey.folder, source, **options, **given, replace=True
            )
        else:  # in a folder of its own, as featx-output may hold another model's store
            given |= {"replace_labels": table is not None, "label_depth": label_depth}
            given |= {"exclude": as_patterns(exclude), "group_by": group_by}
            next_step = invocation("run", source, **options, **given, out=f"featx-{names[chosen]}")
        if out is not None:
            report = Report(title, snapshots, results, comparison=comparison, next_step=next_step)
            write_report(report, out, overwrite)
    note(f"{comparison.reason}\nGo on with: {next_step}")
    options["weights"] = specs[chosen].weights
    comparison.table.attrs |= {"options": options, "left_out": notes}
    return comparison.table


def _survey_of_store(store: PathLike, table: LabelTable | None) -> Survey:
    with open_snapshot(store, table) as snapshot:
        folder, images = snapshot.store.source, snapshot.images
        if folder is None:
            raise FeatxError(f"{store} holds imported vectors. Give the folder of the images.")
        labels = images.labels_by_path()
        splits = dict(zip(images.paths, images.splits, strict=True))
        found = (file for file in find_images(folder) if file.path in labels)
        files = sorted(found, key=lambda file: file.path)
        return Survey(folder, files, labels, splits, snapshot.columns, snapshot.layout)


def _sample(
    survey: Survey, classes: set[str], per_class: int | None, design: Design
) -> list[Found]:
    if len(classes) < 2:
        raise TooFewLabels(
            f"Too few labels: models are compared on at least two classes, and {survey.folder} has "
            f"{f'only {min(classes)!r}' if classes else 'none'}. {how_to_label()}"
        )
    if len(classes) > _MOST_CLASSES:
        note(f"Drawing {_MOST_CLASSES} of the {len(classes):,} classes.")
        names = sorted(classes)
        classes = {names[at] for at in sample(len(names), _MOST_CLASSES, design.seed)}
    parts = {
        (label, survey.splits[path])
        for path, label in survey.labels.items()
        if label in classes and survey.splits[path] != "test"
    }
    if not parts:
        raise TooFewLabels(
            "Too few labels: a test split has them all, and no choice is made on it."
        )
    most = max((one for one in design.shots or [] if isinstance(one, int)), default=USUAL_SHOTS[-1])
    usual = max(most + _TESTED_PER_CLASS, _USUAL_SAMPLE // len(parts))
    return survey.even_sample(classes, per_class or usual, design.seed)


def _resolve(
    entered: list[Candidate], preparation: Preparation, notes: list[str]
) -> dict[Candidate, FeatureSpec]:
    """Without those whose weights cannot be downloaded."""
    networks, specs = defaultdict(list), dict[Candidate, FeatureSpec]()
    for candidate in entered:
        networks[candidate.model, candidate.weights].append(candidate)
    for (model, weights), own in networks.items():
        try:
            layers = [candidate.layer for candidate in own]
            spec = resolve_layers(model, weights, layers, None, preparation=preparation)
            specs |= dict(zip(own, spec.parts, strict=True))
        except DownloadFailed as error:
            if not specs and own[0] == list(networks.values())[-1][0]:
                raise
            notes.append(f"{model} is left out. {error.cause}")
            note(notes[-1])
    return {candidate: specs[candidate] for candidate in entered if candidate in specs}


@contextmanager
def _folder_for_stores(out: Path | None) -> Iterator[Path]:
    if out is not None:
        yield out
        return
    cache_folder().mkdir(parents=True, exist_ok=True)  # the system's own often lives in memory
    with tempfile.TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _file_names(entered: list[Candidate]) -> dict[Candidate, str]:
    names = [re.sub(r"[^\w.]+", "-", one.title)[-120:].strip(".-").lower() for one in entered]
    return {
        one: name + f"-{at + 1}" * (name in names[:at])
        for at, (one, name) in enumerate(zip(entered, names, strict=True))
    }


def _snapshots(stack: ExitStack, stores: list[Store], survey: Survey) -> list[Snapshot]:
    """The images that every store has, under the survey's labels."""
    if not len(stores[0]):
        raise FeatxError(f"No labelled image can be read:\n  {skipped_list(stores[0])}")
    if skipped := len(stores[0].skipped()):
        note(f"Skipped {counted(skipped, 'file')}:\n  {skipped_list(stores[0])}")
    paths = sorted(set.intersection(*(set(store.listing().paths) for store in stores)))
    labels = np.array([survey.labels[path] for path in paths], object)
    splits = np.array([survey.splits[path] for path in paths], object)
    snapshots = []
    for store in stores:
        _keep_labels(store, survey)
        images = stack.enter_context(open_snapshot(store)).at(paths).images
        images = replace(images, labels=labels, splits=splits)
        snapshots.append(Snapshot(store, images, survey.layout, lambda: survey.columns))
    return snapshots


def _keep_labels(store: Store, survey: Survey) -> None:
    """So that the store serves other commands, where its folders do not name the classes."""
    images = store.listing()
    if any(
        survey.labels[path] != own for path, own in zip(images.paths, images.labels, strict=True)
    ):
        rows = {
            path: Row(number, path, survey.labels[path], dict(survey.columns.get(path, {})))
            for number, path in enumerate(images.paths, 1)
        }
        with silenced(), LabelHistory(store).editing():
            save_extracted(store, rows, LabelTable(list(rows.values())), Request())
