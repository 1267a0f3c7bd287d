"""`fit_federated`: the rounds of a federation, with all sites on this machine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fedfilter import progress
from fedfilter.arrays import Floats
from fedfilter.confidential import confidential
from fedfilter.encoders.backbones import EncoderChoice
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence.sums import Sums
from fedfilter.filters.federation import ROUNDS, Federation, Site
from fedfilter.filters.filter import Filter
from fedfilter.filters.fitting import checked_settings, report_classes, rule_defaults
from fedfilter.filters.methods.auto import auto_encoders
from fedfilter.filters.methods.reference import MAX_CLASSES
from fedfilter.images.fields import Field
from fedfilter.images.formats import is_file
from fedfilter.images.labels import Classes, plain, written_number
from fedfilter.images.reduced_copies import decoding_once
from fedfilter.images.sources import as_images


@confidential()
@decoding_once()
def fit_federated(
    clients: Iterable[Any],
    classes: Sequence[Any] | None = None,
    *,
    reference: Any = None,
    encoder: EncoderChoice | Sequence[EncoderChoice] | None = None,
    image: Field = None,
    label: Field = None,
    **options: Any,
) -> Filter:
    """Fit a filter to the clients' own images, each as `screen` takes them, with no trusted image.

    `classes` are by default all the labels that the clients have. A `reference` of a few trusted images settles what
    agreement cannot. `options` are those of `fit` with the method `auto`.
    """
    if is_file(clients) or hasattr(clients, "shape") or not isinstance(clients, Iterable):
        raise FedFilterError("clients must be a list with each client's data. For one alone, pass [data].")
    clients = list(clients.values() if isinstance(clients, Mapping) else clients)
    fields: dict[str, Any] = {"image": image, "label": label}
    if classes is None:
        classes = _labels_of([*clients, *[reference] * (reference is not None)], fields)
    federation = open_federation(classes, encoder, options)
    trusted = None if reference is None else federation.trusted(federation.site(reference, **fields))
    sites = [federation.site(data, **fields) for data in clients]
    return report_classes(run_rounds(federation, sites, trusted))


def open_federation(
    classes: Sequence[Any], encoder: EncoderChoice | Sequence[EncoderChoice] | None, options: Mapping[str, Any]
) -> Federation:
    if options.get("method", "auto") != "auto":
        raise FedFilterError("a federated fit works with the method auto only. Remove the option.")
    settings, choices = checked_settings(options, encoder)
    return Federation(_named(classes), *auto_encoders(choices, settings), rule_defaults(settings))


def run_rounds(
    federation: Federation,
    sites: Sequence[Site],
    trusted: Sums | None = None,
    noised: Callable[[Site], Sums] | None = None,
) -> Filter:
    """With `noised`, every site is private: it sends that, once."""
    probe = federation.probe(trusted, screened=True) if trusted else None
    weights: list[Floats | None] = [None] * len(sites)
    with progress.bar("Fitting", ROUNDS * len(sites)) as advance:
        for _ in range(1 if noised else ROUNDS):
            totals = trusted or federation.nothing
            for number, site in enumerate(sites):
                if noised:
                    totals += noised(site)
                else:
                    weights[number] = own = federation.weights(site, probe, weights[number])
                    totals += federation.sums(site, own)
                advance(1)
            federation.check(probe := federation.probe(totals, screened=probe is not None and not noised))
    assert probe
    return federation.filter(probe)


def _labels_of(clients: Sequence[Any], fields: Mapping[str, Any]) -> list[str]:
    found = {name for data in clients for name in as_images(data, **fields).label_names()} - {""}
    names = sorted({plain(name): name for name in sorted(found)}.values())
    return sorted(names, key=int) if all(map(str.isdecimal, names)) else names


def _named(classes: Sequence[Any]) -> Classes:
    """Names number from 0 in their order. Numbers stand for themselves."""
    names = [] if isinstance(classes, str) else [str(name) for name in classes]
    if not 2 <= len(set(names)) == len(names) <= MAX_CLASSES:
        raise FedFilterError(
            f"a federated fit needs 2 to {MAX_CLASSES:,} classes, each named once, and has {len(set(names))} in "
            f"{len(names)} names. Give the images labels, or pass classes= as a list."
        )
    numbers = [number for name in names if (number := written_number(name)) is not None]
    return Classes(names, numbers if len(set(numbers)) == len(names) else list(range(len(names))))
