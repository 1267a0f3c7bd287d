"""`fit`: from trusted reference images to a filter."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fedfilter.confidential import confidential, log, summaries
from fedfilter.config import Filter as Settings
from fedfilter.config import Rule
from fedfilter.config_files import validated
from fedfilter.encoders.backbones import EncoderChoice
from fedfilter.filters.blanks import blank_limit
from fedfilter.filters.filter import Filter
from fedfilter.filters.gallery import Gallery
from fedfilter.filters.methods.auto import fit_auto
from fedfilter.filters.methods.fast import fit_fast
from fedfilter.filters.methods.forte import fit_forte
from fedfilter.filters.methods.method import Fitted, Request
from fedfilter.filters.methods.msp import fit_msp
from fedfilter.filters.methods.own_method import fit_own
from fedfilter.filters.methods.reference import require_enough
from fedfilter.filters.options import refuse_unused_fitting
from fedfilter.hardware import idle_blas
from fedfilter.images.fields import Field
from fedfilter.images.formats import skipped_note
from fedfilter.images.reduced_copies import decoding_once
from fedfilter.images.sources import as_images

METHODS: dict[str, Callable[[Request], Fitted]] = {
    "auto": fit_auto,
    "fast": fit_fast,
    "forte": fit_forte,
    "msp": fit_msp,
}


@confidential()
@idle_blas()
@decoding_once()
def fit(
    reference: Any,
    method: str = "auto",
    *,
    encoder: EncoderChoice | Sequence[EncoderChoice] | None = None,
    thumbnails: bool = False,
    seed: int = 0,
    classes: Sequence[str] | None = None,
    image: Field = None,
    label: Field = None,
    **options: Any,
) -> Filter:
    """Fit a filter to trusted images.

    `options` are the method's (`size`, `weights`, `k`, `density`, `epochs`, `softmax`), and defaults for
    `screen` (`loss_ratio`, `max_good_dropped`, `threshold`, `per_image`, `use_labels`).
    """
    settings, choices = checked_settings({"method": method, **options}, encoder)
    images = as_images(reference, image=image, label=label, classes=classes)
    for note in (*images.notes, *skipped_note(images.skipped)):
        log.warning("fedfilter: %s", note)
    require_enough(len(images))
    request = Request(images, images.usual_size(), settings, choices, seed)
    fitted = METHODS.get(method, partial(fit_own, method))(request)
    batch = fitted.reference.batch
    gallery = Gallery.of(batch, fitted.stages[0]) if thumbnails else None
    made = Filter(
        method,
        fitted.reference.classes,
        batch.side,
        request.usual_size,
        fitted.stages,
        rule_defaults(settings),
        fitted.losses,
        gallery,
        blank_limit(batch, fitted.stages[0].encoders[0]),
    )
    made.rule({})
    return report_classes(made)


def checked_settings(options: Mapping[str, Any], encoder: Any) -> tuple[Settings, list[EncoderChoice]]:
    settings = validated(Settings, options)
    choices = list(encoder) if isinstance(encoder, list | tuple) else [] if encoder is None else [encoder]
    refuse_unused_fitting(settings, options, choices)
    return settings, choices


def rule_defaults(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(include=set(Rule.model_fields), exclude_defaults=True)


def report_classes(fitted: Filter) -> Filter:
    """Log how well it tells each class, as a warning if some need more images."""
    if quality := fitted.quality:
        summaries.log(logging.WARNING if quality.weak else logging.INFO, "fedfilter: %s", quality)
    return fitted
