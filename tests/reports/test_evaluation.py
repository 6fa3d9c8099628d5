import json
import shutil
import tracemalloc
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from dgdeploy.commands.evaluate import print_details, print_evaluation
from dgdeploy.data.samples import ImageStack, Sample
from dgdeploy.evaluation.accuracy.outcomes import collect
from dgdeploy.evaluation.accuracy.summary import summarise
from dgdeploy.manifest import ClassifierInfo, Preprocessing
from dgdeploy.reports.evaluation import evaluation_page
from dgdeploy.reports.page import write_page
from dgdeploy.runtime.classifier import Scores
from dgdeploy.tables import printable
from tests.browser import AWKWARD_NAMES, open_page
from tests.images import draw

NOISE = ImageStack(lambda: np.random.default_rng(0).integers(256, size=(8, 224, 224, 3), dtype=np.uint8))
BATCH = 500


def generated(count, classes, domains, *, lead=3.0, width=16):
    """The arguments of `collect`, for a made-up model that was trained on the first domain."""
    random = np.random.default_rng(0)
    preprocessing = Preprocessing(height=224, width=224, mean=(0, 0, 0), std=(1, 1, 1))
    info = ClassifierInfo(classes=classes, preprocessing=preprocessing, source_domains=domains[:1])
    truth, file = random.integers(len(classes), size=count), Path(AWKWARD_NAMES[4])
    samples = [
        Sample(file, domains[row * len(domains) // count], classes[label], row % 8, NOISE)
        for row, label in enumerate(truth)
    ]

    def scores():
        for labels in np.split(truth, range(BATCH, count, BATCH)):
            logits = random.standard_normal((len(labels), len(classes)), np.float32)
            logits[np.arange(len(labels)), labels] += lead
            odds = np.exp(2 * logits.astype(float))
            features = np.tile(logits, width // len(classes) + 1)[:, :width].copy()
            yield from map(Scores, [None] * len(labels), logits, odds / odds.sum(1, keepdims=True), features)

    return samples, scores(), info


def page_of(outcomes):
    return evaluation_page(summarise(outcomes), outcomes, model="model.onnx", data="data", runtime="none")


def test_the_command_writes_every_section(cli, tiny_onnx, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    draw("bars", "day", np.random.default_rng(1)).save(data / "ink/discs/mislabelled.png")
    (data / "ink/discs/empty.png").touch()
    arguments = "--corruption-images", 3, "--report", tmp_path / "out/e.html", "--json"
    status, stdout, _ = cli("eval", tiny_onnx, data, *arguments)
    result, shown = json.loads(stdout), open_page(tmp_path / "out/e.html")
    assert (status, [path.name for path in (tmp_path / "out").iterdir()]) == (1, ["e.html"])
    assert shown.sections == [
        *("Domains", "Confidence", "Classes", "Confusion", "Mistakes", "Corruptions", "Features", "Left out")
    ]
    assert f"right on {result['accuracy']:.1%} of 49 images from unseen domains" in shown.verdict
    assert all(
        words in shown.text
        for words in (
            "day seen",
            "used in training, by domain",
            "ink/discs/mislabelled.png",
            "ink/discs/empty.png",
            "glass blur",
        )
    )
    assert all(str(point["min_confidence"]) in shown.text for point in result["coverage"])
    assert "discs, taken for bars" in shown.images


@pytest.mark.filterwarnings("error")
def test_names_stay_text_everywhere(tmp_path, capsys):
    outcomes = collect(*generated(200, AWKWARD_NAMES, AWKWARD_NAMES, lead=2))
    result = summarise(outcomes)
    print_details(result)
    print_evaluation(result)
    terminal = capsys.readouterr().out
    assert terminal.replace("\n", "").isprintable()
    assert set(json.loads(json.dumps(asdict(result), allow_nan=False))["classes"]) == set(AWKWARD_NAMES)
    write_page(page_of(outcomes), tmp_path / "e.html")
    shown = open_page(tmp_path / "e.html")
    assert [
        name for name in map(printable, AWKWARD_NAMES) if min(terminal.count(name), shown.text.count(name)) < 3
    ] == []


def test_100000_images_of_345_classes_in_95_domains_stay_small(tmp_path):
    classes, domains = [f"class {n}" for n in range(345)], [f"domain {n}" for n in range(95)]
    outcomes = collect(*generated(100_000, classes, domains))
    write_page(page_of(outcomes), tmp_path / "e.html")
    assert (tmp_path / "e.html").stat().st_size < 3e6
    shown = open_page(tmp_path / "e.html")
    assert all(words in shown.text for words in ("345 rows", "95 rows", "All 345 classes", "85 others"))


def test_neither_logits_nor_features_pile_up():
    arguments = generated(10_000, [f"class {n}" for n in range(1000)], ["old", "new"], width=2048)
    tracemalloc.start()
    outcomes = collect(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(outcomes.samples) == 10_000
    assert peak < 60e6  # keeping every score would take 200 MB


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("count", "domains", "lead", "tone", "words"),
    [
        (1, ["old"], 30, "bad", "better than guessing"),
        (60, ["old", "new"], -30, "bad", "right on 0.0% of 30"),
        (60, ["old"], 30, "warning", "says little about a new one"),
        (60, ["old", "new"], 30, "neutral", "right on 100.0% of 30"),
    ],
)
def test_the_verdict_fits_the_result(count, domains, lead, tone, words):
    page = page_of(collect(*generated(count, ["a", "b", "c"], domains, lead=lead)))
    assert (page.tone, words in " ".join([page.verdict, *page.findings])) == (tone, True)
