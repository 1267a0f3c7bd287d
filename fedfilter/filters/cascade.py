"""Runs a client through a method's stages: the cheap one first, and the costly one only where it is needed."""

from collections.abc import Sequence

import numpy as np
from scipy.special import pdtrc

from fedfilter.arrays import Floats, Mask
from fedfilter.filters.closer_look import close_calls
from fedfilter.filters.decision import Verdict, judge
from fedfilter.filters.geometry import nearest
from fedfilter.filters.islands import MIN_SIZE, junk_islands
from fedfilter.filters.stage import Batch, Stage
from fedfilter.images.collection import NO_LABEL

SMALL = 150  # fewer images give the cheap stage too little to go on, and cost the costly one little
ISLAND_SAMPLE, RIM = 24, 12
RIM_SAMPLE = 500
CONFIRMED = 0.9
SUSPECTS = 0.025
RARE = 0.003
CHEAP_SHARE = 0.9  # of each p-value's error budget, by Bonferroni's rule


def run_stages(stages: Sequence[Stage], batch: Batch, embeddings: Floats, *, per_image: bool) -> np.ndarray:
    """One `ROW` per image. `embeddings` are those of the first stage."""
    if len(stages) == 1:
        return _run_last(stages[0], batch, embeddings, per_image=per_image)

    evidence, baseline = stages[0].scorer.weigh(embeddings, per_image=False)
    assert evidence.points is not None
    rough = judge(evidence, batch.labels, baseline, per_image=False, scouting=True)
    rows, last = rough.rows, stages[-1]
    sampled, confirmed = _check_islands(last, batch, evidence.points, rows)
    rows["p_value"], rows["shows"] = np.minimum(rows["p_value"] / CHEAP_SHARE, 1), NO_LABEL
    if rough.unsettled or (confirmed != (rows["island"] > 0)).any() or _has_outliers(last, batch, rough):
        again = sampled | ~confirmed  # the samples let stragglers find their island
        exact = _run_last(last, part := batch.take(again), part.embed(last.encoders)[0], per_image=False)
        exact["p_value"] = np.minimum(exact["p_value"] / (1 - CHEAP_SHARE), rows["p_value"][again])
        rows[again] = exact
    return rows


def _run_last(stage: Stage, batch: Batch, embeddings: Floats, *, per_image: bool) -> np.ndarray:
    """Judge, look closer at the close calls, and judge again. The reference got no closer look, so p-values stay."""

    def rows_of(embeddings: Floats) -> np.ndarray:
        evidence, baseline = stage.scorer.weigh(embeddings, per_image=per_image)
        return judge(evidence, batch.labels, baseline, per_image=per_image).rows

    first = rows_of(embeddings)
    if per_image or not stage.closer_look or not len(close := close_calls(first["risk"])):
        return first
    closer = embeddings.copy()
    closer[close] = stage.closer_look.embed(batch.take(close))
    second = rows_of(closer)
    second["p_value"] = first["p_value"]
    return second


def _check_islands(last: Stage, batch: Batch, points: Floats, rows: np.ndarray) -> tuple[Mask, Mask]:
    """Show the costly stage a sample of each junk island, and its rim. Returns those images, and the confirmed ones.

    An image on the rim that this stage would keep even on its own leaves its island, in `rows`, and is kept.
    """
    numbers = rows["island"]
    sampled, confirmed = np.zeros((2, len(batch)), bool)
    islands = [np.flatnonzero(numbers == number) for number in np.unique(numbers[numbers > 0])]
    if not islands:
        return sampled, confirmed
    for own in islands:
        outward = np.argsort(nearest(points[own], points[own[:RIM_SAMPLE]], 6)[0][:, -1])
        sampled[own[:ISLAND_SAMPLE]] = sampled[own[outward[-RIM:]]] = True
    evidence, baseline = last.weigh(part := batch.take(sampled))
    flagged, alone = np.zeros(len(batch), bool), rows.copy()
    flagged[sampled] = junk_islands(evidence, part.labels, baseline) > 0
    alone[sampled] = judge(evidence, part.labels, baseline, per_image=True).rows
    for own in islands:
        # A stray image or two is all rim, and no reason to doubt the cheap stage.
        confirmed[own] = len(own) < MIN_SIZE or flagged[own[:ISLAND_SAMPLE]].mean() >= CONFIRMED
    spared = confirmed & sampled & ~flagged & (alone["risk"] < 0.5)
    alone["p_value"], confirmed[spared] = rows["p_value"], False
    rows[spared] = alone[spared]
    return sampled, confirmed


def _has_outliers(last: Stage, batch: Batch, rough: Verdict) -> bool:
    """Whether the cheap stage's worst images hold more clear outliers than the whole client would by chance."""
    rest = np.flatnonzero(rough.rows["island"] == 0)
    if not len(rest):
        return False
    worst = rest[np.argsort(rough.rows["p_value"][rest], kind="stable")[: max(16, round(SUSPECTS * len(rest)))]]
    evidence, baseline = last.weigh(part := batch.take(worst))
    edge = np.quantile(baseline.suspicion(baseline.evidence, baseline.labels), 1 - RARE)
    outliers = (baseline.suspicion(evidence, part.labels) > edge).sum()
    return bool(outliers and pdtrc(outliers - 1, RARE * len(rest)) < 0.05)
