"""Runs simulated clients through the decision step, and records what the model is given and what it should say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import torch

from experiments.decision_model.clients import (
    NO_CLASS,
    Client,
    Habits,
    Source,
    Task,
    draw_client,
    log_uniform,
    one_of,
)
from fedfilter.filters.decision.chances import passes
from fedfilter.filters.decision.contribution import withheld
from fedfilter.filters.decision.network import (
    FROM_ELSEWHERE,
    JUNK,
    OFF_TOPIC,
    SHOWS_ANOTHER,
    SHOWS_RIVAL,
    TYPICAL,
    Model,
)
from fedfilter.filters.evidence.constants import PART
from fedfilter.filters.evidence.evidence import Evidence
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.sums import Sums, features
from fedfilter.filters.federation import ROUNDS
from fedfilter.filters.methods.forte import Forte
from fedfilter.images.collection import NO_LABEL

KINDS = {"trusted": 66, "federated": 28, "large": 6, "scores": 5}
PLENTIFUL = {"cifar10": 6, "fashion": 1.5, "objects": 1, "cifar100": 1, "digits": 0.5}
WEAK_VIEWS = ("pixels", "fast")
THUMBNAILS = {"digits": 4, "fashion": 3, "cifar10": 1.5, "leaves": 1, "mri": 1}  # where those tell anything


@dataclass(frozen=True)
class View:
    """Every pool through one or two encoders."""

    name: str
    embeddings: np.ndarray
    widths: Sequence[int]
    shares: Sequence[float]


@dataclass(frozen=True)
class Example:
    values: torch.Tensor
    neighbours: torch.Tensor
    groupings: torch.Tensor
    outcomes: torch.Tensor
    """Each image's outcome, or its chance of each."""
    task: str
    about: str


