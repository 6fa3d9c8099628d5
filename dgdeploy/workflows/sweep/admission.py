"""Letting a request into a sweep's folder, so that the cells which share a row or a table always compare."""

from dgdeploy.errors import DgdeployError, listing
from dgdeploy.workflows.sweep.cell import discard, is_busy
from dgdeploy.workflows.sweep.folder import Plan, RecipeFolder, SweepFolder
from dgdeploy.workflows.sweep.request import Request


def require_room(folder: SweepFolder, request: Request, *, force: bool) -> list[RecipeFolder]:
    """Refuse what does not fit. With `force`, return instead the recipes whose results have to go."""
    outdated = []
    for plan in request.plans:
        try:
            folder.of(plan.recipe).require_room_for(plan, request.recipes[plan.recipe])
        except DgdeployError:
            if not force:
                raise
            outdated.append(folder.of(plan.recipe))
    others = on_other_data(folder, request)
    if others and not force and not any(folder.of(name).plan() for name in request.recipes):
        raise DgdeployError(
            f"The images of {listing(others[0].changed_domains(request.plans[0]))} are not those that "
            f"{folder.of(others[0].recipe).path} was run on",
            "Choose another --out, or pass --force to leave that recipe out of the tables.",
        )
    return outdated


def on_other_data(folder: SweepFolder, request: Request) -> list[Plan]:
    return [plan for plan in folder.plans() if plan.changed_domains(request.plans[0])]


def admit(folder: SweepFolder, request: Request, *, force: bool) -> None:
    """Record the request. What `force` replaces goes first, so a forced sweep is resumed like any other."""
    with folder.locked():
        outdated = require_room(folder, request, force=force)  # another command may have come in between
        runs = [cell.run for cell in request.cells(folder) if force] + [run for each in outdated for run in each.runs()]
        if busy := next(filter(is_busy, runs), None):
            raise DgdeployError(f"Another process is training {busy}", "Wait for it, or choose another --out.")
        for run in runs:
            discard(run)
        for each in outdated:
            each.forget_plan()
        for plan in request.plans:
            folder.of(plan.recipe).add(plan, request.recipes[plan.recipe], force=force)
