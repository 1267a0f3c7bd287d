"""One run of a training loop under DP-SGD, in which every step must answer to a batch that was handed out."""

from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch

from fedfilter.confidential import log
from fedfilter.errors import FedFilterError
from fedfilter.filters.private_round import PrivateRound
from fedfilter.privacy.client_level import Arrays
from fedfilter.privacy.sample_level import NoisyOptimizer, PoissonSampler, hook, unhook
from fedfilter.privacy.vouched_model import VouchedModel

Rows = list[int]
NO_IMAGE = -1
"""Stands for the empty batch, among the rows that a loop cannot take."""
OWN_LOADER = (
    "the optimizer stepped on images that DP-SGD did not draw. "
    "Step once for each batch of the loader that dp_sgd returns, and add nothing to the batch."
)


class Attempt:
    """A `Sampler` for the training loop. With `trial`, it hands out those batches instead, and learns nothing."""

    def __init__(
        self, sampler: PoissonSampler, sent: Arrays, private: PrivateRound, left_out: Set[int], trial: list[Rows] | None
    ) -> None:
        self.sampler, self.sent, self.private, self.left_out, self.trial = sampler, sent, private, left_out, trial
        self.budget, self.precision, self.flips = sampler.budget, sampler.precision, sampler.flips
        self.taken, self.epochs, self.steps = False, 0, 0
        self.model: VouchedModel | None = None
        self.hooks = ExitStack()
        self.waiting: list[Rows] = []
        self.skipped: list[Rows] = []
        self.passed: set[int] = set()
        """The rows that the loop has got through."""
        self.last: Rows | None = None
        """The batch of the latest step, until the loop comes back for more: it may yet fail on it."""
        self.learnt = self._stepping = False

    def attach(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> tuple[torch.nn.Module, Any]:
        try:
            self.hooks.callback(unhook, hook(model))
            vouched = VouchedModel(model, self.sent)
        except FedFilterError as error:
            self.private.refuse(str(error))
        optimizer.state.clear()  # momentum from before would carry gradients that no one noised or paid for
        self.hooks.enter_context(model.register_forward_pre_hook(lambda *_: vouched.restore()))
        self.hooks.enter_context(optimizer.register_step_pre_hook(self._refuse_bare_step))
        self.model, self.optimizer = vouched, _WatchedOptimizer(optimizer, self)
        return model, self.optimizer

    def batches(self, count: int) -> Loader:
        return Loader(self, count, lambda rows: (rows, torch.tensor(rows, dtype=torch.int64)))

    def draw(self, count: int) -> list[Rows]:
        """The next epoch's batches. Past the epochs that the budget pays for, there are none."""
        self.epochs += 1
        if self.trial is not None:
            return self.trial if self.epochs == 1 else []
        if self.epochs > self.budget.epochs:
            log.warning("fedfilter: skipped an epoch that the budget does not pay for. Raise privacy-epochs.")
            return []
        return [[row for row in rows.tolist() if row not in self.left_out] for rows in self.sampler.batches(count)]

    def step(self) -> None:
        """A loop may fetch ahead or skip a batch, so the gradients belong to the first one waiting of their size."""
        count, sizes = self.optimizer.images(), [len(rows) for rows in self.waiting]
        if count > max(sizes, default=-1):
            self.private.refuse(OWN_LOADER)
        if count not in sizes:
            raise FedFilterError("part of a batch has no gradient. Pass the whole batch through the model.")
        place = sizes.index(count)
        self._apply(count)
        self.skipped += self.waiting[:place]
        self.pass_last()
        self.last, self.learnt = self.waiting[place], self.learnt or count > 0
        del self.waiting[: place + 1]

    def pass_last(self) -> None:
        if self.last is not None:
            self.passed.update(self.last or [NO_IMAGE])
        self.last = None

    def noise_step(self) -> None:
        """The step for an empty batch."""
        self.optimizer.zero_grad()
        self._apply(0)

    def finish(self) -> Arrays | None:
        """Take the steps that the loop left, on noise alone, so that the reply does not show how far it came."""
        if self.model is None:
            return None
        if (missing := self.budget.per_round.steps - self.steps) and not self.suspects():
            log.warning("fedfilter: the loop left %d steps, so they are noise alone. Check privacy-epochs.", missing)
        try:
            for _ in range(missing):
                self.noise_step()
            return self.model.arrays()
        except Exception:  # as after a failed assertion on a GPU
            log.exception("fedfilter: the optimizer can take no more steps")
            return None

    def suspects(self) -> Rows:
        """The rows of the batches that the loop skipped, or stopped at."""
        batches = self.skipped + ([] if self.last is None else [self.last]) + self.waiting[:1]
        return [row for rows in batches for row in rows or [NO_IMAGE]]

    def _apply(self, count: int) -> None:
        assert self.model
        if self.trial is None:
            self.model.restore()
            self._stepping = True
            self.optimizer.step_on(count)
            self._stepping = False
            self.model.accept(self.optimizer.params)
        for parameter in self.model.model.parameters():  # also of those outside the optimizer
            vars(parameter)["grad_sample"] = None
        self.steps += 1

    def _refuse_bare_step(self, *_: object) -> None:
        if not self._stepping:
            self.private.refuse("the original optimizer stepped, with no noise. Step the one that dp_sgd returns.")


@dataclass
class Loader:
    """Each pass is one epoch of Poisson batches."""

    attempt: Attempt
    count: int
    load: Callable[[Rows], tuple[Rows, Any]] = field(repr=False)
    """The rows that could be loaded, and their batch; None if not even an empty one can be made."""

    def __len__(self) -> int:
        return self.attempt.budget.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        attempt = self.attempt
        for drawn in attempt.draw(self.count):
            rows, batch = self.load(drawn)
            if batch is None or (not rows and NO_IMAGE in attempt.left_out):
                attempt.noise_step()
                continue
            attempt.waiting.append(rows)
            if attempt.model:
                attempt.model.restore()
            yield batch
            attempt.pass_last()


class _WatchedOptimizer(NoisyOptimizer):
    def __init__(self, optimizer: torch.optim.Optimizer, attempt: Attempt) -> None:
        super().__init__(optimizer, attempt.budget, attempt.sampler.randomness)
        self.attempt = attempt

    def step(self, closure: Callable[[], Any] | None = None) -> None:
        if closure:
            torch.enable_grad()(closure)()
        self.attempt.step()

    def images(self) -> int:
        """How many images the last backward pass left gradients of."""
        samples = (getattr(parameter, "grad_sample", None) for parameter in self.params)
        return max((len(sample) for sample in samples if sample is not None), default=0)

    def step_on(self, count: int) -> None:
        """A parameter that the batch did not reach gets its noise all the same, and a frozen one no raw gradient."""
        for parameter in (parameter for group in self.param_groups for parameter in group["params"]):
            parameter.grad = None
            if parameter.requires_grad and getattr(parameter, "grad_sample", None) is None:
                parameter.grad_sample = parameter.new_zeros((count, *parameter.shape))
        self._step_skip_queue.clear()
        super().step()
