"""The one check of a SuperNode's `node_config`, and the filter's settings in it."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from fedfilter.config import Rule, Section
from fedfilter.config_files import validated
from fedfilter.errors import FedFilterError
from fedfilter.filters.file import load
from fedfilter.filters.filter import Filter, Options
from fedfilter.node_keys import PRIVACY_PREFIX, flat_keys, is_about_privacy, resembles, words
from fedfilter.privacy.budget import Budget

PREFIX = "filter-"
DATA_KEY = "data-dir"
FIT_SHARE, HEALTH_SHARE = 0.5, 0.1
SiteName = Annotated[str, Field(max_length=64, pattern=r"^[^\p{C}\p{Zl}\p{Zp}]*$")]
"""One line with no control character, since it goes into the server's log."""


class NodeFilter(Rule):
    file: str
    data_key: str = DATA_KEY
    """The key of `node_config` under which the client finds its folder or table."""
    report_only: bool = False
    overrides: str | None = None
    relabel: bool = False
    share_sums: bool = False
    encoders: str = ""
    """The timm names, separated by commas, that a federated fit may use here beside the default ones."""
    report_health: bool = False
    site_name: SiteName = ""

    @classmethod
    def of_node(cls, node_config: Mapping[str, Any]) -> NodeFilter:
        return validated(cls, node_config, PREFIX)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword options for `screen` that the node has set."""
        return self.model_dump(include=set(Options.__annotations__), exclude_unset=True)

    def open(self) -> Filter:
        """The filter, checked against the options."""
        fitted = load(self.file)
        fitted.rule(self.options)
        return fitted

    def data(self, node_config: Mapping[str, Any]) -> Path:
        if self.data_key not in node_config:
            raise FedFilterError(f"node_config has no {self.data_key}. Set it, or name its key with {PREFIX}data-key.")
        return _existing(self.data_key, node_config[self.data_key])


SECTIONS: dict[str, type[Section]] = {PREFIX: NodeFilter, PRIVACY_PREFIX: Budget}
"""Our keys are a prefix and a field of its section, with dashes. A new key needs only its field."""


def check_node(node_config: Mapping[str, Any], *, fitting: bool = False) -> None:
    """Refuse a key that looks like ours and is not, a value out of range, and a file that is not there.

    While `fitting`, the filter file is yet to come.
    """
    known = [prefix + name.replace("_", "-") for prefix, kind in SECTIONS.items() for name in kind.model_fields]
    for key in flat_keys(node_config):
        if key not in known and _looks_like_ours(key, known):
            nearest = get_close_matches("-".join(words(key)), known, 1, 0)[0]
            raise FedFilterError(f"unknown key {key} in node_config, so this node stops. Did you mean {nearest}?")
    if is_private(node_config):
        node_budget(node_config)
    if settings := filter_settings(node_config):
        files = {"overrides"} if fitting else {"file", "overrides"}
        for name, path in settings.model_dump(include=files, exclude_none=True).items():
            _existing(PREFIX + name, path)


def filter_settings(node_config: Mapping[str, Any]) -> NodeFilter | None:
    return NodeFilter.of_node(node_config) if any(key.startswith(PREFIX) for key in node_config) else None


def node_budget(node_config: Mapping[str, Any]) -> Budget:
    """The budget, with a share set aside for each release that the node has opted in to."""
    settings, shares = filter_settings(node_config), {}
    if settings and settings.share_sums:
        shares[f"{PRIVACY_PREFIX}fit-share"] = FIT_SHARE
    if settings and settings.report_health:
        shares[f"{PRIVACY_PREFIX}health-share"] = HEALTH_SHARE
    return Budget.of_node({**shares, **node_config})


def check_data(node_config: Mapping[str, Any]) -> None:
    """For a handler that has failed. Before that, it might have made the folder, and a relative one may be a name."""
    key = node_config.get(f"{PREFIX}data-key", DATA_KEY)
    if Path(str(node_config.get(key, ""))).expanduser().is_absolute():
        _existing(key, node_config[key])


def is_private(node_config: Mapping[str, Any]) -> bool:
    return any(key.startswith(PRIVACY_PREFIX) for key in node_config)


def _looks_like_ours(key: str, known: list[str]) -> bool:
    """An app's own keys, such as `filter_size` or `private-key`, pass."""
    sections = tuple(start for prefix in SECTIONS for start in (prefix, prefix.replace("-", ".")))
    in_section = key.lower().startswith((*sections, "fedfilter-", "fedfilter_", "fedfilter."))
    return in_section or is_about_privacy(key) or resembles(key, known)


def _existing(key: str, value: object) -> Path:
    if not (path := Path(str(value)).expanduser().absolute()).exists():
        raise FedFilterError(f"{key} in node_config is {path}, which does not exist. Correct the path.")
    return path
