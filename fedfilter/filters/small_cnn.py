"""The small CNN that `msp` and `fast` train on the reference, as an encoder."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from fedfilter import progress
from fedfilter.arrays import Mask
from fedfilter.config import Recipe
from fedfilter.encoders.encoder import Encoder, fingerprint
from fedfilter.filters.layer_summary import WIDTH, Exposure, LayerSummary
from fedfilter.filters.method import Fitted, Request
from fedfilter.filters.stage import Batch, Scorer, Stage
from fedfilter.training import networks
from fedfilter.training.loop import predict, train

SIDE = 32
EPOCHS = 12
BATCH_SIZE = 64
MIN_STEPS = 150  # a small reference gets more epochs

MakeScorer = Callable[[Batch, Mask, Encoder], Scorer]
"""From the reference, the images of it that were trained on, and the encoder."""


def fit_on_cnn(request: Request, method: str, held_out: float, scorer: MakeScorer, *, logits: bool) -> Fitted:
    """Train on all but a `held_out` share. The encoder gives the class logits, or else a summary of every layer."""
    reference = request.reference(request.options.size or SIDE)
    reference.require_labels(method)
    reference.check_classes()
    batch, anchor = reference.split(held_out)
    spec = {"kind": "cnn", "size": batch.side, "classes": len(reference.classes), "logits": logits}
    encoder, losses = _trained(spec, batch.take(anchor), request.options.epochs, request.seed)
    return Fitted(reference, [Stage([encoder], scorer(batch, anchor, encoder))], losses)


def _trained(spec: dict[str, Any], anchors: Batch, epochs: int | None, seed: int) -> tuple[Encoder, list[float]]:
    pixels, labels = torch.from_numpy(anchors.images.pixels(anchors.side)[0]), torch.from_numpy(anchors.labels)
    epochs = epochs or max(EPOCHS, MIN_STEPS * BATCH_SIZE // len(anchors))
    recipe = Recipe(epochs=epochs, batch_size=BATCH_SIZE, shift=0 if spec["logits"] else anchors.side // 16)
    network = _build(spec, seed)
    classifier = network.classifier if isinstance(network, LayerSummary) else network
    with progress.bar("Training the filter", epochs) as advance:
        losses = train(classifier, pixels, labels, recipe, seed=seed, on_epoch=lambda: advance(1))
    if isinstance(network, LayerSummary):
        network.standardise(predict(network, pixels[:2000])[:, :-1])
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    width = spec["classes"] if spec["logits"] else WIDTH
    return cnn_encoder(spec | {"width": width, "fingerprint": fingerprint(str(spec), weights)}, weights), losses


def cnn_encoder(spec: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> Encoder:
    def build() -> nn.Module:
        network = _build(spec)
        network.load_state_dict(weights)
        return network.to(memory_format=torch.channels_last)

    return Encoder(spec, weights, build)


def _build(spec: Mapping[str, Any], seed: int = 0) -> nn.Module:
    with networks.seeded(seed):
        classifier = networks.cnn(spec["classes"], spec["size"])
    if spec["logits"]:
        return classifier
    classifier.features.insert(0, Exposure())
    return LayerSummary(classifier)
