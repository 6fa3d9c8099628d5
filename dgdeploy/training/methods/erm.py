"""Plain training, and the contract that the other methods fill in."""

import torch.nn.functional as F
from torch import Tensor, nn

from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.training.distributed.team import ALONE
from dgdeploy.training.recipe import Recipe


class Erm(nn.Module):
    """A step makes `views` of a batch, lets the adversary learn from them if there is one, and then the classifier.

    The method's own parameters are the adversary's. It adds nothing to the classifier, so none of it is exported.
    """

    def __init__(self, classifier: ImageClassifier, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.team = ALONE  # the processes that have the rest of the batch
        self.figures: dict[str, Tensor] = {}  # of the last step, for the metrics log

    @property
    def adversary_rate(self) -> float:
        """The peak learning rate of the method's own parameters."""
        raise NotImplementedError

    def views(self, images: Tensor) -> Tensor:
        """One or more versions of a normalised batch, one after another along the batch axis."""
        return images

    def adversary_loss(self, classifier: ImageClassifier, views: Tensor, labels: Tensor) -> Tensor:
        """What the method's own parameters minimise. There is a label for each view."""
        raise NotImplementedError

    def adjust_gradients(self) -> None:
        """Called between the adversary's backward pass and its step."""

    def loss(self, classifier: ImageClassifier, views: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(classifier(views)[0], labels)
