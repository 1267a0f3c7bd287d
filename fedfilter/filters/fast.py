"""`fast`: the probe of `auto`, on the layers of a small CNN that is trained on the reference. No download."""

from fedfilter.arrays import Mask
from fedfilter.config import Recipe
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters.method import Fitted, Request
from fedfilter.filters.probe import COARSE, Probe
from fedfilter.filters.reference import every_second
from fedfilter.filters.small_cnn import fit_on_cnn
from fedfilter.filters.stage import Batch

HELD_OUT = 0.35
RECIPE = Recipe(batch_size=64, shift=2)


def fit_fast(request: Request) -> Fitted:
    return fit_on_cnn(request, "fast", HELD_OUT, RECIPE, _probe, logits=False)


def _probe(batch: Batch, anchor: Mask, encoder: Encoder) -> Probe:
    embeddings, held_out = batch.embed([encoder])[0], every_second(~anchor)
    return Probe.fit(embeddings, batch.labels, anchor, held_out, trained_on_anchors=True, landmarks=COARSE)
