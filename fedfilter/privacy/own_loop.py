"""DP-SGD in an existing client's training loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import default_collate

from fedfilter.confidential import log
from fedfilter.errors import FedFilterError
from fedfilter.filters.private_round import current, was_adaptive
from fedfilter.privacy.node_round import take_sampler
from fedfilter.privacy.sample_level import PoissonSampler


def dp_sgd(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    dataset: Any,
    *,
    collate_fn: Callable[[list[Any]], Any] = default_collate,
) -> tuple[torch.optim.Optimizer, "PrivateLoader"]:
    """Hook `model` for per-image gradients, and return the optimizer and loader to train it with.

    Call it in a train handler under `privacy_mod`, with `privacy-mode = "sample"`. The loss must be a batch mean.
    """
    if was_adaptive(dataset):
        raise FedFilterError("this data set was filtered adaptively, which voids ε. Call subset with per_image=True.")
    sampler, private = take_sampler(), current.get()
    if sampler is None or private is None:
        raise FedFilterError('dp_sgd needs privacy_mod on the ClientApp, and privacy-mode = "sample" in node_config.')
    source = dataset if len(dataset) else private.stand_ins
    return sampler.attach(model, optimizer)[1], PrivateLoader(source, len(dataset), sampler, collate_fn)


@dataclass
class PrivateLoader:
    """Each pass is one epoch of Poisson batches. Past the epochs that the budget pays for, a pass is empty."""

    dataset: Any
    count: int
    sampler: PoissonSampler
    collate_fn: Callable[[list[Any]], Any]
    passes: int = 0

    def __len__(self) -> int:
        return self.sampler.budget.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        self.passes += 1
        if self.passes > self.sampler.budget.epochs:
            log.warning("fedfilter: skipped an epoch that the budget does not pay for. Raise privacy-epochs.")
            return
        for rows in self.sampler.batches(self.count):
            batch = self.collate_fn([self.dataset[row] for row in rows.tolist() or [0]])
            yield batch if len(rows) else tree_map_only(torch.Tensor, lambda tensor: tensor[:0], batch)
