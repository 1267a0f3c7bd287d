"""The small CNN that `msp` and `fast` train on the reference, as an encoder."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from fedfilter import progress
from fedfilter.config import Recipe
from fedfilter.encoders.encoder import Encoder, fingerprint
from fedfilter.filters.layer_summary import WIDTH, Exposure, LayerSummary
from fedfilter.filters.stage import Batch
from fedfilter.training import networks
from fedfilter.training.loop import predict, train

SIDE = 32
EPOCHS = 12
BATCH_SIZE = 64
MIN_STEPS = 150  # a small reference gets more epochs


def train_cnn(
    anchors: Batch, classes: int, epochs: int | None, seed: int, *, logits: bool
) -> tuple[Encoder, list[float]]:
    """An encoder that gives the class logits, or else a summary of every layer. Also each epoch's loss."""
    pixels = torch.from_numpy(anchors.images.pixels(anchors.side)[0])
    epochs = epochs or max(EPOCHS, MIN_STEPS * BATCH_SIZE // len(anchors))
    recipe = Recipe(epochs=epochs, batch_size=BATCH_SIZE, shift=0 if logits else anchors.side // 16)
    spec = {"kind": "cnn", "size": anchors.side, "classes": classes, "logits": logits}
    network = _build(spec, seed)
    classifier = network.classifier if isinstance(network, LayerSummary) else network
    with progress.bar("Training the filter", epochs) as advance:
        losses = train(
            classifier, pixels, torch.from_numpy(anchors.labels), recipe, seed=seed, on_epoch=lambda: advance(1)
        )
    if isinstance(network, LayerSummary):
        network.standardise(predict(network, pixels[:2000])[:, :-1])
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    spec |= {"width": classes if logits else WIDTH, "fingerprint": fingerprint(str(spec), weights)}
    return cnn_encoder(spec, weights), losses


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
