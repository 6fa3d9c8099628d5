"""The peak memory of `predict` on ten times as many files. The model is tiny, so that it hides no growth."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.command_line import dgdeploy
from benchmarks.images import many_files
from benchmarks.models import exported
from benchmarks.plan import TINY, Plan

FILES_PER_FOLDER = 1000


def measure(plan: Plan) -> dict[str, list[dict]]:
    model = exported(plan.work, TINY, shift_check=True)

    def cost(count: int, per_folder: int) -> dict:
        folder = many_files(plan.work / f"many-{count}-{per_folder}", count, per_folder)
        used = dgdeploy("predict", model, folder, "--out", folder.with_suffix(".csv"), "--device", "cpu")
        return {"files": count, "peak_bytes": used["peak_bytes"]}

    counts = (plan.sizes.files, 10 * plan.sizes.files)
    layouts = {"one folder": counts, f"folders of {FILES_PER_FOLDER:,}": (FILES_PER_FOLDER,) * 2}
    with ThreadPoolExecutor() as pool:  # nothing here is timed, and each process has its own peak
        running = {name: pool.map(cost, counts, per_folder) for name, per_folder in layouts.items()}
        return {name: list(costs) for name, costs in running.items()}
