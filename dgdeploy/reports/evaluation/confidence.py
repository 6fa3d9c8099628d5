"""Whether confidence can be believed, and what a threshold on it buys."""

import numpy as np

from dgdeploy.evaluation.accuracy import Evaluation, tabulation, verdict
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Plot, Table
from dgdeploy.reports.page import Section


def confidence_section(result: Evaluation) -> Section:
    origin = (
        "This model has no temperature, so its confidences are not calibrated."
        if result.temperature is None
        else f"Confidences are those that predict gives, at the model's temperature of {result.temperature:.3g}."
    )
    header, rows = tabulation.coverage(result)
    middle = (len(rows) + 1) // 2
    thresholds = [Table(header, half, narrow=True) for half in (rows[:middle], rows[middle:]) if half]
    return Section(
        "Confidence",
        f"predict --min-confidence leaves images under a threshold unlabelled. {origin}",
        [_coverage_plot(result), _reliability_plot(result), *thresholds],
    )


def _coverage_plot(result: Evaluation) -> Plot:
    coverage = [point.coverage for point in result.coverage]
    low, high = np.transpose([point.interval for point in result.coverage])
    with plots.new_figure(height=3.1) as figure:
        axes = figure.subplots()
        axes.fill_between(coverage, low, high, alpha=0.15, linewidth=0)
        axes.plot(coverage, [point.accuracy for point in result.coverage], marker="o", clip_on=False)
        if chosen := verdict.useful_threshold(result):
            place = chosen.coverage, chosen.accuracy
            axes.plot(*place, marker="o", markersize=8, color=plots.colour(1), clip_on=False)
            axes.annotate(f"threshold {chosen.min_confidence}", place, (6, 7), textcoords="offset points")
        axes.set(xlim=(0, 1), ylim=(None, 1), xlabel="share of images labelled", ylabel="accuracy of those labels")
        plots.percent_ticks(axes.xaxis, axes.yaxis)
        description = "Accuracy against coverage. The tables below give the figures."
        return plots.plot(figure, description, caption="Accuracy against coverage, with its 95% interval")


def _reliability_plot(result: Evaluation) -> Plot:
    confidence, accuracy, counts = np.transpose([(b.confidence, b.accuracy, b.count) for b in result.reliability])
    with plots.new_figure(height=3.1) as figure:
        axes = figure.subplots()
        axes.plot((0, 1), (0, 1), color=plots.FAINT, linestyle="--", linewidth=1)
        axes.scatter(confidence, accuracy, 6 + 200 * counts / counts.max(), alpha=0.85, linewidths=0, clip_on=False)
        axes.text(0.98, 0.04, "below the line: overconfident\nlarger dots: more images", ha="right", color=plots.MUTED)
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="confidence", ylabel="accuracy")
        plots.percent_ticks(axes.xaxis, axes.yaxis)
        description = f"Accuracy against confidence. They differ by {result.calibration_error:.1%} on average."
        return plots.plot(figure, description, caption="Accuracy at each level of confidence")