class Simulation:
    def __init__(self, task: Task, view: View, model: Model, fitted: bool) -> None:
        """Until the model is `fitted`, its chances can weigh neither a second pass nor a second round."""
        self.task, self.view, self.model, self.fitted, self.rng = task, view, model, fitted, task.rng
        self.examples: list[Example] = []

    def trusted(self) -> None:
        """A trusted reference, and clients of all kinds."""
        task, rng, view = self.task, self.rng, self.view
        rows, labels = task.reference(
            round(log_uniform(rng, 50, 900) if rng.random() < 0.88 else rng.uniform(900, 3400))
        )
        kind = one_of(rng, probe=72, missing=10, unlabelled=5, novelty=7, forte=6)
        known = task.classes - (kind == "missing" and task.classes > 2)
        rows, labels = rows[labels < known], labels[labels < known]
        if len(rows) < 40:
            return
        anchor = np.arange(len(rows)) >= len(rows) // 5
        given = labels if kind != "unlabelled" else np.full(len(rows), NO_LABEL)
        embeddings = view.embeddings[rows]
        if kind == "forte":
            scorer = Forte.fit(
                embeddings, np.arange(len(rows)) % 2 == 0, view.widths, int(rng.choice([5, 19, 19])), "gmm"
            )
        else:
            scorer = KernelProbe.fit(embeddings, given, anchor, view.widths, view.shares, limit=len(rows))
        for _ in range(14 if len(rows) < 900 else 26):
            size = (
                log_uniform(rng, 1, 30)
                if rng.random() < 0.08
                else rng.uniform(5, 40)
                if rng.random() < 0.2
                else log_uniform(rng, 15, 700)
            )
            size = rng.uniform(700, PART) if rng.random() < 0.05 else size
            client = self._client(
                round(size), Habits.draw(rng), one_of(rng, home=55, away=22, both=10, **{"class": 13})
            )
            if kind in ("unlabelled", "novelty", "forte") or rng.random() < 0.08:
                client = unlabelled(client, np.ones(len(client.rows), bool))
            elif rng.random() < 0.03:
                client = unlabelled(client, rng.random(len(client.rows)) < rng.random())
            elif rng.random() < 0.04:
                client = _with_new_labels(client, task.classes, rng)
            if len(client.rows):
                evidence = scorer.weigh(self._embeddings(client), client.labels, per_image=False)
                self._judge(_only_novelty(evidence, rng) if kind == "novelty" else evidence, client, kind)

    def large(self) -> None:
        """A large reference and large clients, where the chances can and must be finest."""
        task, rng, view = self.task, self.rng, self.view
        rows, labels = task.reference(round(rng.uniform(1200, 3800)))
        anchor = np.arange(len(rows)) >= len(rows) // 5
        probe = KernelProbe.fit(view.embeddings[rows], labels, anchor, view.widths, view.shares, limit=len(rows))
        for _ in range(25):
            origin = one_of(rng, home=80, away=12, both=4, **{"class": 4})
            client = self._client(round(log_uniform(rng, 200, PART)), Habits.draw(rng), origin)
            client = unlabelled(client, np.full(len(client.rows), rng.random() < 0.08))
            if len(client.rows):
                self._judge(probe.weigh(self._embeddings(client), client.labels, per_image=False), client, "probe")

    def scores(self) -> None:
        """A method with one score, whose junk lies in a heap of its own. It needs no images, so it is cheap."""
        rng = self.rng
        usual = rng.normal(size=round(log_uniform(rng, 15, 2500)))
        for _ in range(12):
            share = rng.choice([0, log_uniform(rng, 0.01, 0.3), rng.uniform(0.1, 0.97)])
            junk = rng.random(round(log_uniform(rng, 10, 1200))) < share
            shift = rng.uniform(0, 6) * (rng.random() < 0.1)
            heap = rng.normal(
                shift + log_uniform(rng, 2, rng.choice([10, 10, 600])), log_uniform(rng, 0.2, 2), len(junk)
            )
            novelty, labels = np.where(junk, heap, rng.normal(shift, 1, len(junk))), np.full(len(junk), NO_LABEL)
            rows = np.full(len(junk), -1 if shift else self.task.home.rows[0])
            client = Client(rows, labels, np.where(junk, NO_CLASS, 0), f"{'away' if shift else 'home'} - - -")
            evidence = Evidence(novelty, usual, np.ones(len(junk)))
            self._judge(_only_novelty(evidence, rng) if rng.random() < 0.5 else evidence, client, "novelty")

    def federated(self) -> None:
        """Clients that are each other's reference, with or without a few trusted images or privacy noise."""
        task, rng, view = self.task, self.rng, self.view
        kind = one_of(rng, sums=66, seeded=22, noised=12)
        totals, trusted = None, Sums.empty(view.widths, task.classes)
        if kind == "seeded":
            rows, labels = task.reference(round(log_uniform(rng, 5, 40)) * task.classes)
            totals = trusted = Sums.of(
                features(view.embeddings[rows], view.widths), labels, np.ones(len(rows)), task.classes
            )
        count, total, common = (
            rng.choice([1, 2, 3, 4, 6, 8, 25]),
            log_uniform(rng, rng.choice([70, 400, 400]), 4500),
            Habits.draw(rng),
        )
        alike, mixed = rng.random() < 0.6, rng.random() < 0.35
        clients = []
        for _ in range(count + 1):  # the last takes no part in the fit
            habits = common if alike else Habits.draw(rng)
            if kind != "seeded" and len(clients) < count:  # agreement cannot expose junk that all file alike
                habits = replace(
                    habits, filing="random" if alike or count < 4 else habits.filing, junk=min(habits.junk, 1.3)
                )
            elif kind == "seeded" and alike and common.seed % 2:
                habits = replace(habits, filing="own", junk=min(habits.junk, 3))
            origin = one_of(rng, home=5, away=5) if mixed else one_of(rng, home=95, away=5)
            clients.append(self._client(min(round(total / count * rng.uniform(0.6, 1.4)), PART), habits, origin))
            task.free[clients[-1].rows] = False
        clients = [client for client in clients if len(client.rows)]
        members, embeddings = clients[:-1] or clients, [self._embeddings(client) for client in clients]
        own = [features(rows, view.widths) for rows in embeddings]
        weights, screened = [np.zeros(len(client.rows)) for client in members], kind == "seeded"
        share = min(1, 2.5 / len(members))
        for _ in range(ROUNDS if self.fitted and kind != "noised" else 1):
            probe = totals and LinearProbe(view.widths, view.shares, totals, screened)
            for n, client in enumerate(members):
                good = np.ones(len(client.rows))
                if probe:
                    evidence = probe.weigh(embeddings[n], client.labels, per_image=False, summed=weights[n])
                    good = self._judge(evidence, client, kind, share / 2)
                weights[n] = withheld(good, client.labels, task.classes)
            parts = [Sums.of(own[n], c.labels, weights[n], task.classes) for n, c in enumerate(members)]
            totals, screened = reduce(add, parts, trusted), probe is not None
            if kind == "noised":
                deviation = log_uniform(rng, 0.5, 5) * np.sqrt(len(members) * (len(view.widths) + 1))
                noised = rng.normal(totals.by_class, deviation)
                totals = replace(trusted, noised=noised, noise=np.array([deviation**2]))
            if (totals.denoised(len(view.widths)).by_class[:, -1] > 5).sum() < 2:
                return
        probe = LinearProbe(view.widths, view.shares, totals, screened)
        for n, client in enumerate(clients):
            if n >= len(members) or rng.random() < 1.5 * share:
                summed = weights[n] if n < len(members) and not self.fitted else None
                if rng.random() < 0.05:
                    client = unlabelled(client, np.ones(len(client.rows), bool))
                self._judge(probe.weigh(embeddings[n], client.labels, per_image=False, summed=summed), client, kind)

    def _client(self, size: int, habits: Habits, origin: str) -> Client:
        client = draw_client(self.task, size, habits, origin)
        if self.rng.random() < 0.05 and size > 20:  # a camera's bursts
            rows = np.arange(len(client.rows))[:: (burst := self.rng.integers(2, 8))].repeat(burst)[:PART]
            return Client(client.rows[rows], client.labels[rows], client.truth[rows], client.about)
        return client

    def _embeddings(self, client: Client) -> np.ndarray:
        """An image that comes twice moves a little toward some other image, as a near-copy would."""
        found = self.view.embeddings[client.rows].astype(np.float32)
        if len(np.unique(client.rows)) < len(found):
            others = self.view.embeddings[self.rng.choice(self.task.home.rows, (2, len(found)))].astype(np.float32)
            found += self.rng.uniform(0.05, 0.35) * (others[0] - others[1])
        return found

    def _judge(self, evidence: Evidence, client: Client, kind: str, share: float = 1) -> np.ndarray:
        """Records one of the passes, for a `share` of the calls. Returns the chances of being good."""
        estimates = []
        for estimate in passes(self.model, evidence, client.labels):
            estimates.append(estimate)
            if not self.fitted:
                break
        estimate = estimates[0 if self.rng.random() < 0.25 else -1]
        outcomes = np.select(
            [
                ~client.junk & np.isin(client.rows, self.task.home.rows),
                ~client.junk,
                client.truth == NO_CLASS,
                client.truth == estimate.rivals,
            ],
            [TYPICAL, FROM_ELSEWHERE, OFF_TOPIC, SHOWS_RIVAL],
            SHOWS_ANOTHER,
        )
        if self.rng.random() < share:
            values, *structure = estimate.inputs
            about = f"{self.view.name} {kind} {client.about}"
            self.examples.append(
                Example(
                    values.half(),
                    *(part.short() for part in structure),
                    torch.from_numpy(outcomes).char(),
                    self.task.home.task,
                    about,
                )
            )
        return 1 - estimates[-1].chances[:, JUNK].sum(1) if self.fitted else 1.0 - 0.9 * client.junk


