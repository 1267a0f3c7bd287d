"""From each image's verdict to a `Result`: corrections, overrides, reasons and the summary."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedfilter.arrays import Floats, Mask
from fedfilter.filters.corrections import corrected, listed_labels, sure_labels
from fedfilter.filters.decision.verdicts import seem_mislabelled
from fedfilter.filters.intake import Intake
from fedfilter.filters.result import LISTED, OFF_TOPIC, UNREADABLE, WRONG_LABEL, Result, Summary
from fedfilter.images.collection import NO_LABEL
from fedfilter.images.labels import Classes

PRIOR_IMAGES = 5  # so many images with no drift join each mean, since a few may lie far out by chance


def outcome(
    intake: Intake,
    classes: Classes,
    rows: np.ndarray,
    *,
    keep: Mask,
    readable: Mask,
    blank: Mask,
    digests: Sequence[bytes],
    relabel: bool,
    report_only: bool,
) -> Result:
    """The arrays have one entry per input image, and `keep` is the rule's own decision."""
    reasons = np.select([keep, ~readable, seem_mislabelled(rows)], ["", UNREADABLE, WRONG_LABEL], OFF_TOPIC)
    intake.check_outcome(reasons)
    suggested = np.where(reasons == WRONG_LABEL, rows["rival"], NO_LABEL)

    listed = np.isin(np.arange(len(keep)), list(intake.forced))
    sure = sure_labels(rows, (reasons == WRONG_LABEL) & ~listed & relabel, intake, classes)
    positions = np.maximum(sure, listed_labels(intake, classes))
    changed, fixed = positions != NO_LABEL, corrected(intake, positions, classes)
    for row, override in intake.forced.items():
        reasons[row] = "" if override.keep else reasons[row] or LISTED
    junk_share = float(np.mean(reasons != "" if intake.per_image else rows["junk"])) if len(keep) else 0.0
    reasons[changed] = ""
    keep = reasons == ""

    summary = Summary.of(intake.names, reasons.tolist(), changed.tolist(), junk_share, intake.unknown)
    summary = _with_drift(summary, fixed, rows["deviations"], keep & readable)
    final = intake if report_only else fixed
    return Result(
        keep=readable if report_only else keep,
        scores=rows["score"].copy(),
        p_values=rows["p_value"].copy(),
        reasons=reasons,
        summary=replace(summary, skipped=intake.images.skipped, notes=intake.notes),
        labels=final.names,
        images=intake.images,
        label_numbers=classes.label_numbers(final.labels),
        novelty=rows["novelty"].copy(),
        suggested_labels=intake.in_own_form(suggested, classes),
        given_labels=intake.names,
        corrected=changed & (not report_only),
        corrected_images=final.images,
        verdicts=rows,
        readable=readable,
        blank=blank,
        listed=listed,
        digests=digests,
    )


def _with_drift(summary: Summary, intake: Intake, deviations: Floats, kept: Mask) -> Summary:
    """A new class is unlike the reference by its nature, so it does not count toward the whole."""
    names, group = np.unique(np.array(intake.names, str)[kept], return_inverse=True)
    sums, counts = np.bincount(group, deviations[kept], len(names)), np.bincount(group, minlength=len(names))
    known = ~np.isin(names, intake.unknown)
    by_class = dict(zip(names.tolist(), (sums / (counts + PRIOR_IMAGES)).tolist(), strict=True))
    by_class.pop("", None)
    score = float(sums[known].sum() / (counts[known].sum() + PRIOR_IMAGES))
    return replace(summary, drift_score=score, drift_by_class=by_class)
