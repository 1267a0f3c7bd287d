"""What each command does. Heavy imports follow the checks, so that a mistake is reported at once."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fedfilter
from fedfilter import config as settings
from fedfilter.config_files import load_config, split_setting, validated
from fedfilter.errors import FedFilterError
from fedfilter.own_files import refuse_unless_filter, refuse_unless_review
from fedfilter.simulation.unused_keys import refuse_unused_keys
from fedfilter.storage import make_folder


def fit(
    reference: Path | None,
    out: Path,
    options: dict[str, Any],
    *,
    sites: Sequence[Path] = (),
    with_weights: bool = True,
    **extras: Any,
) -> None:
    _refuse_unused_weights(validated(settings.Filter, options).method, with_weights)
    if not sites and reference is None:
        raise FedFilterError("there are no images to fit to. Pass trusted ones as REFERENCE, or --sites A B C.")
    if sites and (unused := sorted({"thumbnails", "seed"} & extras.keys())):
        raise FedFilterError(f"--{unused[0]} is not used with --sites, whose filter holds only sums. Remove it.")
    if len({site.expanduser().resolve() for site in sites}) < len(sites):
        raise FedFilterError("--sites names a site twice, whose images would then vouch for themselves. Remove one.")
    with _writing_filter(out, with_weights=with_weights) as write:
        if sites:
            write(fedfilter.fit_federated(sites, reference=reference, **options, **extras))
        else:
            write(fedfilter.fit(reference, **options, **extras))


def extend(file: Path, reference: Path, out: Path, *, with_weights: bool = True, **options: Any) -> None:
    with _writing_filter(out, with_weights=with_weights) as write:
        fitted = fedfilter.load(file)
        _refuse_unused_weights(fitted.method, with_weights)
        write(extended := fedfilter.extend(fitted, reference, **options))
    for name, number in list(zip(extended.classes, extended.labelling.numbers, strict=True))[len(fitted.classes) :]:
        _print(f"New class {number}: {name}")


def screen(file: Path, data: Path, out: Path, options: dict[str, Any], *, labels: bool = False) -> None:
    refuse_unless_review(out, labels=labels)
    _refuse_among_classes(out, data)
    if labels and data.expanduser().resolve() == (out / "labels.csv").resolve():
        raise FedFilterError(f"--write-labels would replace {data}, which is being screened. Choose another --out.")
    from fedfilter.images.formats import skipped_note
    from fedfilter.images.reduced_copies import decoding_once
    from fedfilter.report.screening import write_screening

    fitted = fedfilter.load(file)
    make_folder(out)
    with _working(), decoding_once():
        result = fitted.screen(data, **options)
        if not result.summary.images:
            fix = "Pass JPEG, PNG, WebP, BMP, TIFF, GIF, DICOM or NIfTI files."
            raise FedFilterError(" ".join([f"{data} holds no images.", *skipped_note(result.summary.skipped), fix]))
        changes = write_screening(out, fitted, result, labels=labels)
    _print(result.summary, changes, f"Review: {out / 'review.html'}")


def simulate(source: str | None, changes: Sequence[str], out: Path | None, *, overwrite: bool) -> None:
    config, name = _config(source, changes)
    refuse_unused_keys([config], _keys(changes))
    with _run_folder(out, name, config.model_dump(mode="json"), [config], overwrite=overwrite) as folder:
        from fedfilter.report.answer import sentences
        from fedfilter.report.page import percent
        from fedfilter.report.run_page import write_run_page
        from fedfilter.simulation.experiment import Experiment
        from fedfilter.simulation.folder import refuse_other_maker
        from fedfilter.simulation.gain import Gain
        from fedfilter.simulation.run import run_arms

        experiment = Experiment(config, lambda name, key: folder / name)
        if warning := experiment.check():
            _warn(warning)
        refuse_other_maker(folder, experiment.maker)
        summary = run_arms(experiment, folder)
        write_run_page(folder / "report.html", experiment, summary)

    arms = summary["arms"]
    table = [["arm", "accuracy", "good kept", "junk removed", "time"]]
    for name, arm in arms.items():
        table.append(
            [name, *(percent(arm[key]) for key in ("accuracy", "kept", "removed")), f"{arm['train_seconds']:.1f} s"]
        )
    _print_table(table)
    if answer := sentences({arm: Gain(**gain) for arm, gain in summary["gains"].items()}):
        _print(*answer)
    if private := next((arm for arm in arms.values() if arm["epsilon"] is not None), None):
        print("Spent epsilon = {epsilon:.2f} at delta = {delta:g}, protecting {protects}.".format(**private))
    print(f"Report: {folder / 'report.html'}")


def sweep(
    source: str | None,
    changes: Sequence[str],
    over: Sequence[str],
    seeds: int,
    out: Path | None,
    *,
    train: bool,
    overwrite: bool,
) -> None:
    from fedfilter.simulation.grid import first_settings, grid

    config, name = _config(source, [*changes, *first_settings(over, "data.sites")])
    methods = settings.METHODS if config.data.reference else ["auto"]
    over = over or ([] if train else [f"filter.method={','.join(methods)}"])
    points = grid(config, over, seeds)
    asked = {"config": config.model_dump(mode="json"), "over": list(over), "seeds": seeds, "train": train}
    configs = [point.config for point in points]
    refuse_unused_keys(configs, _keys([*changes, *over]))
    with _run_folder(out, f"{name}-sweep", asked, configs, overwrite=overwrite) as folder:
        from fedfilter.report.sweep_page import sweep_answer, sweep_table, write_sweep_page
        from fedfilter.simulation.sweep import run_sweep

        rows, keys = run_sweep(points, folder, train=train, warn=_warn), list(points[0].values)
        write_sweep_page(folder / "report.html", rows, keys, asked)
    _print_table(sweep_table(rows, keys))
    if answer := sweep_answer(rows, keys):
        _print(*answer)
    print(f"Report: {folder / 'report.html'}")


def _config(source: str | None, changes: Sequence[str]) -> tuple[settings.Config, str]:
    """Also the run's name. The demo's settings suit only its digits, so sites start from the defaults."""
    if source is None and "data.sites" not in _keys(changes):
        source = "demo"
    return load_config(source, changes), Path(source or "sites").stem


@contextmanager
def _writing_filter(out: Path, *, with_weights: bool) -> Iterator[Callable[[fedfilter.Filter], None]]:
    """Checks the place before the work, and says what was written after it."""
    refuse_unless_filter(out := out.expanduser())
    make_folder(out.parent)
    made: list[fedfilter.Filter] = []
    with _working():
        yield made.append
        (fitted := made[0]).save(out, weights=with_weights)
    labels = f"{len(fitted.classes)} classes" if fitted.classes else "no labels"
    _print(f"Wrote {out}: method {fitted.method}, {labels}, {out.stat().st_size / 1e6:.1f} MB.", fitted.quality)


def _refuse_unused_weights(method: str, with_weights: bool) -> None:
    if not with_weights and method in ("fast", "msp"):
        raise FedFilterError(f"--no-weights leaves out pretrained weights, and {method} has none. Remove the option.")


@contextmanager
def _run_folder(
    out: Path | None, name: str, asked: Any, configs: Sequence[settings.Config], *, overwrite: bool
) -> Iterator[Path]:
    from fedfilter.flower import require_flower, require_ray
    from fedfilter.simulation.folder import claimed, free_folder

    require_flower("simulating")
    if any(config.engine == "ray" for config in configs):
        require_ray()
    folder = out or (Path("runs") / name if overwrite else free_folder(name, asked))
    with claimed(folder, asked, overwrite=overwrite), _working():
        yield folder


@contextmanager
def _working() -> Iterator[None]:
    """Progress bars, and no summaries in the log: the commands print their own."""
    from fedfilter.confidential import summaries
    from fedfilter.progress import show_progress

    level = summaries.level
    summaries.setLevel(logging.ERROR)
    try:
        with show_progress():
            yield
    finally:
        summaries.setLevel(level)


def _refuse_among_classes(out: Path, data: Path) -> None:
    """`ImageFolder` and its like would take a new subfolder for a class."""
    out, data = out.resolve(), data.expanduser().resolve()
    if data.is_dir() and data in out.parents and not (new := out.relative_to(data).parts[0]).startswith("."):
        folders = [path for path in data.iterdir() if path.is_dir() and not path.name.startswith(".")]
        if any(folder.name != new for folder in folders):
            raise FedFilterError(f"--out is inside {data}, where training would take it for a class. Put it elsewhere.")


def _keys(settings: Sequence[str]) -> set[str]:
    return {split_setting(setting)[0] for setting in settings}


def _print(*paragraphs: object) -> None:
    """A file's name need not be valid text."""
    print("\n".join(str(part) for part in paragraphs if part).encode(errors="backslashreplace").decode())


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _print_table(table: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *rest in table:
        print(
            first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)), sep="  "
        )
