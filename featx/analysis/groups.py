"""The groups that a user names, such as one camera's frames, which a split must keep whole."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from featx.analysis.snapshot import Snapshot
from featx.arrays import Ints
from featx.errors import FeatxError, option, require_choice, some


def group_numbers(parts: list[Snapshot], group_by: str, copies: Ints) -> Ints:
    """Equal within a group. Groups that share a copy are joined."""
    names = [name for part in parts for name in _names(part, group_by.casefold())]
    if len(set(names)) < 2:
        raise FeatxError(
            f"{option('group_by', group_by)} needs at least two groups among the labelled images, "
            f"and finds {some(set(names) - {''}) or 'none'}."
        )
    named = np.unique(names, return_inverse=True)[1]
    members = np.flatnonzero(np.array(names) != "")
    nodes = copies.max() + named.max() + 2
    edges = copies[members], copies.max() + 1 + named[members]
    links = coo_array((np.ones(len(members)), edges), shape=(nodes, nodes))
    return connected_components(links, directed=False)[1][copies]


def _names(snapshot: Snapshot, group_by: str) -> list[str]:
    if group_by == "folder":
        return [snapshot.layout.group(path) for path in snapshot.images.paths]
    columns = snapshot.columns
    known = {"folder", *(name for row in columns.values() for name in row)}
    require_choice(f"{option('group_by')} column", group_by, known)
    return [columns.get(path, {}).get(group_by, "") for path in snapshot.images.paths]
