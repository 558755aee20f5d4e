"""`FewShotClassifier` among scikit-learn's own."""

import numpy as np
import pytest
from helpers import blobs, cosines
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import featx
from featx.fewshot.logistic import fit_logistic

METHODS = ("svm", "logreg")


def make_logistic_regression(class_count, **options):
    """Equivalent to C=30, a parameter that scikit-learn 1.10 deprecates."""
    return LogisticRegression(class_weight=dict.fromkeys(range(class_count), 30), **options)


@parametrize_with_checks([featx.FewShotClassifier(method) for method in METHODS])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("method", "each", "dimensions", "theirs"),
    [
        ("svm", 20, 200, OneVsRestClassifier(SVC(kernel="linear", C=3))),
        ("svm", 2600, 20, LinearSVC(C=3, loss="hinge", max_iter=200_000, random_state=0)),
        ("logreg", 10, 200, make_logistic_regression(4, max_iter=1000)),
        ("logreg", 100, 20, make_logistic_regression(4, max_iter=1000)),
        ("logreg", 600, 200, make_logistic_regression(4, max_iter=1000)),
    ],
    ids=["shared kernel", "stochastic", "in the labels' span", "plain", "preconditioned"],
)
def test_the_solvers_agree_with_scikit_learns(method, each, dimensions, theirs):
    noise = dimensions**0.5 / 2
    rows, labels = blobs(4, each, dimensions, noise)
    labels = labels.astype(int)
    new = blobs(4, 200, dimensions, noise, seed=1)[0]
    centre = rows.mean(0)
    scale = np.sqrt(((rows - centre) ** 2).sum(1).mean())
    expected = theirs.fit((rows - centre) / scale, labels).decision_function((new - centre) / scale)
    found = (
        featx.FewShotClassifier(method, normalise=False).fit(rows, labels).decision_function(new)
    )
    assert cosines(found.ravel(), expected.ravel()) > 0.995  # calibration only scales them
    assert (found.argmax(1) == expected.argmax(1)).mean() >= 0.97


@settings(max_examples=12)
@given(
    classes=st.sampled_from([2, 3, 12]),
    dimensions=st.sampled_from([1, 5, 300]),
    decay=st.sampled_from([0, 1]),
)
def test_the_preconditioned_solver_finds_scikit_learns_optimum(classes, dimensions, decay):
    rows, names = blobs(classes, 2400 // classes, dimensions, dimensions**0.5)
    rows = (rows - rows.mean(0)) / np.arange(1, dimensions + 1) ** decay
    rows = (rows / np.sqrt((rows**2).sum(1).mean())).astype(np.float32)
    labels = np.unique(names, return_inverse=True)[1]
    weights = 1 + 0.5 * np.where(labels == 0, 1, -1 / (classes - 1))  # their mean is 1
    theirs = make_logistic_regression(classes, tol=1e-7, max_iter=3000).fit(rows, labels, weights)
    found = softmax(fit_logistic(rows, labels, weights, 30)(rows), axis=1)
    assert np.abs(found - theirs.predict_proba(rows)).mean() < 0.003


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("load", [load_iris, load_digits])
def test_it_learns_from_any_matrix(method, load):
    rows, labels = load(return_X_y=True)
    assert cross_val_score(featx.FewShotClassifier(method), rows, labels, cv=3).mean() > 0.88


def test_in_a_pipeline_it_is_fit(photos, store, tiny):
    table = featx.Store(store).to_frame()
    files = [photos / path for path in table["path"]]
    model = make_pipeline(featx.Extractor(weights=tiny), featx.FewShotClassifier())
    found = model.fit(files, table["label"]).predict_proba(files)
    np.testing.assert_allclose(found, featx.fit(store).predict_proba(files), atol=1e-3)


def test_given_a_maps_shape_it_is_fit_on_real_photos(caltech):
    store = featx.Store(caltech)
    table, features = store.to_frame()[::8], store.features()
    model = featx.FewShotClassifier(feature_shape=(256, 6, 6)).fit(features[::8], table["label"])
    expected = featx.fit(store, labels=table).predict_proba(store)
    np.testing.assert_allclose(model.predict_proba(features), expected, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_one_label_per_class_raises_no_warning(method):
    rows, labels = blobs(30, 1)
    assert featx.FewShotClassifier(method).fit(rows, labels).score(rows, labels) == 1


def test_a_blank_label_is_no_class():
    model = featx.FewShotClassifier().fit([[0], [1], [2]], ["a", "", "b"])
    assert model.classes_.tolist() == ["a", "b"]


def test_it_gains_from_unlabelled_rows():
    rows, labels = blobs(8, 80, noise=1.4)
    plain, taught = (
        featx.FewShotClassifier().fit(rows[::80], labels[::80], unlabelled=more).score(rows, labels)
        for more in (None, rows)
    )
    assert taught > plain + 0.1


def test_a_rare_class_is_found_in_few_dimensions():
    rows, labels = load_iris(return_X_y=True)
    train = np.r_[0:30, 50:55, 100:130]
    assert (
        featx.FewShotClassifier("logreg").fit(rows[train], labels[train]).score(rows, labels) > 0.9
    )
