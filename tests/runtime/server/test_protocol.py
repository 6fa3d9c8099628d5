"""The Open Inference Protocol, through Triton's own client where it can say the thing."""

import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from benchmarks.http_load import with_binary
from dgdeploy import __version__
from tests.runtime.server.serving import CLASSES, PATIENCE, colour_model, pixels, png, probabilities, serving

COLOURS = [(255, 51, 0), (0, 102, 204)]
LOGITS = np.array(COLOURS) / 255
INFER = "/v2/models/colours/infer"
GOOD = {"name": "images", "datatype": "UINT8", "shape": [1, 4, 6, 3], "data": [7] * 72}


def client_of(server):
    return triton.InferenceServerClient(f"127.0.0.1:{server.port}", network_timeout=PATIENCE)


@pytest.fixture
def client(server):
    with client_of(server) as connected:
        yield connected


def images(array, binary=True):
    tensor = triton.InferInput("images", array.shape, np_to_triton_dtype(array.dtype))
    return [tensor.set_data_from_numpy(array, binary)]


def texts(result, name):
    return [[one if isinstance(one, str) else one.decode() for one in row] for row in result.as_numpy(name)]


def test_health_metadata_and_configuration(client):
    assert client.is_server_live() and client.is_server_ready()
    asked = [("colours", ""), ("colours", "1"), ("colours", "2"), ("other", "")]
    assert [client.is_model_ready(*model) for model in asked] == [True, True, False, False]
    about = client.get_server_metadata()
    assert (about["name"], about["version"]) == ("dgdeploy", __version__) and "binary_tensor_data" in about[
        "extensions"
    ]
    metadata = client.get_model_metadata("colours", "1")
    assert metadata["inputs"] == [{"name": "images", "datatype": "UINT8", "shape": [-1, 4, 6, 3]}]
    config = json_format.ParseDict(client.get_model_config("colours"), ModelConfig())
    (tensor,) = config.input
    assert (config.max_batch_size, tensor.dims, tensor.format) == (64, [4, 6, 3], ModelInput.FORMAT_NHWC)
    returned = client.infer("colours", images(pixels(COLOURS[0]))).get_response()["outputs"]
    described = [(one["name"], one["datatype"], [1, *one["shape"][1:]]) for one in metadata["outputs"]]
    assert [(one["name"], one["datatype"], one["shape"]) for one in returned] == described
    with pytest.raises(InferenceServerException, match=r"\[404\] .*has version 1 of 'colours'"):
        client.get_model_metadata("other")


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_inference_in_every_encoding(client, binary, compression):
    outputs = [triton.InferRequestedOutput(name, binary) for name in ("label", "probabilities", "features")]
    outputs.insert(1, triton.InferRequestedOutput("logits", not binary))
    result = client.infer(
        "colours", images(pixels(*COLOURS), binary), "1", outputs, "my id", request_compression_algorithm=compression
    )
    response = result.get_response()
    assert (response["id"], response["model_name"], response["model_version"]) == ("my id", "colours", "1")
    forms = [(one["name"], "data" not in one) for one in response["outputs"]]
    assert forms == [("label", binary), ("logits", not binary), ("probabilities", binary), ("features", binary)]
    np.testing.assert_allclose(result.as_numpy("logits"), LOGITS, atol=1e-6)
    np.testing.assert_allclose(result.as_numpy("features"), np.tile(LOGITS, 2), atol=1e-6)
    np.testing.assert_allclose(result.as_numpy("probabilities"), list(map(probabilities, COLOURS)), atol=1e-6)
    assert texts(result, "label") == [[CLASSES[0]], [CLASSES[2]]]


def test_classification_gives_value_index_and_label(client):
    outputs = [triton.InferRequestedOutput("logits", class_count=9), triton.InferRequestedOutput("features", False, 1)]
    result = client.infer("colours", images(pixels(COLOURS[1])), outputs=outputs)
    assert texts(result, "logits") == [[f"0.{4 * at}00000:{at}:{CLASSES[at]}" for at in (2, 1, 0)]]
    assert texts(result, "features") == [["0.800000:2"]]


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_files_go_as_bytes_and_a_bad_one_gives_zeros_only_to_a_client_that_reads_errors(client, shape):
    files = images(np.array([png(COLOURS[0]), b"text", png(COLOURS[1])], object).reshape(shape))
    result = client.infer("colours", files, outputs=[triton.InferRequestedOutput(name) for name in ("logits", "error")])
    np.testing.assert_allclose(result.as_numpy("logits"), [LOGITS[0], [0, 0, 0], LOGITS[1]], atol=1e-6)
    assert [error[:12] for (error,) in texts(result, "error")] == ["", "Not an image", ""]
    with pytest.raises(InferenceServerException, match=r"\[400\] Image 1: Not an image.*the output 'error'"):
        client.infer("colours", files)


@pytest.mark.parametrize(
    "tensor",
    [
        {"data": pixels(COLOURS[0]).tolist()},
        {"datatype": "BYTES", "shape": [1], "data": [base64.b64encode(png(COLOURS[0])).decode()], "parameters": None},
    ],
)
def test_plain_json_may_be_nested_or_hold_base64_files(server, tensor):
    outputs = server.http.post(INFER, json={"inputs": [GOOD | tensor]}).json()["outputs"]
    assert outputs[0]["data"] == pytest.approx(LOGITS[0])


