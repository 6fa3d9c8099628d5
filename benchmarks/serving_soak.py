"""Many good and bad requests and disconnects, with every answer checked, and the server's memory as they go by."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import uvloop

from benchmarks.http_load import Connection
from benchmarks.plan import TINY, Plan
from benchmarks.servers import PATIENCE, serve_command, started
from benchmarks.soak_requests import Cases, is_answered_rightly

CLIENTS = 32
MEMORY_SAMPLES = 20
LOST_AFTER = 60  # seconds
HELD = ("dgdeploy_held_requests", "dgdeploy_held_images", "dgdeploy_held_bytes")


def measure(plan: Plan) -> dict:
    from benchmarks.models import exported  # the tests bring their own model, and do without torch

    return soak(exported(plan.work, TINY, shift_check=True), 2 * plan.sizes.files)


def soak(model: Path, count: int) -> dict:
    cases = Cases(model)
    with started(serve_command(model)) as server:
        results = uvloop.run(_soak(server.port, cases, count))
        server.process.terminate()
        status, complaints = server.process.wait(PATIENCE), server.log.read_text().partition("Serving")[2]
    return results | {"exit_status": status, "logged": complaints.splitlines()[1:]}


async def _soak(port: int, cases: Cases, count: int) -> dict:
    kinds, outcomes, memory = Counter[str](), Counter(right=0, wrong=0, lost=0, hung_up=0), []

    async def client(numbers: Iterator[int]) -> None:
        connection = await Connection.open(port)
        for number in numbers:
            kind, case = cases.make(number)
            outcome = "hung_up"
            if case.status is None:
                connection.writer.write(case.request)
                await asyncio.sleep(number % 3 / 500)  # so that it leaves at different stages
            else:
                try:
                    answer = await asyncio.wait_for(connection.ask(case.request), LOST_AFTER)
                    outcome = "right" if is_answered_rightly(case, *answer) else "wrong"
                except (asyncio.TimeoutError, asyncio.IncompleteReadError, ConnectionError):
                    outcome = "lost"
            kinds[kind] += 1
            outcomes[outcome] += 1
            if outcome != "right" or not case.reusable:
                connection.close()
                connection = await Connection.open(port)
            if (number + 1) % (count // MEMORY_SAMPLES) == 0:
                resident = (await connection.metrics())["process_resident_memory_bytes"]
                memory.append({"requests": number + 1, "bytes": int(resident)})
        connection.close()

    numbers = iter(range(count))
    await asyncio.gather(*(client(numbers) for _ in range(CLIENTS)))
    memory.sort(key=lambda sample: sample["requests"])
    tallies = {"requests": count, "clients": CLIENTS, "kinds": dict(kinds), **outcomes}
    return tallies | {"still_held": await _held_once_idle(port), "memory": memory}


async def _held_once_idle(port: int) -> int:
    connection = await Connection.open(port)
    for _ in range(10 * LOST_AFTER):
        metrics = await connection.metrics()
        if not (held := sum(metrics[name] for name in HELD)):
            break
        await asyncio.sleep(0.1)
    connection.close()
    return int(held)
