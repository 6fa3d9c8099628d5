"""Scoring the model on validation images, and fitting what its manifest says of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgdeploy.data.sampling import spread
from dgdeploy.evaluation.accuracy.metrics import balanced_accuracy
from dgdeploy.evaluation.source_summary import with_feature_statistics, with_source_summary
from dgdeploy.manifest import ClassifierInfo
from dgdeploy.training.chance import is_near_chance
from dgdeploy.training.distributed.team import ALONE, Team
from dgdeploy.training.images.image_store import ImageStore
from dgdeploy.training.images.shifted_validation import shifted
from dgdeploy.training.learner import Learner
from dgdeploy.training.storage.records import Validation

TRAINING_IMAGES_FOR_STATISTICS = 2000


@dataclass(frozen=True)
class Scored:
    logits: Tensor
    features: Tensor
    labels: Tensor
    domains: list[str]

    @property
    def loss(self) -> float:
        return F.cross_entropy(self.logits, self.labels).item()

    @property
    def accuracy(self) -> float:
        return int((self.logits.argmax(1) == self.labels).sum()) / len(self.labels)

    @property
    def balanced_accuracy(self) -> float:
        return balanced_accuracy(self.labels.numpy(), (self.logits.argmax(1) == self.labels).numpy())


class Validator:
    def __init__(self, learner: Learner, training: ImageStore, validation: ImageStore, info: ClassifierInfo) -> None:
        self._learner, self._training, self._validation, self._info = learner, training, validation, info

    def score(self, *, augmented: bool = False) -> Scored:
        """The whole team takes part, and each process gets all the scores."""
        return self._score(self._validation, self._learner.team, augmented=augmented)

    def near_chance(self, best: Validation) -> bool:
        """A validation that an older release made has only the plain accuracy to go by."""
        accuracy = best.val_accuracy if best.val_balanced_accuracy is None else best.val_balanced_accuracy
        return is_near_chance(accuracy, self._validation.labels(self._info.classes), len(self._info.classes))

    def summary(self, plain: Scored) -> ClassifierInfo:
        """With the temperature and the feature statistics of the model that gave `plain`."""
        info = with_source_summary(self._info, plain.logits, plain.features, plain.labels, plain.domains)
        if set(info.source_domains) <= set(plain.domains):
            return info
        sources = self._score(self._unaugmented_sources, ALONE, augmented=False)
        return with_feature_statistics(info, sources.features, sources.labels, sources.domains)

    @cached_property
    def _unaugmented_sources(self) -> ImageStore:
        sample = spread(self._training.samples, TRAINING_IMAGES_FOR_STATISTICS)
        return ImageStore(sample, self._info.preprocessing, self._learner.recipe.cache_gb * 1e9, "source")

    def _score(self, store: ImageStore, team: Team, *, augmented: bool) -> Scored:
        count, size = len(store.samples), self._learner.recipe.batch_size // self._learner.team.size
        own = team.share_of(np.arange(count))
        in_turn = np.split(own, range(size, len(own), size))
        outputs = [
            self._learner.outputs(shifted(pixels, indices.tolist()) if augmented else pixels)
            for indices, pixels in store.batches(in_turn, pinned=self._learner.device.type == "cuda")
        ]
        logits, features = (team.gathered(torch.cat(parts).cpu())[:count] for parts in zip(*outputs, strict=True))
        labels = torch.from_numpy(store.labels(self._info.classes))
        return Scored(logits, features, labels, [sample.domain for sample in store.samples])