def test_a_float_export_takes_its_own_input_or_files_and_a_nan_fails_alone(tmp_path):
    rows = pixels(*COLOURS).transpose(0, 3, 1, 2) / np.float32(255)
    rows[1, 0, 0, 0] = np.nan
    outputs = [triton.InferRequestedOutput(name, False) for name in ("logits", "error")]
    with serving(colour_model(tmp_path / "my model.onnx", takes_floats=True)) as server, client_of(server) as client:
        result = client.infer("my_model", images(rows), outputs=outputs)
        from_file = client.infer("my_model", images(np.array([png(COLOURS[1])], object)))
        assert client.get_model_config("my_model")["input"][0]["format"] == "FORMAT_NCHW"
    np.testing.assert_allclose(result.as_numpy("logits"), [LOGITS[0], [0, 0, 0]], atol=1e-6)
    assert ["not finite" in error for (error,) in texts(result, "error")] == [False, True]
    np.testing.assert_allclose(from_file.as_numpy("logits"), LOGITS[1:], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        *[({"data": [value] + [7] * 71}, "does not fit") for value in (256, -1, 0.5, "7", True, None, [7], 10**400)],
        ({"data": [7] * 71}, "Send 72 values"),
        ({"data": None}, "data is missing"),
        ({"name": "image"}, "Send 'images' as UINT8 [-1, 4, 6, 3]"),
        ({"datatype": "FP32"}, "Send 'images' as UINT8"),
        ({"shape": [1, 6, 4, 3]}, "Send 'images' as UINT8"),
        ({"shape": [0, 4, 6, 3], "data": []}, "from 1 to 64"),
        ({"shape": [-1, 4, 6, 3]}, "inputs.0.shape.0"),
        ({"parameters": {"shared_memory_region": "x"}}, "shared memory, which is not supported"),
        ({"datatype": "BYTES", "shape": [1], "data": ["photos/cat.jpg"]}, "not a path or URL"),
        ({"datatype": "BYTES", "shape": [2], "data": ["AAAA"]}, "not the 2 file(s)"),
    ],
)
def test_a_bad_input_is_refused_and_never_made_to_fit(server, change, words):
    response = server.http.post(INFER, json={"inputs": [GOOD | change]})
    assert response.status_code == 400 and words in response.json()["error"]


@pytest.mark.parametrize(
    ("output", "words"),
    [({"name": "logit"}, "Did you mean 'logits'"), ({"name": "label", "parameters": {"classification": 1}}, "is text")],
)
def test_a_bad_output_is_refused(server, output, words):
    response = server.http.post(INFER, json={"inputs": [GOOD], "outputs": [output]})
    assert response.status_code == 400 and words in response.json()["error"]


@pytest.mark.parametrize(
    ("change", "query", "words"),
    [
        ({}, {"top_k": 2}, "does not know 'top_k'"),
        ({"output": [{"name": "label"}]}, {}, "Did you mean 'outputs'"),
        ({"parameters": {"min_confidence": 0.9}}, {}, "does not know 'min_confidence'"),
        ({"parameters": {"classification": 2}}, {}, "does not know 'classification' in this place"),
        ({"inputs": [GOOD | {"parameters": {"bgr": True}}]}, {}, "does not know 'bgr'"),
        ({"outputs": [{"name": "logits", "parameters": {"clasification": 2}}]}, {}, "Did you mean 'classification'"),
    ],
)
def test_a_parameter_that_would_have_no_effect_is_refused(server, change, query, words):
    response = server.http.post(INFER, json={"inputs": [GOOD]} | change, params=query)
    assert response.status_code == 400 and words in response.json()["error"]


def test_what_standard_clients_add_is_accepted(server, client):
    result = client.infer("colours", images(pixels(*COLOURS)), sequence_id=7, priority=1, timeout=10**6)
    np.testing.assert_allclose(result.as_numpy("logits"), LOGITS, atol=1e-6)
    tensor = GOOD | {"parameters": {"content_type": "np", "headers": None}}
    assert server.http.post(INFER, json={"model_name": "colours", "inputs": [tensor]}).status_code == 200


@pytest.mark.parametrize(
    ("tensor", "size", "binary"),
    [
        ({}, 72, bytes(71)),
        ({}, 72, bytes(73)),
        ({}, 71, bytes(71)),
        ({"data": GOOD["data"]}, 72, bytes(72)),
        ({"datatype": "BYTES", "shape": [1]}, 6, b"\3\0\0\0ab"),
        ({"datatype": "BYTES", "shape": [1]}, 6, b"\1\0\0\0ab"),
        ({"datatype": "BYTES", "shape": [1]}, 2, b"\0\0"),
    ],
)
def test_binary_data_of_the_wrong_length_is_refused(server, tensor, size, binary):
    inputs = [GOOD | {"data": None, "parameters": {"binary_data_size": size}} | tensor]
    body, header = with_binary({"inputs": inputs}, binary)
    response = server.http.post(INFER, content=body, headers=[header.split(": ")])
    assert response.status_code == 400 and "input's data" in response.json()["error"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("BYTES"),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["name", "binary_data_size"]), inner),
    max_leaves=6,
)


@given(st.sampled_from([*GOOD, "parameters", "id", "inputs", "outputs"]), JSON)
def test_any_json_in_any_field_gets_an_answer_or_a_400(server, field, value):
    request = {"inputs": [GOOD | {field: value}]} | {field: value}
    response = server.http.post(INFER, content=json.dumps(request))
    assert (response.status_code, "error" in response.json()) in {(200, False), (400, True)}
