"""Run stages in order, skipping those that are up to date."""

import inspect
import json
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from featx import __version__
from featx.analysis.named_classes import Naming
from featx.analysis.predictions import predict_unlabelled
from featx.analysis.snapshot import Snapshot, TooFewLabels
from featx.arguments import checked
from featx.console import note
from featx.errors import FeatxError, option, require_choice, some
from featx.files import PathLike, atomic, check_output, digest_of, discard_output, file_digest
from featx.images.exclusion import as_patterns
from featx.images.find import find_images
from featx.images.sources import source_folder
from featx.labelling.class_names import Names
from featx.labelling.survey import Survey
from featx.labelling.tables import LabelTable, label_table
from featx.models.candidates import USUAL_CANDIDATES, is_model_name, replace_source, split_candidate
from featx.models.catalogue import DEFAULT_MODEL, WORDS_MODEL, model_of
from featx.pipeline.plan import Options, Plan
from featx.pipeline.saved_classifier import accuracy_note, evaluation_options
from featx.pipeline.states import image_states, model_state, state_of, with_file_contents
from featx.report.content import Report
from featx.report.page import FILE_NAMES, check_report
from featx.stages.classification import fit
from featx.stages.extraction import extract
from featx.stages.indexing import index
from featx.stages.reporting import write_report
from featx.stages.snapshots import open_snapshot
from featx.stages.training import train
from featx.store import Store
from featx.store.notes import PageNotes
from featx.tables import save_csv

_CLASSIFIER, _PREDICTIONS = "classifier.safetensors", "predictions.csv"
_FITTED = _CLASSIFIER, _PREDICTIONS


@checked
def run(
    source: PathLike,
    out: PathLike = "featx-output",
    *,
    names: "Names | bool | None" = None,
    group_by: str | None = None,
    overwrite: bool = False,
    **extract_options: Any,
) -> pd.DataFrame:
    """Take a folder of images, or a TOML pipeline, to a report. What is up to date is skipped.

    Parameters
    ----------
    source
        A folder, an fsspec URL, a named data set or a .toml file.
    out
        The folder for the store, the classifier, the predictions and `report.html`.
    names
        As for `fit`. With names, the model is "siglip" by default, and no label is needed.
    group_by
        As for `evaluate`.
    overwrite
        Replace files that featx did not write.
    **extract_options
        For a folder, any option of `extract`.

    Returns
    -------
    pandas.DataFrame
        `evaluate`'s rows, or none without labels.

    Examples
    --------
    >>> "accuracy" in featx.run("photos/", "results/")
    True
    """
    for name in extract_options:
        require_choice("option", name, list(inspect.signature(extract).parameters)[2:])
    if Path(source).suffix.lower() == ".toml" and not Path(source).is_dir():
        own = {"names": names, "group_by": group_by}
        if given := [*extract_options, *(key for key in own if own[key] is not None)]:
            raise FeatxError(
                f"A pipeline takes its options from its file: move {some(given)} there."
            )
        from featx.pipeline.plan_file import read_plan

        plan = read_plan(Path(source))
    else:
        find_images(source_folder(source))
        fitting: Options = {}
        if not (naming := Naming.of(names)).is_on:
            fitting = {"names": False}
        elif naming.given:
            fitting = {"names": naming.given}
            extract_options["model"] = extract_options.get("model") or WORDS_MODEL
        plan = Plan(
            extract={"store": {"source": source, **extract_options}},
            index={},
            fit=fitting,
            evaluate={"group_by": group_by},
        )
    return run_plan(plan, Path(out).expanduser(), overwrite)


def run_plan(plan: Plan, folder: Path, overwrite: bool) -> pd.DataFrame:
    check_report(folder, overwrite)
    if plan.fit and Naming.of(plan.fit.get("names")).given:  # before the extraction, not after
        first = next(iter(plan.extract.values()))
        weights = first.get("weights") and Path(first["weights"]).expanduser()
        if not (model := model_of(first.get("model"), weights)).takes_words:
            needed = option("model", WORDS_MODEL)
            raise FeatxError(f"{option('names')} needs {needed}, as {model.name} takes no words.")
    for name in _FITTED if plan.fit is not None else []:
        check_output(folder / name, overwrite)
    for options in plan.with_sources():
        find_images(source_folder(options["source"]))  # before an hour of training, not after
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".featx-run.lock", timeout=0)
    try:
        with lock:
            return _Run(plan, folder, overwrite).all_stages()
    except Timeout:
        raise FeatxError(f"Another featx run is writing to {folder}. Wait for it to end.") from None


