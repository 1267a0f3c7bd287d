"""How much better an arm is than training on everything, and how sure that is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask

CONFIDENCE = 0.95
BASELINE = "none"
ANSWERS = "answers"
"""The entry of an arm's figures that holds its `Answers`."""


@dataclass(frozen=True)
class Answers:
    """A final model on the test set."""

    images: Ints
    """A number for each test image, which is the same in every seed that has it."""
    right: Mask


@dataclass(frozen=True)
class Gain:
    """In accuracy, with its interval."""

    gain: float
    low: float
    high: float
    seeds: int
    test_images: int


def gains(seeds: Sequence[Mapping[str, Mapping[str, Any]]]) -> dict[str, Gain]:
    """From each seed's figures by arm."""
    if BASELINE not in seeds[0]:
        return {}
    answers = {arm: [arms[arm][ANSWERS] for arms in seeds] for arm in seeds[0]}
    return {arm: gain_over(own, answers[BASELINE]) for arm, own in answers.items() if arm != BASELINE}


def gain_over(arm: Sequence[Answers], baseline: Sequence[Answers]) -> Gain:
    differences = [own.right.astype(float) - other.right for own, other in zip(arm, baseline, strict=True)]
    return paired_gain(differences, [own.images for own in arm])


def paired_gain(differences: Sequence[Floats], images: Sequence[Ints]) -> Gain:
    """The mean of each seed's mean difference, ± t·√(V_images + V_seeds), with Satterthwaite's degrees of freedom.

    V_images counts an image once however many seeds test it. It includes 1/n², as if one more image differed, so
    that a few images on which two models agree prove nothing. V_seeds is the squared standard error over seeds.
    """
    means, seeds = np.array([own.mean() for own in differences]), len(differences)
    distinct, owner = np.unique(np.concatenate(images), return_inverse=True)
    influence = np.concatenate([(own - own.mean()) / (len(own) * seeds) for own in differences])
    variance = np.square(np.bincount(owner, influence)).sum() + 1 / len(distinct) ** 2
    factor = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    if seeds > 1 and (between := means.var(ddof=1) / seeds):
        from scipy.special import stdtrit

        variance += between
        factor = stdtrit((seeds - 1) * (variance / between) ** 2, (1 + CONFIDENCE) / 2)
    gain, reach = float(means.mean()), float(factor * np.sqrt(variance))
    return Gain(gain, max(-1.0, gain - reach), min(1.0, gain + reach), seeds, len(distinct))
