"""The worker as a process: signals, the event loop, and the exit code."""

import asyncio
import gc
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

import uvloop

from processor.kafka.errors import Fatal
from processor.kafka.tasks import race
from processor.settings import Settings
from processor.state.formats import NewerFormat
from processor.worker import logs
from processor.worker.stacks import log_stacks
from processor.worker.worker import Worker

log = logging.getLogger(__name__)

Serve = Callable[[Worker], AbstractAsyncContextManager[object]]

_STOP_SECONDS = 10
_OPEN_FILES = 60_000


def run(settings: Settings, serve: Serve = nullcontext) -> int:
    """Run a worker until SIGTERM or SIGINT, inside `serve`, and return the exit code."""
    logs.configure(settings.log_level)
    # Each partition has a RocksDB and connections of its own, which a soft limit of 1,024 files does not cover.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses more than its own maximum, whatever the hard limit says.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    # A batch makes many objects and no cycles, so collections are mostly wasted.
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
    return uvloop.run(_main(settings, serve))


async def _main(settings: Settings, serve: Serve) -> int:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    worker, code = Worker(settings), 1
    loop = asyncio.get_running_loop()
    # Not through the loop, which may be the very thing that is stuck.
    signal.signal(signal.SIGUSR1, lambda *_: log_stacks(filter(None, [loop, worker.member.loop])))
    try:
        _check_data_dir(settings)
        async with serve(worker):
            await race(worker.run(), _until_stopped(worker, stop))
        code = 0
    except (Fatal, NewerFormat) as error:
        log.critical("Stopping: %s.", error)
    except (Exception, asyncio.CancelledError):  # A cancellation that leaks from a library is no normal end.
        log.critical("Stopping after an unexpected error.", exc_info=True)
    # A goodbye waits for a broker that may be gone. All that matters is committed or will be redone.
    watchdog = threading.Timer(_STOP_SECONDS, os._exit, [code])
    watchdog.daemon = True
    watchdog.start()
    await worker.stop()
    if code == 0:
        log.info("Stopped.")
    return code


async def _until_stopped(worker: Worker, stop: asyncio.Event) -> None:
    """A second signal cuts the handover short."""
    await stop.wait()
    stop.clear()
    await race(worker.hand_over(), stop.wait())


def _check_data_dir(settings: Settings) -> None:
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Fatal(f"data_dir is {str(settings.data_dir)!r} ({error.strerror}); use a writable directory") from None
    if not os.access(settings.data_dir, os.W_OK):
        raise Fatal(f"data_dir is {str(settings.data_dir)!r}, which is read-only; use a writable directory")
