"""The page of `dgdeploy parity`: whether two models agree, and in which layer they part."""

import numpy as np

from dgdeploy.errors import listing
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Bar, Block, Cell, Key, Notes, Plot, Table, Tagged
from dgdeploy.reports.page import Headline, Page, Section, short_name

LISTED = 2000  # layers, ties and domains
NAMED_LAYERS = 24


def parity_page(report: ParityReport) -> Page:
    is_classifier = report.label_agreement is not None
    headlines = [
        Headline(report.error_name, f"{report.max_error:.3g}", f"tolerance {report.tolerance:.3g}"),
        Headline("Gate", report.precision, "the coarser of the two precisions"),
        Headline("Inputs", f"{report.count:,}", f"at batch sizes {listing(report.batch_sizes)}"),
    ]
    if is_classifier:
        headlines.insert(1, Headline("Same label", f"{report.label_agreement:.1%}", "of the images"))
    worst = [(name, f"{error:.3g}") for name, error in report.worst.items()]
    sections = [
        _layer_section(report),
        Section("Worst images", "Ties apart.", [Table(["image", "largest logit error"], worst)])
        if is_classifier
        else Section("Outputs", "As a share of the output's largest value.", [Table(["output", "error"], worst)]),
    ]
    if report.domains:
        sections.append(
            Section("Accuracy", "On the images that were compared.", [Table.cut(*report.domain_rows(), LISTED)])
        )
    if report.ties:
        explanation = "Outliers that were reproduced by deciding a value on a knife's edge the other way."
        sections.append(Section("Ties", explanation, [Notes(report.ties[:LISTED])]))
    outcome = "passed. The two models agree" if report.passed else "failed. The two models differ"
    allowance = "to within what" if report.passed else "by more than"
    return Page(
        kind="Parity",
        title=short_name(report.model),
        verdict=f"Parity {outcome} {allowance} {report.precision} explains, on {report.inputs}.",
        tone="good" if report.passed else "bad",
        findings=[f"The reference is {report.reference}.", *_findings(report)],
        headlines=headlines,
        sections=sections,
        facts={"Model": report.model, "Reference": report.reference},
    )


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
    blocks: list[Block] = [_layer_plot(report), Table.cut(["layer", "error, on a log scale"], rows, LISTED)]
    explanation = (
        "The RMS error of each layer's output as a share of its RMS, on the input with the largest error. "
        "An ONNX file's layers are read with ONNX Runtime on the CPU, whichever backend gave the outputs."
    )
    return Section("Error by layer", explanation, blocks)


def _layer_plot(report: ParityReport) -> Plot:
    names, errors = list(report.layers), np.array(list(report.layers.values()))
    limit = report.layer_limit
    heights, over = _heights(report), np.flatnonzero(errors > limit)
    with plots.new_figure(wide=True, height=4.2) as figure:
        axes = figure.subplots()
        axes.plot(heights, marker="o" if len(names) < 300 else "", linewidth=1.2)
        axes.plot(over, heights[over], "o", color=plots.ALERT)
        axes.axhline(limit, color=plots.ALERT, linestyle="--", linewidth=1)
        axes.set(
            yscale="log", ylim=(min(heights.min(), limit) / 3, 3 * heights.max(initial=limit)), ylabel="relative error"
        )
        plots.log_ticks(axes.yaxis)
        ticks = np.unique(np.linspace(0, len(names) - 1, NAMED_LAYERS).round().astype(int))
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
