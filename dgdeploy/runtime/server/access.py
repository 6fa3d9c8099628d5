"""Where the server listens, and whom it answers."""

import errno
import hashlib
import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from functools import lru_cache

from starlette.datastructures import Headers

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.server.limits import Refusal

TOKEN_VARIABLE = "DGDEPLOY_TOKEN"


@dataclass(frozen=True)
class Access:
    """With no token and no waiver, it answers only requests that name this machine."""

    token: str | None = field(default=None, repr=False)
    waived: bool = False

    @classmethod
    def for_host(cls, host: str, *, waived: bool) -> "Access":
        token = os.environ.get(TOKEN_VARIABLE)
        if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
            raise DgdeployError(
                f"{TOKEN_VARIABLE} is empty, or has letters that a header cannot carry",
                "Use printable ASCII with no spaces, such as the output of `openssl rand -hex 16`, or unset it.",
            )
        if token and waived:
            raise DgdeployError(f"Both {TOKEN_VARIABLE} and --no-auth were given", "Choose one.")
        if not (token or waived or is_loopback(host)):
            raise DgdeployError(
                f"On the address {host!r}, other machines could use the model",
                f"Set {TOKEN_VARIABLE} to a secret that clients must send, or pass --no-auth to answer anyone.",
            )
        return cls(token and token.strip(), waived)

    def check(self, headers: Headers, *, public: bool) -> None:
        """A `public` path gives nothing away, so it needs no token."""
        if self.token is None and not self.waived:
            _require_local(headers)
        elif self.token and not public:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            # Digests are compared, so that the time taken does not give away even the length.
            if not hmac.compare_digest(_digest(given.strip()), _digest(self.token)) or scheme.lower() != "bearer":
                remedy = "Send the header `Authorization: Bearer TOKEN`."
                raise Refusal("The token is missing or wrong", remedy, 401, {"WWW-Authenticate": "Bearer"})


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """By its spelling alone, since whoever owns a name decides what it resolves to."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise DgdeployError(f"Port {port} is in use", "Stop what uses it, or choose another --port.") from error
        raise DgdeployError(
            f"Cannot listen on {host!r}, port {port} ({(error.strerror or str(error)).partition(' (')[0]})",
            "Give an address of this machine as --host, and a --port above 1023.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _require_local(headers: Headers) -> None:
    """A web page can point its own name at this machine, or post a form to it."""
    host = headers.get("host", "localhost")
    name = re.sub(r":\d*$", "", host).removeprefix("[").removesuffix("]")
    if not is_loopback(name) or headers.get("origin", host).removeprefix("http://") != host:
        raise Refusal(
            "With no token, this server answers only requests for localhost, and none from another site's page",
            f"Use that name. Behind a proxy, set {TOKEN_VARIABLE} or pass --no-auth.",
            403,
        )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
