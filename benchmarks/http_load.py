"""A load generator that costs little, since it shares the server's cores: prebuilt requests on raw sockets."""

import asyncio
import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence

BOUNDARY = "------------------------7d1c94e05ab3f826"  # in curl's style
CONTENT_LENGTH = re.compile(rb"content-length: (\d+)")


def post(path: str, body: bytes, *headers: str, chunked: bool = False) -> bytes:
    if chunked:
        pieces = [body[at : at + 1000] for at in range(0, len(body), 1000)]
        body = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    return head(path, *headers, "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}") + body


def head(path: str, *headers: str, method: str = "POST") -> bytes:
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def form(files: Iterable[tuple[str, bytes]]) -> tuple[bytes, str]:
    """A multipart body, and its header."""
    start = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="%s"\r\n'
    start += "Content-Type: application/octet-stream\r\n\r\n"
    body = b"".join((start % name).encode() + content + b"\r\n" for name, content in files)
    return body + f"--{BOUNDARY}--\r\n".encode(), f"Content-Type: multipart/form-data; boundary={BOUNDARY}"


def with_binary(request: dict, binary: bytes) -> tuple[bytes, str]:
    """An inference request's body, and its header."""
    text = json.dumps(request).encode()
    return text + binary, f"Inference-Header-Content-Length: {len(text)}"


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def open(cls, port: int) -> "Connection":
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    async def ask(self, request: bytes) -> tuple[int, bytes]:
        self.writer.write(request)
        lines = await self.reader.readuntil(b"\r\n\r\n")
        return int(lines[9:12]), await self.reader.readexactly(int(CONTENT_LENGTH.findall(lines)[0]))

    async def metrics(self) -> dict[str, float]:
        lines = (await self.ask(head("/metrics", method="GET")))[1].decode().splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    def close(self) -> None:
        self.writer.close()


async def send_all(port: int, requests: Sequence[bytes], clients: int) -> list[tuple[float, bytes]]:
    """Each request's seconds and answer. Each client takes the next request as soon as it has an answer."""
    results = [(0.0, b"")] * len(requests)

    async def client(remaining: Iterator[tuple[int, bytes]]) -> None:
        connection = await Connection.open(port)
        for index, request in remaining:
            start = time.perf_counter()
            status, body = await connection.ask(request)
            results[index] = time.perf_counter() - start, body
            if status != 200:
                raise RuntimeError(f"The server answered {status}: {body!r}")
        connection.close()

    remaining = enumerate(requests)
    await asyncio.gather(*(client(remaining) for _ in range(clients)))
    return results
