"""Ways to share one pool of images among clients."""

from collections.abc import Sequence

import numpy as np

from fedfilter.arrays import Ints
from fedfilter.config import Clients


def interleaved(rows: Ints, labels: Ints) -> Ints:
    """`rows` reordered so that every prefix has the class shares of the whole."""
    position = np.zeros(len(rows))
    for label in np.unique(labels[rows]):
        members = labels[rows] == label
        position[members] = (np.arange(members.sum()) + 0.5) / members.sum()
    return rows[np.argsort(position, kind="stable")]


def split(pool: Ints, labels: Ints, clients: Clients, rng: np.random.Generator) -> list[Ints]:
    """Each client's rows, from a shuffled `pool`. It gets its count exactly."""
    counts = clients.each(clients.good)
    match clients.split:
        case "dirichlet":
            return _by_dirichlet(pool, labels, counts, clients, rng)
        case "shards":
            return _by_shards(pool[: sum(counts)], labels, counts, clients.shards, rng)
    return np.split(pool, np.cumsum(counts))[:-1]


def _by_dirichlet(
    pool: Ints, labels: Ints, counts: Sequence[int], clients: Clients, rng: np.random.Generator
) -> list[Ints]:
    """Each client draws classes by its own shares, while they last."""
    queues = [pool[labels[pool] == label] for label in np.unique(labels[pool])]
    shares = []
    for count in counts:
        taste = rng.dirichlet(np.full(len(queues), clients.alpha))
        if clients.class_share < 1:
            draws = rng.random(len(queues))
            taste *= draws <= max(clients.class_share, draws.min())
        stock, taken = np.array([len(queue) for queue in queues]), np.zeros(len(queues), int)
        while missing := count - taken.sum():
            weights = (taste + 1e-9) * (taken < stock)
            taken = np.minimum(taken + rng.multinomial(missing, weights / weights.sum()), stock)
        shares.append(np.concatenate([queue[:n] for queue, n in zip(queues, taken, strict=True)]))
        queues = [queue[n:] for queue, n in zip(queues, taken, strict=True)]
    return shares


def _by_shards(pool: Ints, labels: Ints, counts: Sequence[int], each: int, rng: np.random.Generator) -> list[Ints]:
    """The pool is sorted by label and cut into shards, which are dealt at random (McMahan et al., 2017)."""
    sizes = np.array([(count + shard) // each for count in counts for shard in range(each)])
    order = rng.permutation(len(sizes))
    owners, ordered = np.repeat(order // each, sizes[order]), pool[np.argsort(labels[pool], kind="stable")]
    return np.split(ordered[np.argsort(owners, kind="stable")], np.cumsum(counts)[:-1])
