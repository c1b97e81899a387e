"""What a change costs: this checkout beside release 0.1.0, and two workers with standbys beside two without."""

import time

from tests.benchmarks.bench import Bench
from tests.benchmarks.contenders import RELEASED, WORKER
from tests.benchmarks.workloads import SHAPES

ROUNDS = 3
# A few seconds each.
RESULTS = {"files": 1_000_000, "small": 250_000, "huge": 1_000_000, "scattered": 400_000}
STANDBY_SHAPES = ("files", "small")
_WARM_UP_RESULTS = 20_000


def release(bench: Bench) -> None:
    backlogs = {name: bench.backlog(SHAPES[name], results) for name, results in RESULTS.items()}
    for contender in _in_turn(RELEASED, WORKER):
        with bench.warm(contender, _WARM_UP_RESULTS) as deployment:
            for name, backlog in backlogs.items():
                with bench.run(f"release, {name}", contender) as figures:
                    figures |= deployment.consume(*backlog)


def standbys(bench: Bench) -> None:
    backlogs = {name: bench.backlog(SHAPES[name], RESULTS[name]) for name in STANDBY_SHAPES}
    for count in _in_turn(0, 1):
        with bench.deployment() as deployment:
            deployment.settings["standby_replicas"] = count
            deployment.start_two()
            deployment.consume(*bench.backlog(SHAPES["small"], _WARM_UP_RESULTS))
            for name, (backlog, answers) in backlogs.items():
                with bench.run(f"{count} standbys, {name}") as figures:
                    figures |= deployment.consume(backlog, None)
                    if count:
                        finished = time.monotonic()
                        deployment.await_standbys()
                        figures["trailing_seconds"] = time.monotonic() - finished
                    deployment.check(answers)


def _in_turn(first, second) -> list:
    """A B B A A B, so that a machine or a broker that drifts favours neither."""
    return [each for number in range(ROUNDS) for each in ((second, first) if number % 2 else (first, second))]
