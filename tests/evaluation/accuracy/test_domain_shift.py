from dataclasses import asdict, replace

import numpy as np
import pytest

from dgdeploy.data.datasets import read_dataset
from dgdeploy.evaluation.accuracy import evaluate, tabulation, verdict
from dgdeploy.evaluation.source_summary import with_feature_statistics
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.shift import Shift, ShiftCheck
from tests.images import write_tree


@pytest.fixture
def classifier(tiny_onnx):
    with Classifier.load(tiny_onnx, device="cpu") as loaded:
        yield loaded


def test_each_domain_gets_the_check_that_predict_would_give_it(classifier, tiny_data, tmp_path):
    sources = [sample for sample in read_dataset(tiny_data, "domain/class").samples if sample.domain != "ink"]
    features = np.stack([one.features for one in classifier.score_files(sample.source for sample in sources)])
    labels, domains = zip(*((classifier.classes.index(one.label), one.domain) for one in sources), strict=True)
    classifier.info = with_feature_statistics(classifier.info, features, labels, domains)
    data = write_tree(tmp_path, folder="{label}/{domain}")  # so that the domains take turns
    result = evaluate(classifier, data, include_training_images=True)
    for name, domain in result.domains.items():
        check = ShiftCheck(classifier.info.feature_statistics)
        for scores in classifier.score_files(data.glob(f"*/{name}/*.png")):
            check.add(scores.logits, scores.features)
        assert asdict(domain.shift) == pytest.approx(asdict(check.result()), abs=1e-3)
    assert result.domains["ink"].shift.distance > result.domains["day"].shift.distance

    # Whether the tiny model's ink passes the limit turns on rounding. tests/test_pacs.py flags a real shift.
    ink = replace(result.domains["ink"], shift=Shift("shifted", 48, distance=0.5, limit=0.4))
    result = replace(result, domains=result.domains | {"ink": ink})
    assert [row[-2].split()[0] for row in tabulation.domains(result).rows] == ["familiar", "familiar", "shifted"]
    assert any("finds ink unlike the source images" in line for line in verdict.findings(result))


def test_a_model_without_statistics_has_no_shift_column(classifier, tiny_data):
    classifier.info = classifier.info.model_copy(update={"feature_statistics": None})
    header, rows = tabulation.domains(evaluate(classifier, tiny_data))
    assert "shift" not in " ".join(header) and {len(row) for row in rows} == {len(header)}
