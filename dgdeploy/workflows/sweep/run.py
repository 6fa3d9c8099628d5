"""A whole sweep: check the request, record it, run the cells that are not finished, and tabulate."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from dgdeploy.choices import Layout, Metric, Protocol, require_choice
from dgdeploy.files import write_text
from dgdeploy.workflows.sweep.admission import admit, on_other_data, require_room
from dgdeploy.workflows.sweep.cell import Cell, Score, read_score, whole_score
from dgdeploy.workflows.sweep.folder import Plan, SweepFolder
from dgdeploy.workflows.sweep.formats import SUFFIXES, render
from dgdeploy.workflows.sweep.request import Request, read_request, require_trainable
from dgdeploy.workflows.sweep.table import Table, build_table
from dgdeploy.workflows.sweep.workers.runners import Runner, runner_for

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    table: Table  # of the cells that were asked for; the folder's tables also hold those of earlier commands
    scores: dict[str, Score]  # by cell, which is named by its run's path inside the folder
    failures: dict[str, str]


def sweep(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    recipes: Sequence[str | os.PathLike[str]],
    *,
    settings: Mapping[str, object] | None = None,
    protocol: Protocol | None = None,
    seeds: int = 1,
    targets: Collection[str] = (),
    sources: Collection[str] = (),
    layout: Layout | None = None,
    metric: Metric = "target",
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    force: bool = False,
) -> SweepResult:
    """A cell that fails is reported in `failures`, and the others go on. `ray` is a cluster's HOST:PORT."""
    folder = SweepFolder(Path(out).absolute())
    folder.require_usable()
    require_choice("metric", metric, Metric)
    with runner_for(device, jobs, ray) as runner:
        request = read_request(Path(data), recipes, settings or {}, protocol, seeds, targets, sources, layout)
        failures = _run_unfinished(folder, request, runner, metric, force=force)
    scores = {cell.name: score for cell in request.cells(folder) if (score := whole_score(cell.run, cell.split))}
    return SweepResult(_table(folder, request.plans, request.protocol, metric), scores, failures)


def _run_unfinished(
    folder: SweepFolder, request: Request, runner: Runner, metric: Metric, *, force: bool
) -> dict[str, str]:
    cells = request.cells(folder)
    require_room(folder, request, force=force)
    pending = [cell for cell in cells if force or not whole_score(cell.run, cell.split)]
    where, endings = runner(pending, len(cells))
    require_trainable(pending, force=force)
    admit(folder, request, force=force)
    for plan in on_other_data(folder, request):
        log.warning("The folder's tables leave out %s, which was run on other images", plan.recipe)

    on = f"; running the rest on {where}" * bool(pending)
    log.info("%d of %d cells are finished%s", len(cells) - len(pending), len(cells), on)
    _write_tables(folder, request)
    failures = {}
    with closing(endings):
        for done, (cell, error) in enumerate(endings, start=len(cells) - len(pending) + 1):
            if error:
                failures[cell.name] = error
                log.warning("[%d/%d] %s failed: %s", done, len(cells), cell.name, error)
            else:
                log.info("[%d/%d] %s: %s", done, len(cells), cell.name, _summary(cell, metric))
                _write_tables(folder, request)
    return failures


def _table(folder: SweepFolder, plans: Sequence[Plan], protocol: Protocol, metric: Metric) -> Table:
    return build_table(plans, protocol, metric, lambda name, split, seed: read_score(folder.of(name).run(split, seed)))


def _write_tables(folder: SweepFolder, request: Request) -> None:
    with folder.locked():
        others = on_other_data(folder, request)
        table = _table(folder, [plan for plan in folder.plans() if plan not in others], request.protocol, "target")
        for form, suffix in SUFFIXES.items():
            write_text(folder.path / f"{request.protocol}{suffix}", render(table, form))


def _summary(cell: Cell, metric: Metric) -> str:
    if not (score := whole_score(cell.run, cell.split)):
        return "finished, and since dropped by another command's --force"
    held_out = fmean(score.domains[name].accuracy for name in cell.split.targets)
    return f"{score.val_accuracy:.1%} on source validation" + f", {held_out:.1%} held out" * (metric == "target")
