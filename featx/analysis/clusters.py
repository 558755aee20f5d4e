"""Clusters of similar images."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pandas as pd
from scipy import sparse

from featx.analysis.snapshot import Snapshot
from featx.arrays import Floats, Ints, sample
from featx.console import show_activity
from featx.search.graph import smooth, whitened
from featx.search.openmp import call_with_faiss

_ROW = 11
_COUNTS_TRIED = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 32, 40, 50, 64, 80, 100)


def cluster_table(snapshot: Snapshot, k: int | None = None) -> pd.DataFrame:
    if not len(snapshot):
        return pd.DataFrame(columns=["path", "cluster"])
    with show_activity("Clustering"):
        return snapshot.once(f"clusters {k}", lambda: _clustered(snapshot, k))


def _clustered(snapshot: Snapshot, k: int | None) -> pd.DataFrame:
    distinct, of_image = snapshot.distinct
    points = smooth(whitened(distinct.components))
    clusters, distances = call_with_faiss(f"{__name__}:_find_clusters", points, k)
    order = np.lexsort((distances[of_image], clusters[of_image]))
    return pd.DataFrame(
        {"path": snapshot.images.paths[order], "cluster": clusters[of_image][order]}
    )


def spread(paths: pd.Series) -> list[str]:
    """A row's worth, from the most typical to the least. The first few would flatter a cluster."""
    return paths.iloc[np.unique(np.linspace(0, len(paths) - 1, _ROW).astype(int))].tolist()


def _k_means(points: Floats, counts: list[int]) -> Iterator[tuple[Ints, Floats]]:
    """For each of the ascending `counts`: each point's cluster and squared distance from it."""
    # scikit-learn's KMeans would start a second OpenMP runtime, which crashes on macOS.
    import faiss
    from sklearn.cluster import kmeans_plusplus

    few = points[sample(len(points), max(20_000, 20 * counts[-1]))]
    distinct_count = len(np.unique(few.round(4), axis=0))
    counts = [min(k, distinct_count) for k in counts]
    # k-means++ is greedy: at equal trial counts, the seeds for a lower k are a prefix.
    for trial_count, group in groupby(counts, lambda k: 2 + int(np.log(k))):
        group_counts = list(group)
        seeds, _ = kmeans_plusplus(
            few, group_counts[-1], random_state=0, n_local_trials=trial_count
        )
        for k in group_counts:
            means = faiss.Kmeans(
                few.shape[1],
                k,
                niter=30,
                min_points_per_centroid=1,
                max_points_per_centroid=len(few),
            )
            means.train(few, init_centroids=seeds[:k])
            distances, clusters = faiss.knn(points, np.asarray(means.centroids), 1)
            yield clusters[:, 0], distances[:, 0]


def _find_clusters(points: Floats, k: int | None) -> tuple[Ints, Floats]:
    """As `_k_means`, with the largest cluster first. Without `k`, the best silhouette decides."""
    k = k or _best_count(points[sample(len(points), 2000)])
    [(clusters, distances)] = _k_means(points, [k])
    by_size = np.argsort(-np.bincount(clusters), kind="stable")
    return np.argsort(by_size)[clusters], distances


def compute_silhouette(distances: Floats, clusters: Ints) -> float:
    """Return scikit-learn's `silhouette_score`, from one product instead of a loop over rows."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    indices = np.arange(len(clusters))
    membership = sparse.csr_array((np.ones(len(clusters), distances.dtype), (clusters, indices)))
    sums = membership @ distances
    inner = sums[clusters, indices] / np.maximum(sizes[clusters] - 1, 1)
    sums[clusters, indices] = np.inf
    outer = (sums / sizes[:, None]).min(0)
    scores = (outer - inner) / np.maximum(np.maximum(inner, outer), 1e-30)
    return float(np.where(sizes[clusters] > 1, scores, 0).mean())


def _best_count(points: Floats) -> int:
    from sklearn.metrics import pairwise_distances

    distances = pairwise_distances(points)
    scores = {1: -1.0}
    counts = [k for k in _COUNTS_TRIED if k <= max(2, len(points) / 5)]
    for k, (clusters, _) in zip(counts, list(_k_means(points, counts)), strict=True):
        if 1 < len(np.unique(clusters)) < len(points):
            scores[k] = compute_silhouette(distances, clusters)
    # Splitting further always gains a little, so take the fewest that come near the best.
    return min(k for k, score in scores.items() if score >= max(scores.values()) - 0.02)
