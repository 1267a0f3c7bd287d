"""Measurements of an image on its own: each depends on the image, its label and the filter alone."""

import numpy as np

from fedfilter.arrays import Floats, Ints
from fedfilter.filters.evidence.constants import PRIOR_IMAGES, SHARPNESS
from fedfilter.filters.evidence.evidence import Evidence, Probed, Usual, is_known, label_margin, rivals
from fedfilter.filters.stats.conformal import conformal_p_values
from fedfilter.filters.stats.neighbours import products, unit
from fedfilter.filters.stats.special import log_softmax
from fedfilter.images.collection import NO_LABEL

Measurements = dict[str, Floats | float]
"""By name: a value for each image, or one for all."""


def measure_images(evidence: Evidence, labels: Ints) -> Measurements:
    found = novelty(evidence)
    if (probed := evidence.probed) is None:
        return found
    known, judged = is_known(labels, probed.usual.counts), label_or_guess(probed, labels)
    return {
        **found,
        **distance(probed),
        **support("affinity", probed.affinities, judged),
        **support("cosine", cosines(probed), judged),
        **ranks(probed, judged),
        **usual_for_class(probed.usual, judged, rivals(probed.affinities, judged)),
        **task(probed.usual),
        **probed.origin,
        "known_label": known.astype(float),
        "new_label": (~known & (labels != NO_LABEL)).astype(float),
    }


def label_or_guess(probed: Probed, labels: Ints) -> Ints:
    """An image without a label that the reference knows is measured against its likeliest class."""
    return np.where(is_known(labels, probed.usual.counts), labels, probed.affinities.argmax(1))


def cosines(probed: Probed) -> Floats:
    """To each class's mean. They say which wrong classes are at least plausible, which matters where there are many."""
    return products(unit(probed.points), unit(probed.usual.directions))


def support(name: str, values: Floats, labels: Ints) -> Measurements:
    """How `values`, one for each class, bear on the label: its own, its rival's, its softmax, and their length."""
    rows = np.arange(len(labels))
    return {
        f"{name}_for_label": values[rows, labels],
        f"{name}_for_rival": values[rows, rivals(values, labels)],
        f"{name}_surprise": np.log1p(-log_softmax(SHARPNESS * values)[rows, labels]),
        f"{name}_strength": np.linalg.norm(values, axis=1),
    }


def ranks(probed: Probed, labels: Ints) -> Measurements:
    """−log of how often reference images fare as badly: by margin, also within the class, and by highest affinity."""
    classes, margins, highest = probed.usual.sample.T
    margin, in_class = label_margin(probed.affinities, labels), np.ones(len(labels))
    for label in np.unique(labels):
        in_class[labels == label] = conformal_p_values(-margin[labels == label], -margins[classes == label])
    return {
        "rank_of_margin": -np.log(conformal_p_values(-margin, -margins)),
        "rank_of_margin_in_class": -np.log(in_class),
        "rank_of_highest": -np.log(conformal_p_values(-probed.affinities.max(1), -highest)),
    }


def novelty(evidence: Evidence) -> Measurements:
    """In standard deviations of the reference, compressed by arsinh; and as −log of its rank there."""
    if not len(usual := evidence.usual_novelty):
        return {}
    return {
        "novelty_deviations": np.arcsinh(evidence.deviations),
        "novelty_rank": -np.log(conformal_p_values(evidence.novelty, usual)),
        "novelty_sample": np.log(len(usual)),
    }


def distance(probed: Probed) -> Measurements:
    """Logs of the probe's variance over the usual one, and of the distance from the reference's mean."""
    return {
        "variance_ratio": np.log(probed.variances.clip(1e-4) / probed.usual.variance),
        "distance_from_centre": np.log(np.linalg.norm(probed.points, axis=1) + 1e-3),
    }


def usual_for_class(usual: Usual, labels: Ints, rival: Ints) -> Measurements:
    """How well the reference itself tells the label, and how much it confuses it with the rival."""
    own = usual.affinities.diagonal()
    shrunk = (usual.counts * own + PRIOR_IMAGES * _over_images(usual, own)) / (usual.counts + PRIOR_IMAGES)
    return {
        "class_affinity": shrunk[labels],
        "class_affinity_of_rival": shrunk[rival],
        "class_recall": usual.recalls[labels],
        "class_confusion": usual.affinities[labels, rival],
        "class_distinctness": np.linalg.norm(usual.directions, axis=1)[labels],
        "class_images": np.log1p(usual.counts[labels]),
    }


def task(usual: Usual) -> Measurements:
    """The size of the reference, and how hard its classes are to tell."""
    return {
        "task_classes": np.log(len(usual.counts)),
        "task_images": float(np.log(usual.counts.sum())),
        "task_affinity": _over_images(usual, usual.affinities.diagonal()),
        "task_recall": usual.accuracy,
        "task_spread": usual.spread,
        "task_distinctness": _over_images(usual, np.linalg.norm(usual.directions, axis=1)),
        "task_variance": np.log(usual.variance),
    }


def _over_images(usual: Usual, by_class: Floats) -> float:
    return float(usual.counts @ by_class / usual.counts.sum())
