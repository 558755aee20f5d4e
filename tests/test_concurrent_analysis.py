"""The faster solvers agree with their libraries, and concurrency changes no result."""

import os
import subprocess
import sys
import warnings
from contextlib import closing

import faiss
import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import blobs, imported
from PIL import Image
from scipy.optimize import minimize, rosen, rosen_der
from scipy.spatial import KDTree
from sklearn.metrics import pairwise_distances, silhouette_score
from sklearn.svm import SVC
from threadpoolctl import threadpool_info

import featx
from featx import isolation
from featx.analysis.clusters import compute_silhouette
from featx.analysis.quality_measures import measure_quality
from featx.fewshot import evaluation
from featx.fewshot.lbfgs import minimize_lbfgs
from featx.fewshot.svm import fit_binary_svm
from featx.images.decode import HUGE_PIXELS
from featx.images.file_workers import FileWorkers
from featx.search.blocked_search import search_exhaustively, search_inverted_lists


def test_binary_svm_equals_svc():
    features, labels = blobs(4, 30, noise=3)
    gram, is_positive = (features @ features.T / 400).astype(np.float64), labels == "2"
    sample_weights = np.linspace(0.5, 2, len(labels))
    expected = SVC(kernel="precomputed", C=3, tol=0.01).fit(gram, is_positive, sample_weights)
    solution = fit_binary_svm(gram, is_positive, sample_weights, 3, 0.01)
    assert solution.support_indices.tolist() == expected.support_.tolist()
    assert solution.coefficients.tolist() == expected.dual_coef_[0].tolist()
    assert solution.bias == expected.intercept_[0]


@pytest.mark.parametrize(("max_steps", "tolerance"), [(1, 0), (4, 0), (12, 0), (100, 0.02)])
def test_lbfgs_takes_the_steps_of_scipy(max_steps, tolerance):
    def objective(point):
        return rosen(point), rosen_der(point)

    start = np.linspace(-1.5, 0.5, 20)
    options = {"maxiter": max_steps, "ftol": tolerance, "gtol": 0, "maxcor": 5}
    expected = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    solution = minimize_lbfgs(
        objective, start, max_steps=max_steps, tolerance=tolerance, history_size=5
    )
    np.testing.assert_allclose(solution, expected, atol=1e-4)


def test_lbfgs_stops_at_a_zero_gradient():
    solution = minimize_lbfgs(
        lambda point: (point @ point, 2 * point),
        np.zeros(3),
        max_steps=9,
        tolerance=0,
        history_size=5,
    )
    assert solution.tolist() == [0, 0, 0]


def test_silhouette_equals_scikit_learn():
    features, labels = blobs(4, 25, noise=2)
    clusters = 2 * labels.astype(int)  # with gaps
    clusters[0] = 9  # a singleton
    distances = pairwise_distances(features)
    expected = silhouette_score(distances, clusters, metric="precomputed")
    assert compute_silhouette(distances, clusters) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"transductive": True}, {"ways": 3, "repeats": 20}])
def test_evaluate_gives_the_same_table_on_one_thread_and_on_many(tmp_path, monkeypatch, options):
    store = imported(tmp_path, *blobs(6, 40, noise=3))
    tables = []
    for thread_count in (1, 16):
        monkeypatch.setattr(evaluation, "thread_count", lambda count=thread_count: count)
        tables.append(featx.evaluate(store, **options))
    assert tables[0]["accuracy"].between(0.2, 0.99).all()
    pd.testing.assert_frame_equal(*tables)


def test_concurrent_evaluate_emits_no_warning_and_restores_global_settings(tmp_path, monkeypatch):
    store = imported(tmp_path, *blobs(30, 4))
    monkeypatch.setattr(evaluation, "thread_count", lambda: 16)
    featx.evaluate(store, shots=1, repeats=1)  # imports may add filters and thread pools
    with warnings.catch_warnings(action="error"):
        filters, thread_pools = list(warnings.filters), threadpool_info()
        featx.evaluate(store, shots=1, repeats=40, method="logreg")
        assert (warnings.filters, threadpool_info()) == (filters, thread_pools)


def test_report_lays_out_the_map_once_and_as_cluster_does(tmp_path, monkeypatch):
    features, labels = blobs(4, 45)
    features[1] = features[0]
    store = imported(tmp_path, features, labels)
    calls, call = [], isolation.call
    monkeypatch.setattr(isolation, "call", lambda *job: calls.append(job[0]) or call(*job))
    featx.evaluate(store, shots=1, out=tmp_path / "report")
    assert calls.count("featx.analysis.t_sne:t_sne") == 1
    expected = featx.cluster(store, map=True).sort_values("path")[["x", "y"]]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "report/map.csv")[["x", "y"]], expected)


