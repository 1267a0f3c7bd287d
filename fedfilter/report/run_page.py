"""`report.html` of a run."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fedfilter.images.mixture import GOOD
from fedfilter.report import plots
from fedfilter.report.page import sheet, write_page
from fedfilter.simulation.experiment import Experiment

SAMPLES = 20


def write_run_page(path: Path, experiment: Experiment, summary: dict[str, Any]) -> None:
    arms = summary["arms"]
    figures = {"Accuracy per round": plots.per_round(arms, "accuracy", "test accuracy")}
    samples = {}
    if summary["filter"]:
        mixture, results = experiment.mixture, experiment.screenings
        kinds = np.concatenate([truth.kinds for truth in mixture.truths])
        scores, keep = (np.concatenate([getattr(result, name) for result in results]) for name in ("scores", "keep"))
        figures["What each client kept"] = plots.per_client(experiment.detection()["clients"])
        figures["Scores"] = plots.histograms(
            {name: scores[kinds == kind] for kind, name in enumerate(mixture.kind_names)}
        )
        images = [image for client in mixture.clients for image in client.items]
        good = kinds == GOOD
        groups = {
            "Good, kept": good & keep,
            "Junk, dropped": ~good & ~keep,
            "Good, dropped": good & ~keep,
            "Junk, kept": ~good & keep,
        }
        for title, members in groups.items():
            shown = np.random.default_rng(0).permutation(np.flatnonzero(members))[:SAMPLES]
            samples[f"{title} ({members.sum():,})"] = len(shown) and sheet(
                np.stack([images[row] for row in shown]), SAMPLES, "png"
            )
    if any(arm["rounds"][-1]["detection"] is not None for arm in arms.values()):
        figures["Off-topic images that the global model doubts"] = plots.per_round(
            arms, "detection", "top softmax under 0.7"
        )
    write_page(
        path,
        "run.html",
        arms=arms,
        private=next((arm for arm in arms.values() if arm["epsilon"] is not None), None),
        figures={title: plots.embedded(axes) for title, axes in figures.items()},
        samples=samples,
        config=json.dumps(summary["config"], indent=2, ensure_ascii=False),
    )
