"""The page of `dgdeploy bench`: what speed and size cost in accuracy."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dgdeploy.cores import usable_cores
from dgdeploy.errors import listing
from dgdeploy.evaluation.accuracy.verdict import scope
from dgdeploy.evaluation.comparison import Measurement, comparison_rows, left_out, rounded
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Plot, Table
from dgdeploy.reports.left_out import left_out_section
from dgdeploy.reports.names import short_name, short_names
from dgdeploy.reports.page import Headline, Page, Section

SIZE_AXIS, LATENCY_AXIS = "size, MB", "median latency, ms"
NUMBER_PLACES = [(x, y) for y in (3, -10, 14, -21) for x in (7, -13)]


def bench_page(results: Sequence[Measurement], data: Path | None) -> Page:
    models = short_names(result.model for result in results)
    results = [replace(result, model=models[result.model]) for result in results]
    names = list(dict.fromkeys(map(_name, results)))
    sizes = sorted({result.timing.batch_size for result in results})
    batches = [[result for result in results if result.timing.batch_size == size] for size in sizes]
    quickest = min(batches[0], key=lambda result: result.timing.p50_ms)
    busiest = max(results, key=lambda result: result.timing.throughput)
    smallest = min(results, key=lambda result: result.size_bytes)
    headlines = [
        Headline(f"Lowest latency, at batch {sizes[0]}", f"{rounded(quickest.timing.p50_ms)} ms", _brief(quickest)),
        Headline(
            f"Most inputs a second, at batch {busiest.timing.batch_size}",
            rounded(busiest.timing.throughput),
            _brief(busiest),
        ),
        Headline("Smallest", f"{rounded(smallest.size_bytes / 1e6)} MB", smallest.model),
    ]
    best = max(results, key=lambda result: result.quality.accuracy if result.quality else 0)
    if best.quality:
        whose = f"{_brief(best)}, which has seen these domains" if best.quality.all_seen else _brief(best)
        headlines.append(Headline("Highest accuracy", f"{best.quality.accuracy:.1%}", whose))
    charts = [_latency_plot(batch, names) for batch in batches]
    if data:
        each_once = list({_name(result): result for result in results}.values())
        megabytes = [result.size_bytes / 1e6 for result in each_once]
        charts.append(_scatter(each_once, names, megabytes, SIZE_AXIS, "Accuracy against size"))
    how_to_read = (
        "Up and to the left is better. Whiskers are 95% intervals." if data else "Down and to the left is better."
    )
    unreadable = {name: error for one in results if one.quality for name, error in one.quality.unreadable.items()}
    sections = [
        Section("Trade-offs", how_to_read, charts),
        Section(
            "Measurements",
            "Timed in turns on generated inputs. Copies to and from a GPU count, and decoding does not.",
            [_table(results)],
        ),
        left_out_section(unreadable, data),
    ]
    return Page(
        kind="Benchmark",
        title=listing(dict.fromkeys(models.values()), 3),
        verdict=_verdict(quickest, batches[0]),
        findings=[*_cost(quickest, best), *left_out(results)],
        headlines=headlines,
        sections=[section for section in sections if section],
        facts={
            "Data": short_name(data) if data else "none",
            "Machine": f"{platform.system()} {platform.machine()}, {usable_cores()} cores",
        },
    )


def _verdict(quickest: Measurement, batch: Sequence[Measurement]) -> str:
    latency = f"{rounded(quickest.timing.p50_ms)} ms for a batch of {quickest.timing.batch_size}"
    if len(batch) == 1:
        return f"{_brief(quickest)} takes {latency}."
    ratio = max(result.timing.p50_ms for result in batch) / quickest.timing.p50_ms
    if round(ratio, 1) == 1:
        return f"The models are about equally fast: {latency}."
    return f"{_brief(quickest)} is the fastest: {latency}, or {ratio:.1f} times as fast as the slowest."


def _cost(quickest: Measurement, best: Measurement) -> list[str]:
    if not (quickest.quality and best.quality):
        return ["Accuracy was not measured. --data adds it."]
    mine, most = quickest.quality, best.quality
    lines = [f"It is right on {mine.accuracy:.1%} of {mine.count:,} images from {scope(mine)}."]
    if most.accuracy > mine.accuracy:
        lines.append(f"That is {100 * (most.accuracy - mine.accuracy):.2g} points under {_brief(best)}, the best.")
    return lines


def _table(results: Sequence[Measurement]) -> Table:
    """The terminal's, with its first four columns as one, so that it fits a page."""
    header, rows = comparison_rows(results)
    named = [[_name(result), *row[4:]] for result, row in zip(results, rows, strict=True)]
    return Table([header[0], *header[4:]], named)


def _latency_plot(batch: Sequence[Measurement], names: list[str]) -> Plot:
    at = f"at batch {batch[0].timing.batch_size}"
    if batch[0].quality:
        latencies = [result.timing.p50_ms for result in batch]
        return _scatter(batch, names, latencies, LATENCY_AXIS, f"Accuracy against latency, {at}")
    return _scatter(
        batch, names, [result.size_bytes / 1e6 for result in batch], SIZE_AXIS, f"Latency against size, {at}"
    )


def _scatter(results: Sequence[Measurement], names: list[str], costs: list[float], axis: str, caption: str) -> Plot:
    """Accuracy against `costs`, or latency against them where there is no accuracy."""
    with plots.new_figure(height=3.1) as figure:
        axes = figure.subplots()
        for result, cost in zip(results, costs, strict=True):
            index, quality = names.index(_name(result)), result.quality
            height = quality.accuracy if quality else result.timing.p50_ms
            whisker = np.abs(np.subtract(quality.interval, height))[:, None] if quality else None
            axes.errorbar(cost, height, whisker, color=plots.colour(index), marker=plots.marker(index), ms=8, lw=1)
            # Points often coincide, so their numbers take turns around them.
            offset = NUMBER_PLACES[index % len(NUMBER_PLACES)]
            axes.annotate(str(index + 1), (cost, height), offset, textcoords="offset points", color=plots.colour(index))
        axes.set(xlim=(0, 1.15 * max(costs)), xlabel=axis, ylabel="accuracy" if quality else LATENCY_AXIS)
        if quality:
            plots.percent_ticks(axes.yaxis)
        else:
            axes.set_ylim(0, 1.15 * max(result.timing.p50_ms for result in results))
        legend = [plots.key(f"{index + 1} {name}", index) for index, name in enumerate(names)]
        return plots.plot(figure, f"{caption}. The table below gives the figures.", caption=caption, legend=legend)


def _name(result: Measurement) -> str:
    return f"{result.model} ({result.precision or 'unknown precision'}, {result.backend}, {result.device})"


def _brief(result: Measurement) -> str:
    return f"{result.model} on {result.backend}"
