"""Islands: groups of a client's images that are much closer to each other than to the reference.

Far junk comes in islands. Judging one as a whole keeps a label that agrees by chance from rescuing an image.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.agreement import contradicted, vouched_for
from fedfilter.filters.evidence import NEIGHBOURS, Baseline, Evidence
from fedfilter.filters.geometry import KernelRidge, nearest

MIN_SIZE, FEW, LARGE = 4, 12, 50
LINK = 0.8  # linked images are at most this share of their distance to the reference apart
TIGHT = 0.62  # the same for an island of a few images, which chance forms more easily
MAX_RANK = 100
CLEAR, FAINT, UNIFORM = 0.7, 0.45, 0.25  # as shares of the reference's own strength and variety
WEAK = 0.95  # the quantile of the reference's lack of affinity at its edge
TAILS, BY_CHANCE = (0.003, 0.001), 0.05  # shares of the reference past its edge in distance
SAMPLE, LANDMARKS = 600, 150
STRAGGLER = 0.5


def junk_islands(evidence: Evidence, labels: Ints, baseline: Baseline, *, scouting: bool = False) -> Ints:
    """Number, from 1, the islands that show none of the task's classes, or whose labels ignore what they show.

    When `scouting`, a better encoder has the last word, so any large island counts unless its labels vouch for it.
    """
    numbers = np.zeros(len(evidence), int)
    if evidence.points is None or len(evidence) < MIN_SIZE:
        return numbers
    islands = [(rows, evidence.take(rows)) for rows in _islands(evidence, len(baseline.labels))]
    # Where clear images come in bursts, so do the hard ones: an island of that size proves nothing.
    burst = max((len(rows) for rows, own in islands if _signal(own, baseline)[0] > CLEAR), default=0)
    for number, (rows, own) in enumerate(islands, 1):
        if scouting and len(rows) >= LARGE:
            numbers[rows] = number * (not vouched_for(own, labels[rows], baseline))
        else:
            numbers[rows] = number * _is_junk(own, labels[rows], baseline, may_be_burst=len(rows) <= 2 * burst)
    if (junk := numbers > 0).any():
        # Stragglers: images more like the junk than like the rest, and images farther out than the reference goes.
        stray = ~junk & (_likeness(evidence.points, junk, baseline) > STRAGGLER)
        numbers[stray] = numbers[junk][nearest(evidence.points[stray], evidence.points[junk], 1)[1][:, 0]]
        beyond = _beyond(evidence, numbers == 0, baseline)
        if beyond.any() and _is_junk(evidence.take(beyond), labels[beyond], baseline, may_be_burst=False):
            numbers[beyond] = len(islands) + 1
    return numbers


def shows_nothing(evidence: Evidence, baseline: Baseline) -> bool:
    """Whether these images neither resemble any class nor differ in which class they resemble.

    A poor camera weakens both, but leaves more than this. Labels play no part: a model may have written them.
    """
    strength, variety = _signal(evidence, baseline)
    return strength < FAINT and variety < UNIFORM


def _islands(evidence: Evidence, references: int) -> list[Ints]:
    points, reach = evidence.points, evidence.novelty[:, 1]
    assert points is not None
    # A client larger than the reference is denser everywhere, so it is measured to a farther neighbour.
    rank = min(max(3, 3 * len(points) // references), MAX_RANK)
    distances, neighbours = evidence.neighbours if rank <= NEIGHBOURS else nearest(points, points, rank, own=True)
    core = distances[:, :rank].max(1) < LINK * reach
    linked = core[:, None] & core[neighbours] & (distances < LINK * np.minimum(reach[:, None], reach[neighbours]))
    edges = coo_array((np.ones(linked.sum()), (np.nonzero(linked)[0], neighbours[linked])), (len(points), len(points)))
    island = connected_components(edges, directed=False)[1]
    found = [np.flatnonzero(island == number) for number in np.flatnonzero(np.bincount(island) >= MIN_SIZE)]
    return [rows for rows in found if len(rows) >= FEW or distances[rows, :3].mean() < TIGHT * reach[rows].mean()]


def _likeness(points: Floats, junk: Mask, baseline: Baseline) -> Floats:
    """Regress being in a junk island on position, over the client and some of the reference."""
    assert baseline.evidence.points is not None
    reference, members = baseline.evidence.points[:SAMPLE], points[junk][:SAMPLE]
    repeats = max(1, len(reference) // (2 * len(members)))
    parts = [points[~junk], reference, members]
    pool = np.concatenate([*parts, *[members] * (repeats - 1)])
    rows = np.split(np.arange(len(pool)), np.cumsum([len(part) for part in parts]))[:3]
    ridge = KernelRidge(pool, np.concatenate([own[:LANDMARKS] for own in rows]), 1.0)
    is_junk = np.arange(len(pool))[:, None] >= (~junk).sum() + len(reference)
    likeness = np.ones(len(points))
    likeness[~junk] = ridge.leave_one_out(is_junk)[: (~junk).sum(), 0]
    return likeness


def _beyond(evidence: Evidence, rest: Mask, baseline: Baseline) -> Mask:
    """Those of `rest` past the reference's edge. The edge moves in while they far outnumber what chance puts there."""
    for tail in TAILS:
        edge = np.quantile(baseline.evidence.novelty, (WEAK, 1 - tail), axis=0).diagonal()
        beyond = rest & (evidence.novelty > edge).all(1)
        if tail * rest.sum() <= BY_CHANCE * beyond.sum():
            break
    return beyond


def _is_junk(island: Evidence, labels: Ints, baseline: Baseline, *, may_be_burst: bool) -> bool:
    suspect = contradicted(island, labels, baseline) or (not may_be_burst and shows_nothing(island, baseline))
    return suspect and not vouched_for(island, labels, baseline)


def _signal(evidence: Evidence, baseline: Baseline) -> tuple[float, float]:
    """The mean of the highest affinity, and the spread of the affinities, each over the reference's."""
    own, usual = evidence.affinities, baseline.evidence.affinities
    assert own is not None and usual is not None
    return own.max(1).mean() / usual.max(1).mean(), np.sqrt(own.var(0).sum() / usual.var(0).sum())
