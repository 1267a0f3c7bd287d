"""PyOD and cleanlab at their defaults, on DINOv2 embeddings. Each returns (keep, scores)."""

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.outlier import OutOfDistribution
from pyod.models.lof import LOF
from sklearn.linear_model import LogisticRegression

Decisions = tuple[np.ndarray, np.ndarray]


def pyod(reference: np.ndarray, reference_labels: np.ndarray, client: np.ndarray, labels: np.ndarray) -> Decisions:
    detector = LOF().fit(reference)
    return detector.predict(client) == 0, detector.decision_function(client)


def cleanlab(reference: np.ndarray, reference_labels: np.ndarray, client: np.ndarray, labels: np.ndarray) -> Decisions:
    """Outliers below the reference's 5th percentile, as in its tutorial, and label issues under a linear probe."""
    detector = OutOfDistribution()
    edge = np.percentile(detector.fit_score(features=reference, verbose=False), 5)
    typicality = detector.score(features=client)
    chances = LogisticRegression(max_iter=300, C=0.01).fit(reference, reference_labels).predict_proba(client)
    keep = (typicality >= edge) & ~find_label_issues(labels, chances, n_jobs=1)
    return keep, -typicality * chances[np.arange(len(labels)), labels]
