"""`auto`: a kernel probe on part of a ResNet-18 and then, where the client needs it, on DINOv2-small."""

from fedfilter.config import DEFAULT_ENCODER
from fedfilter.encoders.backbones import early_layers, open_encoder, weights_place
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters.closer_look import CloserLook
from fedfilter.filters.method import Fitted, Request
from fedfilter.filters.probe import COARSE, FINE, Probe
from fedfilter.filters.stage import Stage

SCOUT, SCOUT_SIZE, SCOUT_STAGES = "resnet18.a1_in1k", 48, 3
FULL_SIZE, CLOSER_SIZE = 140, 196
HELD_OUT = 0.2


def fit_auto(request: Request) -> Fitted:
    reference, full = request.with_encoders(FULL_SIZE)
    reference.check_classes()
    batch, anchor = reference.split(HELD_OUT)

    def probe(encoders: list[Encoder], landmarks: int) -> Probe:
        return Probe.fit(batch.embed(encoders)[0], batch.labels, anchor, ~anchor, landmarks=landmarks)

    stages, closer_look = [], None
    if _has_scout(request, full[0].size):
        scout = [early_layers(SCOUT, SCOUT_SIZE, SCOUT_STAGES)]
        stages.append(Stage(scout, probe(scout, COARSE)))
    if not request.choices and full[0].size == FULL_SIZE:
        larger = open_encoder(size=CLOSER_SIZE, weights=request.options.weights)
        closer_look = CloserLook.fit(full[0], larger, batch.take(anchor))
    return Fitted(reference, [*stages, Stage(full, probe(full, FINE), closer_look)])


def _has_scout(request: Request, size: int) -> bool:
    """A user's own encoder works alone. One who brings DINOv2's weights as a file is spared any download."""
    offline = request.options.weights or weights_place(DEFAULT_ENCODER).exists()
    return not request.choices and size > SCOUT_SIZE and (not offline or weights_place(SCOUT).exists())
