"""RandConv (Xu et al., ICLR 2021): randomly filtered copies of each image, whose predictions should agree."""

import math

import torch.nn.functional as F
from torch import Tensor

from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.training.images.restyle import randomly_filtered
from dgdeploy.training.methods.erm import Erm


class RandConv(Erm):
    def views(self, images: Tensor) -> Tensor:
        return randomly_filtered(images.repeat(self.recipe.randconv_views, 1, 1, 1)) if self.training else images

    def loss(self, classifier: ImageClassifier, views: Tensor, labels: Tensor) -> Tensor:
        logits = classifier(views)[0].float()
        spread = disagreement(logits.unflatten(0, (self.recipe.randconv_views, -1)))
        self.figures = {"consistency_loss": spread.detach()}
        return F.cross_entropy(logits, labels) + self.recipe.randconv_consistency * spread


def disagreement(logits: Tensor) -> Tensor:
    """The mean divergence of each view's prediction from the average one, given (views, images, classes)."""
    each = F.log_softmax(logits, 2)
    average = each.logsumexp(0) - math.log(len(logits))
    return (each.exp() * (each - average)).sum(2).mean()
