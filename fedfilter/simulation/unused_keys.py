"""Refuses a config key that would have no effect."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import Any

from fedfilter.config import LOSSES, METHOD_OPTIONS, Config
from fedfilter.errors import FedFilterError

Need = tuple[str, str, Callable[[Config], Any]]
"""The key that switches another on, the value that it needs in words, and whether it has that."""


def _method_need(option: str) -> Need:
    users = " or ".join(method for method, used in METHOD_OPTIONS.items() if option in used)
    return "filter.method", users, lambda config: option not in config.filter.unused


NEEDS: dict[str, Need] = {
    **{f"filter.{option}": _method_need(option) for option in sorted(set().union(*METHOD_OPTIONS.values()))},
    **dict.fromkeys(
        ("privacy.epsilon", "privacy.delta", "privacy.clip", "privacy.examples"),
        ("privacy.mode", "client or sample", lambda config: config.privacy.mode != "off"),
    ),
    **dict.fromkeys(("ray.address", "ray.cpus", "ray.gpus"), ("engine", "ray", lambda config: config.engine == "ray")),
    "filter.loss_ratio": ("filter.threshold", "adaptive", lambda config: config.filter.threshold == "adaptive"),
    **dict.fromkeys(
        ("data.good", "data.labels", "clients.good", "clients.split"),
        ("data.sites", "left out", lambda config: not config.data.sites),
    ),
    **dict.fromkeys(
        ("data.junk", "data.junk_labels"),
        ("clients.junk", "above 0", lambda config: not config.data.sites or any(config.clients.junk)),
    ),
    **dict.fromkeys(
        ("clients.alpha", "clients.class_share"),
        ("clients.split", "dirichlet", lambda config: config.clients.split == "dirichlet"),
    ),
    "clients.shards": ("clients.split", "shards", lambda config: config.clients.split == "shards"),
    **dict.fromkeys(
        ("clients.label_noise", "clients.noisy"),
        ("clients.wrong_labels", "above 0", lambda config: config.clients.mislabel),
    ),
    "clients.camera": ("clients.poor_cameras", "above 0", lambda config: config.clients.poor_cameras),
    "train.encoder": (
        "train.model",
        "probe, or an arm is cleanlab",
        lambda config: config.train.model == "probe" or "cleanlab" in config.arms,
    ),
    "train.freeze": ("train.model", "timm:NAME", lambda config: config.train.timm_name),
    "train.forget": ("train.loss", "small-loss, or an arm is", lambda config: "small-loss" in config.losses),
    "train.label_smoothing": (
        "train.loss",
        "ce, sce or small-loss",
        lambda config: config.losses & {"ce", "sce", "small-loss"},
    ),
    "train.loss": ("arms", "more than the losses' own arms", lambda config: set(config.arms) - set(LOSSES)),
}


def refuse_unused_keys(configs: Sequence[Config], changed: Collection[str]) -> None:
    """A key must count in one of `configs`. A file's key may lie idle once the command line has switched it off."""
    for key, (switch, value, holds) in NEEDS.items():
        given = key in changed or (switch not in changed and _value(configs[0], key) != _value(Config(), key))
        if given and not any(map(holds, configs)):
            raise FedFilterError(f"{key} has no effect unless {switch} is {value}. Change that, or remove the key.")


def _value(config: Config, key: str) -> Any:
    return reduce(getattr, key.split("."), config)
