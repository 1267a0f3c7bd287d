"""`rebuild` fits the shipped model, and `rebuild_cascade` fits that further to clients that were seen in part.

`ablation` measures what each part of the first earns on data sets left out.

`FEDFILTER_DATA` must hold the data sets that `pools.py` names. Each generation of simulated clients is stored, so an
interrupted run resumes.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice

import numpy as np
import torch

from experiments.common import WORK, main, save_table
from experiments.decision_model import cascade, training
from experiments.decision_model.ablation import COLUMNS, ablate
from experiments.decision_model.examples import Example, simulate
from experiments.decision_model.views import ODDS, world
from fedfilter.filters.decision.network import CASCADE_FILE, FILE, Model
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.of_client import Client
from fedfilter.filters.evidence.of_image import measure_images
from fedfilter.filters.evidence.sums import Sums, features

GENERATIONS = (2000, 6000, 36_000)
"""Clients. A second pass and a federation's later rounds need a model, so each generation is weighed by the last's."""
CASCADE_GENERATIONS = (1200, 3600)  # two passes of each client
WIDTH, DEPTH, EPOCHS = 64, 3, 10


def new_model(width: int = WIDTH, depth: int = DEPTH) -> Model:
    """One input for each measurement that either probe gives."""
    points, labels = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 2
    kernel = KernelProbe.fit(points, labels, np.arange(40) > 9, [4], [1], limit=40)
    linear = LinearProbe([4], [1], Sums.of(features(points, [4]), labels, np.ones(40), 2), True)
    both = [probe.weigh(points, labels, per_image=False) for probe in (kernel, linear)]
    of_image = {name for evidence in both for name in measure_images(evidence, labels)}
    torch.manual_seed(0)
    return Model(sorted(of_image), sorted(Client(both[0], labels).measure().measurements), width, depth)


def stored(name: str, count: int, make: Callable[[], Iterator[Example]]) -> list[Example]:
    if not (file := WORK / "decision-model" / f"{name}.pt").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save([vars(example) for example in islice(make(), count)], file)
    return [Example(**fields) for fields in torch.load(file)]


@cache
def generation(number: int) -> list[Example]:
    def make() -> Iterator[Example]:
        model = fitted(number - 1) if number else new_model().requires_grad_(False)
        return simulate(*cached_world(), ODDS, model, fitted=number > 0, seed=number)

    return stored(f"generation-{number}", GENERATIONS[number], make)


def fitted(number: int) -> Model:
    training.standardise(model := new_model(), generation(number))
    return training.fit(model, generation(number), EPOCHS)


cached_world = cache(world)


def rebuild() -> None:
    fitted(len(GENERATIONS) - 1).save(FILE)


def rebuild_cascade() -> None:
    def make(model: Model, seed: int) -> Iterator[Example]:
        return cascade.simulate(*cached_world(all_views=False), model, seed)

    model, examples = cascade.widened(), []
    for number, count in enumerate(CASCADE_GENERATIONS):
        examples += stored(f"cascade-{number}", count, partial(make, model, number))
        (model := cascade.fit(examples)).save(CASCADE_FILE)


def ablation() -> None:
    save_table("decision-ablation", COLUMNS, ablate(new_model, generation(len(GENERATIONS) - 1)))


if __name__ == "__main__":
    main(rebuild, rebuild_cascade, ablation)
