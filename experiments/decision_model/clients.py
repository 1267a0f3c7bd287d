"""Simulated tasks and clients, as rows of one table of embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedfilter.filters.stats.neighbours import products, unit
from fedfilter.images.collection import NO_LABEL

NO_CLASS = -2  # the true class of an off-topic image
MANY_CLASSES = 10  # only such tasks have classes unlike enough to be each other's junk


@dataclass(frozen=True)
class Source:
    """One pool's rows in the table, and their classes in their own data set."""

    task: str
    kind: str
    small: bool
    rows: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True)
class Client:
    rows: np.ndarray
    labels: np.ndarray
    truth: np.ndarray
    """The label that each image should have."""
    about: str

    @property
    def junk(self) -> np.ndarray:
        return (self.truth == NO_CLASS) | ((self.labels != self.truth) & (self.labels != NO_LABEL))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def one_of(rng: np.random.Generator, **odds: float) -> str:
    return str(rng.choice(list(odds), p=np.array([*odds.values()]) / sum(odds.values())))


class Task:
    """Some of a data set's classes, a home site that gives the reference, and everything else as junk."""

    def __init__(self, name: str, sources: Sequence[Source], embeddings: np.ndarray, rng: np.random.Generator) -> None:
        self.rng, self.embeddings = rng, embeddings
        own = [source for source in sources if source.task == name and source.kind in ("site", "look")]
        sites = [source for source in own if source.kind == "site"]
        self.home = sites[rng.integers(len(sites))]
        self.away = [source for source in own if source is not self.home]
        present = np.flatnonzero(np.bincount(self.home.classes) >= 12)
        count = len(present) if rng.random() < 0.55 else round(log_uniform(rng, 2, len(present)))
        self.chosen = np.sort(rng.choice(present, count, replace=False))
        self.number = np.full(max(source.classes.max() for source in own) + 1, NO_CLASS)
        self.number[self.chosen] = np.arange(count)
        self.free = np.ones(len(embeddings), bool)
        usable = [source for source in sources if source.small == self.home.small or rng.random() < 0.1 * source.small]
        self.junk = {
            "clutter": [source for source in usable if source.kind == "clutter" and source.task != name],
            "other": [source for source in usable if source.kind == "site" and source.task != name],
            "edited": [source for source in usable if source.kind == "look" and source.task != name],
            "failed": [source for source in sources if source.kind == "failed" and source.small == self.home.small],
            "unseen": sites if count < len(present) >= MANY_CLASSES else [],
        }
        means = np.stack(
            [embeddings[self.home.rows[self.home.classes == c][:30]].mean(0, np.float32) for c in self.chosen]
        )
        self.centre = means.mean(0)
        self.means = unit(means - self.centre)
        self.kin = [source for source in self.away if self._recognised(source)]

    @property
    def classes(self) -> int:
        return len(self.chosen)

    def likeness(self, rows: np.ndarray) -> np.ndarray:
        """The cosine of each image to each class's mean."""
        return products(unit(self.embeddings[rows] - self.centre), self.means)

    def _recognised(self, source: Source) -> bool:
        """Whether its classes show at all. If not, a few of its images among typical ones are as good as junk."""
        rows = np.flatnonzero(self.number[source.classes] != NO_CLASS)[:100]
        right = self.likeness(source.rows[rows]).argmax(1) == self.number[source.classes[rows]]
        return len(rows) > 0 and right.mean() > 0.25 + 0.75 / self.classes

    def reference(self, size: int, least: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Up to two thirds of the home site, which no client then gets."""
        shares = self.rng.dirichlet(np.full(self.classes, 1.5 if self.rng.random() < 0.25 else 50))
        rows, labels = [], []
        for label, share in enumerate(shares):
            own = self.rng.permutation(self.home.rows[self.home.classes == self.chosen[label]])
            rows.append(own[: np.clip(round(share * size), least, max(least, 2 * len(own) // 3))])
            labels.append(np.full(len(rows[-1]), label))
        order = self.rng.permutation(sum(map(len, rows)))
        self.free[np.concatenate(rows)] = False
        return np.concatenate(rows)[order], np.concatenate(labels)[order]

    def good(self, size: int, origin: str) -> tuple[np.ndarray, np.ndarray]:
        rng, mix = self.rng, one_of(self.rng, even=6, skewed=3, few=1)
        shares = np.ones(self.classes) if mix == "even" else rng.dirichlet(np.full(self.classes, rng.uniform(0.1, 1)))
        if mix == "few":
            shares = shares * (shares >= np.sort(shares)[-rng.integers(1, 3)])
        sources = self.away if origin == "away" else self.kin if size >= 25 else []
        if origin == "home" or not sources:
            return self._draw(self.home, size, shares)
        odds = np.array([4 if source.kind == "site" else 1 for source in sources])
        away = sources[rng.choice(len(odds), p=odds / odds.sum())]
        if origin == "away":
            return self._draw(away, size, shares)
        moved = np.full(self.classes, rng.uniform(0.1, 0.6))
        if origin == "class":
            moved = np.isin(
                np.arange(self.classes), rng.choice(self.classes, rng.choice([1, 1, 2]), p=shares / shares.sum())
            )
        part = min(shares @ moved / shares.sum() * (log_uniform(rng, 0.7, 3) if origin == "class" else 1), 0.9)
        parts = (
            self._draw(self.home, round(size * (1 - part)), shares * (1 - moved)),
            self._draw(away, round(size * part), shares * moved),
        )
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _draw(self, source: Source, size: int, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = self.number[source.classes]
        odds = np.where((labels != NO_CLASS) & self.free[source.rows], shares[labels.clip(0)], 0)
        keys = self.rng.exponential(size=len(odds)) / odds.clip(1e-30)
        rows = np.argsort(keys)[: min(size, (odds > 0.01 * odds.max()).sum())]
        return source.rows[rows], labels[rows]

    def mislabelled(self, rows: np.ndarray, truth: np.ndarray, rate: float, kind: str) -> np.ndarray:
        """To any other class; to one fixed class; to similar ones; or, as people do, where an image is unclear."""
        rng, others = self.rng, 1 - np.eye(self.classes)
        odds = others
        if kind == "pair":
            odds, rate = np.roll(1 - others, rng.integers(1, self.classes), 1), min(rate, 0.42)
        elif kind == "similar":
            odds = others * np.exp(rng.uniform(2, 8) * self.means @ self.means.T)
        elif kind == "unclear" and len(rows):
            pull = np.exp(rng.uniform(4, 11) * self.likeness(rows) + rng.normal(size=(len(rows), self.classes)))
            pull = pull / pull[np.arange(len(rows)), truth, None] * others[truth]
            doubt = pull.sum(1) ** rng.uniform(0.5, 1)
            wrong = pull.cumsum(1) / pull.sum(1, keepdims=True) > rng.random((len(rows), 1))
            rate = min(rate, 0.6 * (1 - 1 / self.classes))
            return np.where(rng.random(len(rows)) < rate * doubt / doubt.mean(), wrong.argmax(1), truth)
        rates = np.full(self.classes, min(rate, 0.8 * (1 - 1 / self.classes)))
        if kind != "any" and rng.random() < 0.5:
            rates = (rates * rng.gamma(2, 0.5, self.classes)).clip(max=0.55)
        wrong = (odds.cumsum(1) / odds.sum(1, keepdims=True))[truth] > rng.random((len(truth), 1))
        return np.where(rng.random(len(truth)) < rates[truth], wrong.argmax(1), truth)

    def off_topic(
        self, size: int, kind: str, filing: str, given: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Clients with the same `seed` take their junk from the same sources, and file it alike."""
        rng, shared = self.rng, np.random.default_rng(seed)
        sources = self.junk[kind] or self.junk["other"]
        if kind != "failed":
            sources = [sources[n] for n in shared.integers(len(sources), size=shared.choice([1, 1, 1, 2, 4]))]
        rows, classes = (np.concatenate([getattr(source, key) for source in sources]) for key in ("rows", "classes"))
        if sources[0].task == self.home.task and kind == "unseen":
            rows, classes = rows[self.number[classes] == NO_CLASS], classes[self.number[classes] == NO_CLASS]
        unique = np.unique(rows, return_index=True)[1]
        picked = rng.permutation(unique[self.free[rows[unique]]])[: size * (5 if filing == "lookalike" else 1)]
        rows, classes = rows[picked], classes[picked].clip(0)
        likeness = self.likeness(rows)
        if filing == "lookalike":  # the junk's classes that are most like the task's, each under its nearest
            totals = np.zeros((classes.max(initial=0) + 1, self.classes))
            np.add.at(totals, classes, likeness / np.bincount(classes)[classes, None])
            closest = np.argsort(-totals.max(1)[classes], kind="stable")[:size]
            return rows[closest], totals.argmax(1)[classes[closest]]
        return rows, {
            "random": rng.choice(given if len(given) and rng.random() < 0.6 else self.classes, len(rows)),
            "one": np.full(len(rows), rng.choice(given if len(given) else self.classes)),
            "own": shared.permutation(1000)[classes] % self.classes,
            "model": likeness.argmax(1),
        }[filing]


@dataclass(frozen=True)
class Habits:
    """What goes wrong at a client."""

    wrong: float
    noise: str
    junk: float
    """Off-topic images for each good one."""
    kind: str
    filing: str
    seed: int

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Habits:
        faults = one_of(rng, none=26, labels=26, junk=26, strays=13, both=9)
        wrong = rng.uniform(0.05, 0.6) if rng.random() < 0.6 else rng.uniform(0.02, 0.25)
        junk = (
            log_uniform(rng, 0.003, 0.03) if faults == "strays" else log_uniform(rng, 0.04, rng.choice([1.5, 1.5, 25]))
        )
        junk = 20 if rng.random() < 0.05 else junk  # nothing else
        return cls(
            wrong * (faults in ("labels", "both")),
            one_of(rng, any=42, pair=27, similar=6, unclear=25),
            junk * (faults in ("junk", "strays", "both")),
            one_of(rng, clutter=29, other=36, edited=4, failed=14, unseen=17),
            one_of(rng, random=68, one=9, own=11, model=4, lookalike=8),
            int(rng.integers(2**31)),
        )


def draw_client(task: Task, size: int, habits: Habits, origin: str) -> Client:
    rows, truth = task.good(max(1, round(size / (1 + habits.junk))), origin)
    labels = task.mislabelled(rows, truth, habits.wrong, habits.noise)
    count = max(1, round(habits.junk * len(rows))) if habits.junk else 0
    junk, filed = task.off_topic(count, habits.kind, habits.filing, labels, habits.seed)
    if habits.junk > 10:
        rows, truth, labels = rows[:0], truth[:0], labels[:0]
    about = f"{origin} {habits.noise if habits.wrong else '-'} {f'{habits.kind} {habits.filing}' if count else '- -'}"
    return Client(np.r_[rows, junk], np.r_[labels, filed], np.r_[truth, np.full(len(junk), NO_CLASS)], about)
