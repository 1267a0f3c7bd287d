"""The filter's settings in a SuperNode's `node_config`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedfilter.config import Rule
from fedfilter.config_files import validated
from fedfilter.errors import FedFilterError

PREFIX = "filter-"
DATA_KEY = "data-dir"


class NodeFilter(Rule):
    file: str
    data_key: str = DATA_KEY
    """The key of `node_config` under which the client finds its folder."""
    report_only: bool = False
    overrides: str | None = None

    @classmethod
    def of_node(cls, node_config: Mapping[str, Any]) -> "NodeFilter":
        return validated(cls, node_config, PREFIX)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword options for `screen` that the node has set."""
        return self.model_dump(exclude={"file", "data_key"}, exclude_unset=True)

    def folder(self, node_config: Mapping[str, Any]) -> Path:
        if self.data_key not in node_config:
            raise FedFilterError(f"node_config has no {self.data_key}. Set it, or name its key with {PREFIX}data-key.")
        return Path(str(node_config[self.data_key])).expanduser().absolute()


def is_private(node_config: Mapping[str, Any]) -> bool:
    return any(key.startswith("privacy-") for key in node_config)
