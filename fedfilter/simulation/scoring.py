"""The figures of a run. This is the only code that knows which images are junk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.images.joining import concatenated
from fedfilter.images.mixture import GOOD, WRONG_LABEL, Mixture
from fedfilter.training.loop import predict
from fedfilter.training.streamed import Inputs
from fedfilter.training.task import Task

PAPER_THRESHOLD = 0.7
DETECTION_SAMPLE = 500


@dataclass(frozen=True)
class Exam:
    """What the global model is measured on after each round."""

    inputs: Inputs
    labels: Ints
    off_topic: Inputs

    @classmethod
    def of(cls, mixture: Mixture, task: Task) -> Exam:
        each = -(-DETECTION_SAMPLE // len(mixture.clients))
        pairs = zip(mixture.clients, mixture.truths, strict=True)
        junk = concatenated([client.take(np.flatnonzero(truth.kinds > WRONG_LABEL)[:each]) for client, truth in pairs])
        return cls(task.inputs(mixture.test), mixture.test.targets, task.inputs(junk))

    def grade(self, model: torch.nn.Module) -> tuple[Ints, dict[str, float | None]]:
        """The guesses, and figures. `detection` is the paper's: the off-topic images with a top softmax under 0.7."""
        guesses = predict(model, self.inputs).argmax(1).numpy()
        right = guesses == self.labels
        unsure = (
            predict(model, self.off_topic).softmax(1).amax(1) < PAPER_THRESHOLD if len(self.off_topic) else np.zeros(0)
        )
        by_class = [right[self.labels == label].mean() for label in np.unique(self.labels)]
        figures = {"accuracy": right, "balanced_accuracy": by_class, "detection": np.asarray(unsure)}
        return guesses, {name: share(values) for name, values in figures.items()}


def share(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def oracle(mixture: Mixture) -> list[Mask]:
    return [truth.kinds == GOOD for truth in mixture.truths]


def decision_figures(
    mixture: Mixture, keep: Sequence[Mask], labels: Sequence[Ints] | None = None, *, known: bool = True
) -> dict[str, Any]:
    """What is trained on, with which `labels`: overall, by kind of junk, by client, and by given class.

    A wrong label that is put right counts as removed, and a right one that is changed as lost. What needs the truth
    is None unless that is `known`.
    """
    given = np.concatenate([client.targets for client in mixture.clients])
    used, kept = given if labels is None else np.concatenate(labels), np.concatenate(keep)
    kinds = np.concatenate([truth.kinds for truth in mixture.truths])
    good, right = kinds == GOOD, used == np.concatenate([truth.labels for truth in mixture.truths])
    removed = ~kept | right

    def figures(rows: Any) -> dict[str, Any]:
        counts = {"images": np.ones_like(kept[rows]), "trained_on": kept[rows]}
        counts["corrected"] = kept[rows] & (used[rows] != given[rows])
        own = good[rows]
        judged = {
            "good": int(own.sum()),
            "junk": int((~own).sum()),
            "kept": share((kept[rows] & right[rows])[own]),
            "removed": share(removed[rows][~own]),
            "right_labels": share(right[rows][kept[rows]]),
        }
        return {name: int(mask.sum()) for name, mask in counts.items()} | (judged if known else dict.fromkeys(judged))

    by_kind = {name: share(removed[kinds == kind]) for kind, name in enumerate(mixture.kind_names) if kind != GOOD}
    edges = pairwise([0, *accumulate(map(len, keep))])
    return {
        **figures(slice(None)),
        "removed_by_kind": by_kind,
        "clients": [{"name": n, **figures(slice(*edge))} for n, edge in zip(mixture.client_names, edges, strict=True)],
        "classes": [{"name": name, **figures(given == label)} for label, name in enumerate(mixture.classes)],
    }


def with_accuracies(figures: dict[str, Any], mixture: Mixture, guesses: Ints) -> dict[str, Any]:
    """`decision_figures`, with the accuracy on each class's test images, and on those split off each site."""
    right = guesses == mixture.test.targets

    def graded(entries: Sequence[dict[str, Any]], owners: Ints) -> list[dict[str, Any]]:
        tested = (right[owners == number] for number in range(len(entries)))
        return [own | {"test_images": len(t), "accuracy": share(t)} for own, t in zip(entries, tested, strict=True)]

    owners = {"clients": mixture.test_sites, "classes": mixture.test.targets}
    return figures | {name: graded(figures[name], own) for name, own in owners.items()}


def detection_figures(good: Mask, scores: Floats) -> dict[str, Any]:
    """AUROC; the junk that stays where 95% of the good images do; and the curve, as (threshold, kept, removed)."""
    from sklearn.metrics import auc, roc_curve

    if good.all() or not good.any():
        return {"auroc": None, "fpr95": None, "curve": []}
    junk_kept, good_kept, thresholds = roc_curve(good, -scores, drop_intermediate=False)
    shown = np.unique(np.searchsorted(good_kept + junk_kept, np.linspace(0, 2, 200)).clip(1, len(thresholds) - 1))
    return {
        "auroc": float(auc(junk_kept, good_kept)),
        "fpr95": float(junk_kept[np.searchsorted(good_kept, 0.95)]),
        "curve": np.column_stack([1 + thresholds, good_kept, 1 - junk_kept])[shown].tolist(),
    }
