"""A filter with no trusted images: the clients are each other's reference, and send only sums.

In each round a site weighs its images by their chance of being good under the last round's totals, and sums them.
Where there is a scout, only a sample and the doubtful images take part, so that the costly encoder need not see all.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.config import Rule
from fedfilter.encoders.batch import Batch
from fedfilter.encoders.encoder import Encoder
from fedfilter.errors import FedFilterError
from fedfilter.filters.blanks import BLANK, are_blank
from fedfilter.filters.decision.contribution import FEWEST_IN_CLASS, FEWEST_IN_NODE, withheld
from fedfilter.filters.decision.looks import first_looks
from fedfilter.filters.decision.verdicts import parts, verdicts
from fedfilter.filters.evidence.constants import SURE
from fedfilter.filters.evidence.kernel_probe import rank_in_class
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.sums import Sums, features
from fedfilter.filters.filter import Filter
from fedfilter.filters.intake import Intake
from fedfilter.filters.methods.auto import has_scout, linear_stages
from fedfilter.filters.methods.reference import MIN_IMAGES
from fedfilter.filters.scouting import Scouted
from fedfilter.hardware import idle_blas
from fedfilter.images.collection import NO_LABEL
from fedfilter.images.labels import Classes

ROUNDS = 4
SAMPLE, FEWEST, PER_CLASS = 0.25, 120, 10  # a site's sample: a share, a count, and a count for each class
SIGNIFICANT = 4  # standard errors by which labels must follow the images


@dataclass(frozen=True)
class Site:
    """One site's distinct, readable images of the federation's classes, in an order that follows from their content."""

    embeddings: Floats
    labels: Ints
    digests: Sequence[bytes]
    look: Callable[[Mask], None] = lambda wanted: None
    """Completes the embeddings of these images."""


@dataclass(frozen=True)
class Federation:
    """What every site agrees on before the first round."""

    classes: Classes
    encoders: Sequence[Encoder]
    shares: Sequence[float]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def side(self) -> int:
        return max(encoder.size for encoder in self.encoders)

    @property
    def widths(self) -> list[int]:
        return [encoder.width for encoder in self.encoders]

    @property
    def nothing(self) -> Sums:
        return Sums.empty(self.widths, len(self.classes))

    def site(self, data: Any, *, per_image: bool = False, **fields: Any) -> Site:
        """`data` as `screen` takes it. With `per_image`, no image sways how another is read."""
        intake = Intake.of(data, fields, Rule(per_image=per_image), self.classes)
        batch = Batch.of(replace(intake.images, targets=intake.labels), self.side)[0]
        batch = batch.take(batch.labels != NO_LABEL)
        first = 1 if has_scout(self.encoders) and not per_image else len(self.encoders)
        embeddings, readable = batch.embed(self.encoders[:first])
        batch = batch.take(usable := readable & ~are_blank(batch, self.encoders[0], readable, BLANK))
        images = Scouted(batch, embeddings[usable], self.encoders[first:])
        return Site(images.embeddings, batch.labels, batch.digests, images.look)

    @idle_blas()
    def weights(self, site: Site, probe: LinearProbe | None, summed: Floats | None = None) -> Floats:
        """What each image counts for in this round. `summed` is what it counted for in the sums behind `probe`."""
        summed = np.zeros(len(site.labels)) if summed is None else summed
        site.look(chosen := self._chosen(site, probe, summed))
        good = chosen.astype(float)
        if probe and chosen.sum() >= FEWEST_IN_NODE:
            good[chosen] -= _judged(probe, site, chosen, summed)["junk"]
        return withheld(good, site.labels, len(self.classes))

    def _chosen(self, site: Site, probe: LinearProbe | None, summed: Floats) -> Mask:
        """A sample. Once the totals are screened, rare and doubtful images join, or all if the task is hard."""
        everything = np.ones(count := len(site.labels), bool)
        if not has_scout(self.encoders):
            return everything
        sample = np.arange(count) < max(SAMPLE * count, FEWEST, PER_CLASS * len(np.unique(site.labels)))
        if sample.all() or not (probe and probe.screened):
            return sample
        if probe.usual.accuracy < SURE:
            return everything
        scouted = _judged(probe.scout, site, everything, summed)
        doubtful = first_looks(scouted["risk"], scouted["junk"].mean())
        return np.asarray(sample | (summed > 0) | (rank_in_class(site.labels) < PER_CLASS) | doubtful)

    def sums(self, site: Site, weights: Floats) -> Sums:
        site.look(weights > 0)
        total, counted = self.nothing, np.flatnonzero(weights > 0)
        for rows in (counted[part] for part in parts(len(counted))):
            total += Sums.of(
                features(site.embeddings[rows], self.widths), site.labels[rows], weights[rows], len(self.classes)
            )
        return total

    def trusted(self, site: Site) -> Sums:
        """The sums of trusted images, which join every round's totals."""
        counts = np.bincount(site.labels, minlength=len(self.classes))
        if counts.min() < FEWEST_IN_CLASS:
            raise FedFilterError(
                f'reference has {counts.min()} images of class "{self.classes.names[int(counts.argmin())]}"; '
                f"each class needs at least {FEWEST_IN_CLASS}, and works well from 5. Add images."
            )
        return self.sums(site, np.ones(len(site.labels)))

    def probe(self, totals: Sums, *, screened: bool) -> LinearProbe:
        """`screened`: whether the sites weighed their images by an earlier probe, or the totals are all trusted."""
        return LinearProbe(self.widths, self.shares, totals, screened)

    @idle_blas()
    def check(self, probe: LinearProbe) -> None:
        """Raise if a round's totals are too small or too noisy to judge by."""
        counts = probe.sums.denoised(len(self.encoders)).by_class[:, -1]
        if counts.sum() < MIN_IMAGES or (counts > 0).sum() < 2:
            if probe.sums.noise[0]:
                raise FedFilterError(
                    "the privacy noise drowns the sites' sums. Add sites or images, raise ε, or fit to trusted images."
                )
            raise FedFilterError(
                f"the federation is too small to fit: {counts.sum():.0f} images of {(counts > 0).sum()} classes count, "
                f"and it needs {MIN_IMAGES} of two or more. A site counts from {FEWEST_IN_NODE} labelled images, and a "
                f"class from {FEWEST_IN_CLASS} at one site. Check the class names, or add sites or images."
            )
        usual = probe.usual
        agreement = counts @ (usual.affinities.diagonal() - counts @ usual.affinities / counts.sum()) / counts.sum()
        if agreement < SIGNIFICANT * usual.spread * np.sqrt(2 / counts.sum() / (counts > 0).sum()):
            raise FedFilterError(
                "the federation is too noisy to fit: its labels do not follow its images. "
                "Check that all sites name or number the classes alike, or add trusted images as the reference."
            )

    def filter(self, probe: LinearProbe) -> Filter:
        side = self.side
        made = Filter("auto", self.classes, side, (side, side), linear_stages(self.encoders, probe), self.defaults)
        made.rule({})
        return made


def _judged(probe: LinearProbe, site: Site, chosen: Mask, summed: Floats) -> np.ndarray:
    """One `ROW` for each chosen image, with its own share of the sums taken out."""
    members, found = np.flatnonzero(chosen), []
    for rows in (members[part] for part in parts(len(members))):
        embeddings, labels = site.embeddings[rows, : sum(probe.widths)], site.labels[rows]
        evidence = probe.weigh(embeddings, labels, per_image=False, summed=summed[rows])
        found.append(verdicts(evidence, labels, per_image=False))
    return np.concatenate(found)
