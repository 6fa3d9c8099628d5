"""Classifiers by name, from timm or from FFM's paper, with their weights and DAC's layers."""

import os
from pathlib import Path
from typing import Any

import timm
from torch import nn

from dgdeploy.errors import DgdeployError, first_line, listing, suggestion
from dgdeploy.nn.classic_backbones import CLASSIC_BACKBONES, create_classic, download_failure, imagenet_weights
from dgdeploy.nn.placement import parse_norm, with_norm

PAPERS_WEIGHTS = "tv_in1k"


def create_model(
    backbone: str,
    norm: str = "none",
    num_classes: int = 1000,
    pretrained: bool = False,
    *,
    weights: str | os.PathLike[str] | None = None,
    image_size: tuple[int, int] | None = None,
) -> nn.Module:
    """Build a classifier, as DAC-P, DAC-SC or one of their ablations if `norm` says so.

    `pretrained` downloads ImageNet weights by name; `weights` reads them from a file instead.
    `image_size` matters only to backbones whose shape depends on it, such as vision transformers.
    """
    has_dac_layers = parse_norm(norm) != ("none", "none")
    name = resolve_backbone(backbone)
    if weights is not None and not Path(weights).is_file():
        raise DgdeployError(f"The weights file {weights} does not exist", "Check its path.")
    from_scratch = weights is None and not pretrained
    if name in CLASSIC_BACKBONES:
        model = with_norm(create_classic(name, num_classes, image_size), norm, backbone)
        return model if from_scratch else _fill_classic(model, name, weights)
    config = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {"num_classes": num_classes}
    if image_size and config and config.fixed_input_size:
        options["img_size"] = image_size
    if weights is not None and has_dac_layers:
        options["pretrained_strict"] = False  # the file may have them too, and is checked below
    model = timm.create_model(name, **options) if from_scratch else _load_pretrained(name, weights, options)
    plain_keys = set(model.state_dict())
    model = with_norm(model, norm, backbone)
    if weights is not None:
        _complete_from_file(model, plain_keys, weights, name)
    return model


def resolve_backbone(backbone: str) -> str:
    """The full name to use. A ResNet without a tag gets the weights that the papers start from."""
    if backbone in CLASSIC_BACKBONES:
        return backbone
    architecture, _, tag = backbone.partition(".")
    if not timm.is_model(architecture):
        known = [*CLASSIC_BACKBONES, *timm.list_models()]
        raise DgdeployError(f"There is no backbone {backbone!r}", suggestion(architecture, known))
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and backbone not in tagged:
        raise DgdeployError(f"timm has no weights {backbone!r}", suggestion(backbone, tagged or [architecture]))
    papers = f"{architecture}.{PAPERS_WEIGHTS}"
    return papers if not tag and papers in tagged else backbone


def _load_pretrained(name: str, weights: str | os.PathLike[str] | None, options: dict[str, Any]) -> nn.Module:
    overlay = None if weights is None else {"file": str(weights), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # timm passes on whatever the hub client or the file reader raises
        if weights is not None:
            raise _wrong_weights(weights, name, first_line(error)) from error
        raise download_failure(name, error) from error


def _fill_classic(model: nn.Module, name: str, weights: str | os.PathLike[str] | None) -> nn.Module:
    new_head = {key: value for key, value in model.state_dict().items() if key.startswith(head_names(model))}
    if weights is None:
        model.load_state_dict(imagenet_weights(name) | new_head)
        return model
    try:
        model.load_state_dict(timm.models.load_state_dict(str(weights)) | new_head)
    except Exception as error:  # as above
        raise _wrong_weights(weights, name, first_line(error)) from error
    return model


def head_names(model: Any) -> tuple[str, ...]:
    """What the names of the classifying layers' parameters start with."""
    head = model.pretrained_cfg["classifier"]
    return (head,) if isinstance(head, str) else tuple(head)


def _complete_from_file(model: Any, plain_keys: set[str], weights: str | os.PathLike[str], name: str) -> None:
    """Check that the file filled the whole backbone, which timm does not, and take any DAC layers that it has."""
    stored, own = timm.models.load_state_dict(str(weights)), set(model.state_dict())
    heads = head_names(model)
    for problem, keys in (("lacks", plain_keys - stored.keys()), ("also has", stored.keys() - own - plain_keys)):
        if odd := sorted(key for key in keys if not key.startswith(heads) and not key.endswith("num_batches_tracked")):
            raise _wrong_weights(weights, name, f"it {problem} {listing(odd, most=2)}")
    fixed = {key for key, parameter in model.named_parameters() if not parameter.requires_grad}
    model.load_state_dict({key: stored[key] for key in (own - plain_keys - fixed) & stored.keys()}, strict=False)


def _wrong_weights(weights: object, name: str, reason: str) -> DgdeployError:
    origin = f"a run of {name}" if name in CLASSIC_BACKBONES else f"huggingface.co/timm/{name}"
    return DgdeployError(
        f"{weights} does not hold weights for {name} ({reason})",
        f"Use the model.safetensors of {origin}, or name the backbone that it is for.",
    )
