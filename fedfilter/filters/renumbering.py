"""Notices integer labels that number the classes differently from the reference."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from fedfilter.arrays import Ints
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.images.collection import NO_LABEL
from fedfilter.images.labels import Classes

SURE = 0.7
WHOLE_CLASS = 0.7
MIXED_UP = 0.2
MIN_IMAGES = 8
SHOWN = 12


def evident_classes(evidence: Evidence, labels: Ints, baseline: Baseline) -> Ints:
    """The class that each labelled image plainly shows, or `NO_LABEL`.

    A mix-up that the classifier also makes on the reference does not count.
    """
    if evidence.logits is None:
        return np.full(len(labels), NO_LABEL)
    classes = evidence.logits.shape[1]
    usual = _count(baseline.labels, _evident(baseline.evidence, baseline.labels, baseline), classes)
    excused = (usual > MIXED_UP * usual.sum(1, keepdims=True)) & ~np.eye(classes, dtype=bool)
    shown = _evident(evidence, labels, baseline)
    return np.where(excused[labels, shown], NO_LABEL, shown)


def refuse_renumbered(labels: Ints, evident: Ints, classes: Classes) -> None:
    """Raise if whole labels show other classes, each a class of its own. Junk under one label does not."""
    counts = _count(labels, evident, len(classes))
    whole = np.flatnonzero(counts.max(1, initial=0) >= np.maximum(WHOLE_CLASS * counts.sum(1), 2))
    shows = {label: int(counts[label].argmax()) for label in whole.tolist()}
    moved = [
        label for label, shown in shows.items() if shown != label and counts[label, shown] > counts[:, shown].sum() / 3
    ]
    moved = [label for label in moved if list(shows.values()).count(shows[label]) == 1]
    if counts[moved].sum() >= MIN_IMAGES and (len(moved) > 1 or counts[moved].sum() > counts.sum() / 4):
        raise FedFilterError(
            f"the labels look numbered differently from the reference's: {_mapping(moved, shows, classes)}. "
            "Pass the names behind them, in order, as classes=[...]."
        )


def _evident(evidence: Evidence, labels: Ints, baseline: Baseline) -> Ints:
    chances = softmax(evidence.logits, axis=1)
    sure = (labels != NO_LABEL) & (chances.max(1) > SURE) & (baseline.standardised(evidence) < 1).all(1)
    return np.where(sure, chances.argmax(1), NO_LABEL)


def _count(labels: Ints, evident: Ints, classes: int) -> Ints:
    counts, seen = np.zeros((classes, classes), int), evident != NO_LABEL
    np.add.at(counts, (labels[seen], evident[seen]), 1)
    return counts


def _mapping(moved: Sequence[int], shows: dict[int, int], classes: Classes) -> str:
    parts = [f'{classes.numbers[label]} shows "{classes.names[shows[label]]}"' for label in moved[:SHOWN]]
    return ", ".join(parts) + (f" and {len(moved) - SHOWN} more" if len(moved) > SHOWN else "")
