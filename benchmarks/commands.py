"""The other commands, each on a small input and on one ten times as large, to show what grows badly."""

from benchmarks.command_line import dgdeploy
from benchmarks.images import DOMAINS, labelled_images
from benchmarks.models import build
from benchmarks.plan import Plan
from benchmarks.timing import interleaved
from benchmarks.training_step import Stepper
from dgdeploy.training.allocator import keeping_freed_memory

IMAGES_PER_CORRUPTED = 28
STEP_BATCH = 4
STEP_ROUNDS = 3


def measure(plan: Plan) -> dict:
    small, large = (_commands(plan, scale) for scale in (1, 10))
    return {"commands": {name: [small[name], large[name]] for name in small}, "ffm": _ffm_steps(plan)}


def _commands(plan: Plan, scale: int) -> dict[str, dict]:
    network, work = plan.sizes.least, plan.work / f"commands-{scale}"
    images, steps = scale * plan.sizes.images, scale * plan.sizes.steps
    data, run, model = labelled_images(plan.work, images, network.side), work / "run", work / "fp32.onnx"
    corrupted, held_out = images // IMAGES_PER_CORRUPTED, ["--target", DOMAINS[-1]]
    recipe = ["--recipe", "demo", "--backbone", network.backbone, "--image-size", network.side, "--steps", steps]
    trained, read = f"{images:,} images, {steps:,} steps", f"{images:,} images"
    commands = {
        "train": (trained, [data, "--out", run, *held_out, *recipe, "--device", "cpu"]),
        "export": (read, [run, "--out", model, "--data", data]),
        "export --precision int8": (read, [run, "--out", work / "int8.onnx", "--data", data]),
        "parity": (read, [run, model, "--data", data, "--count", images, "--device", "cpu"]),
        "eval": (read, [model, data, "--device", "cpu"]),
        "eval --corruptions": (
            f"{read}, {corrupted:,} corrupted",
            [model, data, "--corruption-images", corrupted, "--device", "cpu"],
        ),
        "eval --report": (read, [work / "report.html", model, data, "--device", "cpu"]),
        "sweep": (trained, [data, "--out", work / "sweep", *held_out, *recipe, "--device", "cpu"]),
    }
    return {name: {"input": size, **dgdeploy(*name.split(), *words)} for name, (size, words) in commands.items()}


def _ffm_steps(plan: Plan) -> dict[int, dict]:
    network, results = plan.sizes.small, {}
    for batch in (STEP_BATCH, 10 * STEP_BATCH):
        steps = {method: Stepper(build(network, "none"), network, batch, "cpu", method) for method in ("erm", "ffm")}
        with keeping_freed_memory():
            results[batch] = interleaved(steps, STEP_ROUNDS, plan.sizes.allowance)
    return results
