"""An evaluation with its page."""

import os
from collections.abc import Collection
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.evaluation.accuracy.outcomes import classify
from dgdeploy.evaluation.accuracy.robustness import measure_robustness
from dgdeploy.evaluation.accuracy.summary import Evaluation, summarise
from dgdeploy.reports.destination import require_report
from dgdeploy.runtime.classifier import Classifier


def evaluate_with_report(
    classifier: Classifier,
    data: str | os.PathLike[str],
    report: str | os.PathLike[str] | None,
    *,
    domains: Collection[str] = (),
    layout: Layout | None = None,
    batch_size: int | None = None,
    corruption_images: int = 0,
    seed: int = 0,
) -> Evaluation:
    """As `evaluate`, and the same pass over the images also makes the page at `report`."""
    if report:
        require_report(Path(report), force=True)
    outcomes = classify(classifier, data, domains=domains, layout=layout, batch_size=batch_size, seed=seed)
    result = summarise(outcomes, measure_robustness(classifier, outcomes, corruption_images, seed, batch_size))
    if report:
        from dgdeploy.reports.evaluation import evaluation_page
        from dgdeploy.reports.page import write_page

        session = classifier.session
        runtime = f"{session.backend.name} on {session.backend.device}, in {session.precision}"
        page = evaluation_page(result, outcomes, model=str(session.path), data=str(data), runtime=runtime, seed=seed)
        write_page(page, Path(report))
    return result
