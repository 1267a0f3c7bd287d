"""Keys of a run that are each valid, but cannot go together."""

from collections.abc import Iterator

from fedfilter.config import Config
from fedfilter.errors import FedFilterError

PER_IMAGE_LOSSES = {"ce", "gce", "sce"}


def refuse_conflicts(config: Config) -> None:
    for check in (_clients, _arms, _reference, _privacy):
        for conflict in check(config):
            raise FedFilterError(conflict)


def _clients(config: Config) -> Iterator[str]:
    clients, sites = config.clients, config.data.sites
    if sites and clients.count != len(sites):
        yield f"clients.count is {clients.count}, but each of the {len(sites)} data.sites is one client. Remove it."
    for key, entries in (("good", clients.good), ("junk", clients.junk), ("wrong_labels", clients.rate_ranges)):
        if len(entries) not in (1, clients.count):
            yield f"clients.{key} has {len(entries)} entries for {clients.count} clients. Give one, or one each."
    if not sum(clients.good) + sum(clients.junk):
        yield "the clients have no images. Raise clients.good."
    if clients.poor_cameras > clients.count:
        yield f"clients.poor_cameras is {clients.poor_cameras}, of {clients.count} clients. Lower it."
    if clients.noisy and not round(clients.noisy * clients.count):
        yield f"clients.noisy is {clients.noisy:g}, which is none of {clients.count} clients. Raise it."


def _arms(config: Config) -> Iterator[str]:
    if len(set(config.arms)) < len(config.arms):
        yield "arms names an arm twice. Name each once."
    if "oracle" in config.arms and not config.knows_truth:
        yield (
            "the oracle arm must know which images are junk, and data.sites does not say. "
            "Remove the arm, or add clients.wrong_labels or clients.junk."
        )
    if "relabel" in config.arms and not (
        config.filter.method in ("auto", "fast", "forte") and config.filter.use_labels
    ):
        yield "the relabel arm needs a filter that judges labels. Use the method auto, fast or forte, with use_labels."
    if config.filter.rescreen_every and (config.train.model == "probe" or config.train.warm_start):
        yield (
            "filter.rescreen_every needs an image model that has not seen the reference. "
            "Use cnn or resnet, with no warm_start."
        )


def _reference(config: Config) -> Iterator[str]:
    needs = {
        "the reference arm": "reference" in config.arms,
        "train.warm_start": config.train.warm_start,
        f"filter.method = {config.filter.method}": config.screens and config.filter.method != "auto",
        "filter.max_good_dropped": config.screens and config.filter.max_good_dropped,
        "a private run's filter": config.screens and config.privacy.mode != "off",
    }
    for what, needed in needs.items():
        if needed and not config.data.reference:
            yield f"{what} needs trusted images, and data.reference is 0. Set that to a count or a path."


def _privacy(config: Config) -> Iterator[str]:
    if config.privacy.mode != "sample":
        return
    if config.filter.per_image is False:
        yield "privacy.mode = sample needs the per-image filter. Remove filter.per_image."
    if "random" in config.arms:
        yield "the random arm drops a count that depends on the data, which voids a per-image ε. Remove it."
    for name in sorted((config.losses - PER_IMAGE_LOSSES) | ({"cleanlab"} & set(config.arms))):
        yield f"with {name}, one image can change how others count, which voids a per-image ε. Remove it."
