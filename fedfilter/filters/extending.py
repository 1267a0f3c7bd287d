"""`extend`: more trusted images, or new classes, for a filter that exists. Only these are embedded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedfilter.confidential import confidential, log
from fedfilter.config import Rule
from fedfilter.encoders.batch import Batch
from fedfilter.errors import FedFilterError
from fedfilter.filters.blanks import blank_limit
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.filter import Filter
from fedfilter.filters.fitting import report_classes
from fedfilter.filters.growing import grown_kernel_stages, grown_linear_stages, unseen
from fedfilter.filters.intake import Intake
from fedfilter.filters.methods.reference import MAX_CLASSES, MIN_PER_CLASS
from fedfilter.hardware import idle_blas
from fedfilter.images.collection import NO_LABEL
from fedfilter.images.fields import Field
from fedfilter.images.formats import skipped_note
from fedfilter.images.labels import Classes, written_number


@confidential()
@idle_blas()
def extend(
    fitted: Filter,
    reference: Any,
    *,
    classes: Sequence[str] | None = None,
    image: Field = None,
    label: Field = None,
    seed: int = 0,
) -> Filter:
    """A new filter that also knows these trusted images. Classes keep their numbers, and new ones come after them."""
    last = fitted.stages[-1]
    if not isinstance(last.scorer, KernelProbe | LinearProbe):
        raise FedFilterError(f"a filter of the method {fitted.method} cannot be extended. Fit it again to all images.")
    fields = {"classes": classes, "image": image, "label": label}
    intake = Intake.of(reference, fields, Rule(per_image=False), fitted.labelling)
    for note in (*intake.notes, *skipped_note(intake.images.skipped)):
        log.warning("fedfilter: %s", note)
    labelling = _with_new(fitted.labelling, intake)
    batch = _usable(
        fitted, Batch.of(replace(intake.images, targets=intake.with_new_classes(len(fitted.labelling))), fitted.side)[0]
    )
    batch = batch.take(np.random.default_rng(seed).permutation(len(batch)))
    _check_new_classes(batch, labelling, len(fitted.labelling))

    if isinstance(last.scorer, LinearProbe):
        stages = grown_linear_stages(last, last.scorer, batch, len(labelling))
    else:
        stages = grown_kernel_stages(fitted.stages, batch, trained_on_anchors=fitted.method == "fast")
    limit = min(fitted.blank_limit, blank_limit(batch, stages[0].encoders[0]))
    gallery = fitted.gallery and fitted.gallery.with_images(batch, stages[0])
    return report_classes(replace(fitted, labelling=labelling, stages=stages, gallery=gallery, blank_limit=limit))


def _usable(fitted: Filter, batch: Batch) -> Batch:
    """The images that are labelled, if the filter has classes, are readable, and are not in it yet."""
    if fitted.classes:
        batch = _keeping(batch, batch.labels != NO_LABEL, "have no label", "Put them in a subfolder for each class.")
    embeddings, readable = batch.embed((last := fitted.stages[-1]).encoders)
    batch = _keeping(batch, readable, "are unreadable", "Check the files.")
    if isinstance(last.scorer, KernelProbe):
        fresh = unseen(last.scorer, embeddings[readable])
        batch = _keeping(batch, fresh, "are in the filter already", "Pass other images.")
    return batch


def _keeping(batch: Batch, usable: np.ndarray, fault: str, fix: str) -> Batch:
    if not usable.any():
        raise FedFilterError(f"nothing to add: {f'the images {fault}' if len(batch) else 'there are no images'}. {fix}")
    if not usable.all():
        log.warning("fedfilter: %d of the images %s, and are left out.", (~usable).sum(), fault)
    return batch.take(usable)


def _with_new(classes: Classes, intake: Intake) -> Classes:
    """A new class takes the next number. Where labels are bare numbers, it keeps its own."""
    numbers, bare = (
        list(classes.numbers),
        intake.images.classes is None or classes.names == [*map(str, classes.numbers)],
    )
    for name in intake.unknown:
        own = written_number(name) if bare else None
        numbers.append(max(numbers) + 1 if own is None or own in numbers else own)
    return Classes([*classes.names, *intake.unknown], numbers)


def _check_new_classes(batch: Batch, classes: Classes, known: int) -> None:
    if len(classes) > MAX_CLASSES:
        raise FedFilterError(f"that makes {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Merge some.")
    for position in range(known, len(classes)):
        if (count := int((batch.labels == position).sum())) < MIN_PER_CLASS:
            raise FedFilterError(
                f'there are {count} images of the new class "{classes.names[position]}"; it needs at least '
                f"{MIN_PER_CLASS}. Add images, or correct the name."
            )
