"""Whether domains that were labelled apart mean the same by their labels."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable

from dgdeploy.data.samples import Sample, require_one_spelling
from dgdeploy.errors import listing

log = logging.getLogger(__name__)


def check_agreement(samples: Iterable[Sample]) -> None:
    """Two spellings of a name are refused. What might also be domains with different classes gets a warning."""
    classes: dict[str, dict[str, None]] = defaultdict(dict)
    for sample in samples:
        classes[sample.domain][sample.label] = None
    domain_counts = Counter(label for labels in classes.values() for label in labels)
    require_one_spelling("domains", classes)
    require_one_spelling("classes", domain_counts)
    top = len(domain_counts) - 1
    from_zero, from_one = (
        [domain for domain, labels in classes.items() if labels.keys() == set(map(str, range(first, first + top)))]
        for first in (0, 1)
    )
    alone = [domain for domain, labels in classes.items() if all(domain_counts[label] == 1 for label in labels)]
    if from_zero and from_one:
        log.warning(
            "The classes are numbered from 0 in %s and from 1 in %s. If they are the same classes, renumber them",
            listing(from_zero),
            listing(from_one),
        )
    elif alone and len(classes) > 1:
        log.warning("No class of %s is in another domain. Classes match by name, so check the labels", listing(alone))
