"""A fitted filter: `screen` and `subset`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from fedfilter import progress
from fedfilter.confidential import confidential, summaries
from fedfilter.config import Rule
from fedfilter.config_files import validated
from fedfilter.encoders.batch import Batch
from fedfilter.errors import FedFilterError
from fedfilter.filters import file_format, private_round
from fedfilter.filters.blanks import BLANK
from fedfilter.filters.cascade import worth_scouting
from fedfilter.filters.decision.rules import keeps
from fedfilter.filters.gallery import Gallery
from fedfilter.filters.intake import Intake
from fedfilter.filters.memory import FINDING, decide
from fedfilter.filters.methods.method import Stage
from fedfilter.filters.options import refuse_unused_rule
from fedfilter.filters.outcome import outcome
from fedfilter.filters.quality import Quality
from fedfilter.filters.renumbering import refuse_renumbered
from fedfilter.filters.result import Result
from fedfilter.filters.subsetting import kept_subset
from fedfilter.images.collection import NO_LABEL, pick
from fedfilter.images.fields import Field
from fedfilter.images.labels import Classes
from fedfilter.images.reduced_copies import decoding_once
from fedfilter.own_files import refuse_unless_filter
from fedfilter.storage import StrPath

BLOCK = 8192  # a larger client is judged in random parts of this size, which keeps time linear and memory flat
NOTABLE = 100  # among fewer images, a class goes by chance


class Options(TypedDict, total=False):
    """The keyword options of `screen` and `subset`."""

    per_image: bool | None
    use_labels: bool
    loss_ratio: float
    max_good_dropped: float | None
    threshold: str | float
    classes: Sequence[str] | None
    image: Field
    label: Field
    overrides: StrPath | None
    report_only: bool
    relabel: bool


@dataclass(frozen=True, repr=False)
class Filter:
    method: str
    labelling: Classes
    side: int
    """The resolution at which images are compared."""
    usual_size: Sequence[int]
    stages: Sequence[Stage]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The `Rule` options that were given to `fit`."""
    losses: Sequence[float] = ()
    gallery: Gallery | None = None
    blank_limit: float = BLANK
    """The contrast up to which a frame counts as blank."""

    def __repr__(self) -> str:
        return f"<fedfilter.Filter: {self.method}, {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        return list(self.labelling.names)

    @property
    def quality(self) -> Quality | None:
        """How well it tells each class; None for a filter that does not use labels."""
        usual = getattr(self.stages[-1].scorer, "usual", None)
        return Quality.of(self.classes, usual) if usual and self.classes else None

    def save(self, path: StrPath, *, weights: bool = True) -> None:
        """Without `weights`, pretrained ones are left out: `load` then gets them by name, and checks their hash."""
        refuse_unless_filter(path := Path(path).expanduser())
        file_format.write(path, self, weights=weights)

    @confidential()
    def screen(self, data: Any, **options: Unpack[Options]) -> Result:
        """Decide on each image. The summary is logged on this machine only."""
        rule = self.rule(options)
        intake = Intake.of(data, {**self.defaults, **options}, rule, self.labelling)
        images = intake.images
        judged = intake.with_new_classes(len(self.labelling)) if rule.use_labels else np.full(len(images), NO_LABEL)
        batch, position = Batch.of(replace(images, targets=judged), self.side)
        found = self._judge(batch, rule)
        rows, readable, blank = found["row"], found["readable"], found["blank"]
        intake.check_numbering(
            lambda: refuse_renumbered(batch.labels[readable], rows["shows"][readable], self.labelling)
        )
        for chance in ("junk", "off_topic", "risk", "score"):
            rows[chance][blank | ~readable] = 1
        keep = keeps(rows, batch.labels, rule) & readable & ~blank
        report_only = options.get("report_only", False)
        result = outcome(
            intake,
            self.labelling,
            rows[position],
            keep=keep[position],
            readable=readable[position],
            blank=blank[position],
            digests=pick(batch.digests, position),
            relabel=bool(options.get("relabel")),
            report_only=report_only,
        )
        summary = result.summary
        notable = report_only or summary.notes or (summary.warnings and len(images) >= NOTABLE)
        preface = "Report only, so nothing is dropped.\n" * report_only
        summaries.log(logging.WARNING if notable else logging.INFO, "fedfilter: %s%s", preface, summary)
        return result

    @confidential()
    def subset(self, data: Any, **options: Unpack[Options]) -> Any:
        """The kept images of `data`, as the same kind of object. Raises `NothingLeftError` if there are none."""
        per_image = bool(self.rule(options).per_image)
        return kept_subset(data, partial(self.screen, **options), self.labelling, options, per_image=per_image)

    def rule(self, options: Mapping[str, Any]) -> Rule:
        """The filter's own defaults under `options`, checked against what the reference can support."""
        own = Options.__annotations__.keys() - Rule.model_fields.keys()
        rule = validated(Rule, {**self.defaults, **{key: value for key, value in options.items() if key not in own}})
        refuse_unused_rule(rule, options)
        if options.get("relabel") not in (None, True, False):
            raise FedFilterError(f"relabel cannot be {options['relabel']!r}. Pass True or False.")
        if options.get("relabel") and not (rule.use_labels and self.quality):
            raise FedFilterError(
                "relabel needs labels, and a filter that judges them. "
                "Remove it, or use the method auto, fast or forte, with a labelled reference and use_labels=True."
            )
        held_out = self.stages[-1].scorer.calibration_size
        if rule.max_good_dropped and not held_out:
            raise FedFilterError("max_good_dropped needs a filter that was fitted to trusted images. Remove it.")
        if rule.max_good_dropped and rule.max_good_dropped * (held_out + 1) < 1:
            raise FedFilterError(
                f"max_good_dropped={rule.max_good_dropped:g} cannot be guaranteed by {held_out} held-out reference "
                f"images. Use {np.ceil(1e4 / (held_out + 1)) / 1e4:g} or more, or a larger reference."
            )
        return rule.model_copy(update={"per_image": private_round.decides_per_image(rule.per_image)})

    @decoding_once()
    def _judge(self, batch: Batch, rule: Rule) -> np.ndarray:
        exacting = rule.per_image or rule.max_good_dropped or rule.threshold != "adaptive"
        stages = self.stages if worth_scouting(len(batch)) and not exacting else self.stages[-1:]
        found = np.zeros(len(batch), FINDING)
        with progress.bar("Screening", len(batch)) as advance:
            for block in np.array_split(np.arange(len(batch)), len(batch) // BLOCK + 1):
                found[block] = decide(
                    stages,
                    self._identity,
                    batch.take(block),
                    per_image=bool(rule.per_image),
                    blank_limit=self.blank_limit,
                )
                advance(len(block))
        return found

    @cached_property
    def _identity(self) -> str:
        return file_format.identity(self.stages)
