"""cleanlab and cleanvision, doing an audit's work: python -m benchmarks.audit_peers TOOL ..."""

import sys
import warnings

import numpy as np


def held_out_probabilities(vectors, labels, penalty):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(C=penalty, tol=1e-3)
        return cross_val_predict(model, vectors, labels, cv=5, method="predict_proba")


def shortened(descriptors):
    """256 principal components, on which the regression is many times quicker."""
    from sklearn.decomposition import PCA

    points = PCA(256, iterated_power=2, random_state=0).fit_transform(descriptors)
    return points / np.sqrt((points**2).sum(1).mean())


def cleanlab(file):
    """Wrong labels and outliers, from featx's descriptors."""
    from cleanlab.filter import find_label_issues
    from cleanlab.outlier import OutOfDistribution

    with np.load(file) as saved:
        points, labels = shortened(saved["descriptors"]), saved["labels"]
    print(find_label_issues(labels, held_out_probabilities(points, labels, 10)).sum())
    OutOfDistribution().fit_score(features=points, verbose=False)


def cleanvision(folder, *kinds):
    from cleanvision import Imagelab

    lab = Imagelab(data_path=str(folder), verbose=False)
    kinds = kinds or ("blurry", "dark", "low_information", "exact_duplicates", "near_duplicates")
    lab.find_issues({kind: {} for kind in kinds}, n_jobs=2, verbose=False)
    return lab


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
