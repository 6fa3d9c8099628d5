"""Factorized Frequency Modification (Wang, Luo, Huang and Baktashmotlagh, WACV 2023).

An adversary restyles images and disturbs features to raise the contrastive loss; the classifier learns to lower it.
docs/methods.md says how the paper's open points are read.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.training.images.restyle import randomly_filtered
from dgdeploy.training.methods.contrastive import supervised_contrastive
from dgdeploy.training.methods.erm import Erm
from dgdeploy.training.methods.ffm_features import FeatureAugmentation
from dgdeploy.training.methods.ffm_images import FrequencyModifier, Mask
from dgdeploy.training.recipe import Recipe


class Ffm(Erm):
    def __init__(self, classifier: ImageClassifier, recipe: Recipe, *, after_randconv: bool = False) -> None:
        super().__init__(classifier, recipe)
        self.after_randconv = after_randconv
        self.modifier = FrequencyModifier(recipe)
        self.features = FeatureAugmentation(classifier.network, recipe)

    @property
    def adversary_rate(self) -> float:
        return self.recipe.ffm_lr

    def views(self, images: Tensor) -> Tensor:
        if not self.training:
            return images
        return torch.cat([images, self.modifier(randomly_filtered(images) if self.after_randconv else images)])

    def adversary_loss(self, classifier: ImageClassifier, views: Tensor, labels: Tensor) -> Tensor:
        return -self._logits_and_contrast(classifier, views, labels)[1]

    def adjust_gradients(self) -> None:
        for module in self.modifier.modules():
            if isinstance(module, Mask):
                module.even_out_gradient()

    def loss(self, classifier: ImageClassifier, views: Tensor, labels: Tensor) -> Tensor:
        logits, contrast = self._logits_and_contrast(classifier, views, labels)
        self.figures = {"contrastive_loss": contrast.detach()}
        return F.cross_entropy(logits, labels) + self.recipe.ffm_weight * contrast

    def _logits_and_contrast(self, classifier: ImageClassifier, views: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with self.features.inside(classifier.network):
            logits, features = classifier(views)
        features, labels = self.team.gathered_for_loss(features.float()), self.team.gathered(labels)
        return logits, supervised_contrastive(features, labels, self.recipe.ffm_temperature)
