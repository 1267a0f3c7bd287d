"""A simulation's good images, not yet decoded: shared out from one data set, or as the sites hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedfilter.arrays import Ints
from fedfilter.confidential import log
from fedfilter.config import Clients, Data
from fedfilter.errors import FedFilterError
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.joining import concatenated
from fedfilter.images.label_noise import people_labels
from fedfilter.images.labels import Classes, plain
from fedfilter.images.named import open_data, require, usable
from fedfilter.images.splits import interleaved, split

TEST_SHARE = 0.2
NO_SITE = -1


@dataclass(frozen=True)
class Part:
    """Some images, with their true labels as positions among the run's classes, and where each came from."""

    images: Images
    rows: Ints
    sites: Ints

    @classmethod
    def of(cls, source: Images, rows: Ints, classes: Classes, site: int = NO_SITE) -> Part:
        taken = source.take(rows)
        images = Images(taken.items, classes.match(taken), tuple(classes.names), taken.paths)
        return cls(images, rows, np.full(len(rows), site))

    def take(self, rows: Ints) -> Part:
        return Part(self.images.take(rows), self.rows[rows], self.sites[rows])


@dataclass(frozen=True)
class Good:
    reference: Part
    test: Part
    clients: Sequence[Part]
    given: Sequence[Ints]
    """The labels that each client has, before any are drawn wrong."""
    usual_side: int


def from_pool(data: Data, clients: Clients, rng: np.random.Generator) -> Good:
    good, test = open_data(data.good)
    pool = rng.permutation(usable(good))
    if len(classes := Classes.of(Images(pool, good.targets[pool], good.classes))) < 2:
        raise FedFilterError(
            f"data.good ({data.good}) needs labels of two classes or more. Use one subfolder per class."
        )
    numbers = np.array(classes.numbers)
    given = people_labels(data.labels, good.targets, numbers) if data.labels else good.targets

    def part(source: Images, rows: Ints) -> Part:
        return Part.of(replace(source, classes=None), rows, classes)

    trusted = data.reference if isinstance(data.reference, int) else 0
    asked = trusted + sum(clients.each(clients.good))
    if isinstance(data.test, str):
        tested = _from_path("data.test", data.test, classes)
    elif test is None:
        spare = min(len(pool) - asked, round(TEST_SHARE * len(pool)))
        rows, pool = np.split(pool, [data.test or max(spare, len(classes))])
        tested = part(good, rows)
    else:
        tested = part(test, rng.permutation(np.flatnonzero(np.isin(test.targets, numbers)))[: data.test])
        require(data.test or 0, len(tested.rows), f"test images of {data.good}", "data.test")
    require(asked, len(pool), f"images of {data.good} (beside the test images)", "data.reference or clients.good")

    rows, pool = np.split(interleaved(pool, good.targets), [trusted])
    shares = split(rng.permutation(pool), good.targets, clients, rng)
    return Good(
        _from_path("data.reference", data.reference, classes) if isinstance(data.reference, str) else part(good, rows),
        tested,
        [part(good, own) for own in shares],
        [np.searchsorted(numbers, given[own]) for own in shares],
        max(good.usual_size()),
    )


def from_sites(data: Data, rng: np.random.Generator) -> Good:
    """A test set or a reference that is split off takes the same share of each site."""
    sources = {name: open_data(name)[0] for name in data.sites or ()}
    classes = _classes(sources)
    sites = [_labelled("data.sites", name, sources[name], classes, number) for number, name in enumerate(sources)]
    whole = Part(
        concatenated([site.images for site in sites]),
        *(np.concatenate([getattr(site, column) for site in sites]) for column in ("rows", "sites")),
    )
    labels, total = whole.images.targets, len(whole.rows)
    tested = 0 if isinstance(data.test, str) else data.test or max(1, round(TEST_SHARE * total))
    trusted = 0 if isinstance(data.reference, str) else data.reference
    require(tested + trusted + 1, total, "images of data.sites, with one to train on", "data.test or data.reference")
    test, rest = np.split(interleaved(rng.permutation(total), whole.sites * len(classes) + labels), [tested])
    reference, rest = np.split(interleaved(rng.permutation(rest), labels), [trusted])
    clients = [whole.take(np.sort(rest[whole.sites[rest] == number])) for number in range(len(sites))]

    def part(key: str, value: int | str | None, rows: Ints) -> Part:
        return _from_path(key, value, classes) if isinstance(value, str) else whole.take(rows)

    return Good(
        part("data.reference", data.reference, reference),
        part("data.test", data.test, test),
        clients,
        [client.images.targets for client in clients],
        max(whole.images.usual_size()),
    )


def _classes(sites: dict[str, Images]) -> Classes:
    """All the sites' labels: by name in any letter case, or else by number."""
    found = {site: set(images.label_names()) - {""} for site, images in sites.items()}
    numbered = [site for site, names in found.items() if names and all(map(str.isdecimal, names))]
    named = set().union(*(names for site, names in found.items() if site not in numbered))
    if numbered and named and not any(map(str.isdecimal, named)):
        raise FedFilterError(f"{numbered[0]} numbers its classes, and other sites name theirs. Label all sites alike.")
    labels = sorted(set().union(*found.values()))
    names = sorted({plain(name): name for name in labels}.values())
    numbers = list(range(len(names))) if named else sorted(set(map(int, labels)))
    if len(numbers) < 2:
        raise FedFilterError("data.sites need labels of two classes or more. Use one subfolder per class.")
    return Classes(names if named else list(map(str, numbers)), numbers)


def _from_path(key: str, name: str, classes: Classes) -> Part:
    source, own_test = open_data(name)
    return _labelled(key, name, own_test if own_test is not None and key == "data.test" else source, classes)


def _labelled(key: str, name: str, source: Images, classes: Classes, site: int = NO_SITE) -> Part:
    """The readable images that have one of the classes. No arm could use the others."""
    part = Part.of(source, usable(source), classes, site)
    part = part.take(np.flatnonzero(part.images.targets != NO_LABEL))
    if not len(part.rows):
        raise FedFilterError(
            f"{name} in {key} has no readable image of the run's classes, such as {classes.names[0]}. "
            "Use one subfolder per class, or a table with labels, and name the classes alike."
        )
    if left_out := len(source) - len(part.rows):
        log.warning("fedfilter: %s: %d images are unreadable or have none of the classes; left out.", name, left_out)
    return part
