"""`fedfilter simulate`: every arm of one config, and the files that record it."""

import json
from pathlib import Path
from typing import Any

from fedfilter.simulation.experiment import Experiment
from fedfilter.storage import write_text
from fedfilter.tables import write_csv


def run_arms(experiment: Experiment, folder: Path) -> dict[str, Any]:
    """Train what is left to train, and write `summary.json`, `split.json` and `decisions.csv`."""
    config, mixture = experiment.config, experiment.mixture
    summary: dict[str, Any] = {"config": config.model_dump(mode="json"), "filter": None}
    if {"filter", "random"} & set(config.arms):
        detection = experiment.detection()
        summary["filter"] = {name: detection[name] for name in ("auroc", "fpr95")}
        summary["filter"] |= {"screen_seconds": experiment.screen_seconds, "losses": list(experiment.filter.losses)}
        _write_decisions(experiment, folder / "decisions.csv")
    summary["arms"] = {arm: experiment.run(arm) for arm in config.arms}

    clients = [{"rows": truth.rows.tolist(), "kinds": truth.kinds.tolist()} for truth in mixture.truths]
    split = {
        "kinds": mixture.kind_names,
        "reference": mixture.reference_rows.tolist(),
        "test": mixture.test_rows.tolist(),
    }
    write_text(folder / "split.json", json.dumps(split | {"clients": clients}))
    write_text(folder / "summary.json", json.dumps(summary, indent=1))
    return summary


def _write_decisions(experiment: Experiment, path: Path) -> None:
    mixture = experiment.mixture
    rows = (
        {"client": client, "kind": mixture.kind_names[kind], **row}
        for client, (result, truth) in enumerate(zip(experiment.screenings, mixture.truths, strict=True))
        for kind, row in zip(truth.kinds, result.rows(), strict=True)
    )
    write_csv(path, ["client", "index", "kind", "label", "keep", "score", "p_value", "reason"], rows)
