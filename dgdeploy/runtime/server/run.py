"""Starting the server, and stopping it."""

import asyncio
import logging
import math
import signal
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import anyio
import uvicorn

from dgdeploy.choices import BackendName
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.server.access import Access, listen, url_of
from dgdeploy.runtime.server.app import create_app
from dgdeploy.runtime.server.connection import BoundedLoop, ReportProgress
from dgdeploy.runtime.server.endpoints import Endpoints
from dgdeploy.runtime.server.limits import Limits

log = logging.getLogger(__name__)


def serve(
    model: Path,
    host: str,
    port: int,
    backend: BackendName,
    device: str,
    *,
    no_auth: bool = False,
    bit_depth: int | None = None,
    accept_changed: bool = False,
) -> None:
    """Returns after SIGTERM or Ctrl-C, once the requests in flight have their answers."""
    access = Access.for_host(host, waived=no_auth)
    with (
        listen(host, port) as listener,
        Classifier.load(model, backend, device, bit_depth=bit_depth, accept_changed=accept_changed) as classifier,
        closing(Endpoints(classifier, Limits())) as endpoints,
    ):
        server = create_server(endpoints, access)
        with _stopping_on_signals(server):
            if no_auth:
                log.warning("Anyone who can reach this port can use the model")
            guard = ", to clients with the token" if access.token else ""
            log.info("Serving %s at %s%s", endpoints.model.name, url_of(listener), guard)
            run_server(server, listener, endpoints.limits)


def create_server(endpoints: Endpoints, access: Access) -> uvicorn.Server:
    logging.getLogger("python_multipart").setLevel(logging.ERROR)  # a damaged form is its sender's news, not the log's
    logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
    config = uvicorn.Config(
        ReportProgress(create_app(endpoints, access)),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=math.ceil(endpoints.limits.idle_seconds),
    )
    return uvicorn.Server(config)


def run_server(server: uvicorn.Server, listener: socket.socket, limits: Limits) -> None:
    anyio.run(server.serve, [listener], backend_options={"loop_factory": partial(BoundedLoop, limits)})


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A second Ctrl-C drops the requests in flight, and uvicorn would print a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


@contextmanager
def _stopping_on_signals(server: uvicorn.Server) -> Iterator[None]:
    """Uvicorn raises a signal again once it has stopped, which would turn a clean stop into a failure."""

    def stop(*_: object) -> None:
        server.should_exit = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
