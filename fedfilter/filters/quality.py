"""How well a filter tells each of its classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedfilter.filters.evidence.evidence import Usual
from fedfilter.filters.result import listing

WEAK = 0.75


@dataclass(frozen=True)
class Quality:
    recall: Mapping[str, float]
    """For each class, the share of its reference images that the others recognise. From sums, an estimate."""
    images: Mapping[str, int]

    @classmethod
    def of(cls, classes: Sequence[str], usual: Usual) -> Quality:
        counts = (round(count) for count in usual.counts.tolist())
        return cls(dict(zip(classes, usual.recalls.tolist(), strict=True)), dict(zip(classes, counts, strict=True)))

    @property
    def weak(self) -> list[str]:
        """The classes that need more reference images, the weakest first."""
        return sorted((name for name, recall in self.recall.items() if recall < WEAK), key=self.recall.__getitem__)

    def __str__(self) -> str:
        weakest_first = sorted(self.recall, key=self.recall.__getitem__)
        text = "Recognised by class: " + listing(
            [f"{n} {self.recall[n]:.0%} of {self.images[n]:,}" for n in weakest_first]
        )
        if self.weak:
            text += (
                f"\nThese need more reference images, or more of their wrong labels will stay: {listing(self.weak)}."
            )
        return text
