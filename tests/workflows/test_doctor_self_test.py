"""Every lowering and precision: right on the CPU, and placed wholly on a hollow GPU, where wrong values must fail."""

import json
import os
from contextlib import chdir
from dataclasses import replace

import onnxruntime
import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.files import sole_writer
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends import BACKENDS
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.backends.ort_cuda import PROVIDER, OrtCudaBackend
from dgdeploy.workflows.doctor import diagnosis, networks, speed
from dgdeploy.workflows.doctor.cases import EXPORTED, IN_PYTORCH, WITH_TF32, Case, Models, check_case, check_cases
from tests.hollow_cuda import ADA, on_hollow_gpus
from tests.runtime.simulated_machine import no_gpu

needs_cuda_build = pytest.mark.skipif(
    PROVIDER not in onnxruntime.get_available_providers(), reason="ONNX Runtime is built for the CPU only"
)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The exports take a minute, so pytest's workers share them."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "self-test"
    with sole_writer(folder):
        Models(folder, tmp_path_factory.mktemp("scratch")).export_missing([])
    return folder


@pytest.fixture
def models(folder, tmp_path):
    return Models(folder, tmp_path)


@pytest.fixture
def self_test(cli, tmp_path, monkeypatch):
    """The findings in the report that the command writes."""
    monkeypatch.setattr(diagnosis, "TIMED", [])  # two ResNet-50s

    def run(*options):
        with no_gpu(), chdir(tmp_path):
            result = cli("doctor", "--self-test", *options)
        assert result.status == 0, result.stdout
        text = (tmp_path / "dgdeploy-self-test.json").read_text()
        assert str(tmp_path.parent) not in text
        return {finding["subject"]: finding for finding in json.loads(text)["findings"]}

    return run


def test_every_case_passes_on_each_backend_that_runs_on_a_cpu(self_test, folder):
    found = self_test("--models", folder)
    assert (found["gpu"]["state"], found["speed"]["state"]) == ("absent", "skipped")
    assert len(EXPORTED) == 4 * 3 + 3 * 2
    for name, entry in BACKENDS.items():
        if not entry.installed:
            assert (found[name]["state"], found[name]["fix"]) == ("absent", entry.install)
        elif "cpu" in entry.devices:
            assert "match NumPy" in found[f"{name} self-test"]["detail"]
            for case in IN_PYTORCH if name == "torch" else EXPORTED:
                assert found[f"{name} {case}"]["state"] == "ok"
        elif name == "tensorrt-rtx":
            assert "did not run it" in found[f"{name} self-test"]["detail"]
            assert found[f"{name} test models"]["state"] == "skipped"


def test_without_pytorch_it_uses_the_models_that_it_is_given(self_test, folder, monkeypatch):
    for name in set(BACKENDS) - {"onnxruntime"}:
        monkeypatch.setitem(BACKENDS, name, replace(BACKENDS[name], library="not_installed"))
    monkeypatch.delattr(networks, "export")
    monkeypatch.delattr(networks, "write_reference")
    assert "--models DIR" in self_test()["onnxruntime test models"]["detail"]
    assert self_test("--models", folder)["onnxruntime filter matmul fp16"]["state"] == "ok"


@pytest.mark.parametrize("fault", ["swapped rows", "one stale row", "nan", "a crash"])
def test_even_int8s_tolerance_catches_a_faulty_backend(models, monkeypatch, fault):
    run, first_rows = OrtCpuBackend.run, []

    def faulty(self, feeds):
        logits = run(self, feeds)["logits"]
        first_rows.append(logits[0].copy())
        if len(logits) == 3:
            logits[0] = {"swapped rows": logits[1], "one stale row": first_rows[0], "nan": float("nan")}[fault]
        return {"logits": logits}

    monkeypatch.setattr(OrtCpuBackend, "run", faulty)
    assert check_case(Case("classifier", "matmul", "int8"), "onnxruntime", "cpu", models).state == "problem"


def run_on_cuda(path, inputs):
    with Session(OrtCudaBackend(path, ADA)) as session:
        return next(iter(session.run({session.inputs[0].name: inputs}).values())).shape


@needs_cuda_build
@pytest.mark.parametrize("case", EXPORTED, ids=str)
def test_every_kind_of_export_is_placed_wholly_on_cuda_but_for_dft(models, case):
    inputs, outputs = models.reference(case)
    if case.lowering == "native":
        with pytest.raises(DgdeployError, match=r"no CUDA kernel for \S+ \(DFT\)\. "):
            on_hollow_gpus(run_on_cuda, models.onnx(case), inputs)
    else:
        assert on_hollow_gpus(run_on_cuda, models.onnx(case), inputs) == outputs.shape


@pytest.mark.parametrize("backend", ["torch", pytest.param("onnxruntime", marks=needs_cuda_build)])
def test_a_gpu_that_computes_nothing_fails_every_case_by_its_values(models, backend):
    findings = on_hollow_gpus(check_cases, backend, ADA, models)
    assert len(findings) >= len(IN_PYTORCH)
    for finding in findings:
        expected = ("skipped", False) if "native" in finding.subject else ("problem", True)
        assert (finding.state, "off by" in finding.detail) == expected, finding


@pytest.mark.parametrize("case", [Case("classifier", "custom-op", "int8"), WITH_TF32], ids=str)
def test_an_engine_is_built_and_compared_with_a_simulated_runtime(models, case):
    from tests.runtime.simulated_tensorrt import simulated_tensorrt

    with simulated_tensorrt(models.onnx(case), max_batch=4):
        finding = check_case(case, "tensorrt-rtx", "cuda:0", models)
    assert finding.state == "ok", finding


def test_speed_is_given_against_the_plain_backbone_and_the_fft_form(models, monkeypatch):
    monkeypatch.setattr(networks, "TIMED_BACKBONE", "test_resnet")
    monkeypatch.setattr(networks, "TIMED_SIDE", 32)
    monkeypatch.setattr(speed, "SECONDS", 0.0)
    findings = speed.check_speed({"torch": "cpu"}, models)
    assert [finding.subject for finding in findings] == ["torch speed, batch 1", "torch speed, batch 32"]
    assert all(finding.detail.count(" ms") == 3 for finding in findings)
