"""Batching, limits, overload, and clients that stall or leave."""

import gzip
import socket
from contextlib import suppress

import pytest

from benchmarks.http_load import form, head, post
from tests.runtime.server.serving import PATIENCE, answer_on, png, probabilities, serving, wait_until

CLASSIFY, INFER = "/v1/classify", "/v2/models/colours/infer"
BODY, FORM = form([("red", png("red"))])
ONE = post(CLASSIFY, BODY, FORM)


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_what_arrives_while_the_model_is_busy_is_one_batch_and_each_gets_its_own_answer(colours):
    shades = [(250 - 10 * index, 0, 0) for index in range(12)]
    with serving(colours) as server:
        with server.paused():
            first = server.send(ONE)
            wait_until(lambda: server.batches == [1])  # it waited for nobody
            others = [server.send(post(CLASSIFY, *form([("shade", png(shade))]))) for shade in shades]
            wait_until(lambda: len(server.endpoints._batcher._decoded) == len(shades))
        assert answer_on(first)[0] == 200
        confidences = [answer_on(one)[1]["predictions"][0]["confidence"] for one in others]
        assert confidences == pytest.approx([probabilities(shade)[0] for shade in shades], abs=1e-6)
        assert server.batches == [1, len(shades)]


def test_a_request_larger_than_a_batch_keeps_its_order(colours, monkeypatch):
    monkeypatch.setattr("dgdeploy.runtime.Classifier.default_batch_size", 3)
    shades = [(250 - index, 0, 0) for index in range(64)]
    with serving(colours) as server:
        rows = server.classify(*map(png, shades)).json()["predictions"]
    assert [row["confidence"] for row in rows] == pytest.approx([probabilities(one)[0] for one in shades], abs=1e-6)
    assert max(server.batches) <= 3


@pytest.mark.parametrize(
    ("limit", "request_"),
    [
        ({"held_requests": 2}, ONE.removesuffix(BODY)),  # refused with no byte of its body sent
        ({"held_bytes": 2 * len(BODY) + 1}, ONE.removesuffix(BODY)),
        ({"held_bytes": 2 * len(BODY) + 1}, post(CLASSIFY, BODY, FORM, chunked=True)),
        ({"held_images": 2}, ONE),
    ],
    ids=["requests", "declared bytes", "chunked bytes", "images"],
)
def test_overload_gets_a_503_without_waiting_for_the_model(colours, limit, request_):
    with serving(colours, **limit) as server:
        with server.paused():
            admitted = [server.send(ONE) for _ in range(2)]
            wait_until(lambda: server.held["images"] == 2)
            status, body, headers = answer_on(server.send(request_))
            assert (status, headers["Retry-After"], body["error"][:18]) == (503, "1", "The server is busy")
            assert server.http.get("/v2/health/ready").status_code == 200
        assert [answer_on(one)[0] for one in admitted] == [200, 200]
        assert answer_on(server.send(ONE))[0] == 200


def test_a_client_that_leaves_frees_its_place_and_its_images_are_not_run(colours):
    with serving(colours) as server:
        with server.paused():
            running = server.send(ONE)
            wait_until(lambda: server.batches)
            queued, sending = server.send(ONE), server.send(ONE[:-20])
            wait_until(lambda: server.endpoints._batcher._decoded and server.held["requests"] == 3)
            for connection in (running, queued, sending):
                connection.close()
            server.wait_until_idle()
        assert answer_on(server.send(ONE))[0] == 200
        assert server.batches == [1, 1]
        assert 'dgdeploy_requests_total{route="classify",status="499"} 3.0' in server.http.get("/metrics").text


@pytest.mark.parametrize("limit", ["pause_seconds", "upload_seconds"])
def test_an_upload_that_stalls_or_drags_is_ended(colours, limit):
    with serving(colours, **{"pause_seconds": 1000, "upload_seconds": 1000, limit: 0.05}) as server:
        assert answer_on(connection := server.send(ONE[:-20]))[0] == 408
        assert is_closed(connection)
        server.wait_until_idle()


def test_a_connection_that_sends_no_whole_head_is_closed(colours):
    with serving(colours, idle_seconds=0.05) as server:
        assert is_closed(server.send(b"")) and is_closed(server.send(ONE[:30]))


def test_a_client_that_asks_and_never_reads_is_cut_off(colours):
    """Or the server could never stop. The answers have no body, so it is a head that fills the buffer."""
    with serving(colours, idle_seconds=0.2) as server, socket.socket() as connection:
        server.listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", server.port))
        with pytest.raises(ConnectionError):
            wait_until(lambda: connection.sendall(head("/", method="HEAD")))


def test_a_head_cannot_grow_without_end(server):
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection, suppress(ConnectionError):
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: " + b"x" * 2**17)
        assert is_closed(connection)
    assert server.classify(png("red", (1500, 1500)), bytes(2**20)).status_code == 200


