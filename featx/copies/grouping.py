"""Gather copies round the best of them.

Each member matches its leader directly, so slowly changing frames cannot form a chain.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from featx.arrays import Ints
from featx.console import show_activity
from featx.copies import candidates, confirmation
from featx.copies.comparable import Comparable
from featx.copies.keeping import Merits, merits_of, reason
from featx.copies.match import UNCONFIRMED, Match

_ROUNDS = 8


@dataclass(frozen=True)
class Copies:
    leaders: Ints
    """For each image, the position of the best of its copies; its own if it has none."""
    matches: dict[int, Match]
    """For each member whose file differs from its leader's."""
    reasons: dict[int, str]
    """Why each leader was chosen over a different file."""

    def merged(self, heads: Ints, among_heads: "Copies") -> "Copies":
        """`heads` are the present leaders, in order, and some have now been joined."""
        head_of = heads.searchsorted(self.leaders)
        matches = dict(self.matches)
        for image in np.flatnonzero(among_heads.leaders[head_of] != head_of).tolist():
            own = among_heads.matches[head_of[image]]
            matches[image] = UNCONFIRMED if matches.get(image) == UNCONFIRMED else own
        reasons = {int(heads[head]): text for head, text in among_heads.reasons.items()}
        return Copies(heads[among_heads.leaders[head_of]], matches, self.reasons | reasons)


def find_copies(images: Comparable) -> Copies:
    """Identical, resized and recompressed ones."""
    order = np.argsort([len(path) for path in images.paths], kind="stable")
    _, first, of_image = np.unique(images.vector_ids[order], return_index=True, return_inverse=True)
    identical = Copies(order[first][of_image[np.argsort(order)]], {}, {})
    if not images.thumbnails:
        return _joined(images, identical, candidates.near_vectors, _as_vectors)
    return _joined(images, identical, candidates.look_alikes, confirmation.as_resaved)


def with_edited(images: Comparable, copies: Copies) -> Copies:
    if not images.thumbnails:
        return copies
    edits = confirmation.Edits()
    return _joined(images, copies, edits.propose, edits.judge, are_edited=True)


def _as_vectors(images: Comparable, pairs: Ints) -> list[Match | None]:
    return [UNCONFIRMED if cosine >= 0.9 else None for cosine in candidates.cosines(images, pairs)]


Propose = Callable[[Comparable], Ints]
Judge = Callable[[Comparable, Ints], list[Match | None]]


def _joined(
    images: Comparable, copies: Copies, propose: Propose, judge: Judge, *, are_edited: bool = False
) -> Copies:
    heads = np.unique(copies.leaders)
    with show_activity("Finding edited copies" if are_edited else "Finding copies"):
        return copies.merged(heads, _Search(images.only(heads), judge, are_edited).run(propose))


class _Search:
    def __init__(self, images: Comparable, judge: Judge, are_edited: bool) -> None:
        self.images, self.judge, self.are_edited = images, judge, are_edited
        self.verdicts: dict[tuple[int, int], Match | None] = {}
        self.partners: dict[int, list[int]] = defaultdict(list)
        self.merits: dict[int, Merits] = {}

    def run(self, propose: Propose) -> Copies:
        among, leader_of = np.arange(len(self.images)), dict[int, int]()
        # A picture with many copies comes out in parts, whose leaders must meet again.
        for _ in range(_ROUNDS if self.images.thumbnails else 1):
            if len(among) < 2 or not self._add(among[propose(self.images.only(among))]):
                break
            leader_of = self._assign()
            # With those that have met only a poor member of a set.
            met = {
                one
                for pair in self.verdicts
                if any(map(leader_of.__contains__, pair))
                for one in pair
            }
            among = np.unique([leader_of.get(image, image) for image in met])
        leaders, members = np.arange(len(self.images)), defaultdict(list)
        leaders[list(leader_of)] = list(leader_of.values())
        matches = {}
        for image, leader in leader_of.items():
            if image != leader and (match := self._match(leader, image)):
                matches[image] = match
                members[leader].append(self.merits[image])
        reasons = {leader: reason(self.merits[leader], rest) for leader, rest in members.items()}
        return Copies(leaders, matches, reasons)

    def _add(self, pairs: Ints) -> bool:
        """Whether any of these is a new match."""
        new = [(a, b) for a, b in pairs.tolist() if (a, b) not in self.verdicts]
        verdicts = self.judge(self.images, np.array(new)) if new else []
        self.verdicts.update(zip(new, verdicts, strict=True))
        for a, b in filter(self.verdicts.get, new):
            self.partners[a].append(b)
            self.partners[b].append(a)
        if unseen := [image for image in self.partners if image not in self.merits]:
            merits = merits_of(self.images, np.array(unseen), are_edited=self.are_edited)
            self.merits.update(zip(unseen, merits, strict=True))
        return any(verdicts)

    def _assign(self) -> dict[int, int]:
        """From the best image down, each joins the leader of its closest better match."""

        def standing(image: int) -> tuple[bool, Merits, int]:
            matches = (self._match(image, partner) for partner in self.partners[image])
            return not any(map(_is_a_part, filter(None, matches))), self.merits[image], -image

        leader_of: dict[int, int] = {}
        for image in sorted(self.partners, key=standing, reverse=True):
            offered = dict.fromkeys(
                leader_of[one] for one in self.partners[image] if one in leader_of
            )
            leader_of[image] = next((one for one in offered if self._match(one, image)), image)
        return leader_of

    def _match(self, first: int, second: int) -> Match | None:
        pair = min(first, second), max(first, second)
        if pair not in self.verdicts:
            self.verdicts[pair] = self.judge(self.images, np.array([pair]))[0]
        match = self.verdicts[pair]
        return match.reversed() if match and first > second else match


def _is_a_part(match: Match) -> bool:
    """Of the second image. A crop is never the best, though it may have been enlarged."""
    is_upright = "tilted" not in match.edits  # or the second's rest may be filled corners
    return is_upright and match.shares[0] > match.shares[1] + 0.02
