"""An evaluation in plain words, for the terminal and the page alike."""

from dgdeploy.errors import listing
from dgdeploy.evaluation.accuracy.metrics import CoveragePoint
from dgdeploy.evaluation.accuracy.robustness import Robustness
from dgdeploy.evaluation.accuracy.summary import Evaluation

NOTABLE_GAP = 0.05
ACCURACY_GOALS = (0.99, 0.95, 0.9, 0.8)


def scope(result: Evaluation) -> str:
    """Which images the headline covers."""
    if result.all_seen:
        return "domains that the model has seen"
    return "unseen domains" if result.images_checked else "domains that are not named as its sources"


def headline(result: Evaluation) -> str:
    certainty = f"95% interval {span(result.interval)}, {result.count:,} images"
    return f"Accuracy on {scope(result)}: {result.accuracy:.1%} ({certainty})"


def findings(result: Evaluation) -> list[str]:
    lines = [
        _against_sources(result),
        _training_images(result),
        _weakest(result),
        _shifted(result),
        _honesty(result),
        _threshold(result),
        result.corruptions and _corruptions(result.corruptions),
        _untested(result),
        _left_out(result),
    ]
    return [line for line in lines if line]


def needs_care(result: Evaluation) -> bool:
    """Whether the headline, taken alone, would give too good a picture."""
    hidden_loss = result.accuracy - min(result.domains[result.worst_domain].accuracy, result.balanced_accuracy)
    flattered = result.all_seen or bool(result.unknown_classes)
    return flattered or max(result.confidence - result.accuracy, hidden_loss) > NOTABLE_GAP


def useful_threshold(result: Evaluation) -> CoveragePoint | None:
    """The widest coverage at the highest goal that half the images reach, or else at the lowest that any do."""
    goals = [goal for goal in ACCURACY_GOALS if goal > result.accuracy]
    firsts = (next((point for point in result.coverage if point.interval[0] >= goal), None) for goal in goals)
    reached = [point for point in firsts if point]
    return next((point for point in reached if point.coverage >= 0.5), reached[-1] if reached else None)


def span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1%} to {interval[1]:.1%}"


def _against_sources(result: Evaluation) -> str:
    if result.all_seen:
        return "The model has seen every one of these domains, so this says little about a new one."
    seen = [domain for domain in result.domains.values() if domain.seen]
    if not seen:
        return ""
    accuracy = sum(domain.accuracy * domain.count for domain in seen) / sum(domain.count for domain in seen)
    return f"It scores {accuracy:.1%} on the domains that it has seen, which the headline leaves out."


def _training_images(result: Evaluation) -> str:
    if not result.images_checked:
        return (
            "The model does not record its images, so these figures may include some that it was trained or "
            "validated on, under any name."
        )
    if result.includes_training_images:
        return "The figures of the domains that it has seen include its training images, as was asked."
    return ""


def _weakest(result: Evaluation) -> str:
    domain, name = result.domains[result.worst_domain], min(result.classes, key=lambda n: result.classes[n].accuracy)
    lines = []
    if sum(other.seen == domain.seen for other in result.domains.values()) > 1 and domain.accuracy < 1:
        lines.append(f"The worst domain is {result.worst_domain}, at {domain.accuracy:.1%}.")
    if (figures := result.classes[name]).taken_for is not None:
        lines.append(f"The worst class is {name}, at {figures.accuracy:.1%}, most often taken for {figures.taken_for}.")
    return " ".join(lines)


def _shifted(result: Evaluation) -> str:
    names = [name for name, domain in result.domains.items() if domain.shift and domain.shift.shifted]
    return f"The shift check, which needs no labels, finds {listing(names, 3)} unlike the source images." * bool(names)


def _honesty(result: Evaluation) -> str:
    gap = result.confidence - result.accuracy
    if abs(gap) > NOTABLE_GAP:
        return f"It is {'over' if gap > 0 else 'under'}confident here: its mean confidence is {result.confidence:.1%}."
    return f"Its mean confidence, {result.confidence:.1%}, is close to its accuracy."


def _threshold(result: Evaluation) -> str:
    if not (point := useful_threshold(result)):
        return ""
    return (
        f"predict --min-confidence {point.min_confidence} labels {point.coverage:.0%} of these images, "
        f"and {point.accuracy:.1%} of those labels are right."
    )


def _corruptions(robustness: Robustness) -> str:
    return (
        f"On {robustness.count:,} of the images, corruptions take accuracy from {robustness.clean_accuracy:.1%} "
        f"to a mean of {robustness.accuracy:.1%}. It is lowest under {robustness.worst.replace('_', ' ')}."
    )


def _untested(result: Evaluation) -> str:
    if not result.untested_classes:
        return ""
    return f"The headline covers no image of the class {listing(result.untested_classes, 3)}."


def _left_out(result: Evaluation) -> str:
    parts = []
    if own := result.trained_on:
        places = listing((f"{count:,} in {name}" for name, count in own.items()), 3)
        parts.append(f"{sum(own.values()):,} image(s) that were used in training ({places})")
    if unknown := result.unknown_classes:
        parts.append(f"{sum(unknown.values()):,} image(s) of classes that the model lacks ({listing(unknown, 3)})")
    if result.copies:
        parts.append(f"{result.copies:,} {'copy' if result.copies == 1 else 'copies'} of other images in the data")
    if result.unreadable:
        parts.append(f"{len(result.unreadable):,} image(s) that could not be classified")
    return f"Left out: {', and '.join(parts)}." if parts else ""
