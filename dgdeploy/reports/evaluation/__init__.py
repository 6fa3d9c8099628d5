"""The page of `dgdeploy eval`."""

from dgdeploy.errors import listing
from dgdeploy.evaluation.accuracy import Evaluation, tabulation, verdict
from dgdeploy.evaluation.accuracy.outcomes import Outcomes
from dgdeploy.evaluation.accuracy.tabulation import share
from dgdeploy.reports.blocks import Bar, Cell, Table, Tagged, Tone
from dgdeploy.reports.evaluation.classes import class_section, confusion_section, mistake_section
from dgdeploy.reports.evaluation.confidence import confidence_section
from dgdeploy.reports.evaluation.corruptions import corruption_section
from dgdeploy.reports.evaluation.features import feature_section
from dgdeploy.reports.left_out import left_out_section
from dgdeploy.reports.names import short_name
from dgdeploy.reports.page import Headline, Page, Section

LISTED = 500  # domains


def evaluation_page(
    result: Evaluation, outcomes: Outcomes, *, model: str, data: str, runtime: str, seed: int = 0
) -> Page:
    counts = {"used in training, by domain": result.trained_on, "class that the model lacks": result.unknown_classes}
    sections = [
        _domain_section(result),
        confidence_section(result),
        class_section(result),
        confusion_section(result),
        mistake_section(result, outcomes, data),
        corruption_section(result),
        feature_section(result, outcomes, seed),
        left_out_section(result.unreadable, data, counts),
    ]
    sentence, tone = _verdict(result, outcomes)
    worst = result.domains[result.worst_domain]
    return Page(
        kind="Evaluation",
        title=f"{short_name(model)} on {short_name(data)}",
        verdict=sentence,
        tone=tone,
        findings=verdict.findings(result),
        headlines=[
            Headline("Accuracy", share(result.accuracy), f"95% interval: {verdict.span(result.interval)}"),
            Headline("Balanced accuracy", share(result.balanced_accuracy), "each class counts equally"),
            Headline("Calibration error", share(result.calibration_error), "between confidence and accuracy"),
            Headline("Worst domain", share(worst.accuracy), result.worst_domain),
        ],
        sections=[section for section in sections if section],
        facts={
            "Model": short_name(model),
            "Trained on": listing(outcomes.info.source_domains, 20) or "not recorded",
            "Data": short_name(data),
            "Run with": runtime,
            "Seed": str(seed),
        },
    )


def _verdict(result: Evaluation, outcomes: Outcomes) -> tuple[str, Tone]:
    sentence = f"The model is right on {result.accuracy:.1%} of {result.count:,} images from {verdict.scope(result)}."
    if result.interval[0] <= 1 / len(outcomes.info.classes):
        return f"{sentence} That does not show it to be better than guessing.", "bad"
    return sentence, "warning" if verdict.needs_care(result) else "neutral"


def _domain_section(result: Evaluation) -> Section:
    header, texts = tabulation.domains(result)
    rows: list[list[Cell]] = []
    for (name, domain), (_, count, accuracy, *figures, _) in sorted(
        zip(result.domains.items(), texts, strict=True), key=lambda pair: (pair[0][1].seen, pair[0][1].accuracy)
    ):
        bar = Bar(str(accuracy), domain.accuracy, domain.interval, muted=domain.seen)
        rows.append([Tagged(name, "seen") if domain.seen else name, count, bar, *figures])
    explanation = "Unseen domains come first, and the worst first among them."
    if any(domain.seen for domain in result.domains.values()) and not result.all_seen:
        explanation += " The headline and the other sections leave seen domains out, but for the map of features."
    if any(domain.shift for domain in result.domains.values()):
        explanation += " A domain is shifted when its features lie further from the sources' than the limit."
    return Section("Domains", explanation, [Table.cut(header[:-1], rows, LISTED)])
