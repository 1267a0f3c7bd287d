"""Corrects the model where the encoder was trained on the reference alone, and so often errs and knows nothing else."""

import numpy as np

from fedfilter.arrays import Floats, Ints
from fedfilter.filters.decision.network import FROM_ELSEWHERE, JUNK, OFF_TOPIC, OUTCOMES
from fedfilter.filters.evidence.constants import FAR, SURE
from fedfilter.filters.evidence.evidence import Probed, is_known


def for_weak_encoder(chances: Floats, probed: Probed, labels: Ints, deviations: Floats) -> Floats:
    """The N×5 chances, after a look at how often the probe gets the labels right.

    Far images beside typical ones are no other site if it does so little more often than by chance. If it does so on
    the others about as often as on the reference, within three standard errors, their odds of junk fall twentyfold.
    """
    chances, recalls, chance = chances.copy(), probed.usual.recalls, 1 / len(probed.usual.recalls)
    known, right = is_known(labels, probed.usual.counts), probed.affinities.argmax(1) == labels
    far, near = known & (deviations > FAR / 3), known & (deviations <= FAR / 3)
    if 0 < far.mean() < SURE and right[far].mean() < chance + (recalls.mean() - chance) / 3:
        chances[far, OFF_TOPIC] += chances[far, FROM_ELSEWHERE]
        chances[far, FROM_ELSEWHERE] = 0
    if near.any():
        usual = recalls[labels[near]].mean()
        error = np.sqrt(usual * (1 - usual) * (1 / near.sum() + 1 / len(probed.usual.sample)))
        if right[near].mean() >= usual - min(
            3 * error, (1 - usual) / 2
        ):  # a tiny reference must not excuse every label
            chances[near] *= np.where(np.isin(OUTCOMES, JUNK), 1 - SURE, 1)
    return np.asarray(chances / chances.sum(1, keepdims=True))
