"""Waiting and retrying."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from processor.kafka.errors import Setback

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 2  # Elections and a cluster's first moments cause setbacks that nobody needs to hear of.

retries: Counter[str] = Counter()  # Past that patience, by what was tried. Lag cannot show an outage; this does.


def now_ms() -> int:
    return time.time_ns() // 1_000_000


async def race(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run them until one ends or raises, then stop the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


async def persist(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until it works: an outage is waited out. Only for work that is safe to repeat."""
    started, pause = time.monotonic(), 0.02
    while True:
        try:
            return await attempt()
        except Setback as setback:
            if time.monotonic() - started > _PATIENCE_SECONDS:
                retries[what] += 1
                log.warning("Cannot %s: %s. Retrying.", what, setback)
        await asyncio.sleep(pause)
        pause = min(2 * pause, 1)
