"""Which labels are corrected: those that the filter is sure about, and those that an operator has listed."""

from dataclasses import replace

import numpy as np

from fedfilter.arrays import Ints, Mask
from fedfilter.errors import FedFilterError
from fedfilter.filters.intake import Intake
from fedfilter.filters.result import listing
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.labels import Classes, Number, plain, written_number

SURE_LABEL = 0.8
"""From this chance that it is right, a suggested label replaces the given one."""


def sure_labels(rows: np.ndarray, dropped: Mask, intake: Intake, classes: Classes) -> Ints:
    """Each image's corrected position among the classes, or `NO_LABEL`. The data must have a label for that class."""
    positions = np.where(dropped & (rows["shows_rival"] >= SURE_LABEL), rows["rival"], NO_LABEL)
    positions[[label is None for label in intake.in_own_form(positions, classes)]] = NO_LABEL
    return positions


def listed_labels(intake: Intake, classes: Classes) -> Ints:
    """The same from the overrides. A label that the image already has is no correction."""
    positions, current = np.full(len(intake.labels), NO_LABEL), intake.with_new_classes(len(classes))
    found: dict[str, int] = {}
    for row, (keep, label, where) in intake.forced.items():
        if keep and label and plain(intake.names[row]) not in (plain(label), plain(label).removeprefix("'")):
            if label not in found:
                found[label] = _position(label, where, intake, classes)
            positions[row] = NO_LABEL if found[label] == current[row] else found[label]
    return positions


def corrected(intake: Intake, positions: Ints, classes: Classes) -> Intake:
    """`intake` as if the data had held these labels."""
    images, names, spelt = intake.images, list(intake.names), intake.own_targets(classes)
    targets, own = images.targets.copy(), list(images.classes or ())
    for position in sorted(set(positions.tolist()) - {NO_LABEL}):
        name = [*classes.names, *intake.unknown][position]
        if position >= len(classes):
            target = images.targets[intake.names.index(name)]
        elif images.classes is None:
            target = classes.numbers[position]
        else:
            if (target := spelt.get(position, len(own))) == len(own):
                own.append(intake.own_name(position, classes))
            name = name if written_number(own[target]) is not None else own[target]
        for row in np.flatnonzero(positions == position).tolist():
            targets[row], names[row] = target, name
    labels = np.where(positions == NO_LABEL, intake.labels, np.where(positions < len(classes), positions, NO_LABEL))
    images = replace(images, targets=targets, classes=images.classes and tuple(own))
    return replace(intake, images=images, labels=labels, names=names)


def _position(label: str, where: str, intake: Intake, classes: Classes) -> int:
    """A label is a class's name, as the reference or the data spells it, or else the data's own number for it."""
    images, own = intake.images, {target: position for position, target in intake.own_targets(classes).items()}
    by_name = {plain(images.classes[target]): position for target, position in own.items() if images.classes}
    by_name |= {plain(name): position for position, name in enumerate(classes.names)}
    if not intake.per_image:
        by_name |= {plain(name): len(classes) + number for number, name in enumerate(intake.unknown)}
    position = by_name.get(plain(label), by_name.get(plain(label).removeprefix("'"), NO_LABEL))
    if position == NO_LABEL and (number := written_number(label.replace(",", "."))) is not None:
        if images.numbered:
            position = own.get(number, NO_LABEL)
        else:
            written = Number(number) if images.classes is None else str(number)
            position = int(classes.match(Images([None], np.zeros(1, int), (written,)))[0])
    if position == NO_LABEL:
        fix = f"Write one of {listing(classes.names)}." if len(classes) else "The filter has none: remove the label."
        raise FedFilterError(f'{where}: the label "{label}" is not one of the classes. {fix}')
    if position < len(classes) and intake.in_own_form(np.array([position]), classes) == [None]:
        raise FedFilterError(
            f'{where}: this data has no number for the class "{label}". Add it to its classes, or drop the image.'
        )
    return position
