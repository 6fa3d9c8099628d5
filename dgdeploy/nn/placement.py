"""Where DAC's layers go in a ResNet: in its shortcuts, and at the ends of its first three stages."""

from collections.abc import Callable
from functools import partial
from typing import Any

from timm.models import ResNet
from torch import nn

from dgdeploy.errors import DgdeployError, listing, suggestion
from dgdeploy.nn.norms import CCNorm, PCNorm, SCNorm

LAYERS: dict[str, Callable[[int], nn.Module] | None] = {
    "none": None,  # leaves the ResNet as it is
    "pcnorm": PCNorm,
    "ccnorm": CCNorm,
    "scnorm": SCNorm,
    "scnorm-layer": partial(SCNorm, base="layer"),
    "scnorm-batch": partial(SCNorm, base="batch"),
    "instance": partial(nn.InstanceNorm2d, affine=True),
}
FIXED_LAST = "scnorm-fixed-last"  # the paper's figure 6: the third SCNorm keeps all of the original style
PAPERS_MODELS = {"none": "none+none", "dac-p": "pcnorm+none", "dac-sc": "ccnorm+scnorm"}
STAGES = ("layer1", "layer2", "layer3")


def parse_norm(norm: str) -> tuple[str, str]:
    """The layer for the shortcuts and the layer for the stages' ends, from a model's name or `SHORTCUT+END`."""
    shortcut, plus, end = PAPERS_MODELS.get(norm, str(norm)).partition("+")
    if not plus:
        raise DgdeployError(f"There is no norm {norm!r}", suggestion(str(norm), PAPERS_MODELS))
    if shortcut not in LAYERS or end not in {*LAYERS, FIXED_LAST}:
        raise DgdeployError(f"There is no norm {norm!r}", f"Write SHORTCUT+END, each one of {listing(LAYERS)}.")
    return shortcut, end


def with_norm(model: nn.Module, norm: str, backbone: str) -> nn.Module:
    in_shortcuts, at_ends = parse_norm(norm)
    if in_shortcuts == at_ends == "none":
        return model
    shortcuts: list[Any] = [module for name, module in model.named_modules() if name.endswith(".downsample")]
    if not isinstance(model, ResNet) or not all(map(_ends_in_batch_norm, shortcuts)):
        raise DgdeployError(
            f"{backbone} has no place for {norm}, which replaces the batch norms in a ResNet's shortcuts",
            "Use a ResNet, ResNeXt or Wide ResNet from timm, or --norm none.",
        )
    if make := LAYERS[in_shortcuts]:
        for shortcut in shortcuts:
            shortcut[-1] = _replacing(shortcut[-1], make)
    if make := SCNorm if at_ends == FIXED_LAST else LAYERS[at_ends]:
        channels: dict[Any, Any] = {stage["module"]: stage["num_chs"] for stage in model.feature_info}
        for stage in STAGES:
            layer = make(channels[stage])
            model.get_submodule(stage).add_module("style_norm", layer)
        if at_ends == FIXED_LAST:
            assert isinstance(layer, SCNorm)
            layer.keep_original_style()
    return model


def _ends_in_batch_norm(shortcut: nn.Module) -> bool:
    return isinstance(shortcut, nn.Sequential) and type(shortcut[-1]) is nn.BatchNorm2d


def _replacing(batch_norm: Any, make: Callable[[int], Any]) -> nn.Module:
    layer = make(batch_norm.num_features)
    layer.eps, layer.momentum = batch_norm.eps, batch_norm.momentum
    own = layer.state_dict()
    layer.load_state_dict({key: value for key, value in batch_norm.state_dict().items() if key in own}, strict=False)
    return layer
