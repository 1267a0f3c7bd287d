"""`fast`: the probe of `auto`, on the layers of a small CNN that is trained on the reference. No download."""

from fedfilter.filters.method import Fitted, Request
from fedfilter.filters.probe import Probe
from fedfilter.filters.reference import every_second
from fedfilter.filters.small_cnn import SIDE, train_cnn
from fedfilter.filters.stage import Stage

HELD_OUT = 0.35


def fit_fast(request: Request) -> Fitted:
    reference = request.reference(request.options.size or SIDE)
    reference.require_labels("fast")
    reference.check_classes()
    batch, anchor = reference.split(HELD_OUT)
    encoder, losses = train_cnn(
        batch.take(anchor), len(reference.classes), request.options.epochs, request.seed, logits=False
    )
    probe = Probe.fit(batch.embed([encoder])[0], batch.labels, anchor, every_second(~anchor), trained_on_anchors=True)
    return Fitted(reference, [Stage([encoder], probe)], losses)
