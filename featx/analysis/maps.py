"""A layout in two dimensions in which similar images lie together."""

from functools import partial

import numpy as np
import pandas as pd

from featx import isolation
from featx.analysis.snapshot import Snapshot
from featx.analysis.t_sne import t_sne
from featx.arrays import Floats, sample
from featx.console import show_activity
from featx.search.graph import whitened
from featx.search.openmp import call_with_faiss

_LANDMARKS = 2500
_EXACT_UP_TO = 150
_DIMENSIONS = 50


def map_table(snapshot: Snapshot) -> pd.DataFrame:
    """Rows path, x and y, both between 0 and 1."""
    places: Floats = np.empty((0, 2))
    if len(snapshot):
        distinct, of_image = snapshot.distinct
        with show_activity("Laying out the map"):
            places = distinct.once("map", lambda: _layout(distinct.components))[of_image]
    return pd.DataFrame({"path": snapshot.images.paths, "x": places[:, 0], "y": places[:, 1]})


def prefetch_map(snapshot: Snapshot) -> None:
    """Start the child process that `map_table` needs, so that it overlaps the caller's work."""
    distinct, _ = snapshot.distinct
    if len(distinct) > _EXACT_UP_TO:
        with show_activity("Computing principal components"):
            distinct.prefetch("map", partial(_layout, distinct.components))


def _layout(components: Floats) -> Floats:
    """t-SNE lays out a sample, and each other point goes among its neighbours there."""
    points = whitened(components[:, :_DIMENSIONS])
    chosen = sample(len(points), _LANDMARKS)
    if len(points) <= 3 or min(points.shape) < 2:
        landmarks = np.pad(components[chosen, :2], [(0, 0), (0, 2)])[:, :2]
    elif len(points) <= _EXACT_UP_TO:
        landmarks = t_sne(points, "exact")
    else:  # this method starts an OpenMP runtime of its own
        landmarks = isolation.call("featx.analysis.t_sne:t_sne", points[chosen], "barnes_hut")
    places = _among(points, points[chosen], landmarks) if len(points) > _LANDMARKS else landmarks
    places[chosen] = landmarks
    places = places.astype(float) - (places.min(0) + places.max(0)) / 2
    return (places / (2 * np.abs(places).max() or 1) + 0.5).round(5)


def _among(points: Floats, landmarks: Floats, places: Floats) -> Floats:
    distances, found = call_with_faiss("faiss:knn", points, landmarks, 8)
    offered = places[found]
    # A neighbour in another clump would draw the point into the gap between them.
    is_close = np.abs(offered - offered[:, :1]).max(2) <= 0.04 * np.ptp(places)
    weights = is_close / (distances + 1e-3) ** 2
    return (offered * weights[..., None]).sum(1) / weights.sum(1, keepdims=True)