class _Run:
    def __init__(self, plan: Plan, folder: Path, overwrite: bool) -> None:
        self.plan, self.folder, self.overwrite = plan, folder, overwrite
        self.base, self.novel = _split_classes(plan)
        self._record = folder / ".featx-run.json"
        self._done: dict[str, Any] = {}
        self._recommended: Options = {}
        with suppress(OSError, ValueError):
            self._done = dict(json.loads(self._record.read_bytes()))

    def all_stages(self) -> pd.DataFrame:
        for name, options in self.plan.train.items():
            self._train(name, options)
        if self.plan.compare:
            rows, self._recommended = self._compare(self.plan.compare)
            if not self.plan.extract:
                return pd.DataFrame(rows)
        stores = [self._extract(name, dict(options)) for name, options in self.plan.extract.items()]
        for store in stores if self.plan.index is not None else []:
            index(store, **self.plan.index or {})
        with ExitStack() as stack:  # fit and the report share what each snapshot works out
            snapshots = [stack.enter_context(open_snapshot(store)) for store in stores]
            return self._analyse(snapshots)

    def _analyse(self, snapshots: list[Snapshot]) -> pd.DataFrame:
        states = [state_of(snapshot) for snapshot in snapshots]
        if self.plan.fit is not None:
            self._fit(snapshots[0], states[0], self.plan.fit)
        elif self._done.pop("fit", None):
            self._discard(_FITTED)
        weights = [self._weights(name) for name in self.plan.train]
        inputs = [
            with_file_contents(evaluation_options(self.plan)),
            [self.plan.title, self.plan.evaluate is None],
            self._states_of_tests(),
            states,
            [PageNotes(snapshot.store).verdicts for snapshot in snapshots],
            [file_digest(file) for file in weights],
        ]
        rows = self._unless_done(
            "report", inputs, FILE_NAMES, lambda: self._report(snapshots, weights)
        )
        self._note_accuracy(rows)
        return pd.DataFrame(rows)

    def _states_of_tests(self) -> list[str]:
        states = []
        for test in (self.plan.evaluate or {}).get("test", []):
            with open_snapshot(test) as snapshot:
                states.append(state_of(snapshot))
        return states

    def _note_accuracy(self, rows: list[Options]) -> None:
        file = self.folder / _CLASSIFIER
        if file.exists() and (text := accuracy_note(self.plan, rows, file)):
            note(text)

    def _train(self, name: str, options: Options) -> None:
        if "teacher" in options:
            options = options | {"teacher": self._with_trained_weights(options["teacher"])}

        def work() -> None:
            train(out=self._weights(name), classes=self.base, overwrite=self.overwrite, **options)

        teacher = [model_state(options["teacher"])] if "teacher" in options else []
        inputs = [with_file_contents(options), image_states(options), *teacher]
        self._unless_done(f"train {name}", inputs, [self._weights(name).name], work)

    def _compare(self, options: Options) -> tuple[list[Options], Options]:
        """Its rows, and what it recommends. Beside other stages its report has a folder."""
        place = Path("compare" if self.plan.extract else "")
        models = options.get("models", [*USUAL_CANDIDATES.split(","), *self.plan.train])
        options = options | {"models": list(map(self._with_trained_weights, models))}

        def work() -> tuple[list[Any], Options]:
            from featx.stages.comparison import compare

            own: Options = {"out": self.folder / place, "title": self.plan.title}
            table = compare(**options, **own, classes=self.novel, overwrite=self.overwrite)
            return table.to_dict("records"), table.attrs

        files = [*map(model_state, options["models"]), Path(options.get("weights", "/")).resolve()]
        inputs = [with_file_contents(options), image_states(options), files, self.plan.title]
        if self._done.get("compare", {}).get("result", [[], {}])[1].get("left_out"):
            del self._done["compare"]  # the network may be back
        rows, more = self._unless_done("compare", inputs, [str(place / "report.html")], work)
        return rows, more["options"]

    def _with_trained_weights(self, model: str) -> str:
        name = split_candidate(model)[0]
        if name not in self.plan.train or is_model_name(name):
            return model
        return replace_source(model, self._weights(name).resolve())

    def _extract(self, name: str, options: Options) -> Store:
        if "weights_from" in options:
            options["weights"] = self._weights(options.pop("weights_from"))
        if options.pop("takes_recommended", False):
            options |= self._recommended
        if self.plan.from_file:  # the file is the whole truth, so its store follows it
            model = None if "weights" in options else DEFAULT_MODEL
            options = {"model": model, "replace": True, "fast": False, "exclude": []} | options
            options["labels"] = replace(_label_table(options) or LabelTable(), is_whole_truth=True)
        return extract(store=self.folder / f"{name}.featx", **options)

    def _fit(self, snapshot: Snapshot, state: str, options: Options) -> None:
        def work() -> None:
            out = self.folder / _CLASSIFIER
            others = {key: value for key, value in options.items() if key != "labels"}
            with open_snapshot(snapshot, _label_table(options)) as whole:
                _, labelled = Naming.of(options.get("names")).over(whole)
                if self.plan.evaluate is not None and labelled.labelled is snapshot:
                    snapshot.hold_descriptors()  # the evaluation needs all of them in any case
                try:
                    fitted = fit(
                        labelled, out, classes=self.novel, overwrite=self.overwrite, **others
                    )
                except TooFewLabels:
                    self._discard(_FITTED)
                    if self.plan.from_file:
                        self._discard(FILE_NAMES)
                        raise
                    return  # the report says why
                table = predict_unlabelled(labelled, fitted)
            save_csv(table, self.folder / _PREDICTIONS, self.overwrite)
            if len(counts := table["label"].value_counts()):
                found = some((f"{label} {count:,}" for label, count in counts.items()), 10)
                note(f"Predicted {found}: {self.folder / _PREDICTIONS}")

        self._unless_done("fit", [with_file_contents(options), state], _FITTED, work)

    def _report(self, snapshots: list[Snapshot], weights: list[Path]) -> list[Any]:
        # Imported here, so that a run with nothing to do need not load scikit-learn.
        from featx.stages.evaluation import evaluate

        title, folder = self.plan.title, self.folder
        if self.plan.evaluate is not None:
            options: Options = evaluation_options(self.plan) | {
                "classes": self.novel,
                "overwrite": self.overwrite,
            }
            try:
                return evaluate(snapshots, out=folder, title=title, **options).to_dict("records")
            except TooFewLabels as error:
                if self.plan.from_file:
                    raise
                note(f"The report shows no accuracy. {error}")
        else:
            report = Report(title, snapshots, weights=[] if snapshots else weights)
            write_report(report, folder, self.overwrite)
        return []

    def _discard(self, names: Sequence[str]) -> None:
        for name in names:
            discard_output(self.folder / name)

    def _unless_done(
        self, stage: str, inputs: object, outputs: Sequence[str], work: Callable[[], Any]
    ) -> Any:
        def state() -> str:
            files = [self.folder / name for name in outputs]
            written = [file.exists() and file_digest(file) for file in files]
            return digest_of(__version__, self.base, self.novel, inputs, written)

        if self._done.get(stage, {}).get("state") == state():
            note(f"Skipped {stage}: up to date.")
        else:
            result = work()
            self._done[stage] = {"state": state(), "result": result}
            with atomic(self._record) as partial:
                partial.write_text(json.dumps(self._done))
        return self._done[stage]["result"]

    def _weights(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"


def _label_table(options: Options) -> LabelTable | None:
    columns = options.get("path_column"), options.get("label_column")
    return label_table(options.get("labels"), *columns)


def _split_classes(plan: Plan) -> tuple[list[str] | None, list[str] | None]:
    """The classes to train on, and those to fit and evaluate on."""
    if plan.split is None:
        return None, None
    options = plan.with_sources()[0]
    source, patterns = source_folder(options["source"]), as_patterns(options.get("exclude"))
    survey = Survey.of(source, _label_table(options), options.get("label_depth"), patterns)
    classes = survey.classes()
    base, novel = plan.split.get("base"), plan.split.get("novel", [])
    for name in [*(base if isinstance(base, list) else []), *novel]:
        require_choice("[split] class", name, classes)
    if not isinstance(base, list):
        free = sorted(classes - set(novel))
        count = len(free) if base is None else min(len(free), round(base * len(classes)))
        base = random.Random(plan.split.get("seed", 0)).sample(free, count)
    return sorted(base), sorted(novel or classes - set(base))
