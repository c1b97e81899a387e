"""The four shapes of backlog, against every peer."""

from contextlib import ExitStack

from tests.benchmarks.bench import Bench
from tests.benchmarks.contenders import STREAMS, Contender
from tests.benchmarks.resident import ResidentDeployment, resident_jvm
from tests.benchmarks.workloads import SHAPES

# `small` is the same at any length, and the slowest to check.
RESULTS = {"files": 2_000_000, "small": 1_000_000, "huge": 2_000_000, "scattered": 2_000_000}
WARM_UP_RESULTS = 20_000
JVM_WARM_UP_RESULTS = 300_000


def measure(bench: Bench) -> None:
    names = [name for name in SHAPES if name in bench.selection]
    if fast := [contender for contender in bench.contenders if contender.backlog_share == 1]:
        _alternate(bench, fast, names)
    for contender in bench.contenders:
        if contender not in fast:
            _once(bench, contender, names)


def _alternate(bench: Bench, contenders: list[Contender], names: list[str]) -> None:
    with ExitStack() as stack:
        if STREAMS in contenders:
            jvm = stack.enter_context(resident_jvm(bench.kafka))
            with ResidentDeployment(bench.kafka, jvm) as deployment:
                deployment.start()
                for name in ("small", "files"):
                    deployment.consume(*bench.backlog(SHAPES[name], JVM_WARM_UP_RESULTS))
        for name in reversed(names):  # The longest runs first: the broker's JIT takes a core at the start.
            warm_up, backlog = bench.backlog(SHAPES[name], WARM_UP_RESULTS), bench.backlog(SHAPES[name], RESULTS[name])
            for contender in contenders * bench.rounds:
                fresh = ResidentDeployment(bench.kafka, jvm) if contender is STREAMS else bench.deployment()
                with bench.run(name, contender) as figures, fresh as deployment:
                    deployment.start()
                    deployment.consume(*warm_up)
                    with bench.profiled(deployment, name):
                        figures |= deployment.consume(*backlog)


def _once(bench: Bench, contender: Contender, names: list[str]) -> None:
    with bench.warm(contender, 1000) as deployment:
        for name in names:
            with bench.run(name, contender) as figures:
                figures |= deployment.consume(*bench.backlog(SHAPES[name], RESULTS[name] * contender.backlog_share))
