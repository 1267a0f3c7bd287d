"""`fedfilter sweep`. Work is filed by the settings that it depends on, which both shares it and resumes it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fedfilter import progress
from fedfilter.simulation.experiment import Experiment
from fedfilter.simulation.federation import Federation
from fedfilter.simulation.grid import Point
from fedfilter.simulation.sharing import Recent
from fedfilter.storage import replacing
from fedfilter.tables import write_csv

FIGURES = ["accuracy", "kept", "removed", "train_seconds", "epsilon", "balanced_accuracy"]
DETECTION_FIGURES = ["auroc", "fpr95"]


def run_sweep(
    points: Sequence[Point], folder: Path, *, train: bool, warn: Callable[[str], None]
) -> list[dict[str, Any]]:
    """One row per point and arm. Writes `sweep.csv`, and without training also `curves.csv`."""
    recent = Recent()

    def experiments(points: Sequence[Point] = points) -> Iterator[Experiment]:
        for point in points:
            yield Experiment(point.config, lambda name, key: folder / "work" / f"{key}-{Path(name).name}", recent)

    # A check decodes the point's images. Other seeds would show nothing new, and the last checked is the first to run.
    checked = experiments([point for point in reversed(points) if point.config.seed == points[0].config.seed])
    for warning in dict.fromkeys(filter(None, (experiment.check(train=train) for experiment in checked))):
        warn(warning)
    if train and any(point.config.engine == "ray" for point in points):
        _train_on_ray([experiment for experiment in experiments() if experiment.config.engine == "ray"])

    rows = []
    with progress.bar("Sweep", len(points)) as advance:
        for point, experiment in zip(points, experiments(), strict=True):
            arms = (
                {arm: experiment.run(arm) for arm in point.config.arms} if train else {"filter": experiment.detection()}
            )
            rows += [
                {**figures, **point.values, "seed": point.config.seed, "arm": arm} for arm, figures in arms.items()
            ]
            advance(1)

    keys = [*points[0].values, "seed"]
    if not train:
        names = ("threshold", "kept", "removed")
        curves = (row | dict(zip(names, point, strict=True)) for row in rows for point in row["curve"])
        write_csv(folder / "curves.csv", [*keys, *names], curves)
    write_csv(folder / "sweep.csv", [*keys, "arm", *FIGURES, *DETECTION_FIGURES * (not train)], rows)
    return rows


def _train_on_ray(experiments: list[Experiment]) -> None:
    """Each unfinished arm is one task. Data goes out and a checkpoint comes back, so no disk is shared."""
    from fedfilter.flower.ray_engine import cluster

    with cluster(experiments[0].config.ray) as (ray, resources):
        remote = ray.remote(**resources)(_train_elsewhere)
        slots = 2 * max(1, int(ray.cluster_resources()["CPU"] // resources["num_cpus"]))
        running: dict[Any, Path] = {}

        def collect(until: int) -> None:
            while len(running) > until:
                [finished], _ = ray.wait(list(running))
                with replacing(running.pop(finished)) as draft:
                    draft.write_bytes(ray.get(finished))

        while experiments:
            experiment = experiments.pop(0)
            for arm in experiment.config.arms:
                path = experiment.checkpoint_path(arm)
                if path not in running.values() and (federation := experiment.pending(arm)):
                    running[remote.remote(federation, int(resources["num_cpus"]))] = path
                    collect(slots)
        collect(0)


def _train_elsewhere(federation: Federation, threads: int) -> bytes:
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "checkpoint"
        replace(federation, config=federation.config.model_copy(update={"engine": "local"})).train(path)
        return path.read_bytes()
