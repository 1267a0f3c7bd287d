"""Between noise and ε, by Opacus's accountants."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from fedfilter.errors import FedFilterError
from fedfilter.filters.opacus_import import import_opacus

LARGE_EPSILON = 100  # past this the tight accountants overflow, and the Rényi bound serves
NOISE_RANGE = (1e-4, 1e6)
NOISE_TOLERANCE = 1.002


class Spend(NamedTuple):
    """`steps` Gaussian releases, each of a Poisson sample at `rate`, with deviation `noise` × sensitivity."""

    noise: float
    rate: float
    steps: int


def epsilon_of(spends: Iterable[Spend], delta: float) -> float:
    """An upper bound on the ε of all `spends` together."""
    steps: Counter[tuple[float, float]] = Counter()
    for spend in spends:
        steps[spend.noise, spend.rate] += spend.steps
    return _epsilon(tuple(Spend(*key, count) for key, count in sorted(steps.items()) if count), delta)


@cache
def noise_for(epsilon: float, delta: float, rate: float, steps: int, beside: tuple[Spend, ...] = ()) -> float:
    """The least noise multiplier, within 0.2%, at which `steps` releases and those `beside` spend at most `epsilon`."""
    low, high = NOISE_RANGE
    while high / low > NOISE_TOLERANCE:
        middle = math.sqrt(low * high)
        history = (*beside, Spend(middle, rate, steps))
        # The quick Rényi bound is seldom loose by a factor of three, which spares most tight calculations.
        loose = _renyi(history, delta)
        enough = loose <= epsilon or (loose < 3 * epsilon + 1 and epsilon_of(history, delta) <= epsilon)
        low, high = (low, middle) if enough else (middle, high)
    if high == NOISE_RANGE[1]:
        raise FedFilterError(f"no usable noise reaches ε = {epsilon:g}. Raise ε.")
    return high


@cache
def _epsilon(history: tuple[Spend, ...], delta: float) -> float:
    if not history:
        return 0.0
    loose = _renyi(history, delta)
    if loose > LARGE_EPSILON:
        return loose
    try:
        with warnings.catch_warnings(action="ignore"):
            if all(spend.rate == 1 for spend in history):  # Gaussians compose exactly
                mu = math.sqrt(sum(s.steps / s.noise**2 for s in history))
                tight = import_opacus().accountants.analysis.gdp.eps_from_mu(mu=mu, delta=delta)
            else:
                accountant = import_opacus().accountants.PRVAccountant()
                accountant.history = list(history)
                tight = accountant.get_epsilon(delta, eps_error=max(loose / 300, 1e-3))
    except ValueError, RuntimeError:  # δ is past what the tight accountants resolve
        return loose
    return min(loose, max(float(tight), 0.0))


def _renyi(history: tuple[Spend, ...], delta: float) -> float:
    accountant = import_opacus().accountants.RDPAccountant()
    accountant.history = list(history)
    with warnings.catch_warnings(action="ignore"):
        return max(float(accountant.get_epsilon(delta)), 0.0)
