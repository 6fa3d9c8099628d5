import signal
import socket
import sys
from pathlib import Path

import onnx
import pytest

from benchmarks.http_load import form, head, post
from benchmarks.servers import serve_command, started
from benchmarks.serving_soak import soak
from benchmarks.soak_requests import KINDS
from tests.runtime import graphs
from tests.runtime.server.serving import CLASSES, PATIENCE, answer_on, colour_model, is_listening, png, sent, wait_until

EXPORT = Path(__file__).parents[1] / "fixtures" / "format-2" / "int8.onnx"


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("DGDEPLOY_TOKEN", raising=False)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_request_in_flight_and_exits_0(tmp_path, number):
    token = "Authorization: Bearer secret"
    request = post("/v1/classify", *form([("green", png("green"))]), token, "Expect: 100-continue")
    with (
        started(serve_command(colour_model(tmp_path / "colours.onnx")), "secret") as server,
        sent(server.port, head("/v2", method="GET")) as idle,
        sent(server.port, request[:-20]) as busy,
    ):
        assert answer_on(idle)[0] == 401
        assert busy.recv(1, socket.MSG_PEEK)  # its 100 Continue, so it has been admitted
        server.process.send_signal(number)
        wait_until(lambda: not is_listening(server.port))
        busy.sendall(request[-20:])
        assert answer_on(busy)[1]["predictions"][0]["label"] == CLASSES[1]
        assert server.process.wait(PATIENCE) == 0
        last = f"Serving colours at http://127.0.0.1:{server.port}, to clients with the token"
        assert server.log.read_text().splitlines()[-1] == last


def test_a_short_soak_crosses_and_loses_nothing(tmp_path):
    results = soak(colour_model(tmp_path / "colours.onnx"), 600)
    assert set(results["kinds"]) == set(KINDS)
    assert results["right"] + results["hung_up"] == 600
    assert (results["still_held"], results["exit_status"], results["logged"]) == (0, 0, [])


@pytest.mark.parametrize(
    ("token", "options", "words"),
    [
        *[(None, ["--host", host], "other machines could") for host in ("0.0.0.0", "::", "", "0", "localhost.test")],
        ("", ["--host", "0.0.0.0"], "DGDEPLOY_TOKEN is empty"),
        ("two words", [], "a header cannot carry"),
        ("secret", ["--no-auth"], "Choose one"),
    ],
)
def test_an_unguarded_address_is_refused_before_anything_listens(cli, monkeypatch, token, options, words):
    monkeypatch.setattr("dgdeploy.runtime.server.run.listen", lambda *_: pytest.fail("it went on to listen"))
    if token is not None:
        monkeypatch.setenv("DGDEPLOY_TOKEN", token)
    done = cli("serve", EXPORT, *options)
    assert done.status == 2 and words in done.stderr
    assert not token or token not in done.stderr


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", EXPORT, "--port", port := taken.getsockname()[1])
    assert done.status == 2 and done.stderr.startswith(f"error: Port {port} is in use")


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    done = cli("serve", EXPORT, "--port", 0)
    assert done.status == 2 and "[serve] extra (uvicorn not installed)" in done.stderr


def test_a_model_that_would_mix_clients_images_is_not_served(cli, tmp_path):
    model = onnx.load(colour_model(tmp_path / "m.onnx"))
    model.graph.node[-1].CopyFrom(onnx.helper.make_node("Softmax", ["logits"], ["features"], axis=0))
    model.graph.output[1].type.tensor_type.shape.dim[1].dim_value = 3
    onnx.save(model, tmp_path / "m.onnx")
    done = cli("serve", tmp_path / "m.onnx", "--port", 0, "--device", "cpu")
    assert done.status == 2 and "depends on the other rows" in done.stderr


def test_only_a_classifier_is_served(cli, tmp_path):
    done = cli("serve", graphs.linear(tmp_path / "linear.onnx"), "--port", 0, "--device", "cpu")
    assert done.status == 2 and "not a dgdeploy classifier" in done.stderr
