"""`report.html` of a run."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fedfilter.images.joining import concatenated
from fedfilter.images.mixture import GOOD
from fedfilter.images.named import short_names
from fedfilter.report import plots
from fedfilter.report.answer import ONE_SEED, interval, sentences
from fedfilter.report.breakdown import breakdowns
from fedfilter.report.page import sheet, write_page
from fedfilter.simulation.experiment import Experiment
from fedfilter.simulation.gain import Gain

SAMPLES, LARGEST_SAMPLE = 20, 96
ARM_NOTES = {
    "filter": "trains on what the filter keeps",
    "relabel": "trains on what the filter keeps or can correct",
    "none": "trains on everything",
    "oracle": "trains on the good images with right labels",
    "reference": "trains on the reference alone",
    "random": "drops as many images as the filter, by chance",
    "gce": "trains on everything, with generalised cross-entropy",
    "sce": "trains on everything, with symmetric cross-entropy",
    "small-loss": "leaves out each batch's largest losses",
    "cleanlab": "trains on what cleanlab keeps at each client",
}


def write_run_page(path: Path, experiment: Experiment, summary: dict[str, Any]) -> None:
    config, arms = experiment.config, summary["arms"]
    gains = {arm: Gain(**gain) for arm, gain in summary["gains"].items()}
    figures = {"Accuracy per round": plots.per_round(arms, "accuracy", "test accuracy")}
    if config.screens:
        figures |= _screening_plots(experiment)
    if any(arm["rounds"][-1]["detection"] is not None for arm in arms.values()):
        doubts = plots.per_round(arms, "detection", "top softmax under 0.7")
        doubts.set_ylim(0, 1)
        figures["Off-topic images that the global model doubts"] = doubts
    write_page(
        path,
        "run.html",
        answer=sentences(gains),
        caveat=ONE_SEED,
        arms=arms,
        gains={arm: interval(gains.get(arm)) for arm in arms} if gains else {},
        notes=ARM_NOTES,
        known=config.knows_truth,
        sites=bool(config.data.sites),
        split_off=not config.knows_truth and not isinstance(config.data.test, str),
        private=next((arm for arm in arms.values() if arm["epsilon"] is not None), None),
        tables=breakdowns([arms], sites=bool(config.data.sites)),
        figures={title: plots.embedded(axes) for title, axes in figures.items()},
        samples=_samples(experiment) if config.screens else {},
        config=json.dumps(summary["config"], indent=2, ensure_ascii=False),
    )


def _screening_plots(experiment: Experiment) -> dict[str, Axes]:
    mixture = experiment.mixture
    kinds = np.concatenate([truth.kinds for truth in mixture.truths])
    scores = np.concatenate([result.scores for result in experiment.screening.results])
    by_kind = {name: scores[kinds == kind] for kind, name in enumerate(short_names(mixture.kind_names))}
    return {
        "What each client kept": plots.per_client(experiment.detection()["clients"]),
        "Scores": plots.histograms(by_kind if experiment.config.knows_truth else {"all images": scores}),
    }


def _samples(experiment: Experiment) -> dict[str, str | None]:
    mixture, keep = experiment.mixture, np.concatenate([result.keep for result in experiment.screening.results])
    good, images = np.concatenate([truth.kinds for truth in mixture.truths]) == GOOD, concatenated(mixture.clients)
    groups = {
        "Good, kept": good & keep,
        "Junk, dropped": ~good & ~keep,
        "Good, dropped": good & ~keep,
        "Junk, kept": ~good & keep,
    }
    samples = {}
    for title, members in (groups if experiment.config.knows_truth else {"Kept": keep, "Dropped": ~keep}).items():
        shown = np.random.default_rng(0).permutation(np.flatnonzero(members))[:SAMPLES]
        pixels = images.take(shown).pixels(min(mixture.side, LARGEST_SAMPLE))[0]
        samples[f"{title} ({members.sum():,})"] = sheet(pixels, SAMPLES, "png") if len(shown) else None
    return samples
