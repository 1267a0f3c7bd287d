"""Explains a client's labels as a mixture of good images, wrong labels and off-topic images.

With q(y|x) the calibrated prediction and π(y) the reference's class share, an image's likelihood is

    (1 − g) · [(1 − ρ) · q/π + ρ · (1 − q)/(1 − π)] + g · h(y)

where ρ is the client's rate of wrong labels, and g(x) the chance of being off-topic, whose label says nothing.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from scipy.special import softmax
from torch.nn.functional import cross_entropy

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.evidence import LABEL_FLOOR, Baseline, Evidence, label_chance
from fedfilter.filters.foreignness import Foreignness
from fedfilter.filters.optimise import maximise, tensor
from fedfilter.images.collection import NO_LABEL

SURPRISE = 4.0  # log-likelihood that each kind of junk must gain to be believed at even odds
TEMPERATURE_SPREAD, OFFSET_SPREAD = 0.25, 3.0
FLATTEST = -0.7  # the lowest log temperature under drift; without drift, q may only get sharper
DRIFT_FLOOR = 0.08
ADAPTATIONS = 2


@dataclass(frozen=True)
class Explanation:
    wrong_label: Floats
    off_topic: Floats
    belief: float
    """The chance that the client has either kind of junk."""


def explain_labels(evidence: Evidence, labels: Ints, foreign: Foreignness, baseline: Baseline) -> Explanation:
    """The chances for the images that have a label. The client's other images then refine q, and it is redone."""
    assert evidence.logits is not None
    rows = labels != NO_LABEL
    mixture = _Mixture(
        logits=tensor(evidence.logits[rows]),
        labels=torch.from_numpy(labels[rows]),
        shares=tensor(baseline.class_shares()[labels[rows]]),
        junk_labels=tensor(_junk_labels(labels[rows], foreign.junk[rows], baseline.class_shares())),
        features=tensor(foreign.features[rows]),
        gate=tensor((foreign.log_odds[rows] + np.log(foreign.belief + 1e-4)).clip(-12, 12)),
        floor=_honest_errors(baseline) + DRIFT_FLOOR * foreign.drift,
        foreign=foreign,
    )
    found = mixture.explain()
    for _ in range(ADAPTATIONS):
        if found.belief < 0.05:
            break
        logits, lost = _adapted(evidence, labels, rows, found, foreign, baseline.steepness)
        features = np.column_stack([foreign.features, lost])
        found = replace(mixture, logits=tensor(logits[rows]), features=tensor(features[rows])).explain()
    return found


def _junk_labels(labels: Ints, junk: Floats, shares: Floats) -> Floats:
    """h(y): how much commoner a label is among foreign images than among typical ones.

    It is capped well below 1/π, so that one class from another camera still passes on the strength of its labels.
    """
    counts = np.bincount(labels, minlength=len(shares))
    foreign, typical = (
        np.bincount(labels, weights, len(shares)) + 50 * counts / counts.sum() for weights in (junk, 1 - junk)
    )
    ratio = np.where(counts > 0, foreign / foreign.sum() / (typical / typical.sum() + 1e-12), 1)
    return np.asarray(np.minimum(ratio / (shares @ ratio), shares**-0.5)[labels])


def _honest_errors(baseline: Baseline) -> float:
    """The highest rate of labels that q cannot explain which the reference itself makes plausible."""
    assert baseline.evidence.logits is not None
    rates = np.geomspace(LABEL_FLOOR, 0.5, 40)[:, None]
    chance = label_chance(baseline.evidence.logits, baseline.labels)
    likelihood = np.log((1 - rates) * chance + rates / baseline.evidence.logits.shape[1]).sum(1)
    return float(rates[likelihood > likelihood.max() - 1].max())


