"""A few images' nearest neighbours, by features and by pixels."""

import numpy as np
import pandas as pd

from featx.analysis.snapshot import Snapshot
from featx.arrays import Mapped, rank_within
from featx.fewshot.baselines import pixel_descriptors
from featx.search.exact import nearest_rows

_QUERIES, _NEIGHBOURS = 8, 5


def neighbour_table(snapshot: Snapshot) -> pd.DataFrame:
    """Rows query, by, rank, path. Queries are drawn a class at a time, never for how they look."""
    distinct, _ = snapshot.distinct
    paths, thumbnails = distinct.images.paths, distinct.thumbnails
    order = np.random.default_rng(0).permutation(len(distinct))
    turn = rank_within(np.unique(distinct.images.labels, return_inverse=True)[1][order])
    asked = order[np.argsort(turn, kind="stable")][:_QUERIES]
    matrices = {"features": distinct.vectors}
    if thumbnails:
        matrices["pixels"] = Mapped(thumbnails, pixel_descriptors)
    found = {by: nearest_rows(rows, rows[asked], _NEIGHBOURS + 1) for by, rows in matrices.items()}
    return pd.DataFrame(
        [
            (paths[query], by, rank, paths[other])
            for at, query in enumerate(asked)
            for by, nearest in found.items()
            for rank, other in enumerate(nearest[at][nearest[at] != query][:_NEIGHBOURS], 1)
        ],
        columns=["query", "by", "rank", "path"],
    )
