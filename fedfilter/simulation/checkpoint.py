"""An arm's state after its latest round. The last one is the final model."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedfilter.arrays import Ints, Mask
from fedfilter.errors import FedFilterError
from fedfilter.storage import replacing


@dataclass
class Checkpoint:
    weights: dict[str, torch.Tensor]
    keep: list[Mask]
    """What each client trains on."""
    labels: list[Ints]
    """With which labels."""
    rounds: list[dict[str, Any]] = field(default_factory=list)
    guesses: Ints = field(default_factory=lambda: np.zeros(0, int))
    """The model's class for each test image."""

    def write(self, path: Path) -> None:
        """The file's tensors are the model's alone, so that `load_state_dict` takes them as they are."""
        keep = ["".join(map(str, mask.astype(int).tolist())) for mask in self.keep]
        labels = [own.tolist() for own in self.labels]
        notes = {"rounds": self.rounds, "keep": keep, "labels": labels, "guesses": self.guesses.tolist()}
        metadata = {name: json.dumps(value) for name, value in notes.items()}
        with replacing(path) as draft:
            draft.write_bytes(save({name: value.contiguous() for name, value in self.weights.items()}, metadata))

    @classmethod
    def read(cls, path: Path) -> Checkpoint | None:
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
                weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            keep = [np.array(list(mask), str) == "1" for mask in json.loads(metadata["keep"])]
            labels: list[Ints] = [np.array(own, np.int64) for own in json.loads(metadata["labels"])]
            guesses = np.array(json.loads(metadata["guesses"]), np.int64)
            return cls(weights, keep, labels, json.loads(metadata["rounds"]), guesses)
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise FedFilterError(f"{path} is damaged. Delete it, and that arm is trained again.") from error
