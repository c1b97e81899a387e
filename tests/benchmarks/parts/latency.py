"""Latency at two steady rates, against Kafka Streams tuned for it."""

from contextlib import ExitStack

from tests.benchmarks.bench import Bench
from tests.benchmarks.steady import measure_latency, steady_shape

SECONDS = 5
WARM_UP_SECONDS = 12
# At the low rate every result decides a parent, or there would be too few samples for a 99th percentile.
CHILDREN_BY_RATE = {10_000: 5, 100: 1}


def measure(bench: Bench) -> None:
    busy_rate, busy_shape = 10_000, steady_shape(CHILDREN_BY_RATE[10_000])
    with ExitStack() as stack:
        deployments = {}
        for contender in bench.contenders:
            if contender.backlog_share == 1:
                deployments[contender] = stack.enter_context(bench.warm(contender, 200_000, test="latency"))
                workload = bench.workload(busy_shape, busy_rate * WARM_UP_SECONDS)
                measure_latency(deployments[contender], workload, busy_rate)
        for _ in range(bench.rounds):
            for rate, children in CHILDREN_BY_RATE.items():
                test, workload = f"latency at {rate}", bench.workload(steady_shape(children), rate * SECONDS)
                for contender, deployment in deployments.items():
                    with bench.run(test, contender) as figures, bench.profiled(deployment, test):
                        figures |= measure_latency(deployment, workload, rate)
