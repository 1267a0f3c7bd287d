"""`msp`: the maximum softmax probability of a small CNN, s(x) = max_c softmax(f(x))_c.

A fixed threshold τ keeps an image if s(x) ≥ τ, as the client-side filtering paper does with τ = 0.7.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import expit, logsumexp

from fedfilter.arrays import Floats, Mask
from fedfilter.config import Recipe
from fedfilter.encoders.backbones import own_encoder
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.filters.filter import Filter
from fedfilter.filters.method import Fitted, Request
from fedfilter.filters.reference import every_second
from fedfilter.filters.small_cnn import fit_on_cnn
from fedfilter.filters.stage import Batch, Stage
from fedfilter.images.collection import Images

HELD_OUT = 0.25
RECIPE = Recipe(batch_size=256, lr=0.01, schedule="constant")  # the paper's


def fit_msp(request: Request) -> Fitted:
    return fit_on_cnn(request, "msp", HELD_OUT, RECIPE, _scorer, logits=True)


def _scorer(batch: Batch, anchor: Mask, encoder: Encoder) -> "Msp":
    return Msp.fit(batch.take(~anchor).embed([encoder])[0])


def with_network(fitted: Filter, network: torch.nn.Module, reference: Images) -> Filter:
    """The same filter on another classifier, such as a federation's global model, which has not seen `reference`."""
    side = reference.items.shape[1]
    encoder = own_encoder(network, side)
    return replace(fitted, side=side, stages=[Stage([encoder], Msp.fit(encoder.embed(reference, side)[0]))])


@dataclass(frozen=True)
class Msp:
    logits: Floats
    """Of reference images that the network was not trained on."""
    held_out: Mask

    @classmethod
    def fit(cls, logits: Floats) -> "Msp":
        return cls(logits, every_second(np.ones(len(logits), bool)))

    def weigh(self, embeddings: Floats, *, per_image: bool) -> tuple[Evidence, Baseline]:
        return _evidence(embeddings), Baseline.unlabelled(_evidence(self.logits), self.held_out)


def _evidence(logits: Floats) -> Evidence:
    """Novelty is −logit(s), since s itself is crowded against 1."""
    ranked = np.sort(logits.astype(np.float64), axis=1)
    novelty = logsumexp(ranked[:, :-1], axis=1) - ranked[:, -1]
    return Evidence(novelty[:, None], groups=logits.argmax(1), confidence=expit(-novelty))
