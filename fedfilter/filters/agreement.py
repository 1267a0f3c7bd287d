"""Whether a set of images' labels follow what they show, allowing for a camera that has moved them all alike."""

import numpy as np

from fedfilter.arrays import Ints
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.images.collection import NO_LABEL

VARIED = 0.2  # two labels drawn at random are the same less often than this
RESTORED = 0.5  # as a share of the reference's κ
WORTHWHILE = 0.1


def agreement(evidence: Evidence, labels: Ints, baseline: Baseline) -> float:
    """Cohen's κ between labels and predictions, over the same κ on the reference.

    The predictions count with or without the bias that all these images share, whichever agrees better.
    """
    return _kappa(evidence, labels, baseline) / max(_kappa(baseline.evidence, baseline.labels, baseline), 1e-3)


def varied(labels: Ints) -> bool:
    counts = np.bincount(labels[labels != NO_LABEL])
    return bool(counts @ counts < VARIED * counts.sum() ** 2)


def recentred(evidence: Evidence, labels: Ints, baseline: Baseline) -> Evidence | None:
    """The evidence after moving the images' mean onto the reference's, if that brings their labels back in line."""
    if baseline.measure is None or evidence.points is None or not varied(labels):
        return None
    moved = baseline.measure(evidence.points - evidence.points.mean(0))
    needed = max(RESTORED, agreement(evidence, labels, baseline) + WORTHWHILE)
    return moved if agreement(moved, labels, baseline) > needed else None


def _kappa(evidence: Evidence, labels: Ints, baseline: Baseline) -> float:
    assert evidence.logits is not None
    logits, labels = evidence.logits[labels != NO_LABEL], labels[labels != NO_LABEL]
    kappas = []
    for guesses in (logits.argmax(1), (logits - logits.mean(0)).argmax(1)):
        chance = baseline.class_shares()[guesses].mean()
        kappas.append(((guesses == labels).mean() - chance) / (1 - chance))
    return float(max(kappas))
