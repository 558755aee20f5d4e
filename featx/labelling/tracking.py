"""Which of the files that an extraction found is the picture that a label belongs to."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from featx.arrays import Pixels, Rows, blocks
from featx.labelling.likeness import Likeness, most_alike, recognise
from featx.labelling.records import Appearance

_BACKUP = re.compile(
    r"(?<![a-z])(back.?ups?|bak|cop(y|ies)|originals?|trash)(?![a-z])|\(\d+\)", re.I
)
_LEAST_CORRELATION = 0.8


class Departure(NamedTuple):
    """A picture that is no longer at its path."""

    picture: int | None
    """None for a file that had no label. It can explain an arrival, such as a renamed backup."""
    path: str
    digest: bytes | None
    """None for a file that has never been read."""
    file_id: int | None
    just_left: bool


class Arrival(NamedTuple):
    """A file that was not at its path before this extraction, and has no label."""

    path: str
    digest: bytes
    file_id: int | None
    vector_id: int
    replaces: int | None
    """The vector id of what was there."""
    stamp: int
    """Format 1 had no file ids. Its stamps stand in, and outlast the renaming of a folder."""


class Album(Protocol):
    def of_picture(self, picture: int) -> Appearance | None: ...

    def of_vector(self, vector_id: int) -> Appearance: ...

    def thumbnails(self, vector_ids: list[int]) -> Rows: ...

    def beside(self, path: str) -> Pixels:
        """The thumbnails of the files just before and after this one."""


@dataclass(frozen=True)
class Movements:
    departures: list[Departure]
    arrivals: list[Arrival]
    homecomings: list[tuple[Departure, Arrival]]
    """Arrivals where a picture lay before its label went to what may be a mere copy."""
    originals: list[tuple[Departure, Arrival]]
    """The very files that had a label before it went to another, which looked like an edit."""


def follow(movements: Movements, album: Album) -> dict[Departure, Arrival]:
    """Where each labelled picture is now. The surest evidence is used first."""
    tracker = _Tracker(movements, album)
    tracker.return_home(movements.homecomings)
    tracker.correct(movements.originals)
    tracker.stay_in_place()
    tracker.follow_files()
    for backups_too in (False, True):
        tracker.follow_copies(backups_too)
        tracker.follow_edits(backups_too)
    return tracker.moves


def is_same_file(departure: Departure, arrival: Arrival) -> bool:
    return departure.file_id is not None and departure.file_id in (arrival.file_id, arrival.stamp)


class _Tracker:
    def __init__(self, movements: Movements, album: Album) -> None:
        self.moves: dict[Departure, Arrival] = {}
        self._album = album
        # Whatever left in this extraction has the better claim, and then whatever has a label.
        ranked = sorted(
            movements.departures, key=lambda d: (not d.just_left, not d.picture, d.path)
        )
        self._waiting = dict.fromkeys(ranked)
        self._free = {arrival.path: arrival for arrival in movements.arrivals}
        self._departed = {one.digest for one in ranked if one.just_left or one.picture}
        self._labelled = {one.digest for one in ranked if one.picture}
        elsewhere = self._arrivals(backups_too=False)
        self._arrived = {arrival.digest for arrival in elsewhere}
        self._moved_files = {arrival.file_id for arrival in elsewhere} - {None}

    def return_home(self, homecomings: list[tuple[Departure, Arrival]]) -> None:
        for departure, arrival in homecomings:
            undecided = departure not in self.moves and arrival.path in self._free
            if undecided and (
                departure.digest == arrival.digest
                or self._recognise(departure, arrival) >= Likeness.SAME
            ):
                self._move(departure, arrival)

    def correct(self, originals: list[tuple[Departure, Arrival]]) -> None:
        """An edit that was only likely is no longer so when the unedited file turns up."""
        for departure, arrival in originals:
            undecided = departure not in self.moves and arrival.path in self._free
            if (
                undecided
                and not _BACKUP.search(arrival.path)
                and self._recognise(departure, arrival) < Likeness.SAME
            ):
                self._move(departure, arrival)

    def stay_in_place(self) -> None:
        for departure in list(self._waiting):
            arrival = self._free.get(departure.path)
            if departure.picture and arrival and self._is_edit_in_place(departure, arrival):
                self._move(departure, arrival)

    def follow_files(self) -> None:
        def key(one: Departure | Arrival) -> Hashable:
            return one.file_id and (one.digest, one.file_id)

        self._pair(list(self._free.values()), key, key)
        self._pair(list(self._free.values()), key, lambda one: (one.digest, one.stamp))

    def follow_copies(self, backups_too: bool) -> None:
        new = [one for one in self._arrivals(backups_too) if one.replaces != one.vector_id]
        self._pair_by_name(new, lambda one: one.digest, lambda one: one.digest)

    def follow_edits(self, backups_too: bool) -> None:
        arrivals = [one for one in self._arrivals(backups_too) if one.digest not in self._departed]
        looks = {
            departure: look.thumbnail
            for departure in (self._waiting if arrivals else ())
            if departure.picture and (look := self._album.of_picture(departure.picture))
        }
        if not looks:
            return
        self._follow_same_pixels(looks, arrivals)
        namesakes = defaultdict(list)
        for arrival in arrivals:
            namesakes[_stem(arrival.path)].append(arrival)
        for departure in looks:
            if len(found := namesakes[_stem(departure.path)]) == 1:
                self._follow_if_edited(departure, found[0])
        rest = [departure for departure in looks if departure in self._waiting]
        arrivals = [arrival for arrival in arrivals if arrival.path in self._free]
        if rest and arrivals:
            thumbnails = self._album.thumbnails([arrival.vector_id for arrival in arrivals])
            nearest, correlations = most_alike(np.stack([looks[one] for one in rest]), thumbnails)
            for at in np.argsort(-correlations, kind="stable"):
                if correlations[at] >= _LEAST_CORRELATION:
                    self._follow_if_edited(rest[at], arrivals[nearest[at]])

    def _follow_same_pixels(self, looks: dict[Departure, Pixels], arrivals: list[Arrival]) -> None:
        """As after new metadata."""
        thumbnails = self._album.thumbnails([arrival.vector_id for arrival in arrivals])
        wanted = {departure: hash(pixels.tobytes()) for departure, pixels in looks.items()}
        hashes = [hash(row.tobytes()) for _, block in blocks(thumbnails) for row in block]
        sought = set(wanted.values())
        found = {
            arrival: value
            for arrival, value in zip(arrivals, hashes, strict=True)
            if value in sought and not self._was_there(arrival)
        }
        self._pair_by_name(list(found), wanted.get, found.get)

    def _follow_if_edited(self, departure: Departure, arrival: Arrival) -> None:
        if departure in self._waiting and arrival.path in self._free:
            same_name = _stem(departure.path) == _stem(arrival.path)
            needed = Likeness.SIMILAR if same_name or departure.just_left else Likeness.SAME
            if self._recognise(departure, arrival) >= needed and not self._was_there(arrival):
                self._move(departure, arrival)

    def _is_edit_in_place(self, departure: Departure, arrival: Arrival) -> bool:
        if departure.digest is None:
            return arrival.digest not in self._labelled
        has_moved = departure.digest in self._arrived
        if arrival.digest in self._labelled or (has_moved and arrival.digest in self._departed):
            return False  # the names were shuffled
        if departure.file_id in self._moved_files:
            needed = Likeness.EQUAL
        elif has_moved or arrival.digest in self._departed:
            needed = Likeness.SAME
        else:
            needed = Likeness.SIMILAR
        return self._recognise(departure, arrival) >= needed

    def _recognise(self, departure: Departure, arrival: Arrival) -> Likeness:
        before = self._album.of_picture(departure.picture or 0)
        if before is None:
            return Likeness.DIFFERENT
        after = self._album.of_vector(arrival.vector_id)
        return recognise(before, after, lambda: self._album.beside(arrival.path))

    def _was_there(self, arrival: Arrival) -> bool:
        """An edited backup has not arrived."""
        if arrival.replaces is None:
            return False
        before, after = map(self._album.of_vector, (arrival.replaces, arrival.vector_id))
        return recognise(before, after) >= Likeness.SIMILAR

    def _arrivals(self, backups_too: bool) -> list[Arrival]:
        return [one for one in self._free.values() if backups_too or not _BACKUP.search(one.path)]

    def _pair_by_name(
        self,
        arrivals: list[Arrival],
        of_departure: Callable[[Any], Hashable],
        of_arrival: Callable[[Any], Hashable],
    ) -> None:
        """Among equal pictures, those whose paths have the most in common go together."""
        for part in (np.s_[-2:], np.s_[-1:], np.s_[:-1], np.s_[:0]):

            def key(identity: Hashable, path: str, part: slice = part) -> Hashable:
                return identity and (identity, *path.split("/")[part])

            self._pair(
                arrivals,
                lambda one: key(of_departure(one), one.path),
                lambda one: key(of_arrival(one), one.path),
            )

    def _pair(
        self,
        arrivals: Iterable[Arrival],
        of_departure: Callable[[Departure], Hashable],
        of_arrival: Callable[[Arrival], Hashable],
    ) -> None:
        """Join those with equal keys, in order of path. A false key joins nothing."""
        queues: dict[Hashable, deque[Departure]] = defaultdict(deque)
        for departure in self._waiting:
            if key := of_departure(departure):
                queues[key].append(departure)
        for arrival in arrivals if queues else ():
            if arrival.path in self._free and (queue := queues.get(of_arrival(arrival))):
                self._move(queue.popleft(), arrival)

    def _move(self, departure: Departure, arrival: Arrival) -> None:
        self._waiting.pop(departure, None)
        del self._free[arrival.path]
        if departure.picture:
            self.moves[departure] = arrival


def _stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0].casefold()
