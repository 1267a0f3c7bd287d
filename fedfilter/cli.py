"""The command line. Each command checks its settings first, and only then imports torch."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import fedfilter
from fedfilter.errors import FedFilterError

app = typer.Typer(
    help="Each Flower client drops its own junk images before training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[
    str | None,
    Argument(
        metavar="CONFIG", help="A TOML file, or a preset such as cifar. [default: demo, unless data.sites is set]"
    ),
]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one config key.")]
RunFolder = Annotated[
    Path | None, Option(help="The run's folder. An unfinished run there is resumed. [default: runs/NAME]")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that is in the folder.")]
LossRatio = Annotated[
    float | None, Option(help="How many times worse it is to lose a good image than to keep a bad one.")
]
Cap = Annotated[float | None, Option(help="A cap on the expected share of good images dropped.")]
Threshold = Annotated[float | None, Option(help="Keep an image if 1 - score is at least this.")]
Names = Annotated[str | None, Option(help="The classes' names in the order of their numbers, separated by commas.")]
ImageColumn = Annotated[str | None, Option(metavar="COLUMN", help="A table's column of paths.")]
LabelColumn = Annotated[str | None, Option(metavar="COLUMN", help="A table's column of labels.")]
NoWeights = Annotated[
    bool, Option("--no-weights", help="Leave out pretrained weights. Each node then gets them by name.")
]
FilterFile = Annotated[Path, Argument(help="A filter file.")]
FilterOut = Annotated[Path, Option(help="The filter file to write.")]
TRUSTED = "Trusted images: a folder of class folders, a CSV table or an .npz."


class WithSites(TyperCommand):
    """Reads --sites A B C as --sites A --sites B --sites C, since click gives an option a fixed number of values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            follows_a_site = spread[-2:-1] == ["--sites"] or "".join(spread[-1:]).startswith("--sites=")
            spread += ["--sites", word] if follows_a_site and not word.startswith("-") else [word]
        return super().parse_args(ctx, spread)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fedfilter {fedfilter.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


@app.command(cls=WithSites)
def fit(
    out: FilterOut,
    reference: Annotated[Path | None, Argument(help=TRUSTED)] = None,
    sites: Annotated[
        list[Path] | None, Option(metavar="A B ...", help="Each site's own images, which need not be trusted.")
    ] = None,
    method: Annotated[str, Option(help="auto, fast, forte or msp.")] = "auto",
    encoder: Annotated[list[str] | None, Option(help="A timm model, as NAME or NAME@PIXELS. May be repeated.")] = None,
    weights: Annotated[Path | None, Option(help="A local file with the encoder's weights.")] = None,
    no_weights: NoWeights = False,
    thumbnails: Annotated[bool, Option("--thumbnails", help="Include reference images, for the review page.")] = False,
    classes: Names = None,
    image: ImageColumn = None,
    label: LabelColumn = None,
    loss_ratio: LossRatio = None,
    max_good_dropped: Cap = None,
    threshold: Threshold = None,
    seed: Annotated[int | None, Option(min=0)] = None,
) -> None:
    """Fit a filter to trusted images, to the sites' own images, or to both."""
    from fedfilter import commands

    options = _given(
        method=method, weights=weights, loss_ratio=loss_ratio, max_good_dropped=max_good_dropped, threshold=threshold
    )
    extras = _given(encoder=encoder, thumbnails=thumbnails or None, seed=seed) | _reading(classes, image, label)
    commands.fit(reference, out, options, sites=sites or (), with_weights=not no_weights, **extras)


@app.command()
def extend(
    file: FilterFile,
    reference: Annotated[Path, Argument(help=TRUSTED)],
    out: FilterOut,
    no_weights: NoWeights = False,
    classes: Names = None,
    image: ImageColumn = None,
    label: LabelColumn = None,
) -> None:
    """Add trusted images, or new classes, to a filter. Only these are embedded."""
    from fedfilter import commands

    commands.extend(file, reference, out, with_weights=not no_weights, **_reading(classes, image, label))


@app.command()
def screen(
    file: FilterFile,
    data: Annotated[Path, Argument(help="A folder of images, a CSV table of paths and labels, or an .npz.")],
    out: Annotated[Path, Option(help="The folder for decisions.csv, summary.json and review.html.")],
    relabel: Annotated[bool | None, Option("--relabel", help="Correct the labels that are surely wrong.")] = None,
    write_labels: Annotated[
        bool, Option("--write-labels", help="Also write labels.csv: the kept images and their labels.")
    ] = False,
    per_image: Annotated[bool | None, Option("--per-image", help="Judge each image on its own.")] = None,
    use_labels: Annotated[bool | None, Option("--labels/--no-labels", help="Whether labels count as evidence.")] = None,
    classes: Names = None,
    image: ImageColumn = None,
    label: LabelColumn = None,
    overrides: Annotated[Path | None, Option(help="A CSV of images to keep, relabel or drop regardless.")] = None,
    loss_ratio: LossRatio = None,
    max_good_dropped: Cap = None,
    threshold: Threshold = None,
) -> None:
    """Decide which images to keep. The images themselves are only read."""
    from fedfilter import commands

    rule = _given(
        per_image=per_image,
        use_labels=use_labels,
        loss_ratio=loss_ratio,
        max_good_dropped=max_good_dropped,
        threshold=threshold,
    )
    options = rule | _reading(classes, image, label) | _given(overrides=overrides, relabel=relabel)
    commands.screen(file, data, out, options, labels=write_labels)


@app.command()
def simulate(
    config: Source = None, settings: Settings = None, out: RunFolder = None, overwrite: Overwrite = False
) -> None:
    """Train a federation with and without the filter."""
    from fedfilter import commands

    commands.simulate(config, settings or [], out, overwrite=overwrite)


@app.command()
def sweep(
    config: Source = None,
    over: Annotated[
        list[str] | None, Option(metavar="KEY=V1,V2,...", help="The values of one key. Repeat for a grid.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds, from the config's own.")] = 1,
    train: Annotated[
        bool, Option(help="With --no-train, only measure detection, by default for all four methods.")
    ] = True,
    settings: Settings = None,
    out: RunFolder = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate every combination of some settings."""
    from fedfilter import commands

    commands.sweep(config, settings or [], over or [], seeds, out, train=train, overwrite=overwrite)


def _reading(classes: str | None, image: str | None, label: str | None) -> dict[str, Any]:
    return _given(classes=[name.strip() for name in classes.split(",")] if classes else None, image=image, label=label)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def main() -> None:
    try:
        app()
    except MemoryError:
        sys.exit("error: out of memory. Close other programs, or set OMP_NUM_THREADS=1 to read one image at a time.")
    except FedFilterError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
