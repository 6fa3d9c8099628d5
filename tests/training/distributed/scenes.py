"""Run by torchrun: many trainings in one launch. Each process notes what it saw, for test_torchrun.py to judge."""

import json
import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from safetensors.torch import save

from dgdeploy.cli import main
from dgdeploy.errors import DgdeployError
from dgdeploy.files import digest
from dgdeploy.training.distributed.joining import joined
from dgdeploy.training.distributed.team import ALONE
from dgdeploy.training.learner import Learner
from dgdeploy.training.loop import Loop
from dgdeploy.training.methods import METHODS
from dgdeploy.training.optimiser import Optimiser
from dgdeploy.training.storage.run_folder import RunFolder
from tests.training.learners import LABELS, make_learner, pixels
from tests.training.runs import after_step, command, raising, train_briefly

RANK = int(os.environ["RANK"])
DATA, FOLDER = map(Path, sys.argv[1:])
RUNS = FOLDER / f"machine-{RANK}"  # as if no folder were shared
SETTINGS = {method: {"method": method} for method in METHODS}
SETTINGS["randconv"] |= {"norm": "none"}
SETTINGS["ffm+randconv"] |= {"norm": "dac-p", "head_first": 0.2, "average_from": 0.2}


def attempt(name, data=DATA, **options):
    """How it ended, with a digest of all that the learner held by then, and one of each batch."""
    with (
        mock.patch.object(Loop, "run", autospec=True, side_effect=Loop.run) as loop,
        mock.patch.object(Learner, "learn", autospec=True, side_effect=Learner.learn) as learn,
    ):
        try:
            result = train_briefly(data, RUNS / name, **options)
        except DgdeployError as error:
            return {"error": str(error), "status": error.exit_status}
    return {
        "result": result.model_dump(),
        "state": loop.called and digest(save(loop.call_args.args[0]._learner.state())),
        "batches": [[digest(image.numpy().tobytes()) for image in call.args[2]] for call in learn.call_args_list],
    }


def out_of_memory_on(rank):
    return after_step(3, raising(torch.OutOfMemoryError())) if rank == RANK else nullcontext()


def one_step():
    """The weight after a step whose gradient is 1 here and 3 there, beside a layer that is never called."""
    with joined() as team:
        layers = torch.nn.ParameterList([torch.zeros(1), torch.zeros(1)])
        student = make_learner(team=team, momentum=0.5, weight_decay=0)
        optimiser = Optimiser(layers, student.recipe, student.device, team, scales_loss=False)
        for _ in range(2):
            optimiser.descend(layers[0].sum() * (1 + 2 * RANK), 1)
        loss = student.learn(0, pixels(), LABELS).item()  # of the same images in each process
        before = student.network.bn1.running_var[0].item()
        student.pool_statistics()
        return {
            "weight": layers[0].item(),
            "loss": loss,
            "variance": [before, student.network.bn1.running_var[0].item()],
        }


def gradient_error(method):
    """How far the team's gradient is from the whole batch's. LeNet has no batch statistics."""
    views = torch.randn(2, len(LABELS), 3, 32, 32, generator=torch.Generator().manual_seed(0))

    def gradient(team):
        student = make_learner(team=team, method=method, backbone="lenet5", norm="none", randconv_views=2)
        own = team.share_of(np.arange(len(LABELS)))
        loss = student.method.eval().loss(student.classifier, views[:, own].flatten(0, 1), LABELS[own].repeat(2))
        student._optimiser.descend(loss, 0)
        return torch.cat([parameter.grad.flatten() for parameter in student.network.parameters()])

    with joined() as team:
        shared, whole = gradient(team), gradient(ALONE)
    return ((shared - whole).norm() / whole.norm()).item()


def run_command(*arguments):
    sys.argv = ["dgdeploy", *arguments]
    main()


seen = {"one step": one_step()}
for number, (method, settings) in enumerate(SETTINGS.items()):
    seen[f"gradient {method}"] = gradient_error(method)
    seen[f"whole {method}"] = attempt(f"whole {method}", **settings)
    with out_of_memory_on(number % 2):
        seen[f"broken {method}"] = attempt(f"resumed {method}", **settings)
    seen[f"resumed {method}"] = attempt(f"resumed {method}", resume=True, **settings)
seen["finished"] = attempt("whole erm", resume=True)
seen["begun alone"] = attempt("begun alone", resume=True)
with out_of_memory_on(1):
    attempt("to end alone")
with RunFolder(RUNS / "begun alone").locked() if RANK == 0 else nullcontext():
    seen["locked"] = attempt("begun alone", force=True)
seen["not finite"] = attempt("not finite", lr=1e30)
seen["odd batch"] = attempt("refused", batch_size=5)
seen["missing data"] = attempt("refused", FOLDER / "nowhere" if RANK else DATA)
seen["other data"] = attempt("refused", FOLDER / "other data" if RANK else DATA)
seen["other seed"] = attempt("refused", seed=RANK)

dist.init_process_group("gloo")
seen["own group"] = attempt("own group")
total = torch.ones(1)
dist.all_reduce(total)
seen["own group"]["still works"] = total.item() == 2
(FOLDER / f"seen-{RANK}.json").write_text(json.dumps(seen))

with suppress(SystemExit):
    run_command(*command(DATA, RUNS / "command", "--json"))
run_command(*command(DATA, RUNS / "refused", stpes=1))
