"""The one model: from measurements to the chances that an image is good, off-topic or wrongly labelled.

`python -m experiments.decision_model` fits it to simulated clients, and writes `model.safetensors`.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from fedfilter.filters.evidence.of_image import Measurements

TYPICAL, FROM_ELSEWHERE, OFF_TOPIC, SHOWS_RIVAL, SHOWS_ANOTHER = OUTCOMES = range(5)
"""Two kinds of good image, and of wrong label: the image is of the likeliest other class, or of a third."""
JUNK = [OFF_TOPIC, SHOWS_RIVAL, SHOWS_ANOTHER]
FILE = Path(__file__).with_name("model.safetensors")
CASCADE_FILE = FILE.with_name("cascade.safetensors")
"""The same model, fitted further to clients that the costly encoder has seen only in part."""


def table(measurements: Measurements, names: Sequence[str], count: int) -> torch.Tensor:
    """One row per image. What a method cannot measure is 0."""
    columns = [np.broadcast_to(measurements.get(name, 0), count) for name in names]
    return torch.from_numpy(np.stack(columns, 1, dtype=np.float32))


class Standardise(nn.Module):
    """Holds each measurement to the range that the model has seen, so that it never extrapolates."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("figures", torch.tensor([[0.0], [0], [0], [1]]).repeat(1, count))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        lowest, highest, mean, deviation = self.get_buffer("figures")
        return (values.clamp(lowest, highest) - mean) / deviation


class Comparison(nn.Module):
    """Updates each image's state from its own, and from the mean state of its neighbours and of each of its groups."""

    def __init__(self, width: int, groupings: int) -> None:
        super().__init__()
        self.norm, self.own, self.out = nn.LayerNorm(width), nn.Linear(2 * width, width), nn.Linear(width, width)
        self.groups = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(groupings))

    def forward(self, state: torch.Tensor, neighbours: torch.Tensor, groupings: torch.Tensor) -> torch.Tensor:
        values = self.norm(state)
        mixed = self.own(torch.cat([values, nn.functional.embedding_bag(neighbours, values, mode="mean")], 1))
        for layer, group in zip(self.groups, groupings, strict=True):
            sizes = group.bincount().clamp(min=1)[:, None]
            means = values.new_zeros(len(sizes), values.shape[1]).index_add(0, group, values) / sizes
            mixed = mixed + layer(means).index_select(0, group)
        return state + self.out(nn.functional.silu(mixed))


class Model(nn.Module):
    def __init__(self, of_image: Sequence[str], of_client: Sequence[str], width: int, depth: int) -> None:
        super().__init__()
        self.design = {"of_image": list(of_image), "of_client": list(of_client), "width": width, "depth": depth}
        self.names, self._own = [*of_image, *of_client], len(of_image)
        self.standardise = Standardise(len(self.names))
        self.single = nn.Sequential(*_layer(self._own, width), *_layer(width, width), nn.Linear(width, len(OUTCOMES)))
        self.first = nn.Sequential(*_layer(len(self.names), width), nn.Linear(width, width))
        self.comparisons = nn.ModuleList(Comparison(width, 3) for _ in range(depth))
        self.last = nn.Linear(width, len(OUTCOMES))

    def alone(self, values: torch.Tensor) -> torch.Tensor:
        """Logits from the measurements of each image on its own."""
        return self.single(self.standardise(values)[:, : self._own])

    def together(self, values: torch.Tensor, neighbours: torch.Tensor, groupings: torch.Tensor) -> torch.Tensor:
        """Logits from all measurements. `groupings` numbers each image's client, label, and pair of label and rival."""
        state = self.first(self.standardise(values))
        for comparison in self.comparisons:
            state = comparison(state, neighbours, groupings)
        return self.last(state)

    def save(self, path: Path) -> None:
        save_file(self.state_dict(), path, {"design": json.dumps(self.design)})


def _layer(inputs: int, width: int) -> list[nn.Module]:
    return [nn.Linear(inputs, width), nn.SiLU()]


@cache
def load_model(path: Path = FILE) -> Model:
    with safe_open(path, "pt") as file, torch.random.fork_rng(devices=[]):
        model = Model(**json.loads(file.metadata()["design"]))
    model.load_state_dict(load_file(path))
    return model.requires_grad_(False)
