"""What torch has worked out about a model, kept so that later commands need not import it."""

import json
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from featx import isolation
from featx.console import note
from featx.errors import FeatxError, command, option, require_choice
from featx.files import PathLike, atomic, cache_folder, digest_of, stamp
from featx.images.view import VIEWS
from featx.models.catalogue import FOLDER_FILES, find_model, model_of, weights_path
from featx.models.spec import LAYER_SEPARATOR, FeatureSpec, joined

GRAPH_NAME = "graph.onnx"
_RECORD_VERSION, _GRAPH_VERSION, _TUNING_VERSION = 2, 1, 1
_DECIDE_PUBLISHED_FILE = "FEATX_ALEXNET_URL TORCH_HOME HF_HOME HF_HUB_CACHE XDG_CACHE_HOME HOME"


class Tuning(NamedTuple):
    """The arithmetic that a graph for many images may use."""

    int8: bool
    bfloat16: bool

    @property
    def name(self) -> str:
        return f"tuned{_TUNING_VERSION}{'-int8' * self.int8}{'-bfloat16' * self.bfloat16}"


class Preparation(NamedTuple):
    """What a model's first use does while its process has torch and ONNX imported."""

    export_below: float = math.inf
    """It exports the graph if the multiplications for one image are fewer than this."""
    tunes: bool = False
    """It then also tunes the graph."""


EXPORT, NO_EXPORT = Preparation(), Preparation(export_below=0)


class TuningFailed(FeatxError):
    """For want of memory or disk, or in a read-only cache. The exported graph still serves."""


def resolve(
    model: str | None,
    weights: PathLike | None,
    layer: str | None,
    view: str | None,
    *,
    size: int | None = None,
    preparation: Preparation = EXPORT,
) -> FeatureSpec:
    """Complete the options. A first use also does `preparation`."""
    if layer and LAYER_SEPARATOR in layer:
        raise FeatxError(
            f"A store holds one layer, not {layer}. Extract each into a store of its own. In one "
            f"pass, {command('compare')} tries several on a labelled sample, and `featx.Extractor` "
            "takes a list."
        )
    return resolve_layers(model, weights, [layer], view, size=size, preparation=preparation)


def resolve_layers(
    model: str | None,
    weights: PathLike | None,
    layers: Sequence[str | None],
    view: str | None,
    *,
    size: int | None = None,
    preparation: Preparation = EXPORT,
) -> FeatureSpec:
    """For one pass that gives them all. None is the model's usual layer."""
    file = None if weights is None else Path(weights).expanduser()
    chosen = model_of(model, file).with_size(size)
    file = weights_path(chosen, file)
    names, view = list(dict.fromkeys(one or chosen.layer for one in layers)), view or chosen.view
    require_choice("view", view, VIEWS)
    origin = file.resolve() if file else list(map(os.getenv, _DECIDE_PUBLISHED_FILE.split()))
    keys = [digest_of(_RECORD_VERSION, chosen, origin, name) for name in names]
    records = [cache_folder() / "models" / f"{key}.json" for key in keys]
    if len(parts := [part for part in map(_recalled, records) if part]) < len(records):
        layer = LAYER_SEPARATOR.join(names)
        note(f"Preparing {chosen.name} up to {layer}. This happens once for these weights.")
        arguments = chosen, file, layer, preparation
        spec, used = isolation.call("featx.extraction.export:prepare", *arguments)
        parts = list(spec.parts)
        for record, part in zip(records, parts, strict=True):
            known = {"file": str(used), "stamp": stamp(used.stat()), "settings": part.to_json()}
            with atomic(record) as partial:
                partial.write_text(json.dumps(known))
    return joined([replace(part, view=view) for part in parts])


def _recalled(record: Path) -> FeatureSpec | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        known = json.loads(record.read_bytes())
        if stamp(Path(known["file"]).stat()) == known["stamp"]:
            return FeatureSpec.from_json(known["settings"])
    return None


def graph_folder(spec: FeatureSpec, tuning: Tuning | None = None) -> Path:
    """Without `tuning`, it is for the graph as torch exports it."""
    width, height = spec.input_view.size
    oblong = [width, height] if width != height else []
    key = digest_of(_GRAPH_VERSION, spec.model, spec.weights_digest, spec.layer, *oblong)
    return cache_folder() / "graphs" / f"{key}-{tuning.name if tuning else 'float32'}"


