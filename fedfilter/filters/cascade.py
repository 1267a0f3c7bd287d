"""Runs a client through a method's stages: the scout sees every image, and the costly encoder those in doubt."""

from collections.abc import Sequence

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.encoders.batch import Batch
from fedfilter.filters.decision.looks import all_if_most, first_looks, further_looks, out_of_its_depth
from fedfilter.filters.decision.verdicts import judge, parts, verdicts
from fedfilter.filters.evidence.constants import AUDIT
from fedfilter.filters.evidence.evidence import Evidence
from fedfilter.filters.evidence.imputation import imputed
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.of_image import Measurements
from fedfilter.filters.methods.method import Stage
from fedfilter.filters.scouting import Scouted
from fedfilter.filters.stats.special import logit

COMPANY = 30  # images for each that was seen
CHANCES = ("junk", "off_topic", "elsewhere", "shows_rival")
OF_SCOUT = ["deviations", "novelty"]
"""These compare images with each other, so all must come from one stage."""


def worth_scouting(images: int) -> bool:
    """A client of only a few audits' size gives the scout too little to go on, and costs the last stage little."""
    return images > 12 * AUDIT


def run_stages(stages: Sequence[Stage], batch: Batch, embeddings: Floats, *, per_image: bool) -> np.ndarray:
    """One `ROW` per image. `embeddings` are those of the first stage. A second stage has one more encoder.

    It looks at more and more images, until few are left that are worth it.
    """
    first = stages[0]
    cheap = len(stages) > 1 or (isinstance(first.scorer, KernelProbe) and first.encoders[0].spec["kind"] == "cnn")
    scouted = judge(first.scorer, embeddings, batch.labels, per_image=per_image, cheap=cheap)
    if len(stages) == 1:
        return scouted
    probe = stages[-1].scorer
    assert isinstance(probe, KernelProbe | LinearProbe)
    rows, images = scouted.copy(), Scouted(batch, embeddings, stages[-1].encoders[1:])
    seen, wanted = images.seen, first_looks(scouted["risk"], scouted["junk"].mean())
    while wanted.sum() > seen.sum() // 10:  # each turn judges the client again, which a few images are not worth
        images.look(all_if_most(seen | wanted))
        for part in with_company(seen):
            labels, own = batch.labels[part], seen[part]
            evidence, found = partly_seen(probe, images.embeddings[part], labels, own, scouted[part])
            rows[part[own]] = verdicts(evidence, labels, per_image=False, scouted=found)[own]
        wanted = further_looks(scouted["risk"], rows["risk"], seen, rows["junk"].mean())
        wanted |= ~seen & out_of_its_depth(scouted["risk"], rows, batch.labels)
    rows["p_value"] = scouted["p_value"]  # those of a stage that the data chose would not be valid
    if not seen.all():
        rows[OF_SCOUT] = scouted[OF_SCOUT]
    return rows


def with_company(seen: Mask) -> list[Ints]:
    """The seen images in parts, with enough of the others that the doubtful ones do not pass for the whole client."""
    chosen = np.flatnonzero(seen | (np.arange(len(seen)) < COMPANY * seen.sum()))
    chosen = chosen if seen.all() else np.random.default_rng(0).permutation(chosen)
    return [chosen[part] for part in parts(len(chosen))]


def partly_seen(
    probe: KernelProbe | LinearProbe, embeddings: Floats, labels: Ints, seen: Mask, scouted: np.ndarray
) -> tuple[Evidence, Measurements]:
    """The evidence with the unseen images imputed, and the scout's chances as measurements; none if all were seen."""
    if seen.all():
        return probe.weigh(embeddings, labels, per_image=False), {}
    label, rival = (column[:, None] == np.arange(len(probe.usual.counts)) for column in (labels, scouted["rival"]))
    beliefs = label * (1 - scouted["junk"][:, None]) + rival * scouted["shows_rival"][:, None]
    chances = {f"scout_{name}": logit(scouted[name].clip(1e-4, 1 - 1e-4)) for name in CHANCES}
    evidence = probe.weigh(imputed(probe, embeddings, seen, beliefs), labels, per_image=False)
    return evidence, {**chances, "imputed": 1.0 - seen}
