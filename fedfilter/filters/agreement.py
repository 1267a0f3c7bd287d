"""Whether a set of images' labels follow what they show, allowing for a camera that has moved them all alike."""

import numpy as np

from fedfilter.arrays import Ints
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.images.collection import NO_LABEL

MIN_LABELS = 12
SAMPLE = 300
ONE_LABEL = 0.8
VARIED = 0.2  # two labels drawn at random are the same less often than this
MIN_AGREEMENT, RESTORED = 0.25, 0.5  # as shares of the reference's κ
WORTHWHILE = 0.1


def agreement(evidence: Evidence, labels: Ints, baseline: Baseline) -> float:
    """Cohen's κ between labels and predictions, over the same κ on the reference.

    The predictions count with or without the bias that all these images share, whichever agrees better.
    """
    return _kappa(evidence, labels, baseline) / max(_kappa(baseline.evidence, baseline.labels, baseline), 1e-3)


def contradicted(evidence: Evidence, labels: Ints, baseline: Baseline) -> bool:
    """Whether mixed labels clearly ignore the images. One label may be one class that a poor camera disguises."""
    known = labels[labels != NO_LABEL]
    if evidence.logits is None or len(known) < MIN_LABELS or np.bincount(known).max() >= ONE_LABEL * len(known):
        return False
    return agreement(evidence, labels, baseline) < MIN_AGREEMENT - _error(evidence, labels)


def vouched_for(evidence: Evidence, labels: Ints, baseline: Baseline) -> bool:
    """Whether varied labels follow the images. Those that a model gave to junk do too, but fall into few classes."""
    if evidence.logits is None or (labels != NO_LABEL).sum() < MIN_LABELS or not _varied(labels):
        return False
    if agreement(evidence, labels, baseline) > MIN_AGREEMENT + _error(evidence, labels):
        return True
    return recentred(evidence.take(sample := np.arange(min(len(labels), SAMPLE))), labels[sample], baseline) is not None


def recentred(evidence: Evidence, labels: Ints, baseline: Baseline) -> Evidence | None:
    """The evidence after moving the images' mean onto the reference's, if that brings their labels back in line."""
    if baseline.measure is None or evidence.points is None or not _varied(labels):
        return None
    moved = baseline.measure(evidence.points - evidence.points.mean(0))
    needed = max(RESTORED, agreement(evidence, labels, baseline) + WORTHWHILE)
    return moved if agreement(moved, labels, baseline) > needed else None


def _error(evidence: Evidence, labels: Ints) -> float:
    assert evidence.logits is not None
    return float(((labels != NO_LABEL).sum() * (evidence.logits.shape[1] - 1)) ** -0.5)


def _varied(labels: Ints) -> bool:
    counts = np.bincount(labels[labels != NO_LABEL])
    return bool(counts @ counts < VARIED * counts.sum() ** 2)


def _kappa(evidence: Evidence, labels: Ints, baseline: Baseline) -> float:
    assert evidence.logits is not None
    logits, labels = evidence.logits[labels != NO_LABEL], labels[labels != NO_LABEL]
    kappas = []
    for guesses in (logits.argmax(1), (logits - logits.mean(0)).argmax(1)):
        chance = baseline.class_shares()[guesses].mean()
        kappas.append(((guesses == labels).mean() - chance) / (1 - chance))
    return float(max(kappas))