def read_fact(spec: FeatureSpec, name: str) -> Any:
    """Return the value that `write_fact` cached for the network of `spec`, or None."""
    with suppress(OSError, ValueError):
        return json.loads(_get_fact_path(spec, name).read_bytes())
    return None


def write_fact(spec: FeatureSpec, name: str, value: object) -> None:
    if read_fact(spec, name) != value:
        with suppress(OSError), atomic(_get_fact_path(spec, name)) as partial:  # a read-only cache
            partial.write_text(json.dumps(value))


def _get_fact_path(spec: FeatureSpec, name: str) -> Path:
    return cache_folder() / "models" / f"{digest_of(graph_folder(spec).name, name)}.json"


def get_multiplication_count(spec: FeatureSpec) -> int | None:
    """For one image. None until the network has been loaded with this cache."""
    return read_fact(spec, "multiplications")


def save_multiplication_count(spec: FeatureSpec, count: int) -> None:
    write_fact(spec, "multiplications", count)


def text_folder(spec: FeatureSpec) -> Path:
    key = digest_of(_GRAPH_VERSION, spec.model, spec.weights_digest)
    return cache_folder() / "graphs" / f"{key}-text"


@contextmanager
def making(folder: Path) -> Iterator[Path | None]:
    """An empty folder that becomes this one. None if another process has made it meanwhile."""
    from filelock import FileLock  # slow to import, and needed only to make a graph

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            yield None
        else:
            with atomic(folder) as partial:
                partial.mkdir()
                yield partial


def graph_file(spec: FeatureSpec, tuning: Tuning | None = None, *, afresh: bool = False) -> Path:
    """The ONNX graph, made now if the cache lacks it."""
    folder = graph_folder(spec, tuning)
    if afresh:
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists() and tuning:
        graph_file(spec)
        work = "Calibrating {} for int8" if tuning.int8 else "Tuning {} for this processor"
        note(f"{work.format(spec.model)}. This happens once for these weights.")
        try:
            isolation.call("featx.extraction.tuning:tune", spec, tuning)
        except (FeatxError, OSError) as error:
            raise TuningFailed(f"Tuning failed: {error}") from None
    return _exported(spec, folder)


def text_graph_file(spec: FeatureSpec, *, afresh: bool = False) -> Path:
    """The text tower's graph, made now if the cache lacks it. Its tokenizer lies beside it."""
    if afresh:
        shutil.rmtree(text_folder(spec), ignore_errors=True)
    return _exported(spec, text_folder(spec))


def _exported(spec: FeatureSpec, folder: Path) -> Path:
    if not folder.exists():
        note(f"Preparing {spec.model} up to {spec.layer}.")
        require_same_weights(spec, _prepare_again(spec, EXPORT)[0])
    return folder / GRAPH_NAME


def weights_file(spec: FeatureSpec) -> Path | None:
    if spec.weights and not Path(spec.weights).exists():
        raise FeatxError(
            f"The weights file {spec.weights} is no longer there. "
            f"Say where it is now with {option('weights', 'FILE')}."
        )
    return Path(spec.weights) if spec.weights else None


def loaded_from(spec: FeatureSpec) -> list[Path]:
    """The file with the weights, the user's or a published one, and then any that go with it."""
    file = _prepare_again(spec, NO_EXPORT)[1]
    return list(map(file.with_name, FOLDER_FILES)) if spec.takes_words else [file]


def _prepare_again(spec: FeatureSpec, preparation: Preparation) -> tuple[FeatureSpec, Path]:
    arguments = find_model(spec.model), weights_file(spec), spec.layer, preparation
    return isolation.call("featx.extraction.export:prepare", *arguments)


def with_weights_at(spec: FeatureSpec, weights: PathLike | None) -> FeatureSpec:
    """`weights` says where the same weights have moved to."""
    if weights is None:
        return spec
    moved = resolve(spec.model, weights, spec.layer, spec.view)
    require_same_weights(spec, moved)
    return replace(spec, weights=moved.weights)


def require_same_weights(wanted: FeatureSpec, loaded: FeatureSpec) -> None:
    if loaded.weights_digest != wanted.weights_digest:
        raise FeatxError(
            f"The weights have changed: the vectors come from {wanted}, and the file now gives "
            f"{replace(loaded, view=wanted.view)}. Give the original with "
            f"{option('weights', 'FILE')}."
        )
