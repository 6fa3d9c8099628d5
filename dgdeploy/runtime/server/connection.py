"""Limits on a connection. Uvicorn waits for ever for a request's head, keeps all of it, and has no setting for either.

So it is held from both sides, through two standard interfaces: asyncio's below it, and ASGI above it.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dgdeploy.runtime.server.limits import MIB, Limits

if sys.platform == "win32":
    from asyncio import ProactorEventLoop as EventLoop
else:
    from uvloop import Loop as EventLoop

READ_AHEAD = MIB  # well above what uvicorn takes of a body before the application asks for it


class BoundedLoop(EventLoop):
    """An event loop that puts a `Connection` in front of each protocol that its server makes."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.limits = limits
        self.connections: dict[object, Connection] = {}

    async def create_server(self, protocol_factory: Callable[[], Any], *arguments: Any, **settings: Any) -> Any:
        return await super().create_server(lambda: Connection(protocol_factory(), self), *arguments, **settings)


class Connection(asyncio.Protocol):
    """Passes everything on to `http`. It hangs up after too long, or too many bytes, with no progress."""

    def __init__(self, http: asyncio.Protocol, loop: BoundedLoop) -> None:
        self._http, self._loop = http, loop
        self.allowed_bytes = loop.limits.head_bytes

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._ends = tuple((transport.get_extra_info(end) or ())[:2] for end in ("peername", "sockname"))
        self._loop.connections[self._ends] = self
        self.start_idle_timer()
        self._http.connection_made(cast(asyncio.Transport, QuietTransport(self._transport)))

    def data_received(self, data: bytes) -> None:
        self.allowed_bytes -= len(data)
        self._http.data_received(data)
        if self.allowed_bytes < 0:
            self._loop.call_soon(self._abort_if_over)  # after any request that these bytes have started

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.idle_timer.cancel()
        self._loop.connections.pop(self._ends, None)
        self._http.connection_lost(exc)

    def start_idle_timer(self) -> None:
        if self._ends in self._loop.connections:  # or it has been lost
            self.idle_timer = self._loop.call_later(self._loop.limits.idle_seconds, self._transport.abort)

    def _abort_if_over(self) -> None:
        if self.allowed_bytes < 0:
            self._transport.abort()


class QuietTransport:
    """Drops what is written once the client has gone, as asyncio's own transports do. Those of uvloop raise."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class ReportProgress:
    """ASGI middleware that tells a request's `Connection` how far the request has come."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop = cast(BoundedLoop, asyncio.get_running_loop())
        connection = loop.connections.get((scope["client"], scope["server"]))
        if connection is None:  # the client has gone already
            await self._app(scope, receive, send)
            return
        connection.idle_timer.cancel()
        connection.allowed_bytes, more_body = READ_AHEAD, True

        async def receive_noting_progress() -> Message:
            nonlocal more_body
            message = await receive()
            connection.allowed_bytes, more_body = READ_AHEAD, message.get("more_body", False)
            return message

        async def send_noting_progress(message: Message) -> None:
            nonlocal more_body
            if message["type"] == "http.response.start":
                # This also ends a client that never reads its answer, or never stops sending a refused body.
                connection.start_idle_timer()
                more_body = more_body and (b"connection", b"close") not in message["headers"]
            elif more_body and not message.get("more_body"):
                # The rest of a refused body is read and dropped here, or it would count as the next request's head.
                await send({**message, "more_body": True})
                with suppress(asyncio.TimeoutError):  # a client that stalls must not hold up a shutdown
                    while more_body:
                        await asyncio.wait_for(receive_noting_progress(), loop.limits.pause_seconds)
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive_noting_progress, send_noting_progress)
        connection.allowed_bytes = loop.limits.head_bytes
