"""`fedfilter simulate`: every arm of one config, and the files that record it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedfilter.simulation.experiment import Experiment
from fedfilter.simulation.gain import ANSWERS, gains
from fedfilter.storage import write_text
from fedfilter.tables import write_csv


def run_arms(experiment: Experiment, folder: Path) -> dict[str, Any]:
    """Train what is left to train, and write `summary.json`, `split.json` and `decisions.csv`."""
    config, mixture = experiment.config, experiment.mixture
    summary: dict[str, Any] = {"config": config.model_dump(mode="json"), "filter": None}
    if config.screens:
        detection = experiment.detection()
        summary["filter"] = {name: detection[name] for name in ("auroc", "fpr95")}
        screening = experiment.screening
        summary["filter"] |= {"screen_seconds": screening.seconds, "losses": list(screening.filter.losses)}
        _write_decisions(experiment, folder / "decisions.csv")
    arms: dict[str, dict[str, Any]] = {arm: experiment.run(arm) for arm in config.arms}
    summary["gains"] = {arm: asdict(gain) for arm, gain in gains([arms]).items()}
    summary["arms"] = {arm: {k: v for k, v in figures.items() if k != ANSWERS} for arm, figures in arms.items()}

    clients = [{"rows": truth.rows.tolist(), "kinds": truth.kinds.tolist()} for truth in mixture.truths]
    split: dict[str, Any] = {
        "kinds": mixture.kind_names,
        "reference": mixture.reference_rows.tolist(),
        "test": mixture.test_rows.tolist(),
    }
    if config.data.sites:
        split |= {"reference_sites": mixture.reference_sites.tolist(), "test_sites": mixture.test_sites.tolist()}
    if not config.knows_truth:
        clients = [client | {"kinds": None} for client in clients]
    write_text(folder / "split.json", json.dumps(split | {"clients": clients}))
    write_text(folder / "summary.json", json.dumps(summary, indent=1))
    return summary


def _write_decisions(experiment: Experiment, path: Path) -> None:
    mixture, known = experiment.mixture, experiment.config.knows_truth
    rows = (
        {"client": client, "kind": mixture.kind_names[kind] if known else None, **row}
        for client, (result, truth) in enumerate(zip(experiment.screening.results, mixture.truths, strict=True))
        for kind, row in zip(truth.kinds, result.rows(), strict=True)
    )
    columns = ["client", "index", "kind", "label", "keep", "score", "p_value", "reason", "path", "suggested_label"]
    write_csv(path, columns, rows)
