"""The figures of a run. This is the only code that knows which images are junk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.images.collection import Images
from fedfilter.images.mixture import GOOD, WRONG_LABEL, Mixture
from fedfilter.training.loop import predict
from fedfilter.training.task import Task

PAPER_THRESHOLD = 0.7
DETECTION_SAMPLE = 500


@dataclass(frozen=True)
class Exam:
    """What the global model is measured on after each round."""

    inputs: torch.Tensor
    labels: Ints
    off_topic: torch.Tensor

    @classmethod
    def of(cls, mixture: Mixture, task: Task) -> "Exam":
        each = -(-DETECTION_SAMPLE // len(mixture.clients))
        pairs = zip(mixture.clients, mixture.truths, strict=True)
        junk = np.concatenate([client.items[truth.kinds > WRONG_LABEL][:each] for client, truth in pairs])
        return cls(task.inputs(mixture.test), mixture.test.targets, task.inputs(Images(junk, np.zeros(len(junk), int))))

    def grade(self, model: torch.nn.Module) -> dict[str, float | None]:
        """`detection` is the paper's figure: the share of off-topic images whose top softmax is under 0.7."""
        right = predict(model, self.inputs).argmax(1).numpy() == self.labels
        unsure = (
            predict(model, self.off_topic).softmax(1).amax(1) < PAPER_THRESHOLD if len(self.off_topic) else np.zeros(0)
        )
        by_class = [right[self.labels == label].mean() for label in np.unique(self.labels)]
        return {"accuracy": share(right), "balanced_accuracy": share(by_class), "detection": share(np.asarray(unsure))}


def share(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def oracle(mixture: Mixture) -> list[Mask]:
    return [truth.kinds == GOOD for truth in mixture.truths]


def decision_figures(mixture: Mixture, keep: Sequence[Mask]) -> dict[str, Any]:
    """Good images kept and junk removed: overall, by kind of junk, and by client."""
    kinds, kept = np.concatenate([truth.kinds for truth in mixture.truths]), np.concatenate(keep)
    by_kind = {name: share(~kept[kinds == kind]) for kind, name in enumerate(mixture.kind_names) if kind != GOOD}
    clients = [
        {"good": int(good.sum()), "junk": int((~good).sum()), **_shares(good, own)}
        for good, own in zip(oracle(mixture), keep, strict=True)
    ]
    return {**_shares(kinds == GOOD, kept), "removed_by_kind": by_kind, "clients": clients}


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


def _shares(good: Mask, keep: Mask) -> dict[str, float | None]:
    return {"kept": share(keep[good]), "removed": share(~keep[~good])}
