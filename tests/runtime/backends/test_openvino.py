import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends import BACKENDS
from tests.runtime import graphs
from tests.runtime.simulated_machine import H100, machine

pytestmark = pytest.mark.skipif(not BACKENDS["openvino"].installed, reason="openvino is not installed")


def test_it_computes_in_fp32_whatever_the_processor_offers(linear_onnx):
    compiled = Session.load(linear_onnx, "openvino").backend.compiled
    assert compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"


def test_asking_for_it_means_the_cpu_even_beside_a_gpu(linear_onnx):
    with machine(H100):
        assert Session.load(linear_onnx, "openvino").backend.device == "cpu"


def test_an_operator_that_it_lacks_is_named(tmp_path):
    model = graphs.save(tmp_path / "odd.onnx", "g (float[N, 6] x) => (float[N, 6] y) { y = Unheard(x) }")
    with pytest.raises(DgdeployError, match=r"OpenVINO cannot load.*Unheard") as refusal:
        Session.load(model, "openvino")
    assert "\n" not in str(refusal.value)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 processors lack VNNI")
@pytest.mark.parametrize(("largest_weight", "status"), [(127, 1), (64, 0)])
def test_int8_that_overflows_without_vnni_is_refused(tmp_path, largest_weight, status):
    text = """g (float[N, 32, 4, 4] x) => (float[N, 32, 4, 4] y) <float step = {0.008}, int8 zero = {0}> {
        levels = QuantizeLinear(x, step, zero)
        rounded = DequantizeLinear(levels, step, zero)
        filters = DequantizeLinear(weights, step, zero)
        y = Conv(rounded, filters)
    }"""
    weights = np.full((32, 32, 1, 1), largest_weight, np.int8)
    model = graphs.with_probe(graphs.save(tmp_path / "int8.onnx", text, weights=weights), "int8")
    command = [sys.executable, "-m", "dgdeploy", "bench", model, "--backend", "openvino", "--seconds", "0"]
    done = subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, capture_output=True, text=True)
    assert (done.returncode, "without VNNI" in done.stderr) == (status, bool(status)), done.stderr
