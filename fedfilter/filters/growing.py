"""Fits a filter's probes again, to the reference that they hold and some more images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedfilter.arrays import Floats, Mask
from fedfilter.encoders.batch import Batch
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.space import by_encoder
from fedfilter.filters.evidence.sums import Sums, features
from fedfilter.filters.methods import auto, fast
from fedfilter.filters.methods.method import Stage
from fedfilter.filters.methods.reference import MAX_ANCHORS, Reference
from fedfilter.filters.stats.neighbours import nearest
from fedfilter.images.collection import NO_LABEL
from fedfilter.images.labels import Classes

COPY = 0.1  # the distance within which an image is a reference image again; the reference's own radius is 1


def unseen(probe: KernelProbe, embeddings: Floats) -> Mask:
    """The images that are not in the reference. A held-out copy of an anchor would make the p-values too small."""
    return np.asarray(nearest(probe.place(embeddings), probe.regression.points, 1)[0][:, 0] > COPY)


def grown_linear_stages(stage: Stage, probe: LinearProbe, batch: Batch, classes: int) -> list[Stage]:
    rows = ((0, classes - len(probe.sums.by_class)), (0, 0))
    sums = replace(probe.sums, by_class=np.pad(probe.sums.by_class, rows), noised=np.pad(probe.sums.noised, rows))
    more = Sums.of(features(batch.embed(stage.encoders)[0], probe.widths), batch.labels, np.ones(len(batch)), classes)
    return auto.linear_stages(stage.encoders, replace(probe, sums=sums + more))


def grown_kernel_stages(stages: Sequence[Stage], batch: Batch, *, trained_on_anchors: bool) -> list[Stage]:
    """Held-out images stay held out, and the same share of `batch`, which is in random order, joins them.

    The last stage holds the most images, and has every encoder, so the others take their reference from it.
    """
    last = stages[-1].scorer
    assert isinstance(last, KernelProbe)
    held = last.regression
    thinned = trained_on_anchors and len(held.points) >= auto.CHEAP_LIMIT  # a trained image could come back as held out
    if thinned or len(held.points) - held.anchors < last.calibration_size:
        raise FedFilterError(
            f"this filter holds only {len(held.points):,} of its reference images, and so cannot be extended. "
            "Fit it again to all images."
        )
    batch, new_anchors = Reference(batch, Classes([], [])).split((fast if trained_on_anchors else auto).HELD_OUT)
    anchor = np.concatenate([np.arange(len(held.points)) < held.anchors, new_anchors])
    labels = np.concatenate([held.labels, batch.labels]) if last.labelled else np.full(len(anchor), NO_LABEL)
    earlier = held.points.astype(np.float32) / last.space.scale + last.space.centre
    parts = by_encoder(np.vstack([earlier, batch.embed(stages[-1].encoders)[0]]), last.widths)

    def grown(stage: Stage) -> Stage:
        probe, cheap = stage.scorer, trained_on_anchors or stage is not stages[-1]
        assert isinstance(probe, KernelProbe)
        again = KernelProbe.fit(
            np.hstack(parts[: len(probe.widths)]),
            labels,
            anchor,
            probe.widths,
            _shares(probe),
            limit=auto.CHEAP_LIMIT if cheap else MAX_ANCHORS,
            trained_on_anchors=trained_on_anchors,
        )
        return Stage(stage.encoders, again)

    return [grown(stage) for stage in stages]


def _shares(probe: KernelProbe) -> list[float]:
    """Each encoder's share of the distance, which its scale stands for."""
    pairs = zip(by_encoder(probe.space.centre, probe.widths), by_encoder(probe.space.scale, probe.widths), strict=True)
    return [float(scale[0] ** 2 * max(1 - centre @ centre, 1e-4)) for centre, scale in pairs]
