"""Input on which memory, pauses or work could grow faster than the job. Each row has a fresh worker, under probes."""

import base64
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.benchmarks.audit import Answer, Answers, WrongRunError
from tests.benchmarks.bench import Bench
from tests.benchmarks.deployment import PARTITIONS, Deployment
from tests.benchmarks.loader import Backlog
from tests.benchmarks.output import open_reader
from tests.benchmarks.results import Figures
from tests.benchmarks.steady import Arrivals, open_producer
from tests.benchmarks.workloads import FAILED, PASSED, WITH_ERRORS

_PROBE_SECONDS = 0.02
_PER_LIST = 10_000
_CANCEL = {"type": "cancel"}

Messages = Iterable[tuple[object, dict[str, object]]]  # Each with its parent's ID.


def _register(expected: int | None = None, **terms: object) -> dict[str, object]:
    return {"type": "register", "expected": expected, **terms}


def _success(child: object, **terms: object) -> dict[str, object]:
    return {"child_id": child, "status": "success", **terms}


def _successes(children: Iterable[object]) -> dict[str, object]:
    return {"type": "results", "succeeded": list(children)}


def _each(parents: int, *messages: dict[str, object]) -> Messages:
    return ((parent, message) for parent in range(parents) for message in messages)


def _lists(children: list) -> Iterator[list]:
    return (children[start : start + _PER_LIST] for start in range(0, len(children), _PER_LIST))


def _closed(parents: Iterable[object], outcome: str, succeeded: int, failed: int = 0) -> Answers:
    answers = [Answer(str(parent), outcome, succeeded, failed) for parent in parents]
    return Answers(answers, answers)


def _cpu(deployment: Deployment, messages: Messages, answers: Answers | None = None) -> float:
    """The worker's CPU seconds for the messages, which share one timestamp, and for all that they set off."""
    records = ((str(parent).encode(), msgspec.json.encode(message)) for parent, message in messages)
    backlog = Backlog(records, deployment.partitions, batch_bytes=1 << 18)
    return deployment.consume(backlog, answers or Answers(), indirect=True)["cpu_seconds"]


def _long_reasons() -> dict[str, object]:
    return {"type": "results", "failed": [{"child_id": child, "reason": "r" * 1000} for child in range(100)]}


def _reasons_at_a_deadline(deployment: Deployment, parents: int) -> float:
    messages = _each(parents, _register(101, decide="when_complete", timeout_seconds=1), _long_reasons())
    return _cpu(deployment, messages, _closed(range(parents), FAILED, 0, 100))


def _reasons_cancelled(deployment: Deployment, parents: int) -> float:
    filling = _cpu(deployment, _each(parents, _register(101, decide="when_complete"), _long_reasons()))
    return filling + _cpu(deployment, _each(parents, _CANCEL), _closed(range(parents), FAILED, 0, 100))


def _deadline_after_a_chain(deployment: Deployment, levels: int) -> float:
    links = ((level, _register(1, reports_to=level - 1 if level else None)) for level in range(levels))
    _cpu(deployment, chain(links, [(levels - 1, _success("a"))]), _closed(range(levels), PASSED, 1))
    producer = open_producer(deployment)

    def send(parent: str, message: dict[str, object]) -> None:
        producer.produce(deployment.topics["input"], msgspec.json.encode(message), parent.encode())
        producer.flush()

    def has_fired() -> bool:
        send(f"batch-{next(numbers)}", _success("a", expected=1, reports_to="file"))
        return b"due" in arrivals.times

    numbers = count()
    with Arrivals(deployment) as arrivals:
        send("file", _register(10**9))
        due = time.monotonic() + 3
        send("due", _register(1, timeout_seconds=3))
        deployment.await_that(has_fired, "the deadline has fired", 0.005)
    batches = [f"batch-{number}" for number in range(next(numbers))]
    deployment.check(_closed(batches, PASSED, 1) + _closed(["due"], FAILED, 0))
    return arrivals.times[b"due"] - due


def _one_more_result(deployment: Deployment, parents: int) -> float:
    _cpu(deployment, _each(parents, _register(202), _successes(range(200))))
    seconds = _cpu(deployment, _each(parents, _success("more")))
    _cpu(deployment, _each(parents, _success(7), _success("last")), _closed(range(parents), PASSED, 202))
    return 1e6 * seconds / parents


def _metadata(deployment: Deployment, parents: int) -> float:
    noise = random.Random(0)  # So that compression hides nothing.
    texts = (base64.b64encode(noise.randbytes(3060)).decode() for _ in range(parents))
    _cpu(deployment, enumerate(_register(10, metadata={"k": text}) for text in texts))
    for child in range(10):
        _cpu(deployment, _each(parents, _success(child)), _closed(range(parents), PASSED, 10) if child == 9 else None)
    return deployment.stored_bytes()["changelog_bytes"] / 2**20


def _declared(deployment: Deployment, size: int) -> float:
    children = [f"child-{number:018}" for number in range(size)]
    missing, reported = [children[0], children[-1]], random.Random(0).sample(children[1:-1], size - 2)
    messages = chain((_register(size, children=some) for some in _lists(children)), map(_successes, _lists(reported)))
    seconds = _cpu(deployment, (("p", each) for each in chain(messages, [_CANCEL])), _closed("p", FAILED, size - 2))
    with closing(open_reader(deployment.kafka.bootstrap, {})) as reader:
        reader.assign([TopicPartition(deployment.topics["summaries"], 0, OFFSET_BEGINNING)])
        if (named := msgspec.json.decode(reader.poll(30).value())["missing_children"]) != missing:
            raise WrongRunError(f"{named} are named as missing, not {missing}")
    return seconds


