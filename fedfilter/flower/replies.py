"""Replies rebuilt from constants, in the shapes that Flower's two client APIs give them."""

from collections.abc import Mapping

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import Code, EvaluateRes, FitRes, Status, ndarrays_to_parameters
from flwr.compat.common.recorddict_compat import evaluateres_to_recorddict, fitres_to_recorddict

WEIGHT = "num-examples"
LEGACY_REQUESTS = ("fitins.parameters", "evaluateins.parameters")

Layout = dict[str, dict[str, int | None]]
"""A reply's record names: for each metric record its keys, with the length of those that are lists."""


def arrays_of(content: RecordDict) -> dict[str, np.ndarray]:
    """The first array record; a second never leaves a private node."""
    record = next(iter(content.array_records.values()), ArrayRecord())
    return {key: array.numpy() for key, array in record.items()}


def layout_of(content: RecordDict) -> Layout:
    records = dict(content.metric_records) | dict(content.config_records)
    legacy = [name for name in records if name.endswith("res.metrics")]
    return {
        name: {key: len(value) if isinstance(value, list) else None for key, value in records[name].items()}
        for name in (legacy or list(content.metric_records))[:1]
    }


def constant_reply(request: Message, layout: Layout, examples: int, arrays: Mapping[str, np.ndarray] | None) -> Message:
    """A reply with `arrays`, a public example count, and zero for every metric."""
    name, lengths = next(iter(layout.items()), ("metrics", {}))
    keys = sorted(lengths)
    if any(legacy in request.content for legacy in LEGACY_REQUESTS):
        status, zeros = Status(Code.OK, "Success"), dict.fromkeys(keys, 0.0)
        if arrays is None:
            return Message(evaluateres_to_recorddict(EvaluateRes(status, 0.0, examples, {**zeros})), reply_to=request)
        result = FitRes(status, ndarrays_to_parameters(list(arrays.values())), examples, {**zeros})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=request)

    metrics = MetricRecord({key: 0.0 if (length := lengths[key]) is None else [0.0] * length for key in keys})
    metrics[WEIGHT] = examples
    content = RecordDict({name: metrics})
    if arrays is not None:
        content[next(iter(request.content.array_records))] = ArrayRecord({k: Array(v) for k, v in arrays.items()})
    return Message(content, reply_to=request)
