"""Where every thread and task stands, for a worker that seems stuck. Stacks hold no values, so no payload."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

log = logging.getLogger(__name__)


def log_stacks(loops: Iterable[asyncio.AbstractEventLoop]) -> None:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = {
        f"thread {names.get(ident)} ({ident})": _lines(reversed(list(traceback.walk_stack(frame))))
        for ident, frame in sys._current_frames().items()
    }
    for loop in loops:
        stacks |= {f"task {task.get_name()}": _lines(_awaited(task.get_coro())) for task in asyncio.all_tasks(loop)}
    # Somebody asked for this line, so no log level holds it back.
    log.critical("Stacks of all threads and tasks.", extra={"stacks": stacks})


def _awaited(coroutine: object) -> Iterator[tuple[FrameType, int]]:
    """A task's own `get_stack` gives the outermost frame alone."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = getattr(coroutine, "cr_await", None)


def _lines(frames: Iterable[tuple[FrameType, int]]) -> list[str]:
    return [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_qualname}" for frame, line in frames]
