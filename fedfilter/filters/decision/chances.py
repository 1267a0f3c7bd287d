"""The one decision step: from any method's evidence to each image's chances."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.decision.network import JUNK, Model, table
from fedfilter.filters.evidence.evidence import Evidence, rivals
from fedfilter.filters.evidence.of_client import Client
from fedfilter.filters.evidence.of_image import Measurements, label_or_guess, measure_images


@dataclass(frozen=True)
class Estimate:
    chances: Floats
    """N×5, by the model's outcomes."""
    rivals: Ints
    agreeing: Mask
    """Whether the client's other images bear out the label."""
    contrast: Callable[[], Floats]
    inputs: tuple[torch.Tensor, ...]
    """What the model was given."""


def alone(model: Model, evidence: Evidence, labels: Ints) -> Estimate:
    measurements, probed = measure_images(evidence, labels), evidence.probed
    values = table(measurements, model.names, len(labels))
    others = rivals(probed.affinities, label_or_guess(probed, labels)) if probed else np.zeros_like(labels)
    return Estimate(
        _chances(model.alone(values)), others, np.zeros(len(labels), bool), lambda: np.zeros(len(labels)), (values,)
    )


def passes(model: Model, evidence: Evidence, labels: Ints, more: Measurements | None = None) -> Iterator[Estimate]:
    """The first pass believes every label. The second weighs each by the first's chance that it is good."""
    of_images, client, weights = measure_images(evidence, labels) | (more or {}), Client(evidence, labels), None
    for _ in range(2 if evidence.probed else 1):
        company = client.measure(weights)
        inputs = (
            table(of_images | company.measurements, model.names, len(labels)),
            torch.from_numpy(np.ascontiguousarray(company.neighbours)),
            torch.from_numpy(np.stack([np.zeros_like(labels), company.labels, company.pairs])),
        )
        estimate = Estimate(
            _chances(model.together(*inputs)), company.rivals, client.agreeing(), client.contrast, inputs
        )
        weights = 1 - estimate.chances[:, JUNK].sum(1)
        yield estimate


def _chances(logits: torch.Tensor) -> Floats:
    return logits.double().softmax(1).numpy()
