"""A researcher's own method: a function `(anchors, labels, queries) -> novelty` on embeddings, named by import path."""

from dataclasses import dataclass

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.config_files import import_named
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence.evidence import Evidence
from fedfilter.filters.methods.method import Fitted, Request, Stage
from fedfilter.filters.methods.pool import Pooled, set_aside

HELD_OUT = 0.3


def fit_own(path: str, request: Request) -> Fitted:
    import_named(path)
    reference, encoders = request.with_encoders()
    batch, anchor = reference.split(HELD_OUT)
    embeddings = batch.embed(encoders)[0]
    scorer = OwnMethod(path, embeddings[anchor], batch.labels[anchor], *set_aside(embeddings, anchor))
    return Fitted(reference, [Stage(encoders, scorer)])


@dataclass(frozen=True)
class OwnMethod(Pooled):
    path: str
    anchors: Floats
    labels: Ints
    others: Floats
    held_out: Mask

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool) -> Evidence:
        """With `per_image`, the function sees one query at a time, so it cannot let one image sway another."""
        function, queries = import_named(self.path), self.pool(embeddings)
        calls = np.split(queries, range(len(self.others), len(queries))) if per_image else [queries]
        novelty = np.concatenate(
            [np.asarray(function(self.anchors, self.labels, part), float).ravel() for part in calls]
        )
        if len(novelty) != len(queries) or not np.isfinite(novelty).all():
            raise FedFilterError(f"{self.path} must return one finite number for each query. Correct it.")
        return self.evidence(novelty)
