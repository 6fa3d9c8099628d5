"""The speed targets, each worked out from the stored measurements."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

Bound = Literal["at most", "at least"]


@dataclass(frozen=True)
class Target:
    what: str
    bound: Bound
    goal: float
    measured: float | None
    unit: str = "x"

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "not measured"
        met = self.measured <= self.goal if self.bound == "at most" else self.measured >= self.goal
        return "met" if met else "missed"


def targets(results: dict[str, Any]) -> Iterator[Target]:
    inference, training, start = results["dac_resnet50"], results["training_step"], results["cold_start"]
    yield from _inference(inference["cpu"]["batches"], "", {"FP32": 1.05, "INT8": 1.15}, 2.4)
    yield from _training(training["cpu"]["contenders"], "Training step", 2.4)
    steps = training["cpu"]["contenders"]
    share = steps["dgdeploy"]["peak_bytes"] / steps["paper's form"]["peak_bytes"]
    yield Target("Training step: memory against the paper's form", "at most", 0.5, share)
    if "cuda" in inference and "cuda" in training:
        yield from _inference(inference["cuda"]["batches"], "GPU, ", {"FP32": 1.1}, 2)
        yield from _training(training["cuda"]["contenders"], "GPU training step", 2)
    else:
        yield Target("GPU inference and training: speed against the cuFFT form", "at least", 2, None)
        yield Target("GPU inference and training: time against the limit", "at most", 1.1, None)
    yield from _files([race for race in results["files_to_labels"] if race["device"] == "cpu"])
    yield Target("`dgdeploy --help`", "at most", 0.3, start["help"]["seconds"], " s")
    yield Target("One image, from a cold start", "at most", 1.5, start["one image"]["seconds"], " s")
    for layout, (few, many) in results["predict_memory"].items():
        what = f"`predict` in {layout}: memory on {many['files']:,} files against {few['files']:,}"
        yield Target(what, "at most", 1.1, many["peak_bytes"] / few["peak_bytes"])
    yield from _serving(results["serving"], results["serving_soak"])


def _inference(batches: dict[str, Any], prefix: str, limits: dict[str, float], lead: float) -> Iterator[Target]:
    rows = [(size, times, name.split(", ")) for size, times in batches.items() for name in times]
    ours = [(size, times, runtime, variant) for size, times, (role, runtime, variant) in rows if role == "dgdeploy"]
    for precision, goal in limits.items():
        for size, times, runtime, variant in ours:
            if variant == precision:
                ratio = _ratio(times, f"dgdeploy, {runtime}, {variant}", f"limit, {runtime}, {variant}")
                what = f"{prefix}{variant} in {runtime}, batch {size}: time against the limit"
                yield Target(what, "at most", goal, ratio)
    for size, times, runtime, variant in ours:
        if variant == "FP32":
            peers = (_ratio(times, name, f"dgdeploy, {runtime}, FP32") for name in times if name.startswith("peer"))
            what = f"{prefix}FP32 in {runtime}, batch {size}: speed against the fastest peer"
            yield Target(what, "at least", lead, min(peers, default=None))


def _training(times: dict[str, Any], what: str, lead: float) -> Iterator[Target]:
    yield Target(f"{what}: time against the limit", "at most", 1.1, _ratio(times, "dgdeploy", "limit"))
    yield Target(f"{what}: speed against the paper's form", "at least", lead, _ratio(times, "paper's form", "dgdeploy"))


def _files(races: list[dict[str, Any]]) -> Iterator[Target]:
    goals = {
        "photos": ("12-megapixel JPEGs to labels", "DataLoader", "a `DataLoader`", 2.5),
        "PACS": ("PACS to labels", "model alone", "the model alone", 0.9),
    }
    for files, (what, rival, words, goal) in goals.items():
        measured = [race for race in races if race["files"] == files]
        for race in measured:
            ratio = _ratio(race["contenders"], rival, "dgdeploy")
            yield Target(f"{what}, {race['model']}: speed against {words}", "at least", goal, ratio)
        if not measured:
            yield Target(f"{what}: speed against {words}", "at least", goal, None)


def _serving(races: list[dict[str, Any]], soak: dict[str, Any]) -> Iterator[Target]:
    for race in races:
        times, what = race["contenders"], f"Serving {race['model']}"
        share, lag = _ratio(times, "predict", "dgdeploy, 32"), _ratio(times, "dgdeploy, 1", "plain, 1")
        yield Target(f"{what}, 32 clients: speed against `predict`", "at least", 0.85, share)
        yield Target(f"{what}, one client: time against a plain handler", "at most", 1, lag)
    what, (_, early, *_, last) = f"Serving {soak['requests']:,} mixed requests", soak["memory"]
    yield Target(f"{what}: crossed or lost answers", "at most", 0, soak["wrong"] + soak["lost"], "")
    yield Target(f"{what}: final memory against that after a tenth", "at most", 1.1, last["bytes"] / early["bytes"])


def _ratio(times: dict[str, Any], name: str, other: str) -> float:
    return times[name]["seconds"] / times[other]["seconds"]
