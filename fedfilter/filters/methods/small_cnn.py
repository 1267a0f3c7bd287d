"""The small CNN that `msp` and `fast` train on the reference, as an encoder."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from fedfilter import progress
from fedfilter.arrays import Mask
from fedfilter.config import Recipe
from fedfilter.encoders.batch import Batch
from fedfilter.encoders.encoder import Encoder, fingerprint
from fedfilter.filters.evidence.evidence import Scorer
from fedfilter.filters.methods.layer_summary import Exposure, LayerSummary
from fedfilter.filters.methods.method import Fitted, Request, Stage
from fedfilter.training import networks
from fedfilter.training.loop import predict, train

SIDE = 32
EPOCHS = 12
SUMMARY_CHANNELS = 16  # 32 cost four times as much, and add little
MIN_STEPS = 150  # a small reference gets more epochs

MakeScorer = Callable[[Batch, Mask, Encoder], Scorer]
"""From the reference, the images of it that were trained on, and the encoder."""


def fit_on_cnn(
    request: Request,
    method: str,
    held_out: float,
    recipe: Recipe,
    scorer: MakeScorer,
    *,
    logits: bool,
    summary: bool = True,
) -> Fitted:
    """Train on all but a `held_out` share. The encoder gives a `summary` of every layer, the `logits`, or both."""
    reference = request.reference(request.options.size or SIDE)
    reference.require_labels(method)
    reference.check_classes()
    batch, anchor = reference.split(held_out)
    spec = {"kind": "cnn", "size": batch.side, "classes": len(reference.classes), "logits": logits, "summary": summary}
    if not logits:
        spec["channels"] = SUMMARY_CHANNELS
    epochs = request.options.epochs or max(EPOCHS, MIN_STEPS // -(-int(anchor.sum()) // recipe.batch_size))
    recipe = recipe.model_copy(update={"epochs": epochs, "shift": recipe.shift * batch.side // SIDE})
    encoder, losses = _trained(spec, batch.take(anchor), recipe, request.seed)
    return Fitted(reference, [Stage([encoder], scorer(batch, anchor, encoder))], losses)


def _trained(spec: dict[str, Any], anchors: Batch, recipe: Recipe, seed: int) -> tuple[Encoder, list[float]]:
    pixels, labels = torch.from_numpy(anchors.images.pixels(anchors.side)[0]), torch.from_numpy(anchors.labels)
    network = _build(spec, seed)
    classifier = network.classifier if isinstance(network, LayerSummary) else network
    with progress.bar("Training the filter", recipe.epochs) as advance:
        losses = train(classifier, pixels, labels, recipe, seed=seed, on_epoch=lambda: advance(1))
    if isinstance(network, LayerSummary):
        network.standardise(predict(network, pixels[:2000]))
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    width = predict(network, pixels[:1]).shape[1]
    return cnn_encoder(spec | {"width": width, "fingerprint": fingerprint(str(spec), weights)}, weights), losses


def cnn_encoder(spec: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> Encoder:
    def build() -> nn.Module:
        network = _build(spec)
        network.load_state_dict(weights)
        return network.to(memory_format=torch.channels_last)

    return Encoder(spec, weights, build)


def _build(spec: Mapping[str, Any], seed: int = 0) -> nn.Module:
    with networks.seeded(seed):
        classifier = networks.cnn(spec["classes"], spec["size"], channels=spec.get("channels", networks.CHANNELS))
    if not (logits := spec["logits"]):
        classifier.features.insert(0, Exposure())
    summary = spec.get("summary", not logits)  # older files have one or the other
    return LayerSummary(classifier, logits=logits) if summary else classifier
