"""Fits the model further to clients that the costly encoder has seen in part. Its target is what a full look says."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add

import numpy as np
import torch

from experiments.decision_model import training
from experiments.decision_model.clients import Client, Habits, Source, log_uniform, one_of
from experiments.decision_model.examples import Example, Simulation, View, tasks, unlabelled
from fedfilter.filters.cascade import CHANCES, partly_seen, with_company, worth_scouting
from fedfilter.filters.decision.chances import passes
from fedfilter.filters.decision.looks import first_looks, further_looks
from fedfilter.filters.decision.network import JUNK, Model, load_model
from fedfilter.filters.decision.verdicts import judge
from fedfilter.filters.evidence.constants import PART
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.sums import Sums, features
from fedfilter.filters.methods.auto import CHEAP_LIMIT

KINDS = {"trusted": 62, "federated": 28, "large": 10}
ODDS = {"thin": 75, "joint": 25}
UNSEEN = 0.1  # the weight of an imputed image, whose chances only weigh the second pass
EPOCHS, RATE = 8, 1.5e-3


class Cascade(Simulation):
    def trusted(self, size: float | None = None) -> None:
        rng, view = self.rng, self.view
        rows, labels = self.task.reference(round(size or log_uniform(rng, 100, 1000)))
        embeddings, anchor = view.embeddings[rows], np.arange(len(rows)) >= len(rows) // 5
        width = view.widths[0]
        scout = KernelProbe.fit(embeddings[:, :width], labels, anchor, [width], [1], limit=CHEAP_LIMIT)
        probe = KernelProbe.fit(embeddings, labels, anchor, view.widths, view.shares, limit=len(rows))
        for _ in range(12 if size else 6):
            origin = one_of(rng, home=62, away=20, both=8, **{"class": 10})
            self._record(scout, probe, self._sized(log_uniform(rng, *(400, PART) if size else (150, 1400)), origin))

    def large(self) -> None:
        self.trusted(self.rng.uniform(1200, 2600))

    def federated(self) -> None:
        """The sums are of some of each client's images, weighted about as the rounds would leave them."""
        rng, view, mixed = self.rng, self.view, self.rng.random() < 0.35
        size, share, clients, sums = log_uniform(rng, 150, 700), rng.uniform(0.3, 1), [], []
        for _ in range(rng.integers(2, 7)):
            clients.append(client := self._sized(size, "away" if rng.random() < (0.5 if mixed else 0.05) else "home"))
            self.task.free[client.rows] = False
            found = client.junk * (rng.random(len(client.rows)) < 0.9)
            weights = (1 - 0.95 * found) * (rng.random(len(client.rows)) < share) * (client.labels >= 0)
            own = features(view.embeddings[client.rows], view.widths)
            sums.append(Sums.of(own, client.labels, weights, self.task.classes))
        if ((totals := reduce(add, sums)).by_class[:, -1] > 10).sum() > 1:
            probe = LinearProbe(view.widths, view.shares, totals, True)
            for client in clients:
                self._record(probe.scout, probe, client)

    def _sized(self, size: float, origin: str) -> Client:
        client = self._client(round(size), Habits.draw(self.rng), origin)
        client = unlabelled(client, np.full(len(client.rows), self.rng.random() < 0.05))
        order = self.rng.permutation(len(client.rows))
        return Client(client.rows[order], client.labels[order], client.truth[order], client.about)

    def _record(self, scout: KernelProbe | LinearProbe, probe: KernelProbe | LinearProbe, client: Client) -> None:
        if not worth_scouting(len(labels := client.labels)):
            return
        embeddings = self._embeddings(client)
        scouted = judge(scout, embeddings[:, : scout.widths[0]], labels, per_image=False, cheap=True)
        if (seen := first_looks(scouted["risk"], scouted["junk"].mean())).mean() > 0.55:
            return
        full = list(passes(load_model(), probe.weigh(embeddings, labels, per_image=False), labels))[-1].chances
        junk = full[:, JUNK].sum(1)
        more = seen | further_looks(scouted["risk"], junk, seen, junk.mean())
        seen = more if more.mean() < 0.55 and self.rng.random() < 0.7 else seen
        rows = with_company(seen)[0]
        evidence, found = partly_seen(probe, embeddings[rows], labels[rows], seen[rows], scouted[rows])
        for estimate in passes(self.model, evidence, labels[rows], found):
            values, *structure = estimate.inputs
            target, about = torch.from_numpy(full[rows]).half(), f"{self.view.name} cascade {client.about}"
            self.examples.append(
                Example(values.half(), *(part.short() for part in structure), target, self.task.home.task, about)
            )


def simulate(sources: Sequence[Source], views: dict[str, View], model: Model, seed: int) -> Iterator[Example]:
    for task, view, kind in tasks(sources, views, ODDS, KINDS, seed):
        getattr(simulation := Cascade(task, view, model, True), kind)()
        yield from simulation.examples


def widened() -> Model:
    """The shipped model, with inputs for the scout's chances that as yet change nothing."""
    old, added = load_model(), [*(f"scout_{name}" for name in CHANCES), "imputed"]
    model, state = Model(**old.design | {"of_client": [*old.design["of_client"], *added]}), old.state_dict()
    figures = torch.tensor([[-9.0, 9, -3, 4]] * len(CHANCES) + [[0, 1, 0, 0.5]]).T
    state["standardise.figures"] = torch.cat([state["standardise.figures"], figures], 1)
    state["first.0.weight"] = torch.nn.functional.pad(state["first.0.weight"], (0, len(added)))
    model.load_state_dict(state)
    return model.requires_grad_(False)


def fit(examples: Sequence[Example]) -> Model:
    def losses(model, values, neighbours, groupings, targets, weights):
        logits = model.together(values, neighbours, groupings)
        return torch.stack([training.loss(logits, targets) * (1 - (1 - UNSEEN) * values[:, -1])]), weights[:, :1]

    return training.fit(widened(), examples, EPOCHS, rate=RATE, losses=losses)
