"""Read and check a pipeline file. A stage's keys are its function's options."""

import inspect
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import StrictBool, TypeAdapter, ValidationError

from featx.errors import FeatxError, require_choice, some
from featx.images.remote import is_url
from featx.images.sources import dataset_name
from featx.images.typed_text import read_text
from featx.labelling.class_names import names_file
from featx.models.candidates import is_model_name, listed, replace_source, split_candidate
from featx.models.catalogue import DEFAULT_MODEL, DEFAULT_TRAINED_MODEL
from featx.pipeline.plan import Options, Plan
from featx.stages.classification import fit
from featx.stages.comparison import compare
from featx.stages.evaluation import evaluate, parse_shots
from featx.stages.extraction import extract
from featx.stages.indexing import index
from featx.stages.training import train

_STAGES: dict[str, Callable[..., object]] = {
    "train": train,
    "compare": compare,
    "extract": extract,
    "index": index,
    "fit": fit,
    "evaluate": evaluate,
}
_DEFAULT_NAMES = {"train": "weights", "extract": "store"}
_SET_BY_THE_RUN = {"store", "out", "overwrite", "replace", "report", "title", "classes"}
_PATH_KEYS = {"source", "weights", "init", "labels"}
_SPLIT_KEYS = {"base": list[str] | float, "novel": list[str], "seed": int}


def read_plan(file: Path) -> Plan:
    text = read_text(file, "pipeline file", 1)
    try:
        return _plan(_parse(text), file.parent)
    except FeatxError as error:
        raise FeatxError(f"{file}: {error}") from None


