"""With a million open parents on two processes: the longest wait for an outcome when one dies, joins or goes silent."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from tests.benchmarks.audit import Answer, Answers
from tests.benchmarks.bench import Bench
from tests.benchmarks.contenders import STREAMS, TUNED_STREAMS, WORKER
from tests.benchmarks.deployment import PARTITIONS, Deployment
from tests.benchmarks.loader import Backlog
from tests.benchmarks.steady import Arrivals, open_producer
from tests.benchmarks.workloads import PASSED, SHAPES

PARENTS = 1_000_000
RATE = 50
# Kafka Streams waits out a session each time, which leaves no time for more.
ROUNDS = {WORKER: 2, TUNED_STREAMS: 1, STREAMS: 1}
_SHAPE = replace(SHAPES["scattered"], children=1, percentage=100, failures=0, repeats=0)
_MARGIN_SECONDS = 1  # Of load, before an event and after its end.

Records = Iterator[tuple[bytes, bytes]]


def measure(bench: Bench) -> None:
    workload = bench.workload(_SHAPE, PARENTS)
    registers = Backlog(workload.records(stop=workload.first_of(0)), PARTITIONS)
    for contender in ROUNDS:
        if contender in bench.contenders or (contender is TUNED_STREAMS and STREAMS in bench.contenders):
            with bench.runs() as new_run, bench.deployment(contender, test="failover") as deployment:
                deployment.start_two()
                deployment.consume(registers, None)
                deployment.await_standbys()
                results = workload.records(workload.first_of(0))
                for name, event in _events(deployment):
                    figures = new_run(f"failover, {name}", contender)
                    figures["seconds"] = _longest_wait(deployment, results, event)


def _events(deployment: Deployment) -> list[tuple[str, Callable[[], None]]]:
    def join() -> None:
        deployment.start(disk=f"joiner-{time.monotonic_ns()}")
        deployment.await_standbys()

    kill, silence = (partial(deployment.lose_oldest, number) for number in (signal.SIGKILL, signal.SIGSTOP))
    return [("kill", kill), ("join", join)] * ROUNDS[deployment.contender] + [("silence", silence)]


def _longest_wait(deployment: Deployment, results: Records, event: Callable[[], None]) -> float:
    """Each result decides one of the open parents, so its outcome also shows that the state has survived."""
    sent: dict[bytes, float] = {}
    producer, done = open_producer(deployment), threading.Event()

    def send() -> None:
        start = time.monotonic()
        for key, value in results:
            sent[key] = due = start + len(sent) / RATE
            time.sleep(max(due - time.monotonic(), 0))
            producer.produce(deployment.topics["input"], value, key)
            producer.flush()
            if done.is_set():
                return

    def await_outcomes() -> None:
        keys = set(sent)
        deployment.await_that(lambda: keys <= arrivals.times.keys(), "the outcomes have come")

    with Arrivals(deployment) as arrivals:
        sender = threading.Thread(target=send)
        sender.start()
        try:
            time.sleep(_MARGIN_SECONDS)
            event()
            time.sleep(_MARGIN_SECONDS)
            await_outcomes()
            time.sleep(_MARGIN_SECONDS)
        finally:
            done.set()
            sender.join()
        await_outcomes()
    answers = [Answer(key.decode(), PASSED, 1, 0) for key in sent]
    deployment.check(Answers(answers, answers))
    return max(arrivals.times[key] - due for key, due in sent.items())
