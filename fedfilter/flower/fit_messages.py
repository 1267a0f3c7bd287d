"""What travels in a federated fit. Each side checks what it gets before it uses it."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from pydantic import Field

from fedfilter.config import DEFAULT_ENCODER, Positive, Section
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence.sums import Sums
from fedfilter.filters.federated_fitting import open_federation
from fedfilter.filters.federation import Federation
from fedfilter.filters.methods.auto import SCOUT
from fedfilter.flower.protocol import FIT
from fedfilter.flower.replies import WEIGHT

SUMS = "fedfilter-sums"
LARGEST = 1e15  # no real sum gets there, and no total of such overflows


class NamedEncoder(Section):
    name: str
    size: Annotated[int, Field(ge=8, le=1024)]
    fingerprint: str
    share: Positive


class Plan(Section):
    """A `Federation` by name. It holds no code, weights, path or option."""

    classes: list[str]
    encoders: Annotated[list[NamedEncoder], Field(min_length=1, max_length=4)]

    @classmethod
    def of(cls, federation: Federation) -> Plan:
        specs = [encoder.spec for encoder in federation.encoders]
        if len(specs) > 4 or any(spec["kind"] != "timm" for spec in specs):
            raise FedFilterError("nodes get the encoders by name. Give up to four timm names, and no module.")
        named = [
            NamedEncoder(name=spec["name"], size=spec["size"], fingerprint=spec["fingerprint"], share=share)
            for spec, share in zip(specs, federation.shares, strict=True)
        ]
        return cls(classes=list(federation.classes.names), encoders=named)

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def open(self, allowed: Collection[str]) -> Federation:
        """On a node, which loads only the default encoders and those that its operator has `allowed`."""
        names = {SCOUT, DEFAULT_ENCODER, *(name.removeprefix("timm/").partition("@")[0] for name in allowed)}
        if other := {encoder.name for encoder in self.encoders} - names:
            raise FedFilterError(f"the server asks for the encoder {min(other)!r}. To allow it, set filter-encoders.")
        federation = open_federation(self.classes, [f"{each.name}@{each.size}" for each in self.encoders], {})
        federation = replace(federation, shares=[encoder.share for encoder in self.encoders])
        if Plan.of(federation) != self:
            raise FedFilterError("the encoders' weights here are not the server's. Give both the same weights.")
        return federation


class Request(Section):
    """Its arrays are the totals so far, if there are any."""

    plan: Plan
    screened: bool = False
    counted: list[int] = Field(default_factory=list)
    """The nodes whose sums are in the totals."""
    final: bool = False
    """The totals are the filter, and no sums are wanted."""

    @classmethod
    def of(cls, content: RecordDict) -> Request:
        return cls.model_validate_json(str(content.config_records[FIT]["request"]))

    @property
    def record(self) -> ConfigRecord:
        return ConfigRecord({"request": self.model_dump_json()})


def packed(sums: Sums) -> ArrayRecord:
    arrays = vars(sums) | {"gram": sums.gram[np.triu_indices(len(sums.gram))]}
    return ArrayRecord({name: Array(np.asarray(array, np.float64)) for name, array in arrays.items()})


def unpacked(record: ArrayRecord, like: Sums, factor: int = 1) -> Sums:
    """The sums times `factor`. Raises a ValueError unless they are finite, and have the shapes of `like`."""
    upper = np.triu_indices(len(like.gram))
    shapes = {name: array.shape for name, array in vars(like).items()} | {"gram": upper[0].shape}
    arrays = {name: array.numpy() for name, array in record.items()}
    if {name: array.shape for name, array in arrays.items()} != shapes:
        raise FedFilterError("the sums have the wrong shape. Install the same fedfilter everywhere.")
    if not all(a.dtype == np.float64 and (np.abs(a) < LARGEST).all() for a in arrays.values()) or arrays["noise"] < 0:
        raise FedFilterError("the sums hold NaN, or values that no images give. Check the sender's installation.")
    gram = np.zeros_like(like.gram)
    gram[upper] = gram.T[upper] = arrays["gram"]
    return Sums(**{name: factor * array for name, array in (arrays | {"gram": gram}).items()})


def receipt(plan: Plan, sums: Sums | None = None) -> RecordDict:
    """A node's reply. Every node has the weight 1, so FedAvg's mean times their number is the total."""
    content = RecordDict({FIT: ConfigRecord({"plan": plan.identity}), "metrics": MetricRecord({WEIGHT: 1})})
    if sums:
        content[SUMS] = packed(sums)
    return content


def is_receipt(content: RecordDict, plan: Plan) -> bool:
    return {name: record for name, record in content.items() if name != SUMS} == dict(receipt(plan))
