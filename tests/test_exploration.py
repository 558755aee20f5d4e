"""Clusters, the map and suggestions."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, cli, cli_json, imported
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

import featx


def test_clusters_find_the_classes_and_their_number(tmp_path):
    features, labels = blobs(5, 60, noise=0.6)
    store = imported(tmp_path, features).path
    table = pd.DataFrame(cli_json("cluster", store)).sort_values("path")
    assert adjusted_rand_score(labels, table["cluster"]) > 0.95
    assert featx.cluster(store, 2)["cluster"].nunique() == 2


def test_suggestions_cover_the_classes_that_have_no_label(tmp_path):
    features, labels = blobs(10, 40, noise=0.6)
    first = featx.suggest(imported(tmp_path, features), 10)["path"].astype(int)
    assert len(set(labels[first])) == 10
    known = np.where((np.arange(400) % 40 == 0) & (np.arange(400) < 240), labels, "")
    later = featx.suggest(imported(tmp_path, features, known), 4)["path"].astype(int)
    assert set(labels[later]) == {"6", "7", "8", "9"}


def test_the_filled_in_suggestions_are_a_labels_file(tmp_path):
    store = imported(tmp_path, blobs(2, 20, noise=0.5)[0]).path
    header, *rows = cli("suggest", store, "-n", 2, "--format", "csv").stdout.splitlines()
    (tmp_path / "labels.csv").write_text(f"{header}\n{rows[0]}cat\n{rows[1]}dog\n")
    assert featx.fit(store, labels=tmp_path / "labels.csv").classes == ["cat", "dog"]


COUNTS_THREADS = """
import sys, faiss, numpy, pandas, psutil, sklearn.cluster, featx
faiss.knn(*numpy.ones((2, 999, 64), "f4"), 1)
before = psutil.Process().num_threads()
featx.cluster(sys.argv[1])
print(psutil.Process().num_threads() - before)
"""


def test_cluster_starts_no_second_openmp_runtime(tmp_path):
    """Two at work in one process crash on macOS. Each has its own threads."""
    store = imported(tmp_path, blobs(4, 200)[0])
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", COUNTS_THREADS, store.path]
    assert int(subprocess.check_output(command, env=environment)) <= 0


@pytest.mark.parametrize("each", [20, 520])
def test_the_map_puts_each_class_together(tmp_path, each):
    """The larger store is laid out by a sample, in a child process."""
    features, labels = blobs(5, each, noise=0.6)
    table = pd.DataFrame(cli_json("cluster", imported(tmp_path, features).path, "-k", 5, "--map"))
    places = table.sort_values("path")[["x", "y"]].to_numpy()
    assert ((places >= 0) & (places <= 1)).all() and len(np.unique(places, axis=0)) > 4.9 * each
    nearest = KDTree(places).query(places, 2)[1][:, 1]
    assert (labels[nearest] == labels).mean() > 0.98
