"""A simulated federation's data: a reference, test images, and clients that hold good images and junk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fedfilter.arrays import Ints, Pixels
from fedfilter.config import Clients, Data
from fedfilter.errors import FedFilterError
from fedfilter.images.cameras import photograph
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.good import from_pool, from_sites
from fedfilter.images.joining import concatenated
from fedfilter.images.label_noise import mislabel
from fedfilter.images.named import open_data, require, short_names, usable
from fedfilter.images.store import Store, joined

GOOD, WRONG_LABEL = 0, 1
"""Kinds of image. Junk from the i-th source is kind 2 + i."""
NOISY_STREAM = 4


@dataclass(frozen=True)
class Truth:
    """What only the scoring of a run may see about one client."""

    kinds: Ints
    rows: Ints
    """Each image's row in the data set that it came from."""
    labels: Ints
    """The right ones; `NO_LABEL` for off-topic images."""


@dataclass(frozen=True)
class Mixture:
    """Its images are decoded at `side` pixels, but for the originals."""

    side: int
    reference: Images
    test: Images
    clients: Sequence[Images]
    original_reference: Images
    original_clients: Sequence[Images]
    """What the filter reads: a site's files as they are, whatever size the model takes."""
    truths: Sequence[Truth]
    kind_names: Sequence[str]
    client_names: Sequence[str]
    reference_rows: Ints
    reference_sites: Ints
    test_rows: Ints
    test_sites: Ints
    """The site that each image was split off, or `NO_SITE`."""

    @property
    def classes(self) -> Sequence[str]:
        return self.test.classes or ()


def mix(data: Data, clients: Clients, seed: int, sides: tuple[int, int] = (8, 64)) -> Mixture:
    """Each draw has a random stream of its own, so that changing the junk leaves the good images as they were.

    Without `data.size`, the side is that of the good images, within `sides`.
    """
    _refuse_double_use(data, clients)
    good_rng, junk_rng, *client_rngs = np.random.default_rng(seed).spawn(2 + clients.count)
    good = from_sites(data, good_rng) if data.sites else from_pool(data, clients, good_rng)
    side, junk_counts = data.size or int(np.clip(good.usual_side, *sides)), clients.each(clients.junk)
    store = Store(side, sum(junk_counts) + sum(len(part.rows) for part in (good.reference, good.test, *good.clients)))

    def decoded(images: Images, edit: Callable[[Pixels], Pixels] | None = None) -> tuple[Images, Images]:
        """Also returns the originals. One data set's images, and its junk, all count as being of `side`."""
        stored = replace(images, items=store.add(images, edit), paths=None)
        return stored, replace(images, items=stored.items) if edit or not data.sites else images

    (reference, original_reference), (test, _) = decoded(good.reference.images), decoded(good.test.images)
    classes = len(test.classes or ())
    junk, junk_truth = _junk(data, sum(junk_counts), classes, junk_rng)
    gray = not data.sites and all((image == image[..., :1]).all() for image in (reference or test).items)
    to_gray = partial(photograph, camera="gray", rng=junk_rng) if gray else None
    junk_shares = np.split(np.arange(len(junk)), np.cumsum(junk_counts)[:-1])
    noisy = np.random.default_rng([seed, NOISY_STREAM]).permutation(clients.count) < round(
        clients.noisy * clients.count
    )

    datasets, originals, truths = [], [], []
    for number, (part, extra, rng) in enumerate(zip(good.clients, junk_shares, client_rngs, strict=True)):
        rate = rng.uniform(*_in_turn(clients.rate_ranges, number)) * noisy[number]
        given = replace(part.images, targets=good.given[number])
        labels = mislabel(given, classes, rate, _in_turn(clients.label_noise, number), rng)
        camera = partial(photograph, camera=_in_turn(clients.camera, number), rng=rng)
        own, own_originals = decoded(replace(given, targets=labels), camera if number < clients.poor_cameras else None)
        added, added_originals = decoded(junk.take(extra), to_gray)

        order, right = rng.permutation(len(own) + len(added)), part.images.targets
        kinds = np.where(labels == right, GOOD, WRONG_LABEL)
        pairs = (kinds, junk_truth.kinds), (part.rows, junk_truth.rows), (right, junk_truth.labels)
        truths.append(Truth(*(np.concatenate([mine, theirs[extra]])[order] for mine, theirs in pairs)))
        original = concatenated([own_originals, added_originals]).take(order)
        datasets.append(replace(original, items=joined([own.items, added.items], order), paths=None))
        originals.append(original if data.sites else datasets[-1])
    return Mixture(
        side,
        reference,
        test,
        datasets,
        original_reference,
        originals,
        truths,
        ["good", "wrong-label", *(dict.fromkeys(data.junk) if len(junk) or not data.sites else ())],
        short_names(data.sites) if data.sites else [str(number) for number in range(clients.count)],
        good.reference.rows,
        good.reference.sites,
        good.test.rows,
        good.test.sites,
    )


def _in_turn[T](values: Sequence[T], number: int) -> T:
    return values[number % len(values)]


def _refuse_double_use(data: Data, clients: Clients) -> None:
    sources = {
        **({"data.sites": data.sites} if data.sites else {"data.good": [data.good]}),
        "data.junk": list(dict.fromkeys(data.junk)) if any(clients.junk) else [],
        "data.reference": [data.reference],
        "data.test": [data.test],
    }
    used: dict[Path, str] = {}
    for key, name in ((key, name) for key, names in sources.items() for name in names if isinstance(name, str)):
        if (path := Path(name).expanduser().resolve()) in used:
            raise FedFilterError(f"{name} is in {used[path]} and again in {key}. Give each its own images.")
        used[path] = key


def _junk(data: Data, count: int, classes: int, rng: np.random.Generator) -> tuple[Images, Truth]:
    """`count` images, evenly from the sources."""
    parts, columns = [Images([], np.zeros(0, int))], [np.zeros((2, 0), int)]
    for number, name in enumerate(dict.fromkeys(data.junk) if count else ()):
        source, wanted = open_data(name, junk=True)[0], len(range(number, count, len(set(data.junk))))
        readable = usable(source, labelled=False)
        require(wanted, len(readable), f"images of {name}", "clients.junk")
        rows = rng.permutation(readable)[:wanted]
        parts.append(source.take(rows))
        columns.append(np.stack([np.full(wanted, 2 + number), rows]))
    order = rng.permutation(count)
    junk, (kinds, rows) = concatenated(parts).take(order), np.concatenate(columns, axis=1)[:, order]
    drawn, own = rng.integers(classes, size=count), junk.targets
    labels = {"own": np.where(own == NO_LABEL, drawn, own % classes), "random": drawn, "same": drawn[:1].repeat(count)}
    return replace(junk, targets=labels[data.junk_labels]), Truth(kinds, rows, np.full(count, NO_LABEL))
