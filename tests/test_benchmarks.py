from functools import partial

import pytest
import torch

from benchmarks import timing
from benchmarks.page import DOCS, PAGES, missing_parts, render
from benchmarks.peers import with_rfft2
from benchmarks.records import read_records
from benchmarks.targets import targets
from dgdeploy.nn import CCNorm, SCNorm


@pytest.mark.parametrize("page", PAGES)
def test_each_page_is_what_the_stored_results_give(page):
    records = read_records()
    if missing := missing_parts(records):
        pytest.skip(f"`make bench` has yet to measure {', '.join(missing)}")
    assert (DOCS / page).read_text(encoding="utf-8") == render(page, records), "Run `python -m benchmarks --page`."


def test_verdicts_follow_from_the_figures():
    def timed(seconds):
        return {name: {"seconds": value, "peak_bytes": value} for name, value in seconds.items()}

    inference = {"dgdeploy, A, FP32": 104, "limit, A, FP32": 100, "dgdeploy, A, INT8": 58, "limit, A, INT8": 50}
    inference |= {"dgdeploy, A, matmul": 150, "peer, A, slow": 1000, "peer, B, fast": 208}
    race = timed({"dgdeploy": 10, "model alone": 1, "DataLoader": 30})
    served = timed({"predict": 9, "dgdeploy, 32": 10, "dgdeploy, 1": 102, "plain, 1": 100})
    results = {
        "dac_resnet50": {"cpu": {"batches": {"1": timed(inference)}}},
        "training_step": {"cpu": {"contenders": timed({"dgdeploy": 12, "limit": 10, "paper's form": 30})}},
        "files_to_labels": [{"model": "m", "device": "cpu", "files": "photos", "contenders": race}],
        "cold_start": timed({"help": 0.3, "one image": 1.501}),
        "predict_memory": {"flat": [{"files": 1, "peak_bytes": 100}, {"files": 10, "peak_bytes": 111}]},
        "serving": [{"model": "m", "contenders": served}],
        "serving_soak": {"requests": 9, "wrong": 0, "lost": 1, "memory": [{"bytes": n} for n in (1, 100, 999, 105)]},
    }
    assert [(target.measured, target.verdict) for target in targets(results)] == [
        *[(1.04, "met"), (1.16, "missed"), (2, "missed")],  # inference
        *[(1.2, "missed"), (2.5, "met"), (0.4, "met")],  # training
        *[(None, "not measured")] * 2,  # on a GPU
        *[(3, "met"), (None, "not measured")],  # photos, PACS
        *[(0.3, "met"), (1.501, "missed"), (1.11, "missed")],
        *[(0.9, "met"), (1.02, "missed"), (1, "missed"), (1.05, "met")],  # serving
    ]


def test_slow_contenders_get_fewer_turns_spread_over_the_rounds(monkeypatch):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    costs, calls = {"a": 1, "b": 4, "c": 30}, []
    contenders = {name: partial(calls.append, name) for name in costs}
    times = timing.interleaved(contenders, rounds=4, allowance=9, clock=lambda: sum(map(costs.get, calls)))
    assert "".join(calls) == "abc" + "aabaab"
    assert {name: timed["turns"] for name, timed in times.items()} == {"a": [1] * 4, "b": [4] * 2, "c": [30]}


@pytest.mark.parametrize("training", [False, True])
def test_the_peers_half_spectrum_computes_the_same_layers(training):
    torch.manual_seed(0)
    layers, x = (
        torch.nn.Sequential(CCNorm(8), SCNorm(8)).train(training),
        torch.randn(3, 8, 7, 6) + torch.randn(8, 1, 1),
    )
    for tensor in (*layers.parameters(), layers[0].running_mean):
        tensor.data += 0.3 * torch.randn_like(tensor)
    torch.testing.assert_close(with_rfft2(layers)(x), layers(x), atol=1e-4, rtol=0)
