"""Every pool through every encoder that the model should work with."""

import numpy as np

import fedfilter
from experiments.decision_model.clients import Source
from experiments.decision_model.examples import View
from experiments.decision_model.pools import pools
from fedfilter.config import Fitting
from fedfilter.encoders.backbones import open_encoder
from fedfilter.filters.evidence.space import directions
from fedfilter.filters.methods.auto import auto_encoders
from fedfilter.images.named import open_data

ODDS = {"joint": 28, "thin": 30, "dino": 10, "scout": 11, "resnet": 4, "pixels": 9, "fast": 8}
"""`joint` is what `auto` decides on. `thin` has a third of the scout's entries, and is twice as quick to simulate."""


def world(*, all_views: bool = True) -> tuple[list[Source], dict[str, View]]:
    """Without `all_views`, only those of `auto`'s encoders."""
    found = pools()
    ends = np.cumsum([len(pool.images) for pool in found])
    sources = [
        Source(pool.task, pool.kind, pool.small, np.arange(end - len(pool.images), end), pool.images.targets.clip(0))
        for pool, end in zip(found, ends, strict=True)
    ]
    (scout, dino), shares = auto_encoders([], Fitting())
    encoders, embeddings = {"scout": scout, "dino": dino}, {}
    if all_views:
        fast = fedfilter.fit(open_data("cifar10")[1].take(np.arange(1500)), "fast").stages[0].encoders[0]
        encoders |= {"resnet": open_encoder("resnet18.a1_in1k@48"), "fast": fast}
        embeddings["pixels"] = np.vstack([pool.images.pixels(8)[0].reshape(len(pool.images), -1) for pool in found])
    embeddings |= {name: np.concatenate([pool.embed(own) for pool in found]) for name, own in encoders.items()}
    views = {
        name: View(name, directions(values, [values.shape[1]]), [values.shape[1]], [1])
        for name, values in embeddings.items()
    }
    for name, step in (("joint", 1), ("thin", 3)):
        parts = [views["scout"].embeddings[:, ::step], views["dino"].embeddings]
        views[name] = View(name, np.hstack(parts), [part.shape[1] for part in parts], shares)
    return sources, views
