"""Made-up outputs of a classifier, with classes and domains that differ as real ones do."""

import numpy as np

from dgdeploy.manifest import ClassifierInfo, Preprocessing


def described(classes, sources=()):
    preprocessing = Preprocessing(height=8, width=8, mean=(0, 0, 0), std=(1, 1, 1))
    names = [str(index) for index in range(classes)]
    return ClassifierInfo(classes=names, preprocessing=preprocessing, source_domains=list(sources))


class World:
    """The domains up to `domains` are sources, and the one of that number is new."""

    def __init__(self, classes, width=256, domains=3):
        self.classes, self.domains, self.random = classes, domains, np.random.default_rng(0)
        normal = self.random.standard_normal
        styles = 0.8 * normal((domains + 1, 1, width))
        self.centres = 3 + normal((classes, width)) + styles + 0.3 * normal((domains + 1, classes, width))

    def outputs(self, labels, domains):
        features = self.centres[domains, labels]
        return 4 * np.eye(self.classes)[labels], features + self.random.standard_normal(features.shape)

    def validation(self, per_group):
        domains, labels, _ = np.indices((self.domains, self.classes, per_group)).reshape(3, -1)
        return *self.outputs(labels, domains), labels, [str(domain) for domain in domains]
