"""The shift check that ends `predict`, for each domain by itself."""

from dgdeploy.manifest import FeatureStatistics
from dgdeploy.runtime.classifier import Scores
from dgdeploy.runtime.shift import Shift, ShiftCheck


class DomainShifts:
    """It finds nothing for a model that carries no feature statistics."""

    def __init__(self, statistics: FeatureStatistics | None) -> None:
        self._statistics = statistics
        self._checks: dict[str, ShiftCheck] = {}
        self._latest: ShiftCheck | None = None

    def add(self, domain: str, scores: Scores) -> None:
        if not self._statistics:
            return
        check = self._checks.get(domain) or ShiftCheck(self._statistics)
        if self._latest and self._latest is not check:
            self._latest.result()  # which lets go of the features that it holds
        self._latest = self._checks[domain] = check
        check.add(scores.logits, scores.features)

    def results(self) -> dict[str, Shift]:
        return {domain: check.result() for domain, check in self._checks.items()}
