"""`msp` on a federation's global model."""

from dataclasses import replace

import numpy as np
import torch

from fedfilter.encoders.backbones import own_encoder
from fedfilter.filters.filter import Filter
from fedfilter.filters.methods.method import Stage
from fedfilter.filters.methods.msp import Msp, ShrunkMsp
from fedfilter.filters.stats.neighbours import nearest
from fedfilter.images.collection import Images


def with_network(fitted: Filter, network: torch.nn.Module, reference: Images) -> Filter:
    """The same filter on another classifier, which has not seen `reference`.

    A shrunk softmax keeps the distance of the filter's own CNN, since the classifier may have been trained on junk.
    """
    side = reference.items.shape[1]
    encoder = own_encoder(network, side)
    logits, scorer = encoder.embed(reference, side)[0], fitted.stages[0].scorer
    if not isinstance(scorer, ShrunkMsp):
        return replace(fitted, side=side, stages=[Stage([encoder], Msp.fit(logits))])
    cnn, features = fitted.stages[0].encoders[0], scorer.features(scorer.others)
    rows = nearest(features, scorer.features(cnn.embed(reference, cnn.reads(side))[0]), 1)[1][:, 0]  # the same images
    embeddings = np.hstack([scorer.others[:, : cnn.width], logits[rows]])
    stage = Stage([cnn, encoder], replace(scorer, classes=encoder.width, others=embeddings))
    return replace(fitted, side=side, stages=[stage])
