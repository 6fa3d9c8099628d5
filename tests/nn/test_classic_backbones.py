import pytest
import torch
import torchvision
from safetensors.torch import save_file

from dgdeploy.errors import DgdeployError
from dgdeploy.nn import create_model


@pytest.mark.parametrize(("backbone", "millions"), [("lenet5", 4.5), ("wrn16_4", 2.7), ("alexnet", 57.0)])
def test_each_has_its_published_size(backbone, millions):
    with torch.device("meta"):
        model = create_model(backbone, num_classes=10)
    assert sum(parameter.numel() for parameter in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.06)


def test_weights_from_a_file_fill_all_but_the_head(tmp_path):
    stored = create_model("wrn16_4", num_classes=5).state_dict()
    save_file(stored, tmp_path / "w.safetensors")
    loaded = create_model("wrn16_4", num_classes=3, weights=tmp_path / "w.safetensors").state_dict()
    assert all(torch.equal(loaded[name], stored[name]) for name in stored if not name.startswith("fc."))
    with pytest.raises(DgdeployError, match="does not hold weights for lenet5"):
        create_model("lenet5", weights=tmp_path / "w.safetensors")


def test_alexnet_takes_torchvisions_weights_from_its_cache(tmp_path, monkeypatch):
    published = {name: torch.ones(()).expand(t.shape) for name, t in create_model("alexnet").state_dict().items()}
    name = torchvision.models.AlexNet_Weights.IMAGENET1K_V1.url.rpartition("/")[2]
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(published, tmp_path / "hub/checkpoints" / name)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    model = create_model("alexnet", num_classes=7, pretrained=True)
    assert (model.features[0].weight == 1).all()
    assert len(model.classifier[6].weight) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pretrained": True}, "pretrained=false"),
        ({"norm": "dac-sc"}, "--norm none"),
        ({"image_size": (8, 8)}, "16 to"),
    ],
)
def test_what_lenet_cannot_do_is_refused(options, message):
    with pytest.raises(DgdeployError, match=message):
        create_model("lenet5", **options)
