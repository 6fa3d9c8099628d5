"""How much the server takes on, and how it says no."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dgdeploy.errors import DgdeployError, suggestion

MIB = 2**20
GONE = 499  # as nginx logs a client that left; nobody receives it


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 64 * MIB  # as sent, and again once inflated
    json_bytes: int = 16 * MIB  # parsed, it takes many times its size
    head_bytes: int = 64 * 1024
    images: int = 64
    held_requests: int = 256
    held_images: int = 1024
    held_bytes: int = 256 * MIB
    pause_seconds: float = 10  # within an upload
    upload_seconds: float = 60
    idle_seconds: float = 65  # longer than a load balancer's usual minute, so that it is the one to hang up

    def require_count(self, images: int) -> None:
        if images > self.images:
            raise Refusal(f"The request has more than {self.images} images", "Send them in several requests.", 413)


class Refusal(DgdeployError):
    """A request that gets an HTTP error."""

    def __init__(self, cause: str, remedy: str, status: int = 400, headers: dict[str, str] | None = None) -> None:
        super().__init__(cause, remedy)
        self.status, self.headers = status, headers


def client_gone() -> Refusal:
    return Refusal("The client hung up", "Send the request again.", GONE)


def unknown_parameter(name: str, known: Collection[str]) -> Refusal:
    """To pass over it would give the answer to another question."""
    remedy = suggestion(name[:64], known) if known else "Leave it out."
    return Refusal(f"The server does not know {name[:64]!r} in this place", remedy)


class Capacity:
    """What the requests in flight hold between them. Only the event loop touches it."""

    def __init__(self, limits: Limits) -> None:
        self.most = {"requests": limits.held_requests, "images": limits.held_images, "bytes": limits.held_bytes}
        self.held = dict.fromkeys(self.most, 0)

    def require_room(self, kind: str, amount: int) -> None:
        if self.held[kind] + amount > self.most[kind]:
            cause = f"The server is busy, and holds all the {kind} that it can"
            raise Refusal(cause, "Try again in a second.", 503, {"Retry-After": "1"})

    @contextmanager
    def place(self) -> Iterator["Place"]:
        place = Place(self)
        try:
            place.take("requests", 1)
            yield place
        finally:
            for kind, amount in place.held.items():
                self.held[kind] -= amount


class Place:
    """One request's share of the capacity."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity, self.held = capacity, dict.fromkeys(capacity.most, 0)

    def take(self, kind: str, amount: int) -> None:
        self.capacity.require_room(kind, amount)
        self.capacity.held[kind] += amount
        self.held[kind] += amount
