"""The filter file: safetensors, with the structure as JSON in its metadata. No pickle.

Each tensor is stored under the hash of its content, which stores shared weights once and exposes any damage.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise

from fedfilter.confidential import confidential
from fedfilter.config import METHODS
from fedfilter.encoders.backbones import own_encoder, timm_encoder
from fedfilter.encoders.encoder import Encoder, fingerprint
from fedfilter.errors import FedFilterError
from fedfilter.filters.closer_look import CloserLook
from fedfilter.filters.filter import Filter
from fedfilter.filters.forte import Forte
from fedfilter.filters.gallery import Gallery
from fedfilter.filters.msp import Msp
from fedfilter.filters.own_method import OwnMethod
from fedfilter.filters.probe import Probe
from fedfilter.filters.small_cnn import cnn_encoder
from fedfilter.filters.stage import Stage
from fedfilter.images.labels import Classes
from fedfilter.storage import StrPath, replacing

FORMAT = 2  # format 1 lacks only fields that have defaults
RECORDS: dict[str, Any] = {
    "filter": Filter,
    "classes": Classes,
    "stage": Stage,
    "closer look": CloserLook,
    "gallery": Gallery,
    "probe": Probe,
    "forte": Forte,
    "msp": Msp,
    "own": OwnMethod,
}


def save(fitted: Filter, path: StrPath) -> None:
    tensors: dict[str, torch.Tensor] = {}
    text = json.dumps(_encode(fitted, tensors))
    metadata = {"format_version": str(FORMAT), "fedfilter": text, "sha256": _checksum(text)}
    with replacing(Path(path).expanduser()) as draft:
        draft.write_bytes(serialise(tensors, metadata))


@confidential()
def load(
    path: StrPath, *, encoder: torch.nn.Module | Sequence[torch.nn.Module] | None = None, method: str | None = None
) -> Filter:
    """Open a filter file. Pass again, as `encoder` or `method`, any code of your own that it was fitted with."""
    tree, tensors = _read(Path(path).expanduser())
    if (needed := tree["fields"]["method"]) not in (*METHODS, method):
        raise FedFilterError(f'{path} runs the code at {needed}. If you trust that, pass method="{needed}" to load.')
    modules = iter(encoder if isinstance(encoder, list | tuple) else [] if encoder is None else [encoder])
    fitted: Filter = _decode(tree, tensors, modules)
    if any(isinstance(stage.scorer, OwnMethod) and stage.scorer.path != method for stage in fitted.stages):
        raise FedFilterError(f"{path} names two different methods. Fit it again.")
    return fitted


def _read(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    damaged = FedFilterError(
        f"{path} is damaged, or is not a filter file. Copy it again, or make one with fedfilter fit."
    )
    if not path.is_file():
        raise FedFilterError(f"there is no filter file at {path}. Check the path, or make one with fedfilter fit.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise damaged from error
    version, text = metadata.get("format_version", ""), metadata.get("fedfilter", "")
    if version.isdecimal() and int(version) > FORMAT:
        raise FedFilterError(f"{path} has format {version}, newer than the {FORMAT} read here. Upgrade fedfilter.")
    if metadata.get("sha256") != _checksum(text) or any(name != _address(value) for name, value in tensors.items()):
        raise damaged
    return json.loads(text), tensors


def _encode(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, np.ndarray | torch.Tensor):
        tensor = torch.as_tensor(value).contiguous()
        tensors[address := _address(tensor)] = tensor
        return {"type": "array" if isinstance(value, np.ndarray) else "tensor", "at": address}
    if isinstance(value, Encoder):
        return {"type": "encoder", "fields": _encode_each({"spec": value.spec, "weights": value.weights}, tensors)}
    if isinstance(value, Mapping):
        return {"type": "dict", "fields": _encode_each(value, tensors)}
    if isinstance(value, list | tuple):
        return [_encode(item, tensors) for item in value]
    for name, kind in RECORDS.items():
        if type(value) is kind:
            return {
                "type": name,
                "fields": _encode_each({f.name: getattr(value, f.name) for f in fields(value)}, tensors),
            }
    return value


def _encode_each(values: Mapping[str, Any], tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: _encode(value, tensors) for name, value in values.items()}


def _decode(node: Any, tensors: Mapping[str, torch.Tensor], modules: Iterator[Any]) -> Any:
    if isinstance(node, list):
        return [_decode(item, tensors, modules) for item in node]
    if not isinstance(node, dict):
        return node
    if "at" in node:
        return tensors[node["at"]].numpy() if node["type"] == "array" else tensors[node["at"]]
    values = {name: _decode(value, tensors, modules) for name, value in node["fields"].items()}
    if node["type"] == "encoder":
        return _encoder(values["spec"], values["weights"], modules)
    return values if node["type"] == "dict" else RECORDS[node["type"]](**values)


def _encoder(spec: Mapping[str, Any], weights: Mapping[str, torch.Tensor], modules: Iterator[Any]) -> Encoder:
    if spec["kind"] != "own":
        return (timm_encoder if spec["kind"] == "timm" else cnn_encoder)(spec, weights)
    if (module := next(modules, None)) is None:
        raise FedFilterError(
            "this filter was fitted with a module of your own. Pass it again: load(path, encoder=module)."
        )
    encoder, expected = own_encoder(module, spec["size"]), weights["answer"]
    answer = encoder.weights["answer"]
    if answer.shape != expected.shape or (answer - expected).norm() > 0.01 * expected.norm():
        raise FedFilterError(
            "this module is not the one that the filter was fitted with. Load the same weights into it."
        )
    return encoder


def _address(tensor: torch.Tensor) -> str:
    return fingerprint(f"{tensor.dtype} {list(tensor.shape)}", {"": tensor})[:32]


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
