import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.errors import DgdeployError
from dgdeploy.training import load_recipe
from dgdeploy.training.methods.contrastive import supervised_contrastive
from dgdeploy.training.methods.ffm_images import FrequencyModifier, spectrum_of
from dgdeploy.training.methods.half_spectrum import HalfSpectrum
from tests.training.learners import LABELS, changed, copy_of, images, make_learner, pixels


@pytest.mark.parametrize("side", [32, 224])
def test_every_learned_part_gets_a_gradient_and_moves(side):
    learner = make_learner(method="ffm", image_size=side, weight_decay=0)
    before = copy_of(learner.method)
    learner.learn(0, pixels(side), LABELS)
    assert {name.split(".")[1] for name in before} == {"noise", "style", "layers"}
    assert changed(before, learner.method) == set(before)


@pytest.mark.parametrize("side", [32, 224])
def test_the_masks_learn_more_than_weight_decay_takes(side):
    learner = make_learner(method="ffm", image_size=side)
    before = copy_of(learner.method)
    learner.learn(0, pixels(side), LABELS)
    for name in ("modifier.noise.mask.weight", "modifier.style.mask.weight"):
        in_band = learner.method.state_dict()[name][before[name] == 1]
        assert min((in_band > 1.001).float().mean(), (in_band < 0.999).float().mean()) > 0.2


@pytest.mark.parametrize(
    ("rates", "direction"), [({"ffm_lr": 1e-2, "lr": 1e-30}, 1), ({"ffm_lr": 1e-30, "lr": 1e-5}, -1)]
)
def test_the_two_steps_push_the_contrastive_loss_in_opposite_directions(rates, direction):
    # LeNet has no batch norm and the masks are fixed, so repeating step 0 repeats everything but the weights.
    settings = {"backbone": "lenet5", "norm": "none", "ffm_learn_masks": False, "ffm_weight": 100, "weight_decay": 0}
    learner, contrasts = make_learner(method="ffm", **settings, **rates), []
    for _ in range(2):
        learner.learn(0, pixels(), LABELS)
        contrasts.append(learner.figures()["contrastive_loss"])
    assert direction * (contrasts[1] - contrasts[0]) > 1e-5


def test_the_adversarys_pass_leaves_the_running_statistics_alone():
    learner = make_learner(method="ffm")
    learner.learn(0, pixels(), LABELS)
    assert learner.network.bn1.num_batches_tracked == 1


def test_features_are_changed_in_training_only():
    learner = make_learner(method="ffm")
    network, features = learner.network.eval(), learner.method.features
    plain = network(images(learner))
    with features.inside(network):
        assert not torch.equal(network(images(learner)), plain)
        features.eval()
        assert torch.equal(network(images(learner)), plain)


@pytest.mark.parametrize(
    ("variant", "absent"), [("fixed-masks", ".mask."), ("no-noise", ".noise."), ("no-style", ".style.")]
)
def test_an_ablation_removes_its_part_and_no_other(variant, absent):
    def learned(recipe):
        modifier = FrequencyModifier(load_recipe(recipe, image_size=32))
        return {f".{name}" for name, parameter in modifier.named_parameters() if parameter.requires_grad}

    assert learned(f"ffm-pacs.{variant}") == {name for name in learned("ffm-pacs") if absent not in name}


def test_with_empty_masks_an_image_is_unchanged():
    recipe = load_recipe(image_size=32, ffm_learn_masks=False, ffm_noise_radius=0, ffm_style_radius=1)
    picture = torch.randn(2, 3, 32, 32) + torch.tensor([-0.7, 0.3, 2.1]).view(3, 1, 1)
    torch.testing.assert_close(FrequencyModifier(recipe)(picture), picture)


def test_the_papers_radii_cover_every_frequency_and_the_lowest_fifth():
    modifier = FrequencyModifier(load_recipe(ffm_noise_radius=1, ffm_style_radius=0.5))
    style = modifier.style.mask.weight
    assert modifier.noise.mask.weight.all()
    assert style.mean().item() == pytest.approx(0.22, abs=0.01)
    assert (style[0, 0, 0], style[112, 112, 0]) == (1, 0)


def test_the_noise_branch_is_a_complex_network_with_a_limit():
    branch = FrequencyModifier(load_recipe(image_size=8)).noise
    expected = spectrum = spectrum_of(torch.randn(2, 3, 8, 8))
    for index, weight in enumerate(branch.weights):
        expected = torch.complex(expected.real.relu(), expected.imag.relu()) if index else expected
        expected = expected @ torch.complex(*weight).T
    noise = branch(spectrum)
    torch.testing.assert_close(F.normalize(noise, dim=-1), F.normalize(expected, dim=-1), atol=1e-4, rtol=0)
    assert (noise.norm(dim=-1) <= branch.limit * spectrum.norm(dim=-1)).all()


@given(st.integers(1, 15), st.integers(1, 15), st.integers(0, 99))
def test_the_matrix_transform_is_rfft2(height, width, seed):
    torch.manual_seed(seed)
    x, transform = torch.randn(2, 5, height, width), HalfSpectrum(height, width)
    spectrum, expected = transform.forward(x), torch.fft.rfft2(x, norm="ortho")
    torch.testing.assert_close(torch.complex(*spectrum.unbind(2)).permute(0, 3, 1, 2), expected)
    factor = torch.rand(2, height, 1, width // 2 + 1, 5)
    filtered = torch.fft.irfft2(expected * factor[:, :, 0].permute(0, 3, 1, 2), s=(height, width), norm="ortho")
    torch.testing.assert_close(transform.inverse(spectrum * factor), filtered)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=6), st.integers(0, 99))
def test_the_contrastive_loss_is_equation_12(classes, seed):
    labels = classes * 2
    z = F.normalize(torch.randn(len(labels), 4, generator=torch.Generator().manual_seed(seed))).double()
    terms = []
    for i, label in enumerate(labels):
        others = [a for a in range(len(labels)) if a != i]
        total = sum((z[i] @ z[a] / 0.1).exp() for a in others)
        terms.append(torch.stack([((z[i] @ z[p] / 0.1).exp() / total).log() for p in others if labels[p] == label]))
    expected = -torch.stack([term.mean() for term in terms]).mean()
    assert supervised_contrastive(3 * z, torch.tensor(labels), 0.1).item() == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("backbone", "side"), [("lenet5", 32), ("wrn16_4", 16), ("alexnet", 64), ("test_convnext", 32)]
)
def test_other_backbones_have_places_for_it(backbone, side):
    learner = make_learner(method="ffm", backbone=backbone, norm="none", image_size=side, weight_decay=0)
    before = copy_of(learner.method.features)
    learner.learn(0, pixels(), LABELS)
    assert len(changed(before, learner.method.features)) == 4


def test_a_backbone_without_feature_maps_is_told_the_setting():
    with pytest.raises(DgdeployError, match="ffm_feature_stages=0"):
        make_learner(method="ffm", backbone="test_vit", norm="none")
