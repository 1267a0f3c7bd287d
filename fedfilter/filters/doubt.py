"""Ranks the images that are kept. One that only its label spares, such as a wolf filed as a dog, comes first."""

import numpy as np
from scipy.special import expit

from fedfilter.arrays import Floats, Ints
from fedfilter.filters.evidence import Evidence
from fedfilter.filters.foreignness import Foreignness
from fedfilter.images.collection import NO_LABEL

MIDPOINT, WIDTH = 4.0, 2.0


def doubt(evidence: Evidence, labels: Ints, foreign: Foreignness) -> Floats:
    """Under 1/2, so that it never outranks a dropped image: weak affinity for the label, and foreign company."""
    pool, total = foreign.pool, foreign.features[:, 0].copy()
    if (
        evidence.affinities is not None
        and pool.reference.affinities is not None
        and (known := labels != NO_LABEL).any()
    ):
        usual = pool.reference.affinities[np.arange(len(pool.labels)), pool.labels]
        counts, sums = (np.bincount(pool.labels, weights, evidence.affinities.shape[1]) for weights in (None, usual))
        expected = (sums + 5 * usual.mean()) / (counts + 5)
        total[known] = (expected[labels[known]] - evidence.affinities[known, labels[known]]) / (usual.std() + 1e-6)
    if pool.ridge:
        company = pool.ridge.leave_one_out(np.concatenate([np.zeros(len(pool.labels)), foreign.chance])[:, None])[:, 0]
        usual, own = np.split(company, [len(pool.labels)])
        crowding = foreign.features[:, 2:].sum(1) + (own - usual.mean()) / (usual.std() + 0.01)
        total += (1 - foreign.drift) * crowding / 2
    return np.asarray(expit((total - MIDPOINT) / WIDTH) / 2)
