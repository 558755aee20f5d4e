"""A classifier's answers for stored images."""

import pandas as pd

from featx.analysis.snapshot import Snapshot
from featx.console import show_activity
from featx.fewshot.classifier import Classifier


def prediction_table(snapshot: Snapshot, classifier: Classifier, top: int = 1) -> pd.DataFrame:
    classifier.require_vectors_from(snapshot.store.spec)
    with show_activity("Predicting"):
        return classifier.table(snapshot.images.paths, snapshot.descriptors, top)


def predict_unlabelled(snapshot: Snapshot, classifier: Classifier) -> pd.DataFrame:
    return prediction_table(snapshot.unlabelled, classifier)
