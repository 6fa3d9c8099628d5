"""Classifiers by name, from timm or from FFM's paper, with their weights and DAC's layers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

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
    head_rows: Mapping[int, int] | None = None,
) -> nn.Module:
    """Build a classifier, as DAC-P, DAC-SC or one of their ablations if `norm` says so.

    `pretrained` downloads ImageNet weights by name; `weights` reads them from a file instead. The file's last layer
    is kept if it has `num_classes` rows. `head_rows` takes the rows that it names, as {row here: row in the file}.
    `image_size` matters only to backbones whose shape depends on it, such as vision transformers.
    """
    has_dac_layers = parse_norm(norm) != ("none", "none")
    name = resolve_backbone(backbone)
    if weights is not None and not Path(weights).is_file():
        raise DgdeployError(f"The weights file {weights} does not exist", "Check its path.")
    # timm fits a file to the model, as by resizing position embeddings, but takes DAC's layers for strays.
    timm_reads_file = weights is not None and not has_dac_layers and name not in CLASSIC_BACKBONES
    downloads = pretrained and weights is None
    if name in CLASSIC_BACKBONES:
        model = create_classic(name, num_classes, image_size)
        if downloads:
            model.load_state_dict(imagenet_weights(name) | _head_of(model))
    else:
        config = timm.get_pretrained_cfg(name)
        options: dict[str, Any] = {"num_classes": num_classes}
        if image_size and config and config.fixed_input_size:
            options["img_size"] = image_size
        loads = downloads or timm_reads_file
        model = _load_pretrained(name, weights, options) if loads else timm.create_model(name, **options)
    plain_keys = set(model.state_dict())
    model = with_norm(model, norm, backbone)
    if weights is not None:
        try:
            stored = timm.models.load_state_dict(str(weights))
            _require_whole_backbone(model, plain_keys, stored)
            if not timm_reads_file:
                _fill_backbone(model, stored)
        except Exception as error:  # the file reader may raise anything
            raise _wrong_weights(weights, name, first_line(error)) from error
        _fill_head(model, stored, head_rows)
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
    # With no classes in the overlay, timm leaves the file's last layer alone.
    overlay = None if weights is None else {"file": str(weights), "custom_load": False, "num_classes": 0}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # timm passes on whatever the hub client or the file reader raises
        if weights is not None:
            raise _wrong_weights(weights, name, first_line(error)) from error
        raise download_failure(name, error) from error


def head_names(model: Any) -> tuple[str, ...]:
    """What the names of the classifying layers' parameters start with."""
    head = model.pretrained_cfg["classifier"]
    return (head,) if isinstance(head, str) else tuple(head)


def _head_of(model: nn.Module) -> dict[str, Tensor]:
    """The tensors of the classifying layers, which have a row for each class."""
    keys = {f"{layer}.{part}" for layer in head_names(model) for part in ("weight", "bias")}
    return {key: tensor for key, tensor in model.state_dict().items() if key in keys}


def _require_whole_backbone(model: nn.Module, plain_keys: set[str], stored: Mapping[str, Tensor]) -> None:
    """The file may have DAC's layers or lack them."""
    own, heads = set(model.state_dict()), head_names(model)
    for problem, keys in (("lacks", plain_keys - stored.keys()), ("also has", stored.keys() - own - plain_keys)):
        if odd := sorted(key for key in keys if not key.startswith(heads) and not key.endswith("num_batches_tracked")):
            raise ValueError(f"it {problem} {listing(odd, most=2)}")


def _fill_backbone(model: nn.Module, stored: Mapping[str, Tensor]) -> None:
    kept = {key for key, parameter in model.named_parameters() if not parameter.requires_grad} | _head_of(model).keys()
    model.load_state_dict({key: tensor for key, tensor in stored.items() if key not in kept}, strict=False)


def _fill_head(model: nn.Module, stored: Mapping[str, Tensor], rows: Mapping[int, int] | None) -> None:
    for key, tensor in _head_of(model).items():
        if rows:
            tensor[list(rows)] = stored[key][list(rows.values())]
        elif rows is None and key in stored and stored[key].shape == tensor.shape:
            tensor.copy_(stored[key])


def _wrong_weights(weights: object, name: str, reason: str) -> DgdeployError:
    origin = f"a run of {name}" if name in CLASSIC_BACKBONES else f"huggingface.co/timm/{name}"
    return DgdeployError(
        f"{weights} does not hold weights for {name} ({reason})",
        f"Use the model.safetensors of {origin}, or name the backbone that it is for.",
    )
