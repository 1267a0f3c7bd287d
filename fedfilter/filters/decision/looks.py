"""Which images are worth a look through the costly encoder: those where it is likely to overturn the scout."""

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.decision.verdicts import seem_mislabelled
from fedfilter.filters.evidence.constants import AUDIT, GOOD_PER_LOOK, JUNK_PER_LOOK, LIKELY, NEIGHBOURS, RAREST, SURE
from fedfilter.filters.stats.special import expit, logit

SHIFTS = np.linspace(-15, 15, 301)


def first_looks(risk: Floats, junk_share: float) -> Mask:
    """The scout's audit, and what it is not `SURE` of. A look exposes at most half of the junk that it has kept."""
    return np.asarray(((risk > np.maximum(1 - SURE, 2 * _prices(risk, junk_share))) & (risk < SURE)) | _audit(risk))


def further_looks(risk: Floats, closer: Floats, seen: Mask, junk_share: float) -> Mask:
    """The unseen images whose expected gain is worth its price, given the `closer` risk of those that were seen.

    A look gains |2·closer − 1| if it overturns the scout. Among kept images and among dropped ones, that is modelled as
    expit(b − |logit risk|), with the b that gives the gain so far. A scout that is sure and wrong fits no such curve,
    so the audit's mean gain is added, but for one image.
    """
    dropped, sureness = risk > 0.5, abs(logit(risk.clip(1e-6, 1 - 1e-6)))
    gains = np.where(seen & (dropped != (closer > 0.5)), abs(2 * closer - 1), 0)
    audit, expected = _audit(risk), np.zeros(len(risk))
    for side in (dropped, ~dropped):
        if gain := gains[side].sum():
            shift = np.interp(gain, expit(SHIFTS[:, None] - sureness[side & seen]).sum(1), SHIFTS)
            expected[side] = expit(shift - sureness[side]) + max(float(gains[side & audit].sum()) - 1, 0) / AUDIT
    return np.asarray(~seen & (expected > _prices(risk, junk_share)))


def out_of_its_depth(risk: Floats, closer: np.ndarray, labels: Ints) -> bool:
    """Whether all images need a look, by the `closer` rows of the looks so far."""
    dropped, elsewhere = closer["risk"] > 0.5, (closer["elsewhere"] > 0.5).mean()
    # The scout missed much of the junk, as it does where junk resembles its label. Off-topic images that it doubted
    # do not count: few like them lie among those that it was sure of.
    overlooked = risk <= np.where(seem_mislabelled(closer), 0.5, 1 - LIKELY)
    missed = (dropped & overlooked).sum() > 1 + JUNK_PER_LOOK * max(int(dropped.sum()), RAREST * len(risk))
    # The stand-ins' errors would decide many close calls. Half as many will do where wrong labels cost good images.
    mislabelled = (dropped & seem_mislabelled(closer)).mean() > 1 - SURE
    close = (abs(closer["risk"] - 0.5) < LIKELY - 0.5).mean() * (1 + mislabelled) > 1 - SURE
    # Stand-ins have the reference's look. That does no harm if all images have another, and none is to go.
    foreign = elsewhere > 1 - SURE and (elsewhere < SURE or dropped.sum() > 1)
    return bool(missed or close or foreign or loses_a_class(closer["risk"], labels))


def loses_a_class(risk: Floats, labels: Ints) -> bool:
    """Whether most of a class goes, with next to none of it surely good, at a client that is otherwise clean.

    The scout takes another site's look of a class for junk, and the stand-ins follow it.
    """
    group = np.unique(labels, return_inverse=True)[1]
    sizes, lost, good = (np.bincount(group, counted) for counted in (None, risk > 0.5, risk < 1 - SURE))
    gone = (lost > np.maximum(NEIGHBOURS, sizes / 2)) & (good < (1 - SURE) * sizes)
    return bool(gone.any() and lost[~gone].sum() < (1 - SURE) * sizes[~gone].sum())


def all_if_most(wanted: Mask) -> Mask:
    """A scout that settles less than half of a client saves little, and is not to be trusted with the rest."""
    return np.asarray(wanted | (2 * wanted.sum() > len(wanted)))


def _prices(risk: Floats, junk_share: float) -> Floats:
    """The gain that makes a look worth its time. Junk counts for more where it is rare."""
    return np.where(risk > 0.5, GOOD_PER_LOOK, JUNK_PER_LOOK * max(junk_share, RAREST))


def _audit(risk: Floats) -> Mask:
    """The first few that the scout is sure to keep, and to drop. The images come in random order."""
    keeps, drops = (sure & (np.cumsum(sure) <= AUDIT) for sure in (risk < 1 - SURE, risk > SURE))
    return np.asarray(keeps | drops)
