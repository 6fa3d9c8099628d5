"""An evaluation with its page."""

import os
from pathlib import Path
from typing import Any

from dgdeploy.evaluation.accuracy import Evaluation, evaluate
from dgdeploy.evaluation.accuracy.outcomes import Outcomes
from dgdeploy.reports.destination import require_report
from dgdeploy.runtime.classifier import Classifier


def evaluate_with_report(
    classifier: Classifier,
    data: str | os.PathLike[str],
    report: str | os.PathLike[str] | None,
    *,
    seed: int = 0,
    **options: Any,
) -> Evaluation:
    """As `evaluate`, with its options, and the same pass over the images also makes the page at `report`."""
    if not report:
        return evaluate(classifier, data, seed=seed, **options)
    require_report(Path(report), force=True)
    from dgdeploy.reports.evaluation import evaluation_page
    from dgdeploy.reports.page import write_page

    outcomes: list[Outcomes] = []
    result = evaluate(classifier, data, seed=seed, on_outcomes=outcomes.append, **options)
    session = classifier.session
    runtime = f"{session.backend.name} on {session.backend.device}, in {session.precision}"
    page = evaluation_page(result, outcomes[0], model=str(session.path), data=str(data), runtime=runtime, seed=seed)
    write_page(page, Path(report))
    return result
