"""The one decision step: from any method's evidence to each image's chance of being junk."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from fedfilter.arrays import Floats, Ints
from fedfilter.filters.agreement import recentred
from fedfilter.filters.bursts import speakers
from fedfilter.filters.conformal import conformal_p_values
from fedfilter.filters.doubt import doubt
from fedfilter.filters.evidence import NEIGHBOURS, Baseline, Evidence
from fedfilter.filters.foreignness import foreignness
from fedfilter.filters.geometry import nearest, tightness
from fedfilter.filters.islands import junk_islands
from fedfilter.filters.label_mixture import explain_labels
from fedfilter.filters.renumbering import evident_classes
from fedfilter.images.collection import NO_LABEL

PER_IMAGE_LOSS = 0.025
TEMPERING = 0.2
NOVEL = 2.0  # standard deviations past which an image, judged alone, counts as foreign
ISLAND_BAND = 1e-3  # the top of the range of scores, which only islands reach

ROW = np.dtype(
    [
        ("junk", float),  # the chance of being junk
        ("risk", float),  # the same, tempered; the rule decides on this
        ("score", float),
        ("p_value", float),
        ("foreign", float),  # the chance of not being drawn like the reference, good or not
        ("wrong_label", bool),  # whether, if it is junk, it is by its label
        ("island", int),
        ("shows", int),  # its class, where that is evident and it has a label; else NO_LABEL
    ]
)


@dataclass(frozen=True)
class Verdict:
    rows: np.ndarray
    """One `ROW` per image."""
    unsettled: bool = False
    """Outside its junk islands, the client differs from the reference in some way."""


def judge(evidence: Evidence, labels: Ints, baseline: Baseline, *, per_image: bool, scouting: bool = False) -> Verdict:
    if evidence.logits is None:
        labels = np.full(len(labels), NO_LABEL)
    rows = np.zeros(len(labels), ROW)
    has_label, suspicion = labels != NO_LABEL, baseline.suspicion(evidence, labels)
    usual = [baseline.suspicion(baseline.evidence, known) for known in (baseline.labels, None)]
    own, held_out = (0, 0) if per_image else _crowding(evidence, baseline)
    p_values = (conformal_p_values(suspicion + own, scores[baseline.held_out] + held_out) for scores in usual)
    rows["p_value"] = np.where(has_label, *p_values)
    rows["foreign"] = expit(2 * (baseline.suspicion(evidence, None) - NOVEL))
    rows["wrong_label"] = has_label & (rows["foreign"] < 0.5)

    unsettled = False
    if per_image:
        # Alone, an image says nothing of how much junk there is: the odds are even where good images become rare.
        even = np.where(has_label, *np.quantile(usual, 1 - PER_IMAGE_LOSS, axis=1))
        rows["junk"] = rows["risk"] = rows["score"] = expit(suspicion - even)
    else:
        rows["island"] = junk_islands(evidence, labels, baseline, scouting=scouting)
        rest = rows["island"] == 0
        rows["junk"], rows["risk"], rows["score"] = 1, 1, 1 - ISLAND_BAND * expit(-suspicion)
        rows["wrong_label"] &= rest
        if rest.any():
            chosen, speaker = np.unique(speakers(evidence, labels, rest, baseline)[rest], return_inverse=True)
            part = evidence if len(chosen) == len(evidence) else evidence.take(chosen)
            judged, unsettled = _judge_mainland(rows[chosen], part, labels[chosen], baseline)
            own_p_values = rows["p_value"].copy()
            rows[rest], rows["p_value"] = judged[speaker], own_p_values
    rows["shows"] = np.where(rows["island"] == 0, evident_classes(evidence, labels, baseline), NO_LABEL)
    if evidence.confidence is not None:
        rows["score"] = 1 - evidence.confidence
    return Verdict(rows, unsettled)


def _crowding(evidence: Evidence, baseline: Baseline) -> tuple[Floats | int, Floats | int]:
    """Extra suspicion for lying in a tight group. Client and held-out images share one pool, so p stays valid."""
    held_out = baseline.evidence.take(baseline.held_out)
    if evidence.points is None or held_out.points is None:
        return 0, 0

    def extra(own: Evidence, others: Floats) -> Floats:
        assert own.points is not None
        in_pool = np.sort(np.hstack([own.neighbours[0], nearest(own.points, others, NEIGHBOURS)[0]]))[:, :NEIGHBOURS]
        return 20 * np.maximum(tightness(own.novelty[:, 1], in_pool) - 0.25, 0)

    return extra(evidence, held_out.points), extra(held_out, evidence.points)


def _judge_mainland(rows: np.ndarray, evidence: Evidence, labels: Ints, baseline: Baseline) -> tuple[np.ndarray, bool]:
    foreign = foreignness(evidence, labels, baseline)
    alien = (1 - foreign.drift) * rows["foreign"] > 0.98  # too novel for its label to be all that is wrong
    rows["junk"], rows["foreign"] = foreign.junk, foreign.chance
    belief = foreign.belief
    if evidence.logits is not None and (known := labels != NO_LABEL).any():
        if foreign.drift > 0.5:
            evidence = recentred(evidence, labels, baseline) or evidence
        found = explain_labels(evidence, labels, foreign, baseline)
        rows["junk"][known] = found.wrong_label + found.off_topic
        ordinary = rows["wrong_label"][known] & (foreign.chance[known] < 0.5)  # on its own, and among the others
        rows["wrong_label"][known] = ordinary | ((found.wrong_label > found.off_topic) & ~alien[known])
        belief = max(belief, found.belief)
    rows["risk"] = _tempered(rows["junk"])
    rows["score"] = (1 - ISLAND_BAND) * np.maximum(rows["risk"], doubt(evidence, labels, foreign))
    return rows, belief > 0.2


def _tempered(junk: Floats) -> Floats:
    """Weaken the client's prior odds, or a client with mostly junk would lose its few good images with it.

    Rare junk is pursued a little harder in turn.
    """
    factor = np.exp(-TEMPERING * logit(np.clip(junk.mean(), 0.05, 0.95)))
    return np.asarray(factor * junk / (factor * junk + 1 - junk))
