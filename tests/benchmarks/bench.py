"""What the parts share: the broker, the options and the results."""

import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from processor.localkafka import LocalKafka
from tests.benchmarks.audit import Answers, WrongRunError
from tests.benchmarks.contenders import WORKER, Contender
from tests.benchmarks.deployment import PARTITIONS, Deployment
from tests.benchmarks.loader import Backlog
from tests.benchmarks.results import Figures, Results
from tests.benchmarks.workloads import SHAPES, Shape, Workload


@dataclass
class Bench:
    kafka: LocalKafka
    results: Results
    selection: set[str]
    contenders: list[Contender]
    scale: float
    rounds: int
    settings: dict[str, str]
    profiles: Path | None
    failures: int = 0
    _seeds: Iterator[int] = field(default_factory=itertools.count)
    _started: float = field(default_factory=time.monotonic)

    def workload(self, shape: Shape, results: float) -> Workload:
        """Scaled, and with parents of its own."""
        return Workload(shape, max(int(results * self.scale), 10), next(self._seeds))

    def backlog(self, shape: Shape, results: float, partitions: int = PARTITIONS) -> tuple[Backlog, Answers]:
        workload = self.workload(shape, results)
        return Backlog(workload.records(), partitions), workload.answers()

    def deployment(self, contender: Contender = WORKER, **options) -> Deployment:
        return Deployment(self.kafka, contender, settings=dict(self.settings), **options)

    @contextmanager
    def warm(self, contender: Contender = WORKER, results: int = 10_000, **options) -> Iterator[Deployment]:
        """A fresh process that has worked through a backlog on every partition."""
        with self.deployment(contender, **options) as deployment:
            deployment.start()
            deployment.consume(*self.backlog(SHAPES["small"], results, deployment.partitions))
            yield deployment

    @contextmanager
    def run(self, test: str, contender: Contender = WORKER) -> Iterator[Figures]:
        """Records the figures that the block fills in, or, if the run is wrong, only that."""
        with self.runs() as new_run:
            yield new_run(test, contender)

    @contextmanager
    def runs(self) -> Iterator[Callable[..., Figures]]:
        """Like `run`, for several that stand or fall by one check at the end."""

        def new_run(test: str, contender: Contender = WORKER) -> Figures:
            started.append((test, contender, {}))
            return started[-1][2]

        started: list[tuple[str, Contender, Figures]] = []
        fault = None
        try:
            yield new_run
        except WrongRunError as error:
            fault = {"error": str(error).splitlines()[0]}
            self.failures += 1
            print(error, file=sys.stderr)
        for test, contender, figures in started:
            self.results.add(test, contender.name, fault or figures)
            shown = "  ".join(f"{name}={_brief(value)}" for name, value in (fault or figures).items())
            print(f"[{time.monotonic() - self._started:4.0f} s] {test}, {contender.name}: {shown}", flush=True)

    @contextmanager
    def profiled(self, deployment: Deployment, test: str) -> Iterator[Deployment]:
        """With --profile, samples whatever the worker is timed on in this block."""
        if self.profiles and deployment.contender is WORKER:
            deployment.profile = self.profiles / f"{re.sub(r'[^a-z0-9]+', '-', test.lower())}.txt"
        try:
            yield deployment
        finally:
            deployment.profile = None


def _brief(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
