"""A client's data as `screen` reads it: the images, the class of each, and what the user should know about both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedfilter.arrays import Ints
from fedfilter.config import Rule
from fedfilter.errors import FedFilterError
from fedfilter.filters import private_round
from fedfilter.filters.overrides import Override, read_overrides
from fedfilter.filters.result import UNREADABLE, WRONG_LABEL
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.labels import Classes, plain, written_number
from fedfilter.images.sources import as_images

NO_CLASS_NUMBERS = 0.7  # numbered folders whose images are called wrong this often are patients or days
ENOUGH = 20
OPACUS = "Judged image by image, because Opacus is imported. Pass per_image=False if you do not train with DP-SGD."


@dataclass(frozen=True)
class Intake:
    images: Images
    labels: Ints
    """Each image's position among the reference's classes, or `NO_LABEL`."""
    names: list[str]
    """Each image's label as text."""
    unknown: list[str]
    """The labels that the reference lacks."""
    forced: Mapping[int, Override]
    """The overrides, by row."""
    by_number: bool
    """Whether labels were matched by their number, which may be another numbering than the reference's."""
    per_image: bool
    notes: list[str]

    @classmethod
    def of(cls, data: Any, options: Mapping[str, Any], rule: Rule, classes: Classes) -> Intake:
        per_image, private = bool(rule.per_image), private_round.current.get()
        fields = {name: options.get(name) for name in ("image", "label", "classes")}
        images = as_images(data, **fields, known=classes.names, per_image=per_image)
        labels, names = classes.match(images, per_image=per_image), images.label_names()
        pairs = set(zip(names, labels.tolist(), strict=True))
        unknown = sorted(name for name, label in pairs if name and label == NO_LABEL and len(classes))
        renamed = {name: classes.names[label] for name, label in pairs if label != NO_LABEL}
        by_number = images.classes is None or any(plain(name) != plain(own) for name, own in renamed.items())
        names = [renamed.get(name, name) if written_number(name) is not None else name for name in names]
        file, by_index = options.get("overrides"), not (private and private.per_image)
        forced = read_overrides(file, images, by_index=by_index, per_image=per_image) if file else {}
        notes = [*images.notes, *[OPACUS] * private_round.switched_on_by_opacus(options.get("per_image"))]
        return cls(images, labels, names, unknown, forced, by_number, per_image, notes)

    def with_new_classes(self, known: int) -> Ints:
        """`labels`, with those that the reference lacks numbered after its own."""
        new = {name: known + (0 if self.per_image else number) for number, name in enumerate(self.unknown)}
        return np.where(self.labels == NO_LABEL, [new.get(name, NO_LABEL) for name in self.names], self.labels).astype(
            int
        )

    def own_targets(self, classes: Classes) -> dict[int, int]:
        """For each position among the classes that the data has a name for, its place in `images.classes`."""
        images = self.images
        own = Images(
            range(count := len(images.classes or ())), np.arange(count), images.classes, declared=images.declared
        )
        found = zip(classes.match(own, per_image=self.per_image).tolist(), range(count), strict=True)
        return {position: target for position, target in found if position != NO_LABEL}

    def own_name(self, position: int, classes: Classes) -> str:
        """What the data would call a class that it has no image of: its number, if that is how it calls the others."""
        by_number = all(written_number(own) is not None for own in self.images.classes or ())
        name = classes.names[position]
        return str(classes.numbers[position]) if by_number and written_number(name) is None else name

    def in_own_form(self, positions: Ints, classes: Classes) -> list[str | int | None]:
        """Classes as the data would label them: by its integers where it holds integers, and else by name."""
        images, spelt = self.images, self.own_targets(classes)

        def form(position: int) -> str | int | None:
            if images.classes is None:
                return classes.numbers[position]
            if images.numbered or (images.integer_cells and images.declared):
                return spelt.get(position)
            name = str(images.classes[spelt[position]]) if position in spelt else self.own_name(position, classes)
            return written_number(name) if images.integer_cells else name

        forms = {position: form(position) for position in set(positions.tolist()) - {NO_LABEL}}
        return [forms.get(position) for position in positions.tolist()]

    def check_numbering(self, refuse_renumbered: Callable[[], None]) -> None:
        """Run a check of the numbers, if they were relied on. It rests on many images, so per image it only warns."""
        try:
            if self.by_number:
                refuse_renumbered()
        except FedFilterError as error:
            if not self.per_image:
                raise
            self.notes.append(_sentence(error))

    def check_outcome(self, reasons: NDArray[np.str_]) -> None:
        """Raise where the reasons show that the data was misread, and note the errors that single images gave."""
        if faults := self.images.faults:
            if private_round.current.get() is None and (reasons == UNREADABLE).mean() > 0.5:
                raise faults[0]
            self.notes.append(f"Some images count as unreadable, though they may be sound: {faults[0]}")
        found = () if self.images.declared else self.images.classes or ()
        numbered = self.by_number and found and all(map(str.isdecimal, found))
        wrong = reasons[self.labels != NO_LABEL] == WRONG_LABEL
        if numbered and not self.per_image and len(wrong) >= ENOUGH and wrong.mean() > NO_CLASS_NUMBERS:
            raise FedFilterError(
                "the numbers that label these images do not seem to be the reference's classes. "
                "Pass the names behind them as classes=[...], or use_labels=False (--no-labels)."
            )


def _sentence(error: Exception) -> str:
    return str(error)[0].upper() + str(error)[1:]
