"""Everything that the decision step says of each image, as one row."""

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.decision.chances import alone, passes
from fedfilter.filters.decision.network import (
    CASCADE_FILE,
    FROM_ELSEWHERE,
    JUNK,
    OFF_TOPIC,
    OUTCOMES,
    SHOWS_ANOTHER,
    SHOWS_RIVAL,
    load_model,
)
from fedfilter.filters.decision.rules import another_look, tempered
from fedfilter.filters.decision.weak_encoder import for_weak_encoder
from fedfilter.filters.evidence.constants import FAR, PART, SHARE_ALONE, SHARPNESS
from fedfilter.filters.evidence.evidence import Evidence, Probed, Scorer, is_known
from fedfilter.filters.evidence.of_image import Measurements, label_or_guess
from fedfilter.filters.stats.special import expit
from fedfilter.hardware import side_by_side
from fedfilter.images.collection import NO_LABEL

ROW = np.dtype(
    [
        ("junk", float),  # the chance of being junk
        ("off_topic", float),  # the part of it that is no wrong label
        ("elsewhere", float),  # the chance of being good, but from another source than the reference
        ("risk", float),  # `junk`, tempered; the rule decides on this
        ("score", float),
        ("p_value", float),
        ("deviations", float),  # from the reference, for the image on its own
        ("novelty", float),  # the same, and more where the client's images outnumber the reference
        ("rival", int),  # the likeliest class other than the label, or NO_LABEL
        ("shows_rival", float),  # the chance that this is the image's class, and its label wrong
        ("shows", int),  # the class that it plainly shows, or NO_LABEL
    ]
)


def seem_mislabelled(rows: np.ndarray) -> Mask:
    """Whether a wrong label is the likelier kind of junk."""
    return np.asarray(rows["junk"] > 2 * rows["off_topic"])


def parts(count: int, size: int = PART) -> list[Ints]:
    return np.array_split(np.arange(count), -(-count // size)) if count else []


def judge(scorer: Scorer, embeddings: Floats, labels: Ints, *, per_image: bool, cheap: bool = False) -> np.ndarray:
    """One `ROW` per image. The images come in random order.

    Behind a `cheap` encoder this step would take most of the time, so there the parts are smaller, and run together.
    """

    def of_part(rows: Ints) -> np.ndarray:
        evidence = scorer.weigh(embeddings[rows], labels[rows], per_image=per_image)
        return verdicts(evidence, labels[rows], per_image=per_image)

    split = parts(len(labels), PART // 2 if cheap else PART)
    return np.concatenate(side_by_side(of_part, split, len(split) if cheap else 1))


def verdicts(evidence: Evidence, labels: Ints, *, per_image: bool, scouted: Measurements | None = None) -> np.ndarray:
    """`scouted` is what the scout found, if some of the evidence is imputed."""
    model, probed = load_model(CASCADE_FILE) if scouted else load_model(), evidence.probed
    estimate = alone(model, evidence, labels) if per_image else list(passes(model, evidence, labels, scouted))[-1]
    chances, contrast, rows = estimate.chances.copy(), estimate.contrast(), np.zeros(len(labels), ROW)
    known = is_known(labels, probed.usual.counts if probed else np.zeros(0))
    chances[~known, SHOWS_RIVAL] = chances[~known, SHOWS_ANOTHER] = 0  # only a known label can be called wrong
    certain, typical = np.eye(len(OUTCOMES)), evidence.deviations < 1
    if per_image and probed:
        chances += expit(2 * (evidence.deviations - FAR))[:, None] * (certain[OFF_TOPIC] - chances)
    elif probed:
        junk, agreeing = chances[:, JUNK].sum(1), estimate.agreeing & known
        chances[another_look(junk, labels, agreeing, typical, probed.affinities)] = certain[FROM_ELSEWHERE]
        if probed.home_made:
            chances = for_weak_encoder(chances, probed, labels, evidence.deviations)
    rows["junk"], rows["off_topic"] = chances[:, JUNK].sum(1), chances[:, OFF_TOPIC]
    rows["elsewhere"] = chances[:, FROM_ELSEWHERE]
    shares = (SHARE_ALONE, 0) if per_image else (rows["junk"].mean(), rows["off_topic"].mean() if probed else 0)
    rows["risk"] = tempered(rows["junk"], *shares)
    rows["score"] = rows["risk"] if evidence.confidence is None else 1 - evidence.confidence
    rows["p_value"], rows["deviations"] = evidence.p_values, evidence.deviations
    rows["novelty"], rows["rival"], rows["shows"] = novelty(evidence.deviations, contrast), NO_LABEL, NO_LABEL
    if probed:
        named = known & is_known(estimate.rivals, probed.usual.counts)
        rows["rival"][named], rows["shows_rival"][named] = estimate.rivals[named], chances[named, SHOWS_RIVAL]
        rows["shows"] = np.where(known & typical, evident_classes(probed), NO_LABEL)
        if not per_image:
            rows["score"] = np.maximum(rows["risk"], doubt(probed, labels, contrast))
    return rows


def novelty(deviations: Floats, contrast: Floats) -> Floats:
    """A smooth maximum of lying over two deviations out, and of lying where the client outnumbers the reference."""
    return np.asarray(np.logaddexp(2 * (deviations - 2), contrast))


def doubt(probed: Probed, labels: Ints, contrast: Floats) -> Floats:
    """Under 1/2, so it only ranks kept images: first those that only their label spares, as a wolf filed as a dog."""
    affinity = probed.affinities[np.arange(len(labels)), label_or_guess(probed, labels)]
    return np.asarray(expit(contrast - SHARPNESS / 2 * (affinity + 1 / len(probed.usual.counts))) / 2)


def evident_classes(probed: Probed) -> Ints:
    """The class that an image shows more plainly than that class's usual image does, or `NO_LABEL`."""
    guesses = probed.affinities.argmax(1)
    return np.where(probed.affinities.max(1) >= probed.usual.affinities.diagonal()[guesses], guesses, NO_LABEL)
