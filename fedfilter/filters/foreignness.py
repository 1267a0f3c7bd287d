"""How likely each image is to come from somewhere other than the reference's distribution."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from fedfilter.arrays import Floats, Ints
from fedfilter.filters.agreement import vouched_for
from fedfilter.filters.evidence import NOVELTY_WEIGHTS, Baseline, Evidence
from fedfilter.filters.geometry import KernelRidge, nearest, tightness
from fedfilter.filters.islands import shows_nothing
from fedfilter.filters.optimise import maximise, tensor
from fedfilter.images.collection import NO_LABEL

SURPRISE = 5.0  # log-likelihood that the foreign part must gain to be believed at even odds
MIN_LANDMARKS, LANDMARK_SHARE = 500, 0.4  # of the probe's own
POOL_RIDGE = 1.5
POOL_WEIGHTS = np.array([1.0, 0.5])
TAME = 4.0
MIN_TYPICAL = 3e-4


@dataclass(frozen=True)
class Pool:
    """Reference images, then the client's, and a regression over both."""

    reference: Evidence
    labels: Ints
    ridge: KernelRidge | None


@dataclass(frozen=True)
class Foreignness:
    features: Floats
    """Standardised evidence, higher for more foreign images."""
    log_odds: Floats
    """Of being foreign, given that the client has a foreign part."""
    belief: float
    """The chance that it has one."""
    drift: float
    """From 0 to 1: whether even the client's clearest images are foreign, as with another camera."""
    pool: Pool

    @property
    def chance(self) -> Floats:
        return np.asarray(self.belief * expit(self.log_odds))

    @property
    def junk(self) -> Floats:
        """Without a label, foreign means junk unless the whole client has drifted."""
        return np.asarray(self.chance * (1 - self.drift))


def foreignness(evidence: Evidence, labels: Ints, baseline: Baseline) -> Foreignness:
    """Fit p_client(x) / p_reference(x) = π₀ + exp(b + w·φ(x)) by telling the two samples apart.

    The second term is the foreign part. The reference is weighted to the client's class mix, in two passes,
    since junk distorts the first estimate of that mix.
    """
    rows = np.arange(min(len(baseline.labels), max(1000, 3 * len(evidence))))
    reference, size = baseline.evidence.take(rows), len(rows)
    features = np.concatenate([reference.novelty, evidence.novelty]).astype(np.float64)
    prior, ridge = NOVELTY_WEIGHTS[: features.shape[1]], None
    if evidence.points is not None and reference.points is not None:
        landmarks = max(MIN_LANDMARKS, min(2 * len(evidence), round(LANDMARK_SHARE * baseline.landmarks)))
        ridge, crowding = _crowding(reference.points, evidence, features[:, 1], landmarks)
        features, prior = np.column_stack([features, crowding]), np.concatenate([prior, POOL_WEIGHTS])

    groups = None
    if (labels != NO_LABEL).all():
        groups = baseline.labels[rows], labels
    elif reference.groups is not None and evidence.groups is not None:
        groups = reference.groups, evidence.groups
    typical = _typical_half(*groups, features[:, 0]) if groups else np.ones(len(evidence))
    for _ in range(2):
        weights = _matched_weights(*groups, typical) if groups else np.full(size, 1 / size)
        scaled = _standardised(features, weights)
        log_odds, gain = _fit_ratio(scaled, weights, prior)
        belief = float(expit(gain - SURPRISE))
        typical = 1 - 0.98 * belief * expit(log_odds)
        if belief < 0.01:
            break
    drift = _drift(evidence, labels, baseline, belief * expit(log_odds)) if ridge else 0.0
    return Foreignness(scaled[size:], log_odds, belief, drift, Pool(reference, baseline.labels[rows], ridge))


