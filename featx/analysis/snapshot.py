"""The data that every analysis starts from."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats, Ints, Mapped, Rows, Selected, gather
from featx.console import note, show_activity
from featx.copies.comparable import Comparable
from featx.copies.grouping import Copies, find_copies, with_edited
from featx.errors import FeatxError, require_choice, some
from featx.fewshot.descriptors import describe
from featx.images.threads import run_in_background
from featx.labelling.folders import Layout, how_to_label
from featx.labelling.roles import stated_split
from featx.labelling.tables import LabelTable, label_of
from featx.search.graph import DIMENSIONS, principal_components
from featx.store import LabelHistory, Listing, Store

Value = TypeVar("Value")

_MOST_VALUES_HELD_UNASKED = 2**25


class TooFewLabels(FeatxError):
    pass


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A store's images, or some of them, with the labels that hold for one call.

    Every array and matrix has a row for each image. What is costly is worked out once, on first
    use. Use it within `store.consistent()`, as `stages.snapshots.open_snapshot` does.
    """

    store: Store
    images: Listing
    layout: Layout
    _columns: Callable[[], Mapping[str, Mapping[str, str]]]
    _worked_out: dict[str, Any] = field(default_factory=dict)
    _part_of: "tuple[Snapshot, Ints] | None" = None

    @classmethod
    def of(cls, store: Store) -> "Snapshot":
        return cls(store, store.listing(), store.layout, store.label_columns)

    def __len__(self) -> int:
        return len(self.images.paths)

    def __fspath__(self) -> str:
        """So that a public function takes it in place of a store, and shares its work."""
        return self.store.__fspath__()

    @property
    def vectors(self) -> Rows:
        return self.store.vectors(self.images.vector_ids)

    @property
    def thumbnails(self) -> Rows | None:
        return self.store.thumbnails(self.images.vector_ids)

    @property
    def descriptors(self) -> Rows:
        """What classifiers see. Many are streamed from the store, unless they are being held."""
        rows = self.descriptors_once
        is_small = len(self) and math.prod(rows.shape) <= _MOST_VALUES_HELD_UNASKED
        if is_small and isinstance(rows, Mapped):
            return self.once("descriptors", lambda: gather(rows))
        return rows

    @property
    def descriptors_once(self) -> Rows:
        """For work that makes its own copy: these are not held for later."""
        if "descriptors" in self._worked_out:
            return self._worked_out["descriptors"]
        if self._part_of and "descriptors" in self._part_of[0]._worked_out:
            return Selected(self._part_of[0].descriptors, self._part_of[1])
        return Mapped(self.vectors, partial(describe, shape=self.store.spec.shape))

    def hold_descriptors(self) -> Floats:
        """For work that reads them many times."""
        rows = self.descriptors
        with show_activity("Reading the vectors"):
            return self.once("descriptors", lambda: gather(rows))

    @property
    def comparable(self) -> Comparable:
        return Comparable.of(self.store, self.images.paths, self.images.vector_ids)

    @property
    def copies(self) -> Copies:
        return self.once("copies", lambda: find_copies(self.comparable))

    @property
    def near_copies(self) -> Copies:
        """Edited ones too."""
        return self.once("near_copies", lambda: with_edited(self.comparable, self.copies))

    @property
    def components(self) -> Floats:
        """The descriptors' leading principal components."""
        return self.once("components", lambda: principal_components(self.descriptors, DIMENSIONS))

    @cached_property
    def distinct(self) -> "tuple[Snapshot, Ints]":
        """The first image with each vector, and every image's position among these."""
        _, first, of_image = np.unique(
            self.images.vector_ids, return_index=True, return_inverse=True
        )
        # In order of path, as vector ids depend on the order of extraction.
        distinct = self.only(np.sort(first))
        if distinct is not self:  # its cache is shared with this snapshot's relabelled copies
            distinct = replace(distinct, _worked_out=self.once("distinct", dict))
        return distinct, np.argsort(np.argsort(first))[of_image]

    @cached_property
    def columns(self) -> Mapping[str, Mapping[str, str]]:
        """By path, the cells that came with its label."""
        return self._columns()

    @cached_property
    def labelled(self) -> "Snapshot":
        return self.only(self.images.labels != "")

    @cached_property
    def unlabelled(self) -> "Snapshot":
        return self.only(self.images.labels == "")

    @cached_property
    def outside_test(self) -> "Snapshot":
        """All that may be learned from."""
        return self.only(self.images.splits != "test")

    def only(self, chosen: NDArray[Any]) -> "Snapshot":
        """By a mask, or by positions in any order."""
        everything = np.arange(len(self))
        positions = everything[chosen]
        if np.array_equal(positions, everything):
            return self
        whole, own = self._part_of or (self, everything)
        images = self.images.only(positions)
        return replace(self, images=images, _worked_out={}, _part_of=(whole, own[positions]))

    def at(self, paths: Sequence[str] | NDArray[Any]) -> "Snapshot":
        position = {path: at for at, path in enumerate(self.images.paths)}
        if absent := [path for path in paths if path not in position]:
            raise FeatxError(
                f"Stores can only be compared on the same images, and {self.store.path} lacks "
                f"{some(absent, 3)}. Extract them all from one folder."
            )
        return self.only(np.array([position[path] for path in paths], np.int64))

    def with_labels(self, labels: Mapping[str, str]) -> "Snapshot":
        """The same images and the same work, with these labels by path and no others."""
        names = np.array([labels.get(path, "") for path in self.images.paths], object)
        return replace(self, images=replace(self.images, labels=names))

    def with_table(self, table: LabelTable) -> "Snapshot":
        """The table's labels, in place of all that the store has."""
        rows = table.match(self.images.paths.tolist(), self.store.source)
        labels = {path: row.label for path, row in rows.items()}
        on_page = LabelHistory(self.store).from_page().items()
        if differ := [path for path, label in on_page if labels.get(path, "") != label]:
            note(f"For this call the table replaces the page's labels of {some(differ)}.")
        stated = {path: stated_split(row.columns) for path, row in rows.items()}
        images = self.with_labels(labels).images
        pairs = zip(images.paths, images.splits, strict=True)
        splits = np.array([split or stated.get(path, "") for path, split in pairs], object)
        return replace(
            self,
            images=replace(images, splits=splits),
            layout=replace(self.layout, names_classes=False),
            _columns=lambda: {path: row.columns for path, row in rows.items()},
        )

    def with_classes(self, classes: Sequence[str]) -> "Snapshot":
        """Without the images of any other class."""
        names, present = list(map(label_of, classes)), set(self.images.labels) - {""}
        for name in names:
            require_choice("class", name, present)
        return self.only(np.isin(self.images.labels, [*names, ""]))

    def require_two_classes(self, where: str = "") -> None:
        if len(classes := set(self.images.labels) - {""}) < 2:
            found = f"only the class {min(classes)!r}" if classes else "no labels"
            raise TooFewLabels(
                f"Too few labels: at least two classes are needed, and {self.store.path.name} has "
                f"{found}{where}. {how_to_label()}"
            )

    def once(self, name: str, make: Callable[[], Value]) -> Value:
        """For work that no label goes into, as it outlasts a change of labels."""
        if name not in self._worked_out:
            self._worked_out[name] = make()
        value = self._worked_out[name]
        return value.result() if isinstance(value, Future) else value

    def prefetch(self, name: str, make: Callable[[], object]) -> None:
        """Start `once(name, make)` on another thread. `make` must not read the store."""
        if name not in self._worked_out:
            self._worked_out[name] = run_in_background(make)
