"""Limits on a connection between requests. Uvicorn waits for ever for a request's head, and keeps all of it."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from dgdeploy.runtime.server.limits import Limits


class BoundedConnection(HttpToolsProtocol):
    def __init__(self, *arguments: Any, limits: Limits, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._limits, self._head_bytes = limits, 0
        self._idle_timer = self._start_idle_timer()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > self._limits.head_bytes:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if not self.flow.write_paused:  # or a client could ask again and again, and never read
            self._idle_timer.cancel()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        """The timer also ends a client that never reads its answer, or never stops sending a refused body."""
        self._restart_idle_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        """An answer whose head fills the buffer does not complete until the client reads."""
        self._restart_idle_timer()
        super().pause_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _restart_idle_timer(self) -> None:
        self._idle_timer.cancel()
        self._idle_timer = self._start_idle_timer()

    def _start_idle_timer(self) -> asyncio.TimerHandle:
        return self.loop.call_later(self._limits.idle_seconds, lambda: self.transport.abort())
