"""Pretrained timm networks, and users' own modules, as encoders."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors.torch import load_file

from fedfilter.config import DEFAULT_ENCODER, DEFAULT_SIZE
from fedfilter.encoders import dinov2, dinov2_rounded, hub, mobilenet
from fedfilter.encoders.encoder import Encoder, fingerprint
from fedfilter.encoders.inputs import normalised
from fedfilter.encoders.weight_cache import Weights, cached_weights
from fedfilter.errors import FedFilterError, first_line
from fedfilter.hardware import device, matrix_type, precision
from fedfilter.storage import StrPath, data_folder

EncoderChoice = str | torch.nn.Module
"""A timm name, as `NAME` or `NAME@PIXELS`, or a module that takes N×3×size×size tensors in [0, 1]."""
WITHOUT_TIMM = {module.NAME: module for module in (dinov2, mobilenet)}
"""Importing timm takes as long as the scout needs for a thousand photos, so the default encoders do without it."""
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def open_encoder(
    choice: EncoderChoice = DEFAULT_ENCODER, *, size: int = DEFAULT_SIZE, weights: StrPath | None = None
) -> Encoder:
    if isinstance(choice, torch.nn.Module):
        return own_encoder(choice, size)
    name, _, pixels = choice.removeprefix("timm/").partition("@")
    if pixels and not pixels.isdecimal():
        raise FedFilterError(f"encoder {choice!r} has no number after the @. Write it as {name}@224.")
    design = {"name": name, "size": int(pixels or size)}
    return _pretrained(design | {"rounded": True} if name == dinov2.NAME else design, weights)


def fetched(spec: Mapping[str, Any]) -> Encoder:
    """The pretrained encoder that `spec` describes, by name. Its weights must be the very same."""

    def checked() -> Weights:
        found = _pretrained({key: spec[key] for key in ("name", "size", "stages", "rounded") if key in spec}, None)
        if found.spec["fingerprint"] != spec["fingerprint"]:
            raise FedFilterError(
                f"the weights of {spec['name']} here are not those that the filter was fitted with. "
                f"Put those at {weights_place(spec['name'])}, or save the filter with its weights."
            )
        return found.weights

    place = weights_place(spec["name"])
    source = f"{spec['fingerprint']} {place.exists() and place.stat().st_ctime_ns}"  # a new file there is checked
    return timm_encoder(spec, cached_weights(source, checked))


def weights_place(name: str) -> Path:
    """Where a file takes the place of the download."""
    return data_folder() / f"{name}.safetensors"


def timm_encoder(spec: Mapping[str, Any], weights: Weights) -> Encoder:
    """An encoder from stored weights, with no download. Its fingerprint is that of the weights before any rounding."""
    weights = dinov2_rounded.rounded(weights) if spec.get("rounded") else weights

    def build() -> torch.nn.Module:
        if spec.get("rounded") and precision() == "int8":
            return _Normalising(dinov2_rounded.Int8Network(weights), IMAGENET)
        if own := dinov2_rounded if spec.get("rounded") else _without_timm(spec):
            return _Normalising(own.Network(weights, matrix_type()), IMAGENET)
        with torch.random.fork_rng(devices=[]):
            network = _create(spec, pretrained=False)
        network.load_state_dict(weights)
        return _Normalising(network.to(memory_format=torch.channels_last), network.pretrained_cfg)

    return Encoder(spec, weights, build)


def own_encoder(module: torch.nn.Module, size: int) -> Encoder:
    """Its weights stay out of the filter file. Its answer to a test pattern goes in, to recognise it by."""
    network = copy.deepcopy(module).to(device()).eval()
    answer = _answer(network, size)
    identity = fingerprint(f"{network} {size}", network.state_dict() | {"answer": answer})
    spec = {"kind": "own", "size": size, "width": len(answer), "fingerprint": identity}
    return Encoder(spec, {"answer": answer}, lambda: network)


class _Normalising(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, statistics: Mapping[str, Any]) -> None:
        super().__init__()
        self.network = network
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(statistics[name]))

    def forward(self, batch: torch.Tensor) -> Any:
        return self.network(normalised(batch, self.get_buffer("mean"), self.get_buffer("std")))


def _without_timm(spec: Mapping[str, Any]) -> ModuleType | None:
    return None if "stages" in spec else WITHOUT_TIMM.get(spec["name"])


def _published(design: Mapping[str, Any], file: Path | None) -> tuple[torch.nn.Module, Weights]:
    """The network, and its weights under timm's names. A user's `file` may be in any form that timm reads."""
    if (own := _without_timm(design)) and not file:
        weights = own.adapted(load_file(hub.published_weights(design["name"]), backend="pread"), design["size"])
        return own.Network(weights, torch.float32), weights
    hub.limit_waiting()
    with torch.random.fork_rng(devices=[]):
        network = _create(design, pretrained=True, pretrained_cfg_overlay=file and {"file": os.fspath(file)})
    return network, network.state_dict()


def _create(spec: Mapping[str, Any], **options: Any) -> Any:
    import timm

    if not timm.is_model(name := spec["name"]):
        raise FedFilterError(f"timm has no model named {name!r}. See timm.list_models(pretrained=True).")
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = spec["size"]
    network = timm.create_model(name, num_classes=0, **options)
    if "stages" in spec:  # the scout in a filter file of format 2
        network.prune_intermediate_layers([spec["stages"]])
        network.reset_classifier(0, "avg")
    return network


def _pretrained(design: dict[str, Any], weights: StrPath | None) -> Encoder:
    place = weights_place(name := design["name"])
    file = Path(weights) if weights else place if place.exists() else None
    try:
        network, published = _published(design, file)
    except FedFilterError:
        raise
    except Exception as error:  # the hub's client, safetensors and torch each have their own
        if file:
            raise FedFilterError(f"cannot load {file} as {name}: {first_line(error)}. Pass timm's weights.") from error
        raise FedFilterError(
            f"cannot download {name}: {first_line(error)}. Save model.safetensors from huggingface.co/timm/{name} "
            f"as {place}, or use the method fast, which needs no download."
        ) from error
    width = len(_answer(network.to(device()).eval(), design["size"]))
    stored = {key: _compact(value) for key, value in published.items()}
    spec = {"kind": "timm", **design, "width": width}
    return timm_encoder(spec | {"fingerprint": fingerprint(str(spec), stored)}, stored)


def _compact(value: torch.Tensor) -> torch.Tensor:
    """Matrices in half precision, which halves the filter file."""
    return value.half().contiguous() if value.is_floating_point() and value.ndim > 1 else value


@torch.no_grad()
def _answer(network: torch.nn.Module, size: int) -> torch.Tensor:
    pattern = torch.arange(3 * size * size).sin().abs().view(1, 3, size, size)
    try:
        return network(pattern.to(device())).flatten().float().cpu()
    except Exception as error:
        raise FedFilterError(
            f"the encoder cannot turn a 1×3×{size}×{size} tensor into a tensor: {first_line(error)}. "
            "Pass the size that it takes as size=."
        ) from error
