"""A map of the features, coloured by class and by domain."""

from collections.abc import Mapping

import numpy as np

from dgdeploy.data.samples import in_order
from dgdeploy.evaluation.accuracy import Evaluation
from dgdeploy.evaluation.accuracy.outcomes import MAPPED_CLASSES, Outcomes
from dgdeploy.evaluation.accuracy.tsne import tsne
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Key, Plot
from dgdeploy.reports.page import Section

FEWEST_POINTS = 10
NAMED_DOMAINS = 10


def feature_section(result: Evaluation, outcomes: Outcomes, seed: int) -> Section | None:
    if len(outcomes.features) < FEWEST_POINTS:
        return None
    points = tsne(np.stack(list(outcomes.features.values())), seed)
    labels = [outcomes.samples[row].label for row in outcomes.features]
    domains = [outcomes.samples[row].domain for row in outcomes.features]
    worst = sorted(in_order(domains), key=lambda name: result.domains[name].accuracy)[:NAMED_DOMAINS]
    domain_names = {name: f"{name} (seen)" if result.domains[name].seen else name for name in worst}
    of_classes = f" of the {MAPPED_CLASSES} largest classes" * (len(np.unique(outcomes.truth)) > MAPPED_CLASSES)
    return Section(
        "Features",
        f"A t-SNE of {len(points):,} images{of_classes}, drawn evenly from the domains. Near points look alike to the "
        "model; larger distances mean little. Where it generalises, classes part and domains mix.",
        [
            _map(points, labels, {name: name for name in in_order(labels)}, "By class"),
            _map(points, domains, domain_names, "By domain"),
        ],
    )


def _map(points: np.ndarray, groups: list[str], named: Mapping[str, str], caption: str) -> Plot:
    """`named` holds the groups that get a colour, with their text in the legend."""
    places = {name: index for index, name in enumerate(named)}
    series = np.array([places.get(group, -1) for group in groups])
    legend = [plots.key(text, index) for index, text in enumerate(named.values())]
    with plots.new_figure(height=4.2) as figure:
        axes = figure.subplots()
        if others := set(groups) - set(named):
            axes.plot(*points[series < 0].T, "o", color=plots.RULE, markeredgewidth=0)
            legend.append(Key(f"{len(others)} others, with higher accuracy", plots.RULE))
        for index in range(len(named)):
            mine = points[series == index]
            axes.plot(*mine.T, plots.marker(index), color=plots.colour(index), alpha=0.8, markeredgewidth=0)
        axes.set_axis_off()
        return plots.plot(figure, f"t-SNE of the features, {caption.lower()}", caption=caption, legend=legend)
