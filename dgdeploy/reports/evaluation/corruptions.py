"""Accuracy against severity, for each corruption."""

from functools import partial

from dgdeploy.data.corruptions import SEVERITIES
from dgdeploy.evaluation.accuracy import Evaluation, tabulation
from dgdeploy.evaluation.accuracy.robustness import Robustness
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Key, Plot, Table
from dgdeploy.reports.page import Section


def corruption_section(result: Evaluation) -> Section | None:
    if not (robustness := result.corruptions):
        return None
    explanation = (
        f"Each corruption was applied to {robustness.count:,} of the {result.count:,} images, at five severities."
    )
    explanation += " --corruption-images takes more, for steadier curves." * (robustness.count < result.count)
    curves = plots.wide_plot(partial(_curves, robustness))
    return Section("Corruptions", explanation, [curves, Table(*tabulation.corruptions(robustness))])


def _curves(robustness: Robustness, wide: bool) -> Plot:
    severities, clean = (0, *SEVERITIES), robustness.clean_accuracy
    with plots.new_figure(wide=wide, height=5.4 if wide else 8) as figure:
        panels = figure.subplots(*((3, 5) if wide else (5, 3)), sharex=True, sharey=True)
        for axes, (name, curve) in zip(panels.flat, robustness.by_corruption.items(), strict=True):
            axes.plot(severities, [clean, *robustness.by_severity], color=plots.FAINT, linewidth=1.2)
            axes.plot(severities, [clean, *curve], marker="o", clip_on=False)
            axes.set(title=name.replace("_", " "), ylim=(0, 1), yticks=(0, 0.5, 1))
            axes.set_xticks(severities, ["clean", *map(str, SEVERITIES)])
            plots.percent_ticks(axes.yaxis)
        return plots.plot(
            figure,
            "Accuracy against severity for each corruption. The table below gives the figures.",
            caption="Accuracy against severity",
            legend=[Key("this corruption", plots.ACCENT), Key("the mean of all 15", plots.FAINT, "━")],
        )