def test_a_later_head_and_a_trailer_cannot_grow_without_end_either(colours):
    with serving(colours, pause_seconds=1000, upload_seconds=1000, idle_seconds=1000) as server:
        used = server.send(ONE)
        assert answer_on(used)[0] == 200
        used.sendall(b"GET / HTTP/1.1\r\n")
        for connection in (used, server.send(post(CLASSIFY, BODY, FORM, chunked=True)[:-2])):
            with suppress(ConnectionError):
                connection.sendall(b"Cookie: " + b"x" * 2**22)
            assert is_closed(connection)
        server.wait_until_idle()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_all_of_a_refused_body_reads_why_and_keeps_its_connection(colours, chunked):
    with serving(colours, body_bytes=2000) as server:
        connection = server.send(post(CLASSIFY, *form([("large", bytes(2**23))]), chunked=chunked))
        assert answer_on(connection)[0] == 413
        connection.sendall(ONE)
        assert answer_on(connection)[0] == 200


def test_a_refused_client_that_stalls_does_not_hold_up_a_shutdown(colours):
    with socket.socket() as connection:
        connection.settimeout(PATIENCE)
        with serving(colours, body_bytes=10, pause_seconds=0.05, idle_seconds=10**6) as server:
            connection.connect(("127.0.0.1", server.port))
            connection.sendall(ONE.removesuffix(BODY))
            assert answer_on(connection)[0] == 413
        assert is_closed(connection)


def test_a_client_that_leaves_with_a_second_request_queued_is_not_the_logs_news(colours, caplog):
    with serving(colours) as server, server.paused():
        connection = server.send(ONE + ONE)
        wait_until(lambda: server.batches)
        connection.close()
        assert server.http.get("/v2/health/live").is_success  # by now the server has seen it go
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


def test_a_request_that_waits_for_the_model_is_not_idle(colours):
    with serving(colours, idle_seconds=0.5) as server:
        with server.paused():
            waiting = server.send(ONE)
            assert is_closed(server.send(b""))
        assert answer_on(waiting)[0] == 200


def test_the_limits_on_size_and_count_hold_however_the_body_comes(colours):
    large, zipped = form([("large", bytes(2000))])[0], "Content-Encoding: gzip"
    many = b'{"inputs": [{"name": "images", "datatype": "BYTES", "shape": [3], "data": ["", "", ""]}]}'
    requests = [
        (head(CLASSIFY, FORM, "Content-Length: 2001", "Expect: 100-continue"), 413, "limit of 2,000 bytes"),
        (post(CLASSIFY, large, FORM, chunked=True), 413, "limit of 2,000 bytes"),
        (post(INFER, gzip.compress(bytes(10**6)), zipped), 413, "limit of 2,000 bytes"),
        (post(INFER, b" " * 501), 413, "JSON is over the limit"),
        (post(CLASSIFY, *form([("x", b"")] * 3)), 413, "more than 2 images"),
        (post(INFER, many), 413, "more than 2 images"),
        (post(INFER, gzip.compress(b"{}")[:-4], zipped), 400, "not one whole gzip stream"),
        (post(INFER, gzip.compress(b"{}") + b"more", zipped), 400, "not one whole gzip stream"),
        (post(INFER, b"{}", zipped), 400, "not one whole gzip stream"),
        (post(INFER, b"{}", "Content-Encoding: br"), 415, "Use gzip"),
        (post(CLASSIFY, BODY, FORM, "Connection: Upgrade", "Upgrade: h2c"), 400, "Set the client to HTTP/1.1"),
        (post(INFER, b"{}", "Inference-Header-Content-Length: 3"), 400, "from 1 to 2"),
    ]
    with serving(colours, body_bytes=2000, json_bytes=500, images=2) as server:
        for request, expected, words in requests:
            status, body, _ = answer_on(server.send(request))
            assert status == expected and words in body["error"], request[:200]
        assert answer_on(server.send(post(CLASSIFY, gzip.compress(BODY), FORM, zipped, chunked=True)))[0] == 200
        server.wait_until_idle()


def test_metrics_count_what_happened_under_labels_that_no_request_chooses(colours):
    with serving(colours) as server:
        server.classify(png("red"), b"text")
        for path in ("/mine", "/v2/models/mine", "/v2/models/colours/versions/mine"):
            assert "error" in server.http.get(path).json()
        lines = server.http.get("/metrics").text.splitlines()
    assert not [line for line in lines if "mine" in line]
    assert set(lines) >= {
        'dgdeploy_requests_total{route="classify",status="200"} 1.0',
        'dgdeploy_requests_total{route="model_metadata",status="404"} 2.0',
        'dgdeploy_requests_total{route="none",status="404"} 1.0',
        'dgdeploy_images_total{outcome="labelled"} 1.0',
        'dgdeploy_images_total{outcome="failed"} 1.0',
        "dgdeploy_batch_images_sum 1.0",
        "dgdeploy_held_bytes 0.0",
    }
