"""What a federation trains: the model, and the form that its inputs take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch

from fedfilter.arrays import Mask
from fedfilter.config import MODELS, Train
from fedfilter.config_files import import_named
from fedfilter.encoders.backbones import open_encoder
from fedfilter.errors import FedFilterError
from fedfilter.images.collection import Images
from fedfilter.images.store import OnDisk
from fedfilter.training import networks
from fedfilter.training.pretrained import pretrained
from fedfilter.training.streamed import Inputs, Streamed
from fedfilter.training.winograd import WinogradConv2d

_encoder = cache(open_encoder)


@dataclass(frozen=True)
class Task:
    train: Train
    classes: int
    side: int
    group_norm: bool = False
    seed: int = 0
    _spare: list[torch.nn.Module] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def may_draw(self) -> bool:
        """A user's or timm's model may draw from torch's global generator as it trains, as dropout does."""
        return self.train.model not in MODELS or ":" in self.train.loss

    @contextmanager
    def borrowed(self, weights: dict[str, torch.Tensor]) -> Iterator[torch.nn.Module]:
        """The model with `weights`, to be used again after the block. A user's may hold other state, so it is new."""
        try:
            model = self._loaded(self._spare.pop(), weights)
        except IndexError:
            model = self.model(weights)
        yield model
        if self.train.model in MODELS or self.train.timm_name:
            self._spare.append(model)

    def model(self, weights: dict[str, torch.Tensor] | None = None) -> torch.nn.Module:
        """The model with `weights`, or as the seed initialises it."""
        with networks.seeded(self.seed):
            match self.train.model:
                case "cnn":
                    kind = torch.nn.Conv2d if self.group_norm else WinogradConv2d  # Opacus knows layers by type
                    model: torch.nn.Module = networks.cnn(
                        self.classes, self.side, group_norm=self.group_norm, kind=kind
                    )
                case "resnet":
                    model = networks.resnet(self.classes, group_norm=self.group_norm)
                case "probe":
                    width = weights["head.weight"].shape[1] if weights else _encoder(self.train.encoder).spec["width"]
                    model = networks.probe(self.classes, width)
                case _ if (name := self.train.timm_name) is not None:
                    model = pretrained(name, self.classes, self.side, self.train.freeze, download=not weights)
                case path:
                    model = import_named(path)(self.classes, self.side)
        return self._loaded(model, weights)

    def _loaded(self, model: torch.nn.Module, weights: dict[str, torch.Tensor] | None) -> torch.nn.Module:
        if weights:
            try:
                model.load_state_dict(weights)
            except RuntimeError as error:
                raise FedFilterError(
                    f"these weights do not fit the model {self.train.model}, which has changed since they were made. "
                    "Start the run again, with the same code everywhere; a simulation needs --overwrite."
                ) from error
        return model

    def inputs(self, images: Images, needed: Mask | None = None) -> Inputs:
        """Embeddings for `probe`; N×side×side×3 bytes for other models."""
        if self.train.model == "probe":
            return self.embeddings(images, needed)
        if getattr(images.items, "shape", ())[1:] == (self.side, self.side, 3) and images.items.dtype == np.uint8:
            return Streamed(images.items) if isinstance(images.items, OnDisk) else torch.from_numpy(images.items)
        return torch.from_numpy(images.pixels(self.side)[0])

    def embeddings(self, images: Images, needed: Mask | None = None, *, at_side: bool = True) -> torch.Tensor:
        """By `train.encoder`, with zeros where they are not `needed`. Without `at_side`, it reads at its own size."""
        encoder, rows = _encoder(self.train.encoder), np.arange(len(images))[... if needed is None else needed]
        embeddings = np.zeros((len(images), encoder.spec["width"]), np.float32)
        embeddings[rows] = encoder.embed(images.take(rows), self.side if at_side else encoder.size)[0]
        return torch.from_numpy(embeddings)


def derived_seed(*parts: int) -> int:
    """An independent seed for each combination of a run's seed, a client, a round and so on."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
