"""What every request passes through: the access check, errors as JSON, and the count."""

import logging
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dgdeploy.errors import first_line
from dgdeploy.runtime.server.access import Access
from dgdeploy.runtime.server.answers import refusal_response
from dgdeploy.runtime.server.limits import GONE, Refusal
from dgdeploy.runtime.server.metrics import Metrics

log = logging.getLogger(__name__)

PUBLIC_PATHS = {"/", "/v2/health/live", "/v2/health/ready"}


class Gate:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), GONE

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        refused = None
        try:
            self._access.check(Headers(scope=scope), public=scope["path"] in PUBLIC_PATHS)
            await self._app(scope, receive, send_noting_status)
        except Refusal as refusal:
            refused = refusal_response(refusal)
        except Exception as error:
            log.warning("A request failed with an unexpected %s: %s", type(error).__name__, first_line(error))
            refused = refusal_response(Refusal("The server failed", "See its log, and report it.", 500))
        if refused:
            await refused(scope, receive, send_noting_status)
        route = scope["endpoint"].__name__ if "endpoint" in scope else "none"
        self._metrics.count_request(route, status, time.perf_counter() - start)