def _parse(text: str) -> Options:
    text = re.sub(r"\r\n?", "\n", text)
    try:
        return _tidy_keys(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rpartition("\n")[2]
        hint = 'Write key = value, with plain "quotes" round text.'
        if "\\" in line:
            hint = "Write paths with /, or in 'single quotes'."
        elif "twice" in str(error):
            hint = "To repeat a stage, head each with [[double brackets]] and give it a name."
        raise FeatxError(f"Not valid TOML. {error}: {line.strip()[:100]!r}. {hint}") from None
    except RecursionError:
        raise FeatxError("Not valid TOML: it is nested too deeply.") from None


def _tidy_keys(table: Options) -> Options:
    tidy = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(tidy) < len(table):
        raise FeatxError(f"One key is given in two spellings, among {some(table, 30)}.")
    return tidy


def _plan(document: Options, folder: Path) -> Plan:
    for key in document:
        require_choice("stage or key", key, [*_STAGES, "split", "title"])
    plan = Plan(_checked("title", document.get("title"), str | None), from_file=True)
    for stage, function in _STAGES.items():
        tables, keys = document.get(stage, []), _keys(stage, function)
        for table in tables if isinstance(tables, list) else [tables]:
            options = _options(stage, table, keys, folder)
            if "source" in keys and "source" not in options:
                raise FeatxError(f'[{stage}] needs a source, such as source = "photos".')
            if stage in _DEFAULT_NAMES:
                _add_named(stage, getattr(plan, stage), options)
            elif getattr(plan, stage) is None:
                setattr(plan, stage, options)
            else:
                raise FeatxError(f"[{stage}] can be given only once.")
    if "split" in document:
        plan.split = _options("split", document["split"], _SPLIT_KEYS, folder)
    _check_links(plan)
    return plan


def _keys(stage: str, function: Callable[..., object]) -> Options:
    parameters = inspect.signature(function).parameters
    keys = {key: parameters[key].annotation for key in parameters.keys() - _SET_BY_THE_RUN}
    keys |= {"name": str} if stage in _DEFAULT_NAMES else {}
    return keys | ({"weights_from": str} if stage == "extract" else {})


def _options(stage: str, table: object, keys: Options, folder: Path) -> Options:
    if not isinstance(table, dict):
        raise FeatxError(f"{stage} is a stage: write [{stage}] on a line of its own.")
    options: Options = {}
    for key, value in _tidy_keys(table).items():
        require_choice(f"[{stage}] key", key, sorted(keys))
        if key == "test":
            typed = _checked(
                f"[{stage}] {key}", [value] if isinstance(value, str) else value, list[str]
            )
            options[key] = [_path(key, one, folder) for one in typed]
            continue
        if key == "models":
            typed = _checked(f"[{stage}] {key}", value, str | list[str])
            options[key] = [_model(one, folder) for one in listed(typed)]
            continue
        if key == "teacher":
            options[key] = _model(_checked(f"[{stage}] {key}", value, str), folder)
            continue
        if key == "names":
            kinds = StrictBool | str | list[str] | dict[str, str]
            typed = _checked(f"[{stage}] {key}", value, kinds)
            is_file = isinstance(typed, str) and names_file(str(folder / typed))
            options[key] = _path(key, typed, folder) if is_file else typed
            continue
        options[key] = _checked(f"[{stage}] {key}", value, str if key in _PATH_KEYS else keys[key])
        if key in _PATH_KEYS:
            options[key] = _path(key, options[key], folder)
    return options


def _checked(name: str, value: object, hint: Any) -> Any:
    try:
        checked = TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        raise FeatxError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from None
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise FeatxError(f"{name} cannot be {str(value).lower()}. It takes a number.")
    return checked.strip() if isinstance(checked, str) else checked


def _path(key: str, typed: str, folder: Path) -> Path | str:
    """Relative to the pipeline file, so that it runs the same from anywhere."""
    if not typed or re.search(r"[\x00-\x1f]", typed):
        raise FeatxError(f"{key} cannot be {typed!r}. Write paths with /, or in 'single quotes'.")
    path = folder / Path(typed.replace("\\", "/")).expanduser()
    if key == "source" and (is_url(typed) or (dataset_name(typed) and not path.exists())):
        return typed
    return path


def _model(typed: str, folder: Path) -> str:
    """A model's or a training's name stays as it is, and a file is looked for beside the plan."""
    source = split_candidate(typed)[0]
    if is_model_name(source) or not (path := Path(_path("model", source, folder))).exists():
        return typed
    return replace_source(typed, path.absolute())


def _add_named(stage: str, named: dict[str, Options], options: Options) -> None:
    name = options.pop("name", _DEFAULT_NAMES[stage])
    if name in named or name == "classifier" or not re.fullmatch(r"\w[\w.-]{0,80}", name):
        raise FeatxError(
            f"Each [[{stage}]] needs a name of its own, of letters, digits, - and _: not {name!r}."
        )
    named[name] = options


def _check_links(plan: Plan) -> None:
    if not plan.train and not plan.extract and not plan.compare:
        raise FeatxError("A pipeline needs a [train], a [compare] or an [extract] stage.")
    for stage in ("index", "fit", "evaluate"):
        if getattr(plan, stage) is not None and not plan.extract:
            raise FeatxError(f"[{stage}] needs an [extract] stage before it.")
    for options in (plan.compare, plan.evaluate):
        parse_shots((options or {}).get("shots"))
    if len((plan.evaluate or {}).get("test", plan.extract)) != len(plan.extract):
        raise FeatxError("[evaluate] test needs a store for each [extract], in the same order.")
    for options in plan.extract.values():
        if "weights_from" in options:
            require_choice("[train] name", options["weights_from"], plan.train)
            if "weights" in options:
                raise FeatxError("[extract] takes weights or weights_from, not both.")
        elif plan.compare and not options.keys() & {"model", "weights", "layer", "size"}:
            options["takes_recommended"] = True
        elif plan.train and "weights" not in options:
            trained = [
                name
                for name, training in plan.train.items()
                if options.get("model") in (None, _trained_model(training))
            ]
            if len(trained) > 1:
                raise FeatxError(f"[extract] needs weights_from: one of {some(trained)}.")
            options |= {"weights_from": trained[0]} if trained else {}
    if plan.split is not None:
        base, novel = plan.split.get("base"), plan.split.get("novel", [])
        if base is None and not novel:
            raise FeatxError("[split] needs base, novel or both.")
        if isinstance(base, float) and not 0 < base < 1:
            raise FeatxError("[split] base is a list of classes, or a share between 0 and 1.")
        if isinstance(base, list) and (both := sorted(set(base) & set(novel))):
            raise FeatxError(f"[split] base and novel overlap in {some(both)}. Keep each in one.")


def _trained_model(options: Options) -> str:
    return options.get("model", DEFAULT_MODEL if "teacher" in options else DEFAULT_TRAINED_MODEL)