def simulate(
    sources: Sequence[Source], views: dict[str, View], odds: dict[str, float], model: Model, fitted: bool, seed: int
) -> Iterator[Example]:
    """Examples without end."""
    for task, view, kind in tasks(sources, views, odds, KINDS, seed):
        getattr(simulation := Simulation(task, view, model, fitted), kind)()
        yield from simulation.examples


def tasks(
    sources: Sequence[Source], views: dict[str, View], odds: dict[str, float], kinds: dict[str, int], seed: int
) -> Iterator[tuple[Task, View, str]]:
    """With a view and a kind of simulation each. Data sets with real sites, and the largest, come more often."""
    rng, names = np.random.default_rng(seed), sorted({source.task for source in sources if source.kind == "site"})
    weights = {
        name: {"office": 2.5, "cifar10": 2.5, "drawn": 1.5, "objects": 1.3, "digits": 0.6}.get(name, 1)
        for name in names
    }
    while True:
        view, kind = views[one_of(rng, **odds)], one_of(rng, **kinds)
        name = one_of(rng, **(THUMBNAILS if view.name in WEAK_VIEWS else PLENTIFUL if kind == "large" else weights))
        yield Task(name, sources, view.embeddings, rng), view, kind


def unlabelled(client: Client, rows: np.ndarray) -> Client:
    return replace(client, labels=np.where(rows, NO_LABEL, client.labels))


def _with_new_labels(client: Client, classes: int, rng: np.random.Generator) -> Client:
    """The junk in a folder of its own, or some classes under other names."""
    if rng.random() < 0.5:
        return replace(client, labels=np.where(client.truth == NO_CLASS, classes, client.labels))
    renamed = rng.choice(classes, rng.choice([1, 1, classes // 2, classes]), replace=False)
    labels, truth = (old + classes * np.isin(old, renamed) for old in (client.labels, client.truth))
    return replace(client, labels=labels, truth=truth)


def _only_novelty(evidence: Evidence, rng: np.random.Generator) -> Evidence:
    """As from a method with one score: noisier than the probe's, and with a lighter or a heavier tail."""
    usual = evidence.usual_novelty
    noise, skew = log_uniform(rng, 0.02, 1.5), rng.uniform(-0.4, 0.9)

    def distorted(values: np.ndarray) -> np.ndarray:
        return np.expm1(skew * rng.normal((values - usual.mean()) / usual.std(), noise).clip(-20, 20)) / skew

    return Evidence(distorted(evidence.novelty), distorted(usual), evidence.p_values)
