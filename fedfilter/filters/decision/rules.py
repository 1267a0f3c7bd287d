"""From chances to keep or drop: the stated rules that protect an honest client."""

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.config import Rule
from fedfilter.filters.evidence.constants import (
    CLASS_LOSS,
    CLIENT_LOSS,
    JUNK_LEFT,
    LIKELY,
    NEIGHBOURS,
    RAREST,
    SURE,
    TEMPERING,
)
from fedfilter.filters.stats.special import logit


def tempered(junk: Floats, share: float, off_topic_share: float = 0) -> Floats:
    """The odds of junk times ((1 − m) / m)^`TEMPERING` · (1 − o), at a client with these shares m and o.

    So rare junk is pursued, and good images count for more where much is off-topic.
    """
    factor = np.exp(-TEMPERING * logit(np.clip(share, RAREST, 0.5))) * (1 - min(off_topic_share, 0.5))
    return np.asarray(factor * junk / (factor * junk + 1 - junk))


def another_look(junk: Floats, labels: Ints, agreeing: Mask, typical: Mask, affinities: Floats) -> Mask:
    """The images that are another site's look, whatever the model says: it cannot have seen every look.

    Their label has next to no `typical` image here, yet most of its images are `agreeing` with the client's others, and
    many of those are taken for `junk`. If that is `LIKELY` of them all, the reference must lean to their label too,
    unless most of the client is like this.
    """
    alike, leaning = np.zeros((2, len(labels)), bool)
    share = np.zeros(len(labels))
    for label in np.unique(labels[agreeing]):
        own = labels == label
        alike[own] = typical[own].mean() < 1 - SURE and agreeing[own].sum() > max(
            NEIGHBOURS, own.sum() * (1 + 1 / affinities.shape[1]) / 2
        )
        leaning[own], share[own] = affinities[own].mean(0).argmax() == label, junk[own & agreeing].mean()
    whole_site = alike.mean() > 0.5 and len(np.unique(labels[alike])) > 1
    return np.asarray(alike & agreeing & (share > 2 * CLASS_LOSS) & ((share < LIKELY) | leaning | whole_site))


def beyond_loss(junk: Floats, groups: Ints, share: float, images: float = 0) -> Mask:
    """The images that must stay if no group is to lose over `images` plus a `share` of its good ones, by expectation.

    Each group gives up its likeliest junk first.
    """
    good, spared = 1 - junk, np.zeros(len(junk), bool)
    order = np.lexsort((good, groups))
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        spared[rows] = np.cumsum(good[rows]) > images + share * good[rows].sum()
    return spared


def protected(junk: Floats, off_topic: Floats, labels: Ints, scale: float = 1) -> Mask:
    """A doubtful label stays once the client has lost enough, or has little junk left.

    Most of a class goes only if its junk is `SURE`.
    """
    whole = np.zeros_like(labels)
    needless = ~beyond_loss(1 - junk, whole, JUNK_LEFT / scale)  # the same sum, from the other end
    of_client = (needless | beyond_loss(junk, whole, scale * CLIENT_LOSS)) & (junk < LIKELY) & (off_topic < 0.5)
    return of_client | (beyond_loss(junk, labels, scale * CLASS_LOSS, 2 * scale) & (junk < SURE))


def keeps(rows: np.ndarray, labels: Ints, rule: Rule) -> Mask:
    """Drop where that costs less than keeping: risk > r / (1 + r). Under a cap α, only if p ≤ α as well."""
    if rule.threshold == "adaptive":
        keep = rows["risk"] <= rule.loss_ratio / (1 + rule.loss_ratio)
        if not rule.per_image:
            keep |= protected(rows["junk"], rows["off_topic"], labels, 1 / rule.loss_ratio)
    else:
        keep = 1 - rows["score"] >= rule.threshold
    return np.asarray(keep | (rows["p_value"] > (rule.max_good_dropped or 1)))
