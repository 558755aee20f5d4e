"""A picture's labels, and a change to them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from featx.arrays import Pixels
from featx.labelling.folders import Layout

PIPELINE = "pipeline"
"""The origin of labels from a pipeline's file, which its next run may take back."""


class LabelState(NamedTuple):
    """All that was said about one picture. None means nothing; "" means no label, on purpose."""

    label: str | None = None
    origin: str | None = None
    page_label: str | None = None
    """Kept apart, so that the page's Reset can go back to `label`."""
    file_label: str | None = None
    file_path: str | None = None
    """The row of a table that it last had. An old table with that row again is no news."""
    columns: str | None = None
    """The other cells of its rows, as JSON."""
    file_time: float | None = None
    """When that row was given."""


class Picture(NamedTuple):
    """What a label belongs to: one image, followed through renames, edits and absences."""

    id: int | None
    """None until something is said about it."""
    path: str
    missing: bool
    folder_label: str
    state: LabelState

    @property
    def given(self) -> str | None:
        return self.state.label if self.state.page_label is None else self.state.page_label

    @property
    def label(self) -> str:
        return self.folder_label if self.given is None else self.given

    @property
    def origin(self) -> str:
        if self.state.page_label is not None:
            return "page"
        if self.state.origin == PIPELINE:
            return "file"
        return self.state.origin or ("folder" if self.folder_label else "")

    def having(self, state: LabelState) -> "Picture":
        return self._replace(state=state)


class Appearance(NamedTuple):
    """What a picture is known by once its bytes have changed."""

    thumbnail: Pixels
    capture_time: str | None = None


@dataclass(frozen=True)
class Ledger:
    """Every image of a store, and every picture that is away."""

    pictures: list[Picture]
    layout: Layout

    def by_path(self) -> dict[str, Picture]:
        """A path means the image that is there, or else the last picture to have had it."""
        earlier = {one.state.file_path: one for one in self.pictures if one.state.file_path}
        away = {one.path: one for one in self.pictures if one.missing}
        return earlier | away | self.present()

    def present(self) -> dict[str, Picture]:
        return {one.path: one for one in self.pictures if not one.missing}


@dataclass
class Change:
    """Saved whole or not at all, and undone as one."""

    origin: str
    action: str
    edits: list[tuple[Picture, LabelState]] = field(default_factory=list)
    layout: Layout | None = None
    """New rules for the folder names."""
    undoes: int | None = None

    def set(self, picture: Picture, state: LabelState) -> None:
        if state != picture.state:
            self.edits.append((picture, state))
