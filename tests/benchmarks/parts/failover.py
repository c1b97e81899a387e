"""With a million open parents on two processes: the longest wait for an outcome when one dies, joins or goes silent."""

import signal
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tests.benchmarks.bench import Bench
from tests.benchmarks.contenders import STREAMS, TUNED_STREAMS, WORKER
from tests.benchmarks.deployment import PARTITIONS, Deployment
from tests.benchmarks.loader import Backlog
from tests.benchmarks.steady import longest_wait
from tests.benchmarks.workloads import SHAPES

PARENTS = 1_000_000
# Kafka Streams waits out a session each time, which leaves no time for more.
ROUNDS = {WORKER: 2, TUNED_STREAMS: 1, STREAMS: 1}
_SHAPE = replace(SHAPES["scattered"], children=1, percentage=100, failures=0, repeats=0)


def measure(bench: Bench) -> None:
    workload = bench.workload(_SHAPE, PARENTS)
    registers = Backlog(workload.records(stop=workload.first_of(0)), PARTITIONS)
    for contender in ROUNDS:
        if contender in bench.contenders or (contender is TUNED_STREAMS and STREAMS in bench.contenders):
            with bench.runs() as new_run, bench.deployment(contender, test="failover") as deployment:
                deployment.start_two()
                deployment.consume(registers, None)
                deployment.await_standbys()
                # Each decides one of the open parents, so its outcome also shows that the state has survived.
                results = workload.records(workload.first_of(0))
                for name, event in _events(deployment):
                    figures = new_run(f"failover, {name}", contender)
                    figures["seconds"] = longest_wait(deployment, results, event)


def _events(deployment: Deployment) -> list[tuple[str, Callable[[], None]]]:
    def join() -> None:
        deployment.start(disk=f"joiner-{time.monotonic_ns()}")
        deployment.await_standbys()

    kill, silence = (partial(deployment.lose_oldest, number) for number in (signal.SIGKILL, signal.SIGSTOP))
    return [("kill", kill), ("join", join)] * ROUNDS[deployment.contender] + [("silence", silence)]
