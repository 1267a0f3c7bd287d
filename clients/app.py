"""The ClientApp of `flwr run .`. A node names its `data-dir` and `filter-file` in `node_config`."""

from fedfilter.flower.client import client_app
from fedfilter.flower.deployment import guard_mod, open_node

app = client_app(open_node, mods=[guard_mod])
