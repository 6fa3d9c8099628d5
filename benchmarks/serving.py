"""`serve` on loopback, against `predict` on the same images and cores, and against a plain FastAPI handler."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.http_load import form, post, send_all
from benchmarks.images import PACS_SIDE, labelled_images
from benchmarks.models import exported
from benchmarks.plan import Plan
from benchmarks.servers import serve_command, started
from benchmarks.timing import Call, interleaved
from dgdeploy.data.discovery import images_under
from dgdeploy.data.sampling import spread
from dgdeploy.runtime import Classifier

CLIENTS = 32
LONE_SHARE = 8  # a lone client has no queue to fill, so its turns can be shorter, and more
ALLOWANCE_SHARE = 0.8


@dataclass
class Load:
    """One turn of requests, each with one image."""

    port: int
    requests: Sequence[bytes]
    clients: int
    turns: list[list[tuple[float, bytes]]] = field(default_factory=list)

    def __call__(self) -> None:
        self.turns.append(uvloop.run(send_all(self.port, self.requests, self.clients)))

    def labels(self) -> list[str]:
        return [json.loads(body)["predictions"][0]["label"] for _, body in self.turns[-1]]

    def latency(self) -> dict:
        seconds = [taken for turn in self.turns[1:] or self.turns for taken, _ in turn]  # the first warms up
        p50, p99 = np.percentile(seconds, (50, 99)).tolist()
        return {"requests": len(seconds), "p50": p50, "p99": p99}


def measure(plan: Plan) -> list[dict]:
    sizes, results = plan.sizes, []
    # Every client sends at least twice.
    for network, count in zip(
        (sizes.small, sizes.large), (max(n, 2 * CLIENTS) for n in sizes.pacs_images), strict=True
    ):
        paths = spread(list(images_under(plan.pacs or labelled_images(plan.work, count, PACS_SIDE))), count)
        race = _race(plan, exported(plan.work, network, shift_check=True), paths)
        results.append({"model": str(network), "files": "PACS" if plan.pacs else "generated", "contenders": race})
    return results


def _race(plan: Plan, model: Path, paths: Sequence) -> dict[str, dict]:
    requests = [post("/v1/classify", *form([("image", Path(path).read_bytes())])) for path in paths]
    with (
        Classifier.load(model, device="cpu") as classifier,
        started(serve_command(model)) as ours,
        started([sys.executable, "-m", "benchmarks.plain_server", str(model)]) as plain,
    ):

        def predict() -> list[str | None]:
            return [one.label for one in classifier.predict_files(paths, shift=classifier.shift_check())]

        loads = {
            f"{name}, {clients}": Load(server.port, sent, clients)
            for clients, sent in ((CLIENTS, requests), (1, requests[::LONE_SHARE]))
            for name, server in (("dgdeploy", ours), ("plain", plain))
        }
        contenders: dict[str, Call] = {"predict": predict, **loads}
        times = interleaved(contenders, plan.sizes.rounds, ALLOWANCE_SHARE * plan.sizes.allowance)
        if loads[f"dgdeploy, {CLIENTS}"].labels() != predict():
            raise RuntimeError("The server's labels are not those of `predict`")
    race = {"predict": {"images": len(paths), **times["predict"]}}
    race |= {name: {"images": len(load.requests), **times[name], **load.latency()} for name, load in loads.items()}
    return {name: one | {"per_second": one["images"] / one["seconds"]} for name, one in race.items()}
