"""What the server works out about a store, kept until the store changes."""

import io
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
from PIL import Image

from featx.analysis.clusters import cluster_table
from featx.analysis.copies import duplicate_table
from featx.analysis.findings import all_findings
from featx.analysis.maps import map_table
from featx.analysis.predictions import predict_unlabelled
from featx.analysis.snapshot import Snapshot
from featx.analysis.spot_check import Estimate, SpotChecks
from featx.analysis.suggestions import Suggester
from featx.fewshot.classifier import Classifier
from featx.files import cores, digest_of
from featx.report.pictures import picture_or_stand_in
from featx.stages.classification import fit
from featx.store import Store
from featx.store.notes import PageNotes

Value = TypeVar("Value")
_LARGEST_KEPT = 256


class VersionedCache(Generic[Value]):
    """A value that is made again when its version changes. Callers that wait share one making."""

    def __init__(
        self, store: Store, make: Callable[[], Value], version: Callable[[], object]
    ) -> None:
        self._store, self._make, self._version = store, make, version
        self._lock = threading.Lock()
        self._made_for: object = None
        self._checked = -np.inf

    def __call__(self) -> Value:
        # Within another's making, the store may look older than it is now.
        asked, is_nested = time.perf_counter(), self._store.is_held_still
        with self._lock, self._store.consistent():
            if is_nested or self._checked <= asked:
                started, version = time.perf_counter(), self._version()
                if version != self._made_for:
                    self._value, self._made_for = self._make(), version
                self._checked = -np.inf if is_nested else started
            return self._value


class _StandIn(Exception):
    """Carries a picture past `lru_cache`, which must not keep it once the file is back."""


class Workbench:
    def __init__(self, store: Store, device: str = "auto") -> None:
        self.store, self.device, self._notes = store, device, PageNotes(store)
        self.decoding = threading.Semaphore(cores())  # many large images would fill the memory
        # One snapshot, so that the analyses share its components and copies.
        self._images = VersionedCache(store, lambda: Snapshot.of(store), self.settled)
        self.clusters = self._of_images(cluster_table)
        self.duplicates = self._of_images(duplicate_table)
        self.suggester = self._of_images(Suggester)
        self.places = self._of_images(map_table)
        self._described = self._of_images(_holding_descriptors)
        self.classifier = VersionedCache(store, lambda: self._fit(store), self._taught)
        self.predictions = VersionedCache(store, self._predictions, self._taught)
        self.findings = VersionedCache(store, self._findings, self._taught)
        self.accuracy = VersionedCache(store, self._accuracy, self._spot_checked)
        self._kept_thumbnail = lru_cache(maxsize=4096)(self._thumbnail)

    def identity(self) -> str:
        """A copy of a store has its generation, and soon another history."""
        return digest_of(self.store.path, self.store.generation)

    def version(self) -> str:
        """Changes with anything that the page shows."""
        with self.store.consistent():
            store = self.store
            images = store.generation, store.revision, store.complete
            return digest_of(images, store.labels_revision, self._notes.revision)

    def settled(self) -> object:
        """A running extraction changes the store all the time, so slow results wait for its end."""
        store = self.store
        return store.generation, store.revision if store.complete else len(store).bit_length()

    def class_names(self) -> list[str]:
        return self._notes.class_names if self.store.spec.takes_words else []

    def thumbnail(self, path: str, side: int, vector_id: int) -> tuple[bytes, bool]:
        """A JPEG, and whether it only stands in for a file that is out of reach."""
        try:
            draw = self._kept_thumbnail if side <= _LARGEST_KEPT else self._thumbnail
            return draw(path, side, vector_id), False
        except _StandIn as stand_in:
            return stand_in.args[0], True

    def _thumbnail(self, path: str, side: int, vector_id: int) -> bytes:
        """`vector_id` only keys the cache."""
        with self.decoding:
            image, is_stand_in = picture_or_stand_in(self.store, path, side)
        if is_stand_in:
            raise _StandIn(as_jpeg(image))
        return as_jpeg(image)

    def _fit(self, images: Store | Snapshot) -> Classifier:
        typed = self.class_names()
        names = sorted({*typed, *self.store.label_counts()} - {""}) if typed else []
        return fit(images, names=names if len(names) > 1 else None)

    def _predictions(self) -> pd.DataFrame:
        classifier = self.classifier()
        return predict_unlabelled(self._as_labelled(self._described()), classifier)

    def _findings(self) -> pd.DataFrame:
        return all_findings(self._as_labelled(self._images()))

    def _accuracy(self) -> Estimate | None:
        draws = self._notes.draws
        return SpotChecks(Snapshot.of(self.store), draws).estimate(self._fit) if draws else None

    def _as_labelled(self, snapshot: Snapshot) -> Snapshot:
        now = self.store.listing()
        return snapshot.with_labels(now.labels_by_path())

    def _of_images(self, analyse: Callable[[Snapshot], Value]) -> VersionedCache[Value]:
        return VersionedCache(self.store, lambda: analyse(self._images()), self.settled)

    def _taught(self) -> object:
        return self.settled(), self.store.labels_revision, self.class_names()

    def _spot_checked(self) -> object:
        return self._taught(), len(self._notes.draws)


def as_jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()


def _holding_descriptors(snapshot: Snapshot) -> Snapshot:
    snapshot.hold_descriptors()
    return snapshot
