"""`auto`: a kernel probe on MobileNetV4 and then, where the client needs it, on that and DINOv2-small together."""

from collections.abc import Sequence

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.config import DEFAULT_ENCODER, Fitting
from fedfilter.encoders.backbones import EncoderChoice, open_encoder, weights_place
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters.evidence.evidence import label_margin
from fedfilter.filters.evidence.kernel_probe import KernelProbe, rank_in_class
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.methods.method import Fitted, Request, Stage, open_encoders
from fedfilter.filters.methods.reference import MAX_ANCHORS

SCOUT, SCOUT_SIZE = "mobilenetv4_conv_small.e2400_r224_in1k", 112
FULL_SIZE = 140
SHARES = (0.35, 0.65)
"""Of the scout and DINOv2 in the distance between images. The scout adds texture, which scans need."""
CHEAP_LIMIT = 1500  # reference images behind a cheap encoder: more would cost as much as the embedding
HELD_OUT = 0.2
SAMPLE, FEWEST, FEWEST_IN_CLASS = 0.37, 1850, 40  # of the reference: a share, a count, and a count for each class
HARD = 0.25  # of the sample's size


def auto_encoders(choices: Sequence[EncoderChoice], options: Fitting) -> tuple[list[Encoder], Sequence[float]]:
    """The encoders, and their shares. Users' own work alone, and one who brings DINOv2 as a file needs no download."""
    encoders = open_encoders(choices, options, FULL_SIZE)
    offline = options.weights or weights_place(DEFAULT_ENCODER).exists()
    if choices or (offline and not weights_place(SCOUT).exists()):
        return encoders, [1 / len(encoders)] * len(encoders)
    return [open_encoder(SCOUT, size=SCOUT_SIZE), *encoders], SHARES


def has_scout(encoders: Sequence[Encoder]) -> bool:
    return [encoder.spec.get("name") for encoder in encoders] == [SCOUT, DEFAULT_ENCODER]


def linear_stages(encoders: Sequence[Encoder], probe: LinearProbe) -> list[Stage]:
    """Noised sums leave a scout too little to go on."""
    scouts = has_scout(encoders) and not probe.sums.noise.any()
    return [Stage(encoders[:1], probe.scout), Stage(encoders, probe)] if scouts else [Stage(encoders, probe)]


def fit_auto(request: Request) -> Fitted:
    encoders, shares = auto_encoders(request.choices, request.options)
    reference = request.reference(max(encoder.size for encoder in encoders))
    reference.check_classes()
    batch, anchor = reference.split(HELD_OUT)
    widths, stages, picked = [encoder.width for encoder in encoders], [], None
    if has_scout(encoders):
        embeddings = batch.embed(encoders[:1])[0]
        scout = KernelProbe.fit(embeddings, batch.labels, anchor, widths[:1], [1], limit=CHEAP_LIMIT)
        stages.append(Stage(encoders[:1], scout))
        sampled, hard = worth_embedding(scout, embeddings, batch.labels, anchor)
        batch, anchor, picked = batch.take(sampled | hard), anchor[sampled | hard], hard[sampled | hard]
    embeddings = batch.embed(encoders)[0]
    probe = KernelProbe.fit(embeddings, batch.labels, anchor, widths, shares, limit=MAX_ANCHORS, picked=picked)
    return Fitted(reference, [*stages, Stage(encoders, probe)])


def worth_embedding(scout: KernelProbe, embeddings: Floats, labels: Ints, anchor: Mask) -> tuple[Mask, Mask]:
    """What the costly encoder sees of a large reference: a sample, and the images that the scout finds hardest.

    The sample holds the same share of the held-out images as of the anchors, and of the anchors the classes take turns.
    """
    classes = len(scout.usual.counts)
    if len(labels) <= (count := max(SAMPLE * len(labels), FEWEST, FEWEST_IN_CLASS * classes)) * (1 + HARD):
        return np.ones(len(labels), bool), np.zeros(len(labels), bool)
    sampled, hard = ~anchor & (np.cumsum(~anchor) <= HELD_OUT * count), np.zeros(len(labels), bool)
    in_turns = np.flatnonzero(anchor)[np.argsort(rank_in_class(labels[anchor]), kind="stable")]
    chosen, rest = np.split(in_turns, [round(count) - sampled.sum()])
    regression = scout.regression  # on its anchors alone, as the held-out images must not sway the choice
    affinities = regression.predict(regression.explain(scout.place(embeddings[rest])), regression.anchors)[0]
    margins = label_margin(affinities, labels[rest] if scout.labelled else affinities.argmax(1))
    sampled[chosen] = hard[rest[np.argsort(margins, kind="stable")[: round(HARD * count)]]] = True
    return sampled, hard
