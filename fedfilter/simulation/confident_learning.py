"""The `cleanlab` arm: each client, alone, drops the labels that cleanlab finds fault with."""

import warnings
from importlib.util import find_spec

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.errors import FedFilterError

FOLDS = 5


def require_cleanlab() -> None:
    if find_spec("cleanlab") is None:
        raise FedFilterError("the cleanlab arm needs that package. Run pip install cleanlab.")


def cleanlab_keeps(embeddings: Floats, labels: Ints) -> Mask:
    """At its defaults, on a cross-validated logistic regression. A class too small for the folds is kept."""
    from cleanlab.filter import find_label_issues
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    keep = np.ones(len(labels), bool)
    judged = np.bincount(labels)[labels] >= FOLDS
    classes, own = np.unique(labels[judged], return_inverse=True)
    if len(classes) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model, points = LogisticRegression(), normalize(embeddings[judged])
            chances = cross_val_predict(model, points, own, cv=FOLDS, method="predict_proba")
        keep[judged] = ~find_label_issues(own, chances, n_jobs=1)
    return keep
