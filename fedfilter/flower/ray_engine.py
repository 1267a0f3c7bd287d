"""Flower's Ray runtime, on this machine or on a running cluster."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from flwr.app import Context, Message
from flwr.serverapp import Grid
from flwr.simulation import run_simulation
from flwr.supercore import telemetry

from fedfilter.config import Ray
from fedfilter.errors import FedFilterError, first_line
from fedfilter.flower.client import Node, client_app
from fedfilter.flower.engines import PARTITION, SITTING_OUT, may_sit_out, server_app
from fedfilter.flower.grids import OrderedGrid
from fedfilter.flower.server import quiet_flower


@contextmanager
def cluster(settings: Ray) -> Iterator[tuple[Any, dict[str, float]]]:
    """Join or start Ray, with telemetry off. Yields the `ray` module and the resources for one client."""
    silent = {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ.update(silent)
    telemetry.FLWR_TELEMETRY_ENABLED = "0"  # Flower read the variable when it was imported
    import ray

    try:
        ray.init(
            settings.address,
            include_dashboard=False,
            log_to_driver=False,
            logging_level="ERROR",
            runtime_env={"env_vars": silent},
        )
    except (ConnectionError, ValueError) as error:
        raise FedFilterError(
            f"cannot join Ray at {settings.address}: {first_line(error)}. Check ray.address."
        ) from error
    try:
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = min(settings.cpus, max(machine.get("CPU", 0) for machine in machines))
        share = max(machine.get("GPU", 0) / max(1, machine.get("CPU", 1) // cpus) for machine in machines)
        yield ray, {"num_cpus": cpus, "num_gpus": min(share, 1) if settings.gpus is None else settings.gpus}
    finally:
        ray.shutdown()


def run_on_ray(main: Callable[[Grid], None], nodes: Sequence[Node], mods: Sequence[Any], settings: Ray) -> None:
    """Each client's data goes into Ray's object store once, so the workers need no shared disk."""
    with cluster(settings) as (ray, resources), quiet_flower():
        stored = [ray.put(node) for node in nodes]

        def open_node(context: Context) -> Node:
            import ray

            torch.set_num_threads(int(resources["num_cpus"]))
            node: Node = ray.get(stored[int(context.node_config[PARTITION])])
            return node

        def ordered(grid: Grid) -> None:
            main(OrderedGrid(grid.get_node_ids, lambda messages: _checked(grid.send_and_receive(messages))))

        backend: Any = {"client_resources": resources}
        run_simulation(
            server_app(ordered), client_app(open_node, [may_sit_out, *mods]), len(nodes), backend_config=backend
        )


def _checked(replies: Iterable[Message]) -> Iterator[Message]:
    """FedAvg would skip a crashed client, and the run would report figures as if nothing had happened."""
    for reply in replies:
        if reply.has_error() and reply.error.reason != SITTING_OUT:
            raise RuntimeError(f"a client failed on Ray: {reply.error.reason}")
        yield reply
