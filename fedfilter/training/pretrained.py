"""timm's pretrained networks, set up for fine-tuning. Their weights load into `timm.create_model` as they are."""

import os
from typing import Any

import torch
from torch import nn

from fedfilter.encoders.backbones import weights_place
from fedfilter.encoders.hub import limit_waiting
from fedfilter.encoders.inputs import normalised
from fedfilter.errors import FedFilterError, first_line


def pretrained(name: str, classes: int, side: int, freeze: float, *, download: bool = True) -> nn.Module:
    """Takes N×3×side×side in [0, 1]. Without `download`, the caller has the weights."""
    network = _create(name, classes, side, download)
    heads = heads if isinstance(heads := network.get_classifier(), tuple) else (heads,)
    new = {layer for head in heads for layer in head.modules()}
    layers = [layer for layer in network.modules() if layer not in new and list(layer.parameters(recurse=False))]
    for layer in layers[: round(freeze * len(layers))]:
        for weight in layer.parameters(recurse=False):
            weight.requires_grad_(False)
    network.new_weights = [weight for head in heads for weight in _last_layer(head).parameters()]
    for weight in network.new_weights:
        nn.init.zeros_(weight)  # a random head's first gradients would only harm the features
    for key in ("mean", "std"):
        network.register_buffer(f"input_{key}", torch.tensor(network.pretrained_cfg[key]), persistent=False)
    network.register_forward_pre_hook(_prepare)
    if download:
        _try(network, name, side)
    return network


def _last_layer(head: nn.Module) -> nn.Module:
    return [layer for layer in head.modules() if list(layer.parameters(recurse=False))][-1]


def _prepare(network: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """BatchNorm keeps its pretrained statistics: a small site's are noisy, and no site's fit the averaged weights."""
    for layer in network.modules():
        if getattr(layer, "track_running_stats", False):
            layer.training = False
    return normalised(inputs[0], network.input_mean, network.input_std)


def _create(name: str, classes: int, side: int, download: bool) -> Any:
    import timm  # takes seconds

    try:
        settings = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise FedFilterError(
            f"timm has no pretrained model named {name!r}. See timm.list_models(pretrained=True)."
        ) from None
    place = weights_place(name)
    options: dict[str, Any] = {"img_size": side} if settings.fixed_input_size else {}
    if place.exists():
        options["pretrained_cfg_overlay"] = {"file": os.fspath(place)}
    limit_waiting()
    try:
        return timm.create_model(name, pretrained=download, num_classes=classes, **options)
    except Exception as error:  # the hub's client, safetensors and each architecture have their own
        raise FedFilterError(
            f"cannot load {name} for {side} px: {first_line(error)}. Try data.size = {settings.input_size[-1]}; "
            f"with no network, save model.safetensors from huggingface.co/timm/{name} as {place}."
        ) from error


@torch.no_grad()
def _try(network: Any, name: str, side: int) -> None:
    try:
        network.eval()(torch.zeros(1, 3, side, side))
    except (AssertionError, RuntimeError, ValueError) as error:
        usual = network.pretrained_cfg["input_size"][-1]
        raise FedFilterError(
            f"{name} cannot take images of {side} px: {first_line(error)}. Set data.size, for example to {usual}."
        ) from error
