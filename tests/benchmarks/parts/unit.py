"""A file of a million payments on two workers: counting it, looking it up, exporting it and cancelling it."""

import itertools
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from tests.benchmarks.audit import Answer, Answers, WrongRunError
from tests.benchmarks.bench import Bench
from tests.benchmarks.deployment import PARTITIONS, Deployment, peak_mib
from tests.benchmarks.loader import Backlog
from tests.benchmarks.lookups import percentiles, timed_get
from tests.benchmarks.steady import Records, longest_wait
from tests.benchmarks.workloads import FAILED

FILES = {"100,000 batches of 10": (100_000, 10), "10 batches of 100,000": (10, 100_000)}
LOOK_UPS = 200
_FILE = "payroll"
_INTERLEAVED = 10  # Batches whose results come at once.


def measure(bench: Bench) -> None:
    for name, sizes in FILES.items():
        batches, payments = (max(int(size * bench.scale), 10) if size > 10 else size for size in sizes)
        names = [f"{_FILE}/batch-{number:07}" for number in range(batches)]
        with bench.run(f"unit, {name}") as figures, bench.deployment() as deployment:
            deployment.start_two()
            deployment.await_standbys()
            with bench.profiled(deployment, f"unit, {name}"):
                figures |= _count(deployment, Backlog(_records(names, payments), PARTITIONS), batches * payments)
            figures |= _look_up(deployment)
            others = _other_parents()
            export = partial(_export, deployment, batches * payments, figures)
            figures["export_wait_seconds"] = longest_wait(deployment, others, export)
            failed = [Answer(_FILE, FAILED, 0, 0), *(Answer(batch, FAILED, payments, 0) for batch in names)]
            cancel = partial(_cancel, deployment, figures)
            figures["cancel_wait_seconds"] = longest_wait(deployment, others, cancel, Answers(failed, failed))


def _records(names: list[str], payments: int) -> Records:
    """Each batch lacks its last payment, so that all stay open for the cancel."""
    yield _FILE.encode(), b'{"type":"register","expected":%d}' % len(names)
    register = b'{"type":"register","expected":%d,"reports_to":"%b"}' % (payments + 1, _FILE.encode())
    serials = itertools.count()
    for first in range(0, len(names), _INTERLEAVED):
        keys = [name.encode() for name in names[first : first + _INTERLEAVED]]
        yield from ((key, register) for key in keys)
        for _, key in itertools.product(range(payments), keys):
            yield key, b'{"child_id":"payment-%016d","status":"success"}' % next(serials)


def _other_parents() -> Records:
    return ((b"other-%d" % n, b'{"child_id":"a","status":"success","expected":1}') for n in itertools.count())


def _get(deployment: Deployment, path: str) -> dict:
    with closing(deployment.connect()) as connection:
        return timed_get(connection, path, [])


def _count(deployment: Deployment, backlog: Backlog, leaves: int) -> dict[str, float]:
    """The clock runs until the file's totals have every payment."""

    def is_counted() -> bool:
        return (_get(deployment, f"/v1/parents/{_FILE}")["totals"] or {}).get("succeeded") == leaves

    figures: dict[str, float] = {}
    with ExitStack() as timed:
        loaded = deployment.load(backlog, lambda: timed.enter_context(deployment.measuring(figures)))
        deployment.await_offsets(loaded.ends, 0.05)
        deployment.await_that(is_counted, "the totals have every payment")
    return {"leaves": leaves, "rate": leaves / figures["seconds"], **figures}


def _look_up(deployment: Deployment) -> dict[str, float]:
    """At each worker, since one of them has to ask the other."""
    times_ms: list[float] = []
    for process in deployment.processes:
        with closing(deployment.connect(process)) as connection:
            for _ in range(LOOK_UPS // 2):
                timed_get(connection, f"/v1/parents/{_FILE}", times_ms)
    return percentiles(times_ms)


def _export(deployment: Deployment, leaves: int, figures: dict[str, float]) -> None:
    for worker in deployment.processes:
        Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # The peak starts again from the present size.
    figures["export_before_mib"] = max(map(peak_mib, deployment.processes))
    url = f"http://127.0.0.1:{deployment.connect().port}"
    command = [sys.executable, "-m", "processor", "export", _FILE, "--status=succeeded", f"--url={url}"]
    path, start, cpu = deployment.directory / "export.csv", time.monotonic(), deployment.cpu_seconds()
    with path.open("wb") as output, subprocess.Popen(command, env=deployment.environment(), stdout=output) as export:
        while export.poll() is None:
            with suppress(TypeError):  # It has just ended.
                figures["command_peak_mib"] = peak_mib(export)
            time.sleep(0.02)
    figures["export_seconds"] = time.monotonic() - start
    figures["export_cpu_seconds"] = deployment.cpu_seconds() - cpu
    figures["export_peak_mib"] = max(map(peak_mib, deployment.processes))
    rows = path.read_bytes().splitlines()[1:]
    if export.returncode or not len(rows) == len(set(rows)) == leaves:
        raise WrongRunError(f"the export exited with {export.returncode} and {len(rows)} rows, for {leaves} leaves")


def _cancel(deployment: Deployment, figures: dict[str, float]) -> None:
    start = time.monotonic()
    deployment.load(Backlog([(_FILE.encode(), b'{"type":"cancel"}')], PARTITIONS))
    none_open = {"parents": [], "next_cursor": None}
    deployment.await_that(lambda: _get(deployment, "/v1/parents?limit=1") == none_open, "no parent is open", 0.1)
    figures["cancel_seconds"] = time.monotonic() - start
