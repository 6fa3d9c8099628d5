"""tests/commands/test_serve.py has the orderly stop."""

import signal
import socket

from benchmarks.http_load import form, head, post
from benchmarks.servers import serve_command, started
from tests.runtime.server.serving import PATIENCE, answer_on, png, sent


def test_a_second_ctrl_c_drops_a_stalled_request_without_a_traceback(colours):
    request = post("/v1/classify", *form([("red", png("red"))]), "Authorization: Bearer secret", "Expect: 100-continue")
    with (
        started(serve_command(colours), "secret") as server,
        sent(server.port, head("/v2/health/live", method="GET")) as idle,
        sent(server.port, request[:-20]) as stalled,
    ):
        assert answer_on(idle)[0] == 200 and stalled.recv(1, socket.MSG_PEEK)
        server.process.send_signal(signal.SIGINT)
        assert idle.recv(1) == b""  # so the first has been handled
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
        assert "Traceback" not in server.log.read_text()
