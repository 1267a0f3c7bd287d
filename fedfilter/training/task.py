"""What a federation trains: the model, and the form that its inputs take."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from fedfilter.arrays import Mask
from fedfilter.config import MODELS, Train
from fedfilter.config_files import import_named
from fedfilter.encoders.backbones import open_encoder
from fedfilter.errors import FedFilterError
from fedfilter.images.collection import Images
from fedfilter.training import networks

_encoder = cache(open_encoder)


@dataclass(frozen=True)
class Task:
    train: Train
    classes: int
    side: int
    group_norm: bool = False
    seed: int = 0

    @property
    def is_own(self) -> bool:
        """A user's model may draw from torch's global generator as it trains, as dropout does."""
        return self.train.model not in MODELS

    def model(self, weights: dict[str, torch.Tensor] | None = None) -> torch.nn.Module:
        """The model with `weights`, or as the seed initialises it."""
        with networks.seeded(self.seed):
            match self.train.model:
                case "cnn":
                    model: torch.nn.Module = networks.cnn(self.classes, self.side, group_norm=self.group_norm)
                case "resnet":
                    model = networks.resnet(self.classes, group_norm=self.group_norm)
                case "probe":
                    width = weights["head.weight"].shape[1] if weights else _encoder(self.train.encoder).spec["width"]
                    model = networks.probe(self.classes, width)
                case path:
                    model = import_named(path)(self.classes, self.side)
        if weights:
            try:
                model.load_state_dict(weights)
            except RuntimeError as error:
                raise FedFilterError(
                    f"these weights do not fit the model {self.train.model}, which has changed since they were made. "
                    "Start the run again, with the same code everywhere; a simulation needs --overwrite."
                ) from error
        return model

    def inputs(self, images: Images, needed: Mask | None = None) -> torch.Tensor:
        """Embeddings for `probe`, with zeros where they are not `needed`; N×side×side×3 bytes for other models."""
        if self.train.model == "probe":
            encoder, rows = _encoder(self.train.encoder), np.arange(len(images))[... if needed is None else needed]
            embeddings = torch.zeros(len(images), encoder.spec["width"])
            embeddings[rows] = torch.from_numpy(encoder.embed(images.take(rows), self.side)[0])
            return embeddings
        if getattr(images.items, "shape", ())[1:] == (self.side, self.side, 3) and images.items.dtype == np.uint8:
            return torch.from_numpy(images.items)
        return torch.from_numpy(images.pixels(self.side)[0])


def derived_seed(*parts: int) -> int:
    """An independent seed for each combination of a run's seed, a client, a round and so on."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
