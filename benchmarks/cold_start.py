"""How long a new process takes to give its help, and to label one image."""

import statistics

from benchmarks.command_line import dgdeploy
from benchmarks.images import CLASSES, labelled_images
from benchmarks.models import exported
from benchmarks.plan import Plan
from benchmarks.timing import Timed
from dgdeploy.data.discovery import images_under


def measure(plan: Plan) -> dict[str, Timed]:
    network = plan.sizes.large
    image = next(images_under(labelled_images(plan.work, len(CLASSES), network.side)))
    commands: dict[str, list] = {
        "help": ["--help"],
        "one image": ["predict", exported(plan.work, network, shift_check=True), image, "--device", "cpu"],
    }
    # The first round fills the file cache, and is dropped.
    rounds = [[dgdeploy(*words)["seconds"] for words in commands.values()] for _ in range(plan.sizes.rounds // 2 + 2)]
    turns = zip(commands, zip(*rounds[1:], strict=True), strict=True)
    return {name: Timed(seconds=statistics.median(taken), turns=list(taken)) for name, taken in turns}
