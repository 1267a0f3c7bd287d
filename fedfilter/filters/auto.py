"""`auto`: a kernel probe on DINOv2-small, first at 42 px and then, where the client needs it, at 140 px."""

from fedfilter.config import DEFAULT_ENCODER
from fedfilter.encoders.backbones import open_encoder
from fedfilter.filters.method import Fitted, Request
from fedfilter.filters.probe import Probe
from fedfilter.filters.stage import Stage

CHEAP_SIZE, FULL_SIZE = 42, 140
HELD_OUT = 0.2


def fit_auto(request: Request) -> Fitted:
    reference, full = request.with_encoders(FULL_SIZE)
    reference.check_classes()
    stages = [full]
    if not request.choices and full[0].size >= 2 * CHEAP_SIZE:
        stages.insert(0, [open_encoder(DEFAULT_ENCODER, size=CHEAP_SIZE, weights=request.options.weights)])
    batch, anchor = reference.split(HELD_OUT)
    probes = (Probe.fit(batch.embed(e)[0], batch.labels, anchor, ~anchor, trained_on_anchors=False) for e in stages)
    return Fitted(reference, [Stage(encoders, probe) for encoders, probe in zip(stages, probes, strict=True)])
