"""Judge pairs of images on their files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from featx.arrays import Floats, Ints
from featx.copies.candidates import have_same_colours, possible_edits
from featx.copies.comparable import Comparable
from featx.copies.match import UNCONFIRMED, Match
from featx.images.decode import Photo, photo
from featx.images.threads import libraries_on_one_thread, map_batches
from featx.store import Original
from featx.store.originals import remembered

_COMPARED_AT, _GRAPHICS_AT = 1600, 4096


def as_resaved(images: Comparable, pairs: Ints) -> list[Match | None]:
    from featx.copies import comparison  # OpenCV loads only if there is a pair to judge

    def compare(_: int, first: Photo, second: Photo) -> Match | None:
        return comparison.as_resaved(first, second)

    matches = _on_files("Comparing copies", images, pairs, compare)
    unsure = np.flatnonzero([match == UNCONFIRMED for match in matches])
    for at in unsure[~have_same_colours(images, pairs[unsure])]:
        matches[at] = None
    return matches


class Edits:
    """Proposes and judges edited copies. Only a striking pair is worth a search for keypoints."""

    def __init__(self) -> None:
        self._striking: set[tuple[int, ...]] = set()

    def propose(self, images: Comparable) -> Ints:
        pairs, striking = possible_edits(images)
        self._striking |= set(map(tuple, images.vector_ids[striking].tolist()))
        return pairs

    def judge(self, images: Comparable, pairs: Ints) -> list[Match | None]:
        from featx.copies import comparison

        def aligned(batch: list[tuple[Floats, Floats]]) -> list[comparison.Start | None]:
            return comparison.starts(*map(np.array, zip(*batch, strict=True)))

        # Read on this thread, which sees the store as the snapshot does.
        chunks = (pairs[start : start + 256].T for start in range(0, len(pairs), 256))
        greys = (both for chunk in chunks for both in zip(*map(images.greys, chunk), strict=True))
        with libraries_on_one_thread(len(pairs)):
            starts = [one for batch in map_batches(aligned, greys, len(pairs), 32) for one in batch]
        keys = map(tuple, images.vector_ids[pairs].tolist())
        tried = [at for at, key in enumerate(keys) if starts[at] or key in self._striking]

        def compare(number: int, first: Photo, second: Photo) -> Match | None:
            return comparison.as_edited(first, second, starts[tried[number]])

        judged = _on_files("Comparing edited copies", images, pairs[tried], compare)
        matches = {at: one for at, one in zip(tried, judged, strict=True) if one != UNCONFIRMED}
        return [matches.get(at) for at in range(len(pairs))]


def _on_files(
    title: str, images: Comparable, pairs: Ints, compare: Callable[..., Match | None]
) -> list[Match | None]:
    originals = images.originals(pairs.ravel())
    cases = dict(enumerate(zip(originals[::2], originals[1::2], strict=True)))
    tried = [at for at, case in cases.items() if not _are_two_shots(*case)]

    def work(number: int, *files: Path) -> list[Any]:
        photos = [photo(file, _COMPARED_AT) for file in files]
        match = compare(tried[number], *photos)
        if match and all(one.is_reduced and one.is_graphic for one in photos):
            match = compare(tried[number], *(photo(file, _GRAPHICS_AT) for file in files))
        return list(match or [])

    matches: list[Match | None] = [None] * len(pairs)
    for at, result in zip(tried, remembered(title, [cases[at] for at in tried], work), strict=True):
        if result is None:
            matches[at] = UNCONFIRMED
        elif result:
            matches[at] = Match(result[0], tuple(result[1]), tuple(result[2]))
    return matches


def _are_two_shots(first: Original, second: Original) -> bool:
    """Two frames of an empty scene differ by less than a copy may. The camera's clock knows."""
    if not (first.capture_time and second.capture_time):
        return False
    # Some programs drop the fraction of a second.
    one, other = (time.strip("'").split() for time in (first.capture_time, second.capture_time))
    return any(own != theirs for own, theirs in zip(one, other, strict=False))
