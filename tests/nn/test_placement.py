import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from dgdeploy.errors import DgdeployError
from dgdeploy.nn import CCNorm, PCNorm, SCNorm, create_model, in_form
from dgdeploy.training import load_recipe

ROWS = {
    "erm": (nn.BatchNorm2d, None, None),
    "dac-p": (PCNorm, None, None),
    "ccnorm": (CCNorm, None, None),
    "pcnorm-scnorm": (PCNorm, SCNorm, "instance"),
    "scnorm": (SCNorm, None, None),
    "scnorm-scnorm": (SCNorm, SCNorm, "instance"),
    "instance": (CCNorm, nn.InstanceNorm2d, None),
    "layer-base": (CCNorm, SCNorm, "layer"),
    "batch-base": (CCNorm, SCNorm, "batch"),
    "fixed-last": (CCNorm, SCNorm, "instance"),
}


@pytest.mark.parametrize("variant", ROWS)
def test_each_row_of_the_paper_has_its_layers(variant):
    torch.manual_seed(0)
    model = create_model("test_resnet", load_recipe(f"dac.{variant}").norm, 3).double()
    end = getattr(model.layer3, "style_norm", None)
    assert (type(model.layer2[0].downsample[-1]), end and type(end), getattr(end, "base", None)) == ROWS[variant]
    x = torch.randn(2, 3, 64, 64, dtype=torch.float64)
    torch.testing.assert_close(in_form(model, "fft")(x), model(x))


@pytest.mark.parametrize(("norm", "remedy"), [("dac_sc", "Did you mean 'dac-sc'"), ("ccnorm+batch", "SHORTCUT\\+END")])
def test_an_unknown_norm_is_refused(norm, remedy):
    with pytest.raises(DgdeployError, match=remedy):
        load_recipe(norm=norm)


@pytest.mark.parametrize(("stored", "norm"), [("none", "scnorm+scnorm"), ("dac-sc", "ccnorm+scnorm-fixed-last")])
def test_an_ablation_starts_from_a_weights_file(stored, norm, tmp_path):
    source = create_model("test_resnet", stored)
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    model = create_model("test_resnet", norm, weights=tmp_path / "w.safetensors")
    assert torch.equal(model.layer2[0].conv1.weight, source.layer2[0].conv1.weight)
    assert model.layer3.style_norm.style_weight == (0 if "fixed" in norm else 0.5)
