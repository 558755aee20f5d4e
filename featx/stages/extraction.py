"""`extract`."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace as changed
from functools import partial
from itertools import chain, islice
from pathlib import Path

from featx.arguments import checked
from featx.console import counted, note
from featx.errors import FeatxError, option, require_choice
from featx.extraction import model_cache
from featx.extraction.device_choice import plan_preparation
from featx.extraction.other_folder import is_another_folder
from featx.files import PathLike, stamp
from featx.images.exclusion import as_patterns, without
from featx.images.find import find_images
from featx.images.remote import Location
from featx.images.sources import listed_files, source_folder
from featx.labelling.changes import Request
from featx.labelling.folders import Layout
from featx.labelling.published import standard_files, standard_table
from featx.labelling.tables import Labels, LabelTable, label_table
from featx.models.catalogue import find_model, model_of, split_size
from featx.models.devices import CUDA_DEVICES, DEVICES, DeviceUnavailableError
from featx.models.spec import FeatureSpec
from featx.search.index_file import index_info
from featx.stages.extraction_notes import note_data_set, note_files, skipped_list
from featx.stages.labelling import note_missing, save_extracted
from featx.store import LabelHistory, Store, writing
from featx.store.locking import locked
from featx.store.sync import Sync

_MAX_FILES_TO_COUNT = 20_000


@checked
def extract(
    source: PathLike | Iterable[PathLike],
    store: Store | PathLike,
    *,
    model: str | None = None,
    weights: PathLike | None = None,
    layer: str | None = None,
    view: str | None = None,
    size: int | None = None,
    labels: "Labels | None" = None,
    path_column: str | None = None,
    label_column: str | None = None,
    replace_labels: bool = False,
    label_depth: int | None = None,
    exclude: str | Sequence[str] | None = None,
    fast: bool | None = None,
    device: str = "auto",
    ray: str | None = None,
    replace: bool = False,
) -> Store:
    """Make or update a store of feature vectors.

    An existing store keeps its model, and only new and changed files are read. Labels follow
    their pictures through renames and edits.

    Parameters
    ----------
    source
        A folder, an fsspec URL, a named data set, or a list of paths. The store then holds just
        these images, each under its path from the folder that they share.
    store
        Where the store is, or is to be made.
    model
        A name from `list_models`, or "timm/NAME". A new store defaults to "alexnet".
    weights
        A .pth or .safetensors file, in place of the published weights. For "siglip", a folder
        that transformers saved.
    layer
        Where to cut the network. By default "fc7", or "pool" for timm's models.
    view
        "whole" squeezes in the whole picture, and "crop" takes the published centre crop.
    size
        The input's side in pixels, in place of the model's own. `model` may also end in it, as
        in "dinov2@168".
    labels
        Labels to add: a file, a dict or a Series by path, or a DataFrame.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.
    replace_labels
        Drop the folder names and all earlier labels but the page's.
    label_depth
        Which folder names the class: 1 is the first below `source`, and -1 the image's own.
    exclude
        Patterns such as "masks" or "*_thumb.jpg", for files and folders to leave out. The store
        keeps them until others are given, and an empty list drops them.
    fast
        Use int8 on the CPU, if it is faithful on these images. The store remembers the choice.
    device
        "auto", "cpu", "cuda" or "mps". "auto" takes an NVIDIA GPU where that would finish first.
    ray
        "local", or the address of a Ray cluster to work on.
    replace
        Let an existing store take another model or another folder. No label is dropped.

    Returns
    -------
    Store

    Examples
    --------
    >>> store = featx.extract("photos/", "photos.featx")
    >>> len(featx.extract(["cat.jpg"], "one.featx", labels={"cat.jpg": "cat"}))
    1
    """
    Layout(label_depth)
    table = label_table(labels, path_column, label_column)
    if replace_labels and table is None and label_depth is None:
        raise FeatxError(
            f"{option('replace_labels', True)} needs the labels that are to hold: give "
            f"{option('labels')} or {option('label_depth')}."
        )
    place = Path(store).expanduser()
    existing = writing.existing_store(place)
    is_list = not isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        folder = source_folder(source)
        found, folder = find_images(folder), folder.resolve()
    else:
        folder, found = listed_files(source, None if existing is None else existing.source)
    require_choice("device", device, CUDA_DEVICES if ray else DEVICES)
    preparation = model_cache.EXPORT
    if not ray:
        first_files = list(islice(found, _MAX_FILES_TO_COUNT))
        found, preparation = chain(first_files, found), plan_preparation(device, len(first_files))
    resolve = partial(model_cache.resolve, preparation=preparation)
    spec = _spec(existing, model, weights, layer, view, size, replace, resolve)
    target = writing.create_store(place, spec) if existing is None else existing

    with ExitStack() as cleanup, locked(target):
        patterns = target.exclude if exclude is None else as_patterns(exclude)
        sync, history = Sync(target, without(patterns, folder, found)), LabelHistory(target)
        another = is_another_folder(sync, folder, is_list=is_list, allowed=replace)
        rows = {}
        if table and (table.rows or table.file):
            rows = table.match(sync.found_paths(), folder, history.earlier_paths())
        if target.spec.fingerprint != spec.fingerprint or target.source is None:
            if len(target) and not replace:
                raise _mismatch(target, str(spec))
            writing.reset(target, spec)
            sync.compare()
        sync.begin(
            folder, spec, fast=fast, exclude=patterns, is_list=is_list, is_another_folder=another
        )
        started = time.perf_counter()
        counts: Counter[str] = Counter()
        if sync.pending_count:
            from featx.extraction.pending import read_pending  # an idle run needs no engine

            try:
                counts = read_pending(sync, folder, device, ray)
            except DeviceUnavailableError:
                if existing is None and not len(target):
                    cleanup.callback(writing.delete_store, target)
                raise
        seconds = time.perf_counter() - started
        if not sync.any_readable():
            raise FeatxError(f"No image in {folder} can be read:\n  {skipped_list(target)}")
        with history.editing():
            is_whole_truth = bool(table and table.is_whole_truth)
            request = Request(replace_labels, is_whole_truth, sync.is_another_folder)
            followed = sync.finish()
            note_files(sync, counts, seconds)
            request = changed(request, layout=_fresh_layout(target, request, label_depth, replace))
            if rows or label_depth or replace_labels:
                sync.own_labels = None
            elif table := _own_labels(sync, folder, afresh=is_whole_truth):
                rows = {row.path: row for row in table.rows}
            if is_relabelled := bool(rows or request != Request()):
                save_extracted(target, rows, table or LabelTable(), request)
        if sync.has_work and (unchecked := sync.unchecked()):
            from featx.extraction.renewal import renew_vectors

            renew_vectors(sync, unchecked, folder, "cpu" if ray else device)
        if followed:
            note(f"{counted(followed, 'label')} followed a renamed or edited picture.")
        if sync.has_work:
            note_missing(target)
        if sync.has_work or is_relabelled:
            note_data_set(target)
        _let_index_follow(target)
    return target


def _fresh_layout(
    store: Store, request: Request, label_depth: int | None, replace: bool
) -> Layout | None:
    """The rules for folder names, where the store's own no longer hold."""
    old = store.layout
    if request.is_another_folder and replace:
        return Layout(label_depth, roles=old.roles)
    if request.only_file or label_depth is not None:
        return changed(old, label_depth=label_depth, names_classes=True)
    if request.is_another_folder and not any(
        picture.given for picture in LabelHistory(store).ledger().present().values()
    ):
        return Layout(old.label_depth, roles=old.roles)
    return None


