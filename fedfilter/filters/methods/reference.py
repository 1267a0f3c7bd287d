"""The trusted images, checked and split for fitting."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from fedfilter.arrays import Mask
from fedfilter.encoders.batch import Batch
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence.kernel_probe import rank_in_class
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.labels import Classes

MIN_IMAGES = 50
MIN_PER_CLASS = 5
MAX_CLASSES = 2000
MAX_ANCHORS, MAX_HELD_OUT = 8000, 4000
log = logging.getLogger("fedfilter")


@dataclass(frozen=True)
class Reference:
    batch: Batch
    """In random order."""
    classes: Classes

    @classmethod
    def of(cls, images: Images, side: int, seed: int) -> Reference:
        """Unreadable images and copies are left out. Labels count if most images have one, of two classes or more."""
        batch = Batch.of(images, side)[0]
        readable = batch.images.readable(side)
        if not readable.all():
            log.warning("fedfilter: some reference images are unreadable, and are left out.")
        batch = batch.take(np.random.default_rng(seed).permutation(np.flatnonzero(readable)))
        has_label = batch.labels != NO_LABEL
        if 2 * has_label.sum() > len(batch) and len(Classes.of(batch.images)) > 1:
            batch = batch.take(has_label)
        else:
            batch = replace(batch, images=batch.images.unlabelled())
        require_enough(len(batch))
        classes = Classes.of(batch.images)
        positions = np.searchsorted(classes.numbers, batch.labels) if len(classes) else batch.labels
        return cls(replace(batch, images=replace(batch.images, targets=positions)), classes)

    def require_labels(self, method: str) -> None:
        if not len(self.classes):
            raise FedFilterError(
                f"the method {method} needs a reference with labels of two classes or more. "
                "Add labels (one subfolder per class), or use auto or forte."
            )

    def check_classes(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise FedFilterError(
                f"reference has {len(self.classes):,} classes; the limit is {MAX_CLASSES:,}. Merge some."
            )
        counts = np.bincount(self.batch.labels[self.batch.labels != NO_LABEL])
        if len(counts) and counts.min() < MIN_PER_CLASS:
            raise FedFilterError(
                f'reference has {counts.min()} images of class "{self.classes.names[int(counts.argmin())]}"; '
                f"each class needs at least {MIN_PER_CLASS}. Add images, or remove the class."
            )

    def split(self, share: float) -> tuple[Batch, Mask]:
        """The images to use, and which of them are anchors. The others, a `share`, are drawn at random.

        Past `MAX_ANCHORS` the commonest classes are thinned. A class's last two images always stay anchors.
        """
        labels = self.batch.labels
        spare = rank_in_class(labels[::-1])[::-1] >= 2
        aside = spare & (np.cumsum(spare) <= min(round(share * len(labels)), MAX_HELD_OUT))
        used = aside.copy()
        used[np.flatnonzero(~aside)[np.argsort(rank_in_class(labels[~aside]), kind="stable")[:MAX_ANCHORS]]] = True
        return self.batch.take(used), ~aside[used]


def every_second(rows: Mask) -> Mask:
    """Half of `rows`: those that calibrate p-values, where the other half must serve to fit constants."""
    return np.asarray(rows & (np.cumsum(rows) % 2 == 1))


def require_enough(count: int) -> None:
    if count < MIN_IMAGES:
        raise FedFilterError(
            f"reference has {count} distinct, readable images; it needs at least {MIN_IMAGES}, "
            "and works well from 200. Add images."
        )
