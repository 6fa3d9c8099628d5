import json
import tomllib

import numpy as np
import pytest
from packaging.requirements import Requirement

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.cuda_builds import refuse_missing_kernels
from dgdeploy.workflows.doctor import small_model
from tests.manual.pages import ROOT, steps
from tests.runtime.simulated_machine import H100, machine


def doctor(cli, *options):
    result = cli("doctor", "--json", *options)
    report = json.loads(result.stdout)
    assert result.status == (0 if report["healthy"] else 1)
    return result.status, {finding["subject"]: finding for finding in report["findings"]}


def as_tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("fault", ["tf32", "swapped rows", "stale outputs", "nan"])
def test_the_self_test_catches_a_faulty_backend(monkeypatch, fault):
    run, earlier = OrtCpuBackend.run, {}

    def faulty(self, feeds):
        logits = run(self, feeds)["logits"]
        stale = earlier.setdefault(len(logits), logits)
        return {"logits": {"swapped rows": logits[::-1], "stale outputs": stale, "nan": logits * np.nan}[fault]}

    if fault == "tf32":  # only the reference's weights are rounded, which is the least that TF32 would change
        expected = small_model.expected_logits

        def rounded(images):
            monkeypatch.setattr(small_model, "FILTERS", as_tf32(small_model.FILTERS))
            return expected(images)

        monkeypatch.setattr(small_model, "expected_logits", rounded)
    else:
        monkeypatch.setattr(OrtCpuBackend, "run", faulty)
    with pytest.raises(small_model.CheckFailedError, match="are off by"):
        small_model.self_test("onnxruntime", "cpu")


@pytest.mark.parametrize("names", [("onnxruntime", "onnxruntime-gpu"), ("dgdeploy", "dgdeploy-edge")])
def test_packages_that_overwrite_each_other_are_a_problem(cli, tmp_path, monkeypatch, names):
    for name in names:
        (tmp_path / f"{name.replace('-', '_')}-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    status, found = doctor(cli, "--device", "cpu")
    assert status == 1
    assert f"pip uninstall {' '.join(names)}" in found["packages"]["fix"]


@pytest.fixture
def built_for_cuda_13(monkeypatch):
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("onnxruntime.cuda_version", "13.0")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])


def test_a_driver_that_is_too_old_is_named_for_each_cuda_build(cli, built_for_cuda_13):
    with machine(H100, cuda_version=12020):
        status, found = doctor(cli)
    assert status == 1
    assert "CUDA up to 12.2" in found["driver"]["detail"]
    assert found["cuda:0"]["detail"] == "H100, compute capability 9.0, 132 multiprocessors, 24 GiB"
    for name in ("torch", "onnxruntime"):
        assert "supports only 12.2" in found[name]["detail"]
        assert "Update the NVIDIA driver" in found[name]["fix"]


def test_a_gpu_without_a_driver_is_a_problem_with_a_fix(cli):
    with machine(installed=False, hardware=True):
        result = cli("doctor")
    assert result.status == 1
    assert "no NVIDIA driver is installed" in result.stdout
    assert "Install or repair the driver" in result.stdout


@pytest.mark.parametrize(("driver", "prints_them"), [(12020, True), (11080, False)])
def test_a_driver_for_cuda_12_gets_the_commands_in_the_manual(cli, built_for_cuda_13, monkeypatch, driver, prints_them):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with machine(H100, cuda_version=driver):
        printed = [line.strip() for line in cli("doctor").stdout.splitlines() if line.startswith("  pip ")]
    manual = [step.text for step in steps(ROOT / "docs/gpu.md")]
    assert len(printed) == (3 if prints_them else 0)
    assert set(printed) <= set(manual)


def test_the_project_allows_the_last_onnx_runtime_for_cuda_12():
    for folder in (ROOT, ROOT / "edge"):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        wanted = map(Requirement, [*project["dependencies"], *project["optional-dependencies"].get("gpu", [])])
        x86 = {"sys_platform": "linux", "platform_machine": "x86_64"}
        [runtime] = [r for r in wanted if r.name == "onnxruntime-gpu" and (not r.marker or r.marker.evaluate(x86))]
        assert "1.26.0" in runtime.specifier


def test_a_gpu_that_cuda_13_dropped_is_sent_to_cuda_12():
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    with machine(("Tesla V100", 7, 0, 80, 0)), pytest.raises(DgdeployError, match=r"V100.* 7\.0.*builds for CUDA 12"):
        refuse_missing_kernels(error, "torch", "cuda:0")


def test_the_report_names_no_path_user_or_host(cli, tmp_path, monkeypatch):
    home = tmp_path / "Ada Lovelace"
    said = (
        f"cannot open {home}/env/libcudnn.so.9, '/srv/ada/notes' or C:\\Users\\ada\\cudart.dll ; hostname=adas-pc ; "
        "see https://example.com/help and/or ./edge at /Atan_3"
    )

    def fail(*_):
        raise DgdeployError(said, f"Look in {home}")

    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(OrtCpuBackend, "run", fail)
    result = cli("doctor", "--device", "cpu", "--out", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    [finding] = [finding for finding in report["findings"] if finding["subject"] == "onnxruntime"]
    assert said in result.stdout
    assert (finding["detail"], finding["fix"]) == (
        "cannot open <path>/libcudnn.so.9, '<path>' or <path>/cudart.dll ; hostname=<host> ; "
        "see https://example.com/help and/or ./edge at /Atan_3",
        "Look in <path>",
    )
    assert report["versions"]["numpy"] == np.__version__
    assert "already exists" in cli("doctor", "--out", tmp_path / "report.json").stderr
