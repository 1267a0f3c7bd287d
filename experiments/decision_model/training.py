"""Fits the model to recorded examples."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from experiments.decision_model.examples import WEAK_VIEWS, Example
from fedfilter.filters.decision.network import OFF_TOPIC, OUTCOMES, Model

BATCH = 2500  # images
RATE, DECAY = 4e-3, 0.05
KIND = 0.15
CLEAN, STRAYS = 2.5, 2.5  # clients with no junk, or very little, are commoner than it pays to simulate them
WEAK = 0.6  # the weight of encoders that tell little, whose large errors would drown the others'


def batches(examples: Sequence[Example], order: Sequence[int]) -> Iterator[list[torch.Tensor]]:
    """Whole clients side by side: values, neighbours, groupings, outcomes, and each image's weight in the loss.

    A client counts as the square root of its size, so that small ones matter.
    """
    ends = np.cumsum([len(examples[n].values) for n in order]) // BATCH
    for rows in np.split(np.asarray(order), np.flatnonzero(np.diff(ends)) + 1):
        parts, images, groups = [], 0, 0
        for example in (examples[n] for n in rows):
            size, groupings = len(example.values), example.groupings.long()
            weights = (priors(example) * (size + 30) ** -0.5).expand(size, 2)
            parts.append(
                (example.values, example.neighbours.long() + images, (groupings + groups).T, example.outcomes, weights)
            )
            images, groups = images + size, groups + groupings.amax(1, keepdim=True) + 1
        values, neighbours, groupings, outcomes, weights = map(torch.cat, zip(*parts, strict=True))
        yield [values.float(), neighbours, groupings.T.contiguous(), as_chances(outcomes), weights]


def as_chances(outcomes: torch.Tensor) -> torch.Tensor:
    return outcomes.float() if outcomes.ndim == 2 else torch.eye(len(OUTCOMES))[outcomes.long()]


def priors(example: Example) -> torch.Tensor:
    """How much commoner such clients are taken to be than they were simulated: among others, and image by image."""
    view, kind, origin = example.about.split()[:3]
    if kind == "cascade":  # its targets hold these priors already
        return torch.ones(2)
    junk = (example.outcomes >= OFF_TOPIC).float().mean().item()
    together, alone = CLEAN if junk == 0 else STRAYS if junk < 0.03 else 1, 1.0
    if origin != "home":  # an image on its own can vouch for a real site, but hardly for edited pixels
        alone = 2 if example.task == "office" else 0.3
    if kind in ("novelty", "forte") and origin != "home":  # one score cannot tell a second site from junk
        together, alone = together * 0.4 * (origin == "away"), 0.1
    return torch.tensor([together, alone]) * (WEAK if view in WEAK_VIEWS else 1)


def standardise(model: Model, examples: Sequence[Example], without: Sequence[str] = ()) -> None:
    """The measurements whose names start as in `without` are held at 0."""
    values = torch.cat([example.values[:: len(example.values) // 20 + 1] for example in examples]).float()
    values[:, [name.startswith(tuple(without)) for name in model.names]] = 0
    ranges = torch.from_numpy(np.quantile(values, [0.0005, 0.9995], axis=0)).float()
    model.standardise.figures.copy_(torch.stack([*ranges, values.mean(0), values.std(0).clamp(min=0.05)]))


def loss(logits: torch.Tensor, chances: torch.Tensor) -> torch.Tensor:
    """Cross-entropy. Whether an image is junk counts in full, and which kind of good or junk it is only in part."""
    logs = logits.log_softmax(1)
    sides = sum(chances[:, side].sum(1) * logs[:, side].logsumexp(1) for side in np.s_[:OFF_TOPIC, OFF_TOPIC:])
    return -(1 - KIND) * sides - KIND * (chances * logs).sum(1)


def both_heads(model, values, neighbours, groupings, chances, weights):
    """Each head's loss for each image, and its weights."""
    logits = model.together(values, neighbours, groupings), model.alone(values)
    return torch.stack([loss(part, chances) for part in logits]), weights


def fit(
    model: Model, examples: Sequence[Example], epochs: int, seed: int = 0, rate: float = RATE, losses=both_heads
) -> Model:
    rng, images = np.random.default_rng(seed), sum(len(example.values) for example in examples)
    optimiser = torch.optim.AdamW(
        model.requires_grad_(True).parameters(), rate, betas=(0.9, 0.98), weight_decay=DECAY, fused=True
    )
    steps = epochs * (images // BATCH + 1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 60, 1.5 * (1 - step / steps), 1)
    )
    for epoch in range(epochs):
        total = weight = 0
        for batch in batches(examples, rng.permutation(len(examples))):
            each, weights = losses(model, *batch)
            summed = (each * weights.T).sum(1)
            optimiser.zero_grad()
            (summed.sum() / BATCH**0.5).backward()
            for head in (model.single, torch.nn.ModuleList([model.first, model.comparisons, model.last])):
                torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
            optimiser.step()
            schedule.step()
            total, weight = total + summed.detach(), weight + weights.sum(0)
        print(f"epoch {epoch + 1}: loss of each head {(total / weight).numpy().round(4)}", flush=True)
    return model.requires_grad_(False)
