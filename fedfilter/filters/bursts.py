"""Near-copies, as from a camera's burst or a video, are one piece of evidence and not many."""

import numpy as np

from fedfilter.arrays import Ints, Mask
from fedfilter.filters.evidence import Baseline, Evidence

ALIKE = 0.5  # as a share of the usual distance between neighbours in the reference


def speakers(evidence: Evidence, labels: Ints, eligible: Mask, baseline: Baseline) -> Ints:
    """The row that is judged in each image's place: its own, or that of an earlier near-copy with its label."""
    speaker = np.arange(len(evidence))
    if evidence.points is None:
        return speaker
    distances, neighbours = evidence.neighbours
    alike = distances < ALIKE * np.median(baseline.evidence.novelty[:, 1])
    alike &= (labels[neighbours] == labels[:, None]) & eligible[neighbours] & (neighbours < speaker[:, None])
    for row in np.flatnonzero(alike.any(1)):
        # Only an image that speaks for itself may speak for others, or a slow pan would chain into one image.
        copies = neighbours[row, alike[row]]
        speaker[row] = next(iter(copies[speaker[copies] == copies]), row)
    return speaker
