"""What the page keeps in a store, beside the labels."""

from collections.abc import Mapping
from typing import NamedTuple

from featx.store.reading import Store


class Draw(NamedTuple):
    """The images of one spot check, and how the store stood when they were drawn."""

    paths: list[str]
    images: int
    labelled: int
    """Not counting the images of any spot check."""


class PageNotes:
    def __init__(self, store: Store) -> None:
        self._database = store._database

    @property
    def revision(self) -> int:
        return self._database.get("notes_revision", 0)

    @property
    def class_names(self) -> list[str]:
        """Typed for a model that takes words. They need no label."""
        return self._database.get("class_names", [])

    @class_names.setter
    def class_names(self, names: list[str]) -> None:
        self._set(class_names=names)

    @property
    def verdicts(self) -> dict[str, str]:
        """By a finding's key, "accepted" or "dismissed"."""
        return self._database.get("verdicts", {})

    def judge(self, verdicts: Mapping[str, str | None]) -> None:
        """None takes a verdict back."""
        with self._database.transaction(write=True, durable=True):
            merged = {**self.verdicts, **verdicts}
            self._set(verdicts={key: verdict for key, verdict in merged.items() if verdict})

    @property
    def draws(self) -> list[Draw]:
        return list(map(Draw._make, self._database.get("spot_checks", [])))

    @draws.setter
    def draws(self, draws: list[Draw]) -> None:
        self._set(spot_checks=draws)

    def _set(self, **values: object) -> None:
        with self._database.transaction(write=True, durable=True):
            self._database.set(**values, notes_revision=self.revision + 1)
