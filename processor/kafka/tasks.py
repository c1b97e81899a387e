"""Waiting, retrying, and saying why work is stalled."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar

from processor.kafka.errors import Setback

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 2  # Elections and a cluster's first moments cause setbacks that nobody needs to hear of.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 1
_REMINDER_SECONDS = 30

# Both only past that patience. Lag cannot show an outage; these do.
retries: Counter[str] = Counter()  # By what was tried.
stalls: set["Stall"] = set()


async def stop_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def abandon(task: asyncio.Task[Any]) -> None:
    """Cancel it without waiting."""
    if not task.cancel() and not task.cancelled():
        task.exception()  # Seen, so that asyncio does not report it.


async def race(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run them until one ends or raises, then stop the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop_all(tasks)
    for task in done:
        task.result()


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


class Stall:
    """Work that may fail again and again. Inside its `with` block, the log and the metrics say for how long and why."""

    def __init__(self, work: str, patience_seconds: float = _PATIENCE_SECONDS) -> None:
        self.work = work  # Completes "Cannot ...", and is a metric's label.
        self.cause = ""
        self._patience_seconds = patience_seconds
        self._since: float | None = None
        self._pause_seconds: float = _FIRST_PAUSE_SECONDS
        self._logged_at: dict[str, float] = {}  # By cause.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Nobody waits for the work any more."""
        stalls.discard(self)

    @property
    def seconds(self) -> float:
        """Since the first failure in a row."""
        return 0 if self._since is None else time.monotonic() - self._since

    def note(self, setback: Setback) -> None:
        """The work has failed once more."""
        now, self.cause = time.monotonic(), setback.cause
        if self._since is None:
            self._since = now
        if now - self._since >= self._patience_seconds:
            stalls.add(self)
            retries[self.work] += 1
            if self.cause not in self._logged_at or now - self._logged_at[self.cause] > _REMINDER_SECONDS:
                self._logged_at[self.cause] = now
                log.warning("Cannot %s: %s. Retrying.", self.work, setback, extra={"cause": self.cause})

    async def back_off(self, setback: Setback) -> None:
        """Note the failure, and wait: twice as long as the last time, up to a second."""
        self.note(setback)
        await asyncio.sleep(self._pause_seconds)
        self._pause_seconds = min(2 * self._pause_seconds, _LONGEST_PAUSE_SECONDS)

    def clear(self) -> None:
        """The work has made progress."""
        if self in stalls:
            stalls.remove(self)
            log.info("Can %s again, after %.1f s.", self.work, self.seconds)
        self._since, self._pause_seconds, self._logged_at = None, _FIRST_PAUSE_SECONDS, {}


async def persist(
    what: str, attempt: Callable[[], Awaitable[T]], is_hopeless: Callable[[Stall], bool] = lambda _: False
) -> T:
    """Try until it works: an outage is waited out. Only for work that is safe to repeat."""
    with Stall(what) as stall:
        while True:
            try:
                result = await attempt()
            except Setback as setback:
                stall.cause = setback.cause
                if is_hopeless(stall):
                    raise
                await stall.back_off(setback)
            else:
                stall.clear()
                return result