@dataclass(frozen=True)
class _Mixture:
    logits: torch.Tensor
    labels: torch.Tensor
    shares: torch.Tensor
    junk_labels: torch.Tensor
    features: torch.Tensor
    gate: torch.Tensor
    """The log-odds of g if foreign means junk. The fit is pulled back there."""
    floor: float
    foreign: Foreignness

    def explain(self) -> Explanation:
        """Average over four models: with and without wrong labels, with and without off-topic images."""
        evidence, posteriors = [], []
        expected = self.foreign.belief * (1 - self.foreign.drift)
        for has_wrong, has_off in product((False, True), repeat=2):
            # Only the model without junk may put unexplained labels down to q: the benefit of the doubt.
            model = replace(self, floor=LABEL_FLOOR) if has_wrong or has_off else self
            best, value = model._fit(has_wrong, has_off)
            evidence.append(value - SURPRISE * (has_wrong + has_off * (1 - 1.25 * expected)))
            parts = model._parts(tensor(best), has_off).numpy() + 1e-300
            posteriors.append(parts / parts.sum(0))
        weights = softmax(evidence)
        _, wrong_label, off_topic = np.tensordot(weights, posteriors, 1)
        return Explanation(wrong_label, off_topic, float(1 - weights[0]))

    def _parts(self, x: torch.Tensor, has_off: bool) -> torch.Tensor:
        """The three terms of the likelihood. Every parameter but ρ has a standard normal prior."""
        wrong, temperature, offset, slopes = x[0], x[1], x[2], x[3:]
        logits = self.logits * (TEMPERATURE_SPREAD * temperature).exp()
        q = (1 - self.floor) * torch.exp(
            -cross_entropy(logits, self.labels, reduction="none")
        ) + self.floor / logits.shape[1]
        g = torch.sigmoid(self.gate + OFFSET_SPREAD * offset + self.features @ slopes) * has_off
        return torch.stack(
            [
                (1 - g) * (1 - wrong) * q / self.shares,
                (1 - g) * wrong * (1 - q) / (1 - self.shares),
                g * self.junk_labels,
            ]
        )

    def _fit(self, has_wrong: bool, has_off: bool) -> tuple[Floats, float]:
        def posterior(x: torch.Tensor) -> torch.Tensor:
            return (self._parts(x, has_off).sum(0) + 1e-12).log().sum() - x[1:].square().sum() / 2

        # Under drift every image is foreign, and a saturated gate would give the fit no slope to follow.
        offset = -self.foreign.drift * max(self.gate.median().item(), 0) * has_off / OFFSET_SPREAD
        free = self.features.shape[1]
        flattest = FLATTEST * self.foreign.drift / TEMPERATURE_SPREAD
        bounds = [(0, 0.9 * has_wrong), (flattest, 2), *[(None, None)] * (1 + free)]
        return maximise(posterior, [0.02 * has_wrong, 0, offset, *[0] * free], bounds)


def _adapted(
    evidence: Evidence, labels: Ints, rows: Mask, found: Explanation, foreign: Foreignness, steepness: float
) -> tuple[Floats, Floats]:
    """What the client's other images teach about each one: corrected logits, and the affinity that it loses.

    Good images pull their neighbours toward their label, and off-topic ones pull them toward no class.
    """
    pool, own = foreign.pool, evidence.affinities
    assert pool.ridge and evidence.logits is not None and own is not None and pool.reference.affinities is not None
    good, off_topic = np.zeros((2, len(labels)))
    good[rows], off_topic[rows] = 1 - found.wrong_label - found.off_topic, found.off_topic
    good *= 1 - foreign.junk  # else junk that is labelled alike would vouch for itself
    good, off_topic = np.concatenate([pool.labels != NO_LABEL, good]), np.concatenate([0 * pool.labels, off_topic])
    errors = -(good + off_topic)[:, None] * np.concatenate([pool.reference.affinities, own])
    errors[np.arange(len(errors)), np.concatenate([pool.labels, labels])] += good
    correction = pool.ridge.leave_one_out(errors)[len(pool.labels) :]
    lost = (own.max(1) - (own + correction).max(1)) / pool.reference.novelty[:, 0].std()
    return evidence.logits + steepness * correction, lost
