"""Maximising a small likelihood."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize

from fedfilter.arrays import Floats

Bounds = Sequence[tuple[float | None, float | None]]


def tensor(values: object) -> torch.Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float64)


@torch.inference_mode(False)
@torch.enable_grad()
def maximise(
    objective: Callable[[torch.Tensor], torch.Tensor], start: Sequence[float] | Floats, bounds: Bounds | None = None
) -> tuple[Floats, float]:
    """The best parameters found from `start`, and the objective there."""

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        parameters = tensor(values).requires_grad_()
        loss = -objective(parameters)
        return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    options = {"maxiter": 60, "ftol": 1e-6}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x, -float(found.fun)
