"""Small learners and batches, for tests of single steps."""

import torch

from dgdeploy.manifest import Preprocessing
from dgdeploy.nn import create_model
from dgdeploy.training import load_recipe
from dgdeploy.training.distributed.team import ALONE
from dgdeploy.training.learner import Learner
from tests.conftest import TINY_RECIPE

LABELS = torch.tensor([0, 1, 2, 0])


def make_learner(device="cpu", team=ALONE, **settings):
    recipe = load_recipe(**TINY_RECIPE | {"mixed_precision": False} | settings)
    torch.manual_seed(0)
    network = create_model(recipe.backbone, recipe.norm, 3, image_size=recipe.image_size)
    height, width = recipe.image_size
    preprocessing = Preprocessing(height=height, width=width, mean=(0.5,) * 3, std=(0.25,) * 3)
    return Learner(network, preprocessing, recipe, torch.device(device), team)


def pixels(side=32, seed=0):
    """Smooth, so that the spectrum falls off as a photograph's does."""
    coarse = torch.rand(len(LABELS), 3, 6, 6, generator=torch.Generator().manual_seed(seed))
    return (torch.nn.functional.interpolate(coarse, side, mode="bilinear") * 255).byte().permute(0, 2, 3, 1)


def images(learner, side=32):
    return learner.classifier.normalise(pixels(side).permute(0, 3, 1, 2).float())


def copy_of(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(before, module):
    return {name for name, tensor in module.state_dict().items() if not torch.equal(tensor, before[name])}
