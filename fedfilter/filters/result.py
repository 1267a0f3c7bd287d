"""What screening returns."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.changes import Changes, read_decisions
from fedfilter.images.collection import Images
from fedfilter.images.formats import is_file, skipped_note
from fedfilter.storage import StrPath

OFF_TOPIC, WRONG_LABEL, UNREADABLE, LISTED = "off-topic", "wrong-label", "unreadable", "listed"
COLUMNS = ("index", "path", "label", "keep", "score", "p_value", "reason", "suggested_label")
NEARLY_ALL = 0.9
SHOWN_CLASSES = 12
DRIFTED = 1  # standard deviations of the reference


@dataclass(frozen=True)
class Summary:
    images: int
    kept: int
    reasons: Mapping[str, int]
    """How many images were dropped for each reason."""
    classes: Mapping[str, Mapping[str, int]]
    """For each given label, its `images`, how many were `kept`, of those `corrected`, and the count for each reason."""
    junk_share: float
    """The filter's estimate, which allows for the junk that it could not single out."""
    unknown_classes: Sequence[str]
    corrected: int = 0
    """How many of the kept images got another label."""
    drift_score: float = 0.0
    """How far the kept images lie outside the reference, in its own standard deviations. About 0 if alike."""
    drift_by_class: Mapping[str, float] = field(default_factory=dict)
    skipped: Mapping[str, int] = field(default_factory=dict)
    """How many files of each type were not read as images."""
    notes: Sequence[str] = ()
    """What the user should know about how the data was read."""

    @classmethod
    def of(
        cls,
        labels: Sequence[str],
        reasons: Sequence[str],
        corrected: Sequence[bool],
        junk_share: float,
        unknown: Sequence[str],
    ) -> Summary:
        classes: dict[str, Counter[str]] = {label: Counter(images=0, kept=0) for label in sorted(set(labels) - {""})}
        for (label, reason, changed), count in Counter(zip(labels, reasons, corrected, strict=True)).items():
            classes.get(label, Counter()).update(
                dict.fromkeys(["images", reason or "kept", *["corrected"] * changed], count)
            )
        dropped = Counter(reasons)
        kept, by_class = dropped.pop("", 0), {label: dict(counts) for label, counts in classes.items()}
        return cls(len(reasons), kept, dict(dropped), by_class, junk_share, unknown, sum(corrected))

    @property
    def drift(self) -> bool:
        """Whether the kept images differ from the reference, as those of another camera do."""
        return self.drift_score > DRIFTED

    @property
    def warnings(self) -> list[str]:
        notes = []
        if self.images and self.kept <= (1 - NEARLY_ALL) * self.images + 1e-9:
            notes.append(
                f"{'Nearly all' if self.kept else 'All'} the data would go. Check that this is the right filter."
            )
        elif lost := [name for name, n in self.classes.items() if n["kept"] <= (1 - NEARLY_ALL) * n["images"]]:
            notes.append(f"All or nearly all of a whole class would go: {listing(lost)}.")
        if self.unknown_classes:
            counts = {name: self.classes.get(name, {}) for name in self.unknown_classes}
            found = [f"{name} (kept {n.get('kept', 0):,} of {n.get('images', 0):,})" for name, n in counts.items()]
            notes.append(
                f"Not in the reference, so taken as new classes: {listing(found)}. "
                "Add them to the filter, so that all sites number them alike."
            )
        return [*notes, *self.notes]

    def as_dict(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return {**asdict(self), "drift": self.drift, "warnings": self.warnings}

    def __str__(self) -> str:
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in sorted(self.reasons.items())) or "none"
        corrected = f", {self.corrected:,} of them with a corrected label" if self.corrected else ""
        lines = [
            f"Kept {self.kept:,} of {self.images:,} images{corrected}. Dropped: {dropped}.",
            f"Estimated junk share: {self.junk_share:.1%}. "
            f"The kept images {'have drifted from' if self.drift else 'show no drift from'} the reference "
            f"({self.drift_score:z.1f} of its standard deviations; drift starts at {DRIFTED}).",
        ]
        if self.classes:
            lines.append(
                "Kept by class: " + listing([f"{k} {n['kept']:,}/{n['images']:,}" for k, n in self.classes.items()])
            )
        farthest = sorted(self.drift_by_class.items(), key=lambda pair: -pair[1])
        if drifted := [f"{k} {far:.1f}" for k, far in farthest if far > DRIFTED and k not in self.unknown_classes]:
            lines.append(f"Drift by class: {listing(drifted)}")
        return "\n".join([*lines, *skipped_note(self.skipped), *self.warnings])


def listing(names: Sequence[str]) -> str:
    return ", ".join(names[:SHOWN_CLASSES]) + (
        f" and {len(names) - SHOWN_CLASSES} more" if len(names) > SHOWN_CLASSES else ""
    )


@dataclass(frozen=True)
class Result:
    """One entry per input image, in input order."""

    keep: Mask
    scores: Floats
    """From 0 to 1; higher is more suspect."""
    p_values: Floats
    reasons: NDArray[np.str_]
    summary: Summary
    labels: Sequence[str] = field(repr=False)
    """Each image's label as text, after any correction."""
    images: Images = field(repr=False)
    label_numbers: Ints = field(repr=False)
    """Each image's label as the reference numbers it; -1 if it has none, or one that the reference lacks."""
    novelty: Floats = field(repr=False)
    """Higher for images that are less like the reference, whatever their label."""
    suggested_labels: Sequence[str | int | None] = field(repr=False)
    """For an image whose label seems wrong, the likeliest class, in the data's own form of label."""
    given_labels: Sequence[str] = field(repr=False)
    corrected: Mask = field(repr=False)
    """Where `labels` and `label_numbers` are not the given ones."""
    corrected_images: Images = field(repr=False)
    """`images`, which have the given labels, with the corrected ones."""
    verdicts: np.ndarray = field(repr=False)
    """What the decision step said of each image."""
    readable: Mask = field(repr=False)
    blank: Mask = field(repr=False)
    listed: Mask = field(repr=False)
    """The images that the overrides name."""
    digests: Sequence[bytes] = field(repr=False)

    @property
    def paths(self) -> Sequence[str] | None:
        return self.images.paths

    @property
    def files(self) -> list[str] | None:
        """Where each image's file is, while `paths` are as the folder or table has them. Empty for a row with none."""
        if self.paths is None:
            return None
        return [os.path.abspath(raw) if is_file(raw) else "" for raw in self.images.items]

    def changes_since(self, earlier: Result | StrPath) -> Changes:
        """What has arrived, gone and been decided otherwise since an earlier result, or its `decisions.csv`."""
        return Changes.between(earlier.rows() if isinstance(earlier, Result) else read_decisions(earlier), self.rows())

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows of `decisions.csv`."""
        paths = self.paths or [""] * len(self.keep)
        figures = (values.tolist() for values in (self.keep.astype(int), self.scores, self.p_values, self.reasons))
        for row in zip(range(len(paths)), paths, self.labels, *figures, self.suggested_labels, strict=True):
            yield dict(zip(COLUMNS, row, strict=True))