def _spec(
    store: Store | None,
    model: str | None,
    weights: PathLike | None,
    layer: str | None,
    view: str | None,
    size: int | None,
    replace: bool,
    resolve: Callable[..., FeatureSpec],
) -> FeatureSpec:
    """Options that are left out come from the store. Those that are given must agree with it."""
    if store is None:
        return resolve(model, weights, layer, view, size=size)
    kept = store.spec
    if store.source and not (model or weights or layer or view or size is not None):
        return _with_checked_crop(kept, replace, resolve)
    kept_name, kept_size = split_size(kept.model)
    if replace or not len(store):
        if not (model or weights) and store.source:
            model, weights, size = kept_name, kept.weights, kept_size if size is None else size
            layer, view = layer or kept.layer, view or kept.view
        return resolve(model, weights, layer, view, size=size)
    if store.source is None:
        raise _mismatch(store, "vectors from image files")
    asked = model_of(model, Path(weights).expanduser() if weights else None, kept_name)
    asked = asked.with_size(size)
    is_same_size = not asked.requested_size or {asked.requested_size} == {*kept.input_view.size}
    settings = asked.base_name, layer or kept.layer, view or kept.view
    if settings != (kept_name, kept.layer, kept.view) or not is_same_size:
        parts = [asked.name, layer and f"layer {layer}", view and f"view {view}"]
        raise _mismatch(store, " ".join(filter(None, parts)))
    if weights is not None:
        moved = resolve(kept.model, weights, kept.layer, kept.view)
        kept = changed(kept, weights=moved.weights, weights_digest=moved.weights_digest)
    return _with_checked_crop(kept, replace, resolve)


def _with_checked_crop(
    kept: FeatureSpec, replace: bool, resolve: Callable[..., FeatureSpec]
) -> FeatureSpec:
    """A store whose crop is not the published one keeps it, so that its vectors stay comparable."""
    if not kept.is_crop_assumed or find_model(kept.model).size:
        return kept
    try:
        published = resolve(kept.model, kept.weights, kept.layer, kept.view)
    except FeatxError:  # the weights are out of reach, and perhaps not needed
        return kept
    if published.weights_digest != kept.weights_digest:
        return kept
    if replace or published.input_view == kept.input_view:
        return published
    note(
        f"This store's images were not cropped as was published for {kept.model}. New ones are "
        f"cropped like them; {option('replace', True)} extracts all again in the published way."
    )
    return kept


def _mismatch(store: Store, asked: str) -> FeatxError:
    return FeatxError(
        f"{store.path} holds {store.spec}, and cannot be mixed with {asked}. "
        f"Use another store or output folder, or pass {option('replace', True)} to extract "
        "everything again."
    )


def _own_labels(sync: Sync, folder: Location, *, afresh: bool) -> LabelTable | None:
    """The data set's own labels files, until the user gives others. None if they hold no news."""
    store, followed = sync.store, sync.own_labels
    if not afresh and followed is None and LabelHistory(store).has_labels():
        return None
    stamps = [stamp(file.stat()) for file in standard_files(folder, store.layout)]
    if not stamps or (not afresh and stamps == followed and not sync.has_work):
        return None
    table = standard_table(folder, store.layout, store.listing().paths.tolist())
    sync.own_labels = stamps if table else followed
    return table


def _let_index_follow(store: Store) -> None:
    index = index_info(store)
    if store.index_file.exists() and (not index or index.revision != store.revision):
        from featx.stages.indexing import refresh_index

        refresh_index(store)
