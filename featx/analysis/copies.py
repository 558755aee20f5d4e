"""Sets of copies, each with the one to keep."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from featx.analysis.snapshot import Snapshot
from featx.copies.candidates import cosines
from featx.copies.match import UNCONFIRMED, Match
from featx.store.originals import is_intact


class CopySet(NamedTuple):
    kept: int
    reason: str
    others: dict[int, Match | None]
    """None for a file that is identical to the kept one."""


def copy_sets(
    snapshot: Snapshot,
    *,
    near: bool,
    preference: Callable[[int], tuple[object, ...]] = lambda _: (),
) -> Iterator[CopySet]:
    """`preference` goes before the quality of the files."""
    copies, ids = snapshot.near_copies if near else snapshot.copies, snapshot.images.vector_ids
    leaders = copies.leaders
    members = np.flatnonzero(np.bincount(leaders)[leaders] > 1)
    originals = snapshot.store.originals(snapshot.images.paths[members])
    files = dict(zip(members.tolist(), originals, strict=True))
    # Nobody is told to delete a picture's last file because another one once held it.
    intact = {image: not one.file or is_intact(one) for image, one in files.items()}

    def standing(image: int) -> tuple[object, ...]:
        file, leader = files[image].file, leaders[image]
        is_link = isinstance(file, Path) and file.is_symlink()
        is_best = ids[image] == ids[leader], not is_link, image == leader
        return intact[image], *preference(image), *is_best

    def match(image: int, kept: int) -> Match | None:
        if not intact[image]:
            return UNCONFIRMED
        own = copies.matches.get(image) or copies.matches.get(kept)
        return None if ids[image] == ids[kept] else own

    for leader, group in pd.Series(members).groupby(leaders[members]).unique().items():
        kept = max(group.tolist(), key=standing)
        others = {image: match(image, kept) for image in group.tolist() if image != kept}
        reason = "best: " + copies.reasons.get(leader, "the files are identical")
        is_sure = any(one != UNCONFIRMED for one in others.values())
        yield CopySet(kept, reason if is_sure else kind_of(UNCONFIRMED), others)


def duplicate_table(snapshot: Snapshot, *, near: bool = False) -> pd.DataFrame:
    rows = []
    for group, (kept, reason, others) in enumerate(copy_sets(snapshot, near=near), 1):
        rows.append((group, kept, kept, True, reason))
        rows += [
            (group, image, kept, match == UNCONFIRMED, kind_of(match))
            for image, match in others.items()
        ]
    table = pd.DataFrame(rows, columns=["group", "image", "kept", "keep", "detail"])
    pairs, ids = table[["image", "kept"]].to_numpy(int), snapshot.images.vector_ids
    similarities, differs = np.ones(len(pairs)), ids[pairs[:, 0]] != ids[pairs[:, 1]]
    similarities[differs] = cosines(snapshot.comparable, pairs[differs])
    table = table.assign(path=snapshot.images.paths[pairs[:, 0]], similarity=similarities)
    return table[["group", "path", "similarity", "keep", "detail"]].astype(
        {"group": int, "keep": bool}
    )


def kind_of(match: Match | None) -> str:
    if match is None:
        return "identical"
    if not match.is_confirmed:
        return "unconfirmed"
    return ", ".join(match.edits) or "resized or recompressed"
