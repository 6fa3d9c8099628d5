"""timm's classifiers, with DAC's layers put where the paper puts them."""

import os
from pathlib import Path
from typing import Any

import timm
from timm.models import ResNet
from torch import nn

from dgdeploy.choices import Norm, require_choice
from dgdeploy.errors import DgdeployError, first_line, listing, suggestion
from dgdeploy.nn.norms import CCNorm, PCNorm, SCNorm

PAPERS_WEIGHTS = "tv_in1k"
STYLE_NORM_STAGES = ("layer1", "layer2", "layer3")


def create_model(
    backbone: str,
    norm: str = "none",
    num_classes: int = 1000,
    pretrained: bool = False,
    *,
    weights: str | os.PathLike[str] | None = None,
    image_size: tuple[int, int] | None = None,
) -> nn.Module:
    """Build a timm classifier, as DAC-P or DAC-SC if `norm` says so.

    `pretrained` downloads ImageNet weights by name; `weights` reads them from a file instead.
    `image_size` matters only to backbones whose shape depends on it, such as vision transformers.
    """
    require_choice("norm", norm, Norm)
    name = resolve_backbone(backbone)
    config = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {"num_classes": num_classes}
    if image_size and config and config.fixed_input_size:
        options["img_size"] = image_size
    from_scratch = weights is None and not pretrained
    model = timm.create_model(name, **options) if from_scratch else _load_pretrained(name, weights, options)
    plain_keys = set(model.state_dict())
    model = _with_norm(model, norm, backbone)
    if weights is not None:
        _complete_from_file(model, plain_keys, weights, name)
    return model


def resolve_backbone(backbone: str) -> str:
    """The timm name to use. A ResNet without a tag gets the weights that the papers start from."""
    architecture, _, tag = backbone.partition(".")
    if not timm.is_model(architecture):
        known = timm.list_models()
        raise DgdeployError(f"timm has no backbone {backbone!r}", suggestion(architecture, known))
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and backbone not in tagged:
        raise DgdeployError(f"timm has no weights {backbone!r}", suggestion(backbone, tagged or [architecture]))
    papers = f"{architecture}.{PAPERS_WEIGHTS}"
    return papers if not tag and papers in tagged else backbone


def _load_pretrained(name: str, weights: str | os.PathLike[str] | None, options: dict[str, Any]) -> nn.Module:
    if weights is not None and not Path(weights).is_file():
        raise DgdeployError(f"The weights file {weights} does not exist", "Check its path.")
    overlay = None if weights is None else {"file": str(weights), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # timm passes on whatever the hub client or the file reader raises
        if weights is not None:
            raise _wrong_weights(weights, name, first_line(error)) from error
        raise DgdeployError(
            f"Could not download the weights of {name} ({first_line(error)})",
            "With no network, pass --set weights=FILE, or start from scratch with --set pretrained=false.",
        ) from error


def _complete_from_file(model: Any, plain_keys: set[str], weights: str | os.PathLike[str], name: str) -> None:
    """Check that the file filled the whole backbone, which timm does not, and take any DAC layers that it has."""
    stored, own = timm.models.load_state_dict(str(weights)), set(model.state_dict())
    head = model.pretrained_cfg["classifier"]
    heads = (head,) if isinstance(head, str) else tuple(head)
    for problem, keys in (("lacks", plain_keys - stored.keys()), ("also has", stored.keys() - own)):
        if odd := sorted(key for key in keys if not key.startswith(heads) and not key.endswith("num_batches_tracked")):
            raise _wrong_weights(weights, name, f"it {problem} {listing(odd, most=2)}")
    model.load_state_dict({key: stored[key] for key in (own - plain_keys) & stored.keys()}, strict=False)


def _wrong_weights(weights: object, name: str, reason: str) -> DgdeployError:
    return DgdeployError(
        f"{weights} does not hold weights for {name} ({reason})",
        f"Use the model.safetensors of huggingface.co/timm/{name}, or name the backbone that it is for.",
    )


def _with_norm(model: nn.Module, norm: str, backbone: str) -> nn.Module:
    if norm == "none":
        return model
    shortcuts = [module for name, module in model.named_modules() if name.endswith(".downsample")]
    if not isinstance(model, ResNet) or not all(_ends_in_batch_norm(shortcut) for shortcut in shortcuts):
        raise DgdeployError(
            f"{backbone} has no place for {norm}, which replaces the batch norms in a ResNet's shortcuts",
            "Use a ResNet, ResNeXt or Wide ResNet, or --norm none.",
        )
    for shortcut in shortcuts:
        assert isinstance(shortcut, nn.Sequential)
        shortcut[-1] = _replacing(shortcut[-1], PCNorm if norm == "dac-p" else CCNorm)
    if norm == "dac-sc":
        channels: dict[Any, Any] = {stage["module"]: stage["num_chs"] for stage in model.feature_info}
        for stage in STYLE_NORM_STAGES:
            model.get_submodule(stage).add_module("style_norm", SCNorm(channels[stage]))
    return model


def _ends_in_batch_norm(shortcut: nn.Module) -> bool:
    return isinstance(shortcut, nn.Sequential) and type(shortcut[-1]) is nn.BatchNorm2d


def _replacing(batch_norm: Any, layer_type: type[PCNorm]) -> PCNorm:
    layer = layer_type(batch_norm.num_features, batch_norm.eps, batch_norm.momentum)
    layer.load_state_dict(batch_norm.state_dict(), strict=False)  # CCNorm has one buffer more
    return layer