def test_an_error_in_the_background_map_reaches_the_caller(tmp_path, monkeypatch):
    def raise_error(*_):
        raise featx.FeatxError("The child process ended.")

    store = imported(tmp_path, *blobs(4, 45))
    monkeypatch.setattr("featx.analysis.maps.isolation.call", raise_error)
    with pytest.raises(featx.FeatxError, match="child process ended"):
        featx.evaluate(store, shots=1, out=tmp_path / "report")


_BLOCKS_IN_ACTIVITY = """
import sys
from featx.console import note, show_activity
with show_activity("Fitting"):
    sys.stdin.read()
    note("A note")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_a_blocked_activity_and_erases_it_before_a_note():
    import termios

    reader, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-c", _BLOCKS_IN_ACTIVITY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        output = b""
        while b"Fitting: 00:" not in output:
            output += os.read(reader, 1024)
        process.stdin.close()
        while b"A note" not in output:
            output += os.read(reader, 1024)
    os.close(reader)
    assert b" \rA note" in output


def test_a_log_file_gets_no_activity_lines():
    command = [sys.executable, "-c", _BLOCKS_IN_ACTIVITY]
    assert subprocess.run(command, input="", capture_output=True, text=True).stderr == "A note\n"


def test_audit_finds_the_same_in_worker_processes(photos, extract, tmp_path, monkeypatch):
    Image.new("RGB", (64, 64), "grey").save(next(photos.iterdir()) / "blank.png")
    store = extract(photos)
    tables = []
    for min_cases in (1, 10**6):
        monkeypatch.setenv("FEATX_HOME", str(tmp_path / f"cache-{min_cases}"))
        monkeypatch.setattr("featx.store.originals._MIN_CASES_FOR_PROCESSES", min_cases)
        children = psutil.Process().children()
        tables.append(featx.audit(store))
        assert set(psutil.Process().children()) <= set(children)
    assert "blank" in tables[0]["issue"].tolist()
    pd.testing.assert_frame_equal(*tables)


def test_file_workers_retry_in_the_parent_and_skip_unreadable_files(photos, tmp_path):
    file = next(photos.glob("*/*"))
    (tmp_path / "damaged.jpg").write_bytes(b"no image")
    # Above this limit a worker refuses an image, which the parent must then decode.
    Image.new("1", (HUGE_PIXELS // 1000 + 1, 1000)).save(tmp_path / "huge.png")
    calls = [(0, file), (1, tmp_path / "damaged.jpg"), (2, tmp_path / "huge.png")]
    with closing(FileWorkers(uses_processes=True)) as workers:
        measures, damaged, huge = workers.map(measure_quality, calls)
    assert (measures, damaged, huge[:2]) == (measure_quality(0, file), None, [0, 0])


def test_exhaustive_search_finds_the_neighbours_of_a_kd_tree():
    points, _ = blobs(3, 900, dimensions=8)
    expected_distances, expected_indices = KDTree(points).query(points, 5)
    distances, indices = search_exhaustively(points, points, 5)
    assert (indices == expected_indices).mean() > 0.999
    np.testing.assert_allclose(distances, expected_distances**2, atol=1e-4)


def test_inverted_list_search_finds_the_neighbours_of_faiss():
    points, _ = blobs(4, 900, dimensions=16)
    index = faiss.index_factory(16, "IVF60,Flat")
    index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 6, 64, 8
    index.train(points)
    index.add(points)
    assert (search_inverted_lists(points, 5)[1] == index.search(points, 5)[1]).mean() > 0.999


def test_large_splits_give_the_table_of_small_ones(tmp_path, monkeypatch):
    """Above 500 labels the methods run concurrently. With 1,300 dimensions both use the Gram."""
    store = imported(tmp_path, *blobs(4, 170, dimensions=1300, noise=20))
    expected = pd.concat(
        [featx.evaluate(store, shots=140, repeats=2, method=name) for name in ("svm", "logreg")],
        ignore_index=True,
    )
    monkeypatch.setattr(evaluation, "_MAX_CONCURRENT_BYTES", 1)
    assert expected["accuracy"].between(0.3, 0.99).all()
    pd.testing.assert_frame_equal(featx.evaluate(store, shots=140, repeats=2), expected, atol=1e-3)