def _crowding(reference: Floats, evidence: Evidence, distance: Floats, landmarks: int) -> tuple[KernelRidge, Floats]:
    """Two measures of how far the client's other images outnumber the reference around each image."""
    client, among_own = evidence.points, evidence.neighbours[0]
    assert client is not None
    points = np.concatenate([reference, client])
    ridge = KernelRidge(points, np.random.default_rng(0).permutation(len(points))[:landmarks], POOL_RIDGE)
    is_client = np.arange(len(points))[:, None] >= len(reference)
    inside = np.concatenate([nearest(reference, client, among_own.shape[1])[0], among_own])
    return ridge, np.column_stack([ridge.leave_one_out(is_client - is_client.mean()), tightness(distance, inside)])


def _typical_half(reference: Ints, client: Ints, novelty: Floats) -> Floats:
    """A first guess at each image's weight among the typical ones: half of those lie below their class's median."""
    usual, own = np.split(novelty, [len(reference)])
    medians = np.full(max(reference.max(), client.max()) + 1, np.median(usual))
    for group in np.unique(reference):
        medians[group] = np.median(usual[reference == group])
    return np.asarray(0.02 + 2 * (own < medians[client]))


def _matched_weights(reference: Ints, client: Ints, typical: Floats) -> Floats:
    """Weights for the reference that give it the class mix of the client's typical images. They sum to 1."""
    wanted = np.bincount(client, typical, reference.max() + 1)
    weights = wanted[reference] / np.bincount(reference)[reference] + 2 / len(reference)
    return np.asarray(weights / weights.sum())


def _standardised(features: Floats, weights: Floats) -> Floats:
    centred = features - weights @ features[: len(weights)]
    z = centred / np.sqrt(weights @ centred[: len(weights)] ** 2 + 1e-12)
    return np.asarray(np.sign(z) * np.minimum(abs(z), TAME + np.log1p(np.maximum(abs(z) - TAME, 0))))


def _fit_ratio(features: Floats, weights: Floats, prior: Floats) -> tuple[Floats, float]:
    """The client's log-odds of being foreign, and the log-likelihood gained over a ratio of 1."""
    size, effective = len(weights), 1 / np.square(weights).sum()
    clients = len(features) - size
    counts = tensor(np.concatenate([weights * effective, np.ones(clients)]))
    side, phi, centre = tensor(np.where(np.arange(len(features)) < size, -1, 1)), tensor(features), tensor(prior)

    def likelihood(log_ratio: torch.Tensor) -> torch.Tensor:
        return counts @ torch.nn.functional.logsigmoid(side * (log_ratio + np.log(clients / effective)))

    def posterior(x: torch.Tensor) -> torch.Tensor:
        return likelihood(torch.logaddexp(x[0], x[1] + phi @ x[2:])) - (x[2:] - centre).square().sum() / 2

    least = np.log(max(_typical_share(features @ prior, weights), MIN_TYPICAL))
    best, value = maximise(
        posterior, [max(least, -0.3), -4, *prior], [(least, 0), (-40, 10), *[(0, None)] * len(prior)]
    )
    return best[1] - best[0] + features[size:] @ best[2:], value - likelihood(tensor(0)).item()


def _typical_share(scores: Floats, weights: Floats) -> float:
    """Storey's estimate of π₀, less its standard error. As a floor, it keeps a poor fit from claiming good images."""
    usual, own = np.split(scores, [len(weights)])
    order = np.argsort(usual)
    below = (own < usual[order][np.searchsorted(np.cumsum(weights[order]), 0.5)]).mean()
    error = np.sqrt(below * (1 - below) / len(own) + below**2 * np.square(weights).sum())
    return float(min(2 * (below - error), 0.9))


def _drift(evidence: Evidence, labels: Ints, baseline: Baseline, chance: Floats) -> float:
    """Junk leaves a client's clearest images typical; another camera makes them foreign too."""
    if chance.mean() > 0.97:
        return float(not shows_nothing(evidence, baseline) or vouched_for(evidence, labels, baseline))
    clear = (baseline.standardised(evidence) < 0).all(1)
    return float(np.interp(chance[clear].sum() / (clear.sum() + 3), [0.15, 0.4], [0, 1]))
