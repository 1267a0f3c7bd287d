"""The filter file: safetensors, with the structure as JSON in its metadata. No pickle.

Each tensor is stored under the hash of its content, which stores shared weights once and exposes any damage.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise

from fedfilter.encoders.encoder import Encoder, fingerprint
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence.evidence import Usual
from fedfilter.filters.evidence.kernel_probe import KernelProbe, Regression
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.space import Space
from fedfilter.filters.evidence.sums import Sums
from fedfilter.filters.gallery import Gallery
from fedfilter.filters.methods.forte import Forte, ProbedForte
from fedfilter.filters.methods.method import Stage
from fedfilter.filters.methods.msp import Msp, ShrunkMsp
from fedfilter.filters.methods.own_method import OwnMethod
from fedfilter.images.labels import Classes
from fedfilter.storage import replacing

FORMAT = 3
RECORDS: dict[str, Any] = {
    "classes": Classes,
    "stage": Stage,
    "gallery": Gallery,
    "kernel probe": KernelProbe,
    "regression": Regression,
    "space": Space,
    "usual": Usual,
    "linear probe": LinearProbe,
    "sums": Sums,
    "forte": Forte,
    "probed forte": ProbedForte,
    "msp": Msp,
    "shrunk msp": ShrunkMsp,
    "own": OwnMethod,
}
Tensors = dict[str, torch.Tensor]


def write(path: Path, record: Any, *, weights: bool) -> None:
    tensors: Tensors = {}
    text = json.dumps(_node("filter", _fields(record), tensors, weights))
    metadata = {"format_version": str(FORMAT), "fedfilter": text, "sha256": _checksum(text)}
    with replacing(path) as draft:
        draft.write_bytes(serialise(tensors, metadata))


def identity(value: Any) -> str:
    """A hash of all that the file would hold of `value`."""
    return _checksum(json.dumps(_encode(value, {}, False)))


def read(path: Path) -> tuple[int, dict[str, Any], Tensors]:
    """The format's version, the structure, and the tensors."""
    damaged = FedFilterError(
        f"{path} is damaged, or is not a filter file. Copy it again, or make one with fedfilter fit."
    )
    if not path.is_file():
        raise FedFilterError(f"there is no filter file at {path}. Check the path, or make one with fedfilter fit.")
    try:
        with safe_open(path, "pt", backend="pread") as file:  # one copy, which no later write to the file reaches
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise damaged from error
    version, text = metadata.get("format_version", ""), metadata.get("fedfilter", "")
    if not version.isdecimal():
        raise damaged
    if int(version) > FORMAT:
        raise FedFilterError(f"{path} has format {version}, newer than the {FORMAT} read here. Upgrade fedfilter.")
    if metadata.get("sha256") != _checksum(text) or any(name != _address(value) for name, value in tensors.items()):
        raise damaged
    return int(version), json.loads(text), tensors


def decode(node: Any, tensors: Tensors, makers: Mapping[str, Callable[..., Any]]) -> Any:
    """`makers` build the records of each type from their fields."""
    if isinstance(node, list):
        return [decode(item, tensors, makers) for item in node]
    if not isinstance(node, dict):
        return node
    if "at" in node:
        return tensors[node["at"]].numpy() if node["type"] == "array" else tensors[node["at"]]
    values = {name: decode(value, tensors, makers) for name, value in node["fields"].items()}
    return values if node["type"] == "dict" else makers[node["type"]](**values)


def _encode(value: Any, tensors: Tensors, weights: bool) -> Any:
    if isinstance(value, np.ndarray | torch.Tensor):
        tensor = torch.as_tensor(value).contiguous()
        tensors[address := _address(tensor)] = tensor
        return {"type": "array" if isinstance(value, np.ndarray) else "tensor", "at": address}
    if isinstance(value, Encoder):
        stored = value.weights if weights or value.spec["kind"] != "timm" else {}
        return _node("encoder", {"spec": value.spec, "weights": stored}, tensors, weights)
    if isinstance(value, Mapping):
        return _node("dict", value, tensors, weights)
    if isinstance(value, list | tuple):
        return [_encode(item, tensors, weights) for item in value]
    for name, kind in RECORDS.items():
        if type(value) is kind:
            return _node(name, _fields(value), tensors, weights)
    return value.item() if isinstance(value, np.generic) else value


def _node(kind: str, values: Mapping[str, Any], tensors: Tensors, weights: bool) -> dict[str, Any]:
    return {"type": kind, "fields": {name: _encode(value, tensors, weights) for name, value in values.items()}}


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _address(tensor: torch.Tensor) -> str:
    return fingerprint(f"{tensor.dtype} {list(tensor.shape)}", {"": tensor})[:32]


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