def _refused_numbering(deployment: Deployment, children: int) -> float:
    _cpu(deployment, (("p", _successes(some)) for some in _lists(list(range(children)))))
    return _cpu(deployment, [("p", _register(children - 1, numbered_from=0))] * 1000, Answers(rejects=1000))


def _refused_lists(deployment: Deployment, lists: int) -> float:
    _cpu(deployment, [("p", _CANCEL)], _closed("p", FAILED, 0))
    return _cpu(deployment, [("p", _successes([7] * 499_000))] * lists, Answers(rejects=lists)) / lists


def _duplicates(deployment: Deployment, parents: int) -> float:
    _cpu(deployment, _each(parents, _register(11), _successes(range(10))))
    before = deployment.stored_bytes()["changelog_bytes"]
    _cpu(deployment, _each(parents, _success(7)))
    written = deployment.stored_bytes()["changelog_bytes"] - before
    _cpu(deployment, _each(parents, _success("last")), _closed(range(parents), PASSED, 11))
    return written / 1024


def _one_cut_off(deployment: Deployment, batches: int) -> float:
    batch = _success("a", expected=2, min_successes=1, decide="when_complete", timeout_seconds=1, reports_to="file")
    messages = chain([("file", _register(batches, timeout_seconds=1))], _each(batches, batch))
    return _cpu(deployment, messages, _closed(range(batches), WITH_ERRORS, 1) + _closed(["file"], WITH_ERRORS, batches))


def _late_results(deployment: Deployment, results: int) -> float:
    messages = chain([_register(results, deadline="2020-01-01T00:00:00Z")], map(_success, range(results)))
    return _cpu(deployment, (("p", each) for each in messages), _closed("p", FAILED, 0) + Answers(rejects=results))


@dataclass(frozen=True)
class Row:
    title: str
    unit: str  # Of what `run` returns.
    run: Callable[[Deployment, int], float]
    sizes: tuple[int, ...]
    partitions: int = PARTITIONS


_CPU = "CPU s"
_REASONS = "Parents with 100 reasons of 1,000 characters"
ROWS = {
    "reasons": Row(f"{_REASONS}, and one deadline", _CPU, _reasons_at_a_deadline, (4000,)),
    "cancels": Row(f"{_REASONS}, all cancelled", _CPU, _reasons_cancelled, (4000,)),
    "chain": Row("Levels in a chain, then a deadline amid roll-ups", "s late", _deadline_after_a_chain, (300, 3000)),
    "index": Row("Open parents of 200 children", "CPU µs for one more result", _one_more_result, (95_000, 110_000), 1),
    "metadata": Row("Parents of 10 children, with 4 KiB of metadata", "MiB of changelog", _metadata, (50_000,)),
    "declared": Row("Declared children, shuffled, two missing", _CPU, _declared, (300_000, 3_000_000), 1),
    "numbering": Row("Children under 1,000 refused `numbered_from`", _CPU, _refused_numbering, (300_000, 3_000_000)),
    "lists": Row("Lists of 499,000 refused entries in 1 MB", "CPU s for each", _refused_lists, (1, 10)),
    "duplicates": Row("Parents that each get a duplicate", "KiB of changelog", _duplicates, (50_000,)),
    "cut-off": Row("Batches that share their file's deadline", _CPU, _one_cut_off, (10_000, 100_000)),
    "late": Row("Results stamped after their parent's deadline", _CPU, _late_results, (20_000, 200_000)),
}
CASES = {f"{name}-{size}": (row, size) for name, row in ROWS.items() for size in row.sizes}


def measure(bench: Bench) -> None:
    for name, (row, size) in CASES.items():
        if name in bench.selection:
            with bench.run(f"costs, {name}") as figures, bench.deployment(partitions=row.partitions) as deployment:
                deployment.start()
                deployment.await_ready()
                with deployment.measuring(figures), _probing(deployment, figures), bench.profiled(deployment, name):
                    figures["figure"] = row.run(deployment, max(int(size * bench.scale), 3))


@contextmanager
def _probing(deployment: Deployment, figures: Figures) -> Iterator[None]:
    def loop_seconds() -> float:
        """CPU time of the thread that answers. Unlike the wait for it, this does not grow on a busy machine."""
        return int(Path(f"/proc/{deployment.processes[0].pid}/schedstat").read_text().split()[0]) / 1e9

    def probe() -> Figures:
        slowest = busiest = 0.0
        while not done.wait(_PROBE_SECONDS):
            start, cpu = time.monotonic(), loop_seconds()
            if (status := deployment.status_of("/healthz")) != 200:
                raise WrongRunError(f"/healthz gave {status}")
            slowest, busiest = max(slowest, time.monotonic() - start), max(busiest, loop_seconds() - cpu)
        return {"probe_ms": 1000 * slowest, "probe_cpu_ms": 1000 * busiest}

    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        probes = pool.submit(probe)
        try:
            yield
        finally:
            done.set()
        figures |= probes.result()
