"""The page of `dgdeploy parity`: whether two models agree, and in which layer they part."""

from functools import partial
from pathlib import Path

import numpy as np

from dgdeploy.errors import listing
from dgdeploy.evaluation.parity.report import TIE_WORDS, ParityReport
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Bar, Block, Cell, Key, Notes, Plot, Table, Tagged
from dgdeploy.reports.left_out import left_out_section
from dgdeploy.reports.names import image_names, short_names
from dgdeploy.reports.page import Headline, Page, Section

LISTED = 2000  # layers, ties and domains
NAMED_LAYERS, NAMED_ON_A_PHONE = 24, 10


def parity_page(report: ParityReport, data: Path | None = None) -> Page:
    models = short_names([report.model, report.reference])
    model, reference = models[report.model], models[report.reference]
    is_classifier = report.label_agreement is not None
    headlines = [
        Headline(report.error_name, f"{report.max_error:.3g}", f"tolerance {report.tolerance:.3g}"),
        Headline("Gate", report.precision, "the coarser of the two precisions"),
        Headline("Inputs", f"{report.count:,}", f"at batch sizes {listing(report.batch_sizes)}"),
    ]
    if is_classifier:
        headlines.insert(1, Headline("Same label", f"{report.label_agreement:.1%}", "of the images"))
    worst, ties = report.worst, report.ties
    if is_classifier:
        tied = [tie.rpartition(TIE_WORDS) for tie in ties]
        names = image_names([*worst, *(image for image, _, _ in tied)], data)
        worst = {names[image]: error for image, error in worst.items()}
        ties = [names[image] + words + proof for image, words, proof in tied]
    rows = [(name, f"{error:.3g}") for name, error in worst.items()]
    sections = [
        _layer_section(report),
        Section("Worst images", "Ties apart.", [Table(["image", "largest logit error"], rows)])
        if is_classifier
        else Section("Outputs", "As a share of the output's largest value.", [Table(["output", "error"], rows)]),
    ]
    if report.domains:
        sections.append(
            Section("Accuracy", "On the images that were compared.", [Table.cut(*report.domain_rows(), LISTED)])
        )
    if report.ties:
        explanation = "Outliers that were reproduced by deciding a value on a knife's edge the other way."
        sections.append(Section("Ties", explanation, [Notes(ties[:LISTED])]))
    if left_out := left_out_section(report.unreadable, data):
        sections.append(left_out)
    return Page(
        kind="Parity",
        title=model,
        verdict=_verdict(report),
        tone="good" if report.passed else "bad",
        findings=[f"The reference is {reference}.", *_findings(report)],
        headlines=headlines,
        sections=sections,
        facts={"Model": model, "Reference": reference},
    )


def _verdict(report: ParityReport) -> str:
    if report.passed:
        return f"Parity passed. The two models agree to within what {report.precision} explains, on {report.inputs}."
    failed = f"Parity failed. The two models differ by more than {report.precision} explains"
    if report.differing:
        return f"{failed}, on {report.differing:,} of {report.inputs}."
    return f"{failed}. They were compared on {report.inputs}."


def _findings(report: ParityReport) -> list[str]:
    lines = [f"{failure[0].upper()}{failure[1:].rstrip('.')}." for failure in report.failures]
    if report.first_divergence:
        lines.append(f"They first diverge at {report.first_divergence}.")
    lines += report.scope
    if report.ties:
        lines.append(f"{len(report.ties)} outlier(s) were proved to be ties.")
    if report.data == "generated" and report.label_agreement is not None:
        lines.append("Real images, with --data, make a stronger check.")
    return lines


def _layer_section(report: ParityReport) -> Section:
    if not report.layers:
        reason = "An engine cannot be seen into, nor can a run under --half, and other models may share no named layer."
        return Section("Error by layer", f"There is none to show. {reason}", [])
    heights = _heights(report)
    logs = np.log10(heights / heights.min())
    rows: list[list[Cell]] = [
        [
            Tagged(name, "first to diverge", "bad") if name == report.first_divergence else name,
            Bar(_text(error), length, muted=error <= report.layer_limit),
        ]
        for (name, error), length in zip(report.layers.items(), logs / max(logs.max(), 1), strict=True)
    ]
    blocks: list[Block] = [
        plots.wide_plot(partial(_layer_plot, report)),
        Table.cut(["layer", "error, on a log scale"], rows, LISTED),
    ]
    explanation = (
        "The RMS error of each layer's output as a share of its RMS, on the input with the largest error. "
        "An ONNX file's layers are read with ONNX Runtime on the CPU, whichever backend gave the outputs."
    )
    return Section("Error by layer", explanation, blocks)


def _layer_plot(report: ParityReport, wide: bool) -> Plot:
    names, errors = list(report.layers), np.array(list(report.layers.values()))
    limit = report.layer_limit
    heights, over = _heights(report), np.flatnonzero(errors > limit)
    with plots.new_figure(wide=wide, height=4.2) as figure:
        axes = figure.subplots()
        axes.plot(heights, marker="o" if len(names) < 300 else "", linewidth=1.2)
        axes.plot(over, heights[over], "o", color=plots.ALERT)
        axes.axhline(limit, color=plots.ALERT, linestyle="--", linewidth=1)
        axes.set(
            yscale="log", ylim=(min(heights.min(), limit) / 3, 3 * heights.max(initial=limit)), ylabel="relative error"
        )
        plots.log_ticks(axes.yaxis)
        ticks = np.unique(
            np.linspace(0, len(names) - 1, NAMED_LAYERS if wide else NAMED_ON_A_PHONE).round().astype(int)
        )
        axes.set_xticks(ticks, [plots.label(names[tick], 24) for tick in ticks], rotation=50, ha="right")
        legend = [Key(f"a layer diverges above {limit:g}", plots.ALERT, "╌")]
        legend += [Key("layers with no error are drawn at the bottom", plots.ACCENT)] * bool((errors == 0).any())
        legend += [Key("outputs that are not finite are drawn at the top", plots.ALERT)] * bool(np.isinf(errors).any())
        description = f"Error of {len(names)} layers, in the order in which they run. The table below gives each."
        return plots.plot(figure, description, legend=legend)


def _heights(report: ParityReport) -> np.ndarray:
    """The errors, with zero and infinity brought onto the scale."""
    errors = np.array(list(report.layers.values()))
    drawable = np.append(errors[np.isfinite(errors) & (errors > 0)], report.layer_limit)
    return errors.clip(drawable.min() / 5, drawable.max() * 5)


def _text(error: float) -> str:
    return f"{error:.1e}" if np.isfinite(error) else "not finite"
