"""The command line and the Python client. A command is timed whole, from its start to its exit."""

import asyncio
import gc
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import orjson

from processor.client import Client
from processor.settings import Settings
from tests.benchmarks.audit import Answers, WrongRunError, decode_answer, judge
from tests.benchmarks.bench import Bench
from tests.benchmarks.contenders import THRESHOLD
from tests.benchmarks.deployment import Deployment
from tests.benchmarks.results import Figures
from tests.benchmarks.workloads import KINDS, Shape, Workload

REPLAYS = {"plain, small": 1_000_000, "plain, large": 10_000_000, "mixed, large": 1_000_000}
SENDS = {"plain, small": 200_000, "plain, large": 2_000_000, "mixed, large": 400_000}
REPORTS = {case: results // 2 for case, results in SENDS.items()}
HELP_RUNS = 10


def help_(bench: Bench) -> None:
    with bench.run("help") as figures:
        figures["seconds"] = statistics.median(_run(["--help"])[0] for _ in range(HELP_RUNS))


def replay(bench: Bench) -> None:
    file = bench.kafka.directory / "replay.jsonl"
    for case, results in REPLAYS.items():
        workload = bench.workload(_shape(case), results)
        _write(workload, file)
        with bench.run(f"replay, {case}") as figures:
            seconds, output = _run(["replay", "--json", file])
            judge(Answers(workload.answers().outcomes), Answers(list(map(decode_answer, output.splitlines()))))
            figures |= _figures(workload, seconds)
    file.unlink()


def send(bench: Bench) -> None:
    def send_file(deployment: Deployment, workload: Workload) -> float:
        _write(workload, file := deployment.directory / "send.jsonl")
        return _run(["send", file], deployment.environment())[0]

    _senders(bench, {f"send, {case}": (_shape(case), results) for case, results in SENDS.items()}, send_file)


def client(bench: Bench) -> None:
    cases = {f"client, {case}": (_shape(case), results) for case, results in REPORTS.items()}
    for size in ("small", "large"):
        cases[f"client, packed, {size}"] = replace(KINDS["plain"], pack=100), REPORTS[f"plain, {size}"]
    _senders(bench, cases, _report)


def _senders(bench: Bench, cases: dict[str, tuple[Shape, int]], timed: Callable[[Deployment, Workload], float]) -> None:
    """Times each case with no worker running. Then a worker shows whether all that was sent is right."""
    with bench.runs() as new_run, bench.deployment() as deployment:
        answers = Answers()
        for test, case in cases.items():
            figures, workload = new_run(test), bench.workload(*case)
            figures |= _figures(workload, timed(deployment, workload))
            answers += workload.answers()
        deployment.start()
        deployment.await_ready()
        deployment.check(answers)


def _report(deployment: Deployment, workload: Workload) -> float:
    async def report_all() -> None:
        async with Client(Settings(**deployment.settings)) as client:
            for each in messages:
                if "child_id" in each:
                    await client.report(each["parent_id"], each["child_id"], each["status"], reason=each.get("reason"))
                elif each.pop("type") == "results":
                    await client.report_many(**each)
                else:
                    await client.register(**each)

    messages = [orjson.loads(value) for _, value in workload.records()]
    # As in a user's program, the collector runs; but not over what the benchmark holds.
    gc.freeze()
    gc.enable()
    try:
        start = time.monotonic()
        asyncio.run(report_all())
        return time.monotonic() - start
    finally:
        gc.disable()
        gc.unfreeze()


def _shape(case: str) -> Shape:
    return KINDS[case.split(",")[0]]


def _write(workload: Workload, file: Path) -> None:
    with file.open("wb", buffering=2**20) as lines:
        lines.writelines(value + b"\n" for _, value in workload.records())


def _run(arguments: list[str | Path], env: dict[str, str] | None = None) -> tuple[float, bytes]:
    start = time.monotonic()
    done = subprocess.run([THRESHOLD, *arguments], env=env, capture_output=True)
    if done.returncode:
        raise WrongRunError(f"exited with {done.returncode}\n{done.stderr.decode()}")
    return time.monotonic() - start, done.stdout


def _figures(workload: Workload, seconds: float) -> Figures:
    rates = {"rate": len(workload) / seconds, "children_rate": workload.results / seconds}
    return {"records": len(workload), "seconds": seconds, **rates}
