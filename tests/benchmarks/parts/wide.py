"""The worker alone, on input and features beyond the four shapes: once each, small and large."""

import math
import time
from contextlib import closing
from dataclasses import replace
from itertools import repeat, takewhile

from confluent_kafka import consistent, murmur2

from tests.benchmarks.audit import Answer, Answers, WrongRunError
from tests.benchmarks.bench import Bench
from tests.benchmarks.deployment import PARTITIONS
from tests.benchmarks.loader import Backlog
from tests.benchmarks.steady import follow_outcomes, open_producer
from tests.benchmarks.workloads import FAILED, FILES, KINDS, PASSED, SHAPES, Shape

RESULTS = 1_000_000
SIZES = {"small": 0.1, "large": 1}
COMMITS = 500
DEADLINES = 100_000
IDLE_SECONDS = 5
# Features are timed on the input that the worker is tuned to, and on one that it is not.
FEATURE_KINDS = ("plain", "mixed")


def kinds(bench: Bench) -> None:
    for name, shape in KINDS.items():
        # Plain input is what the other rows are held against, so it gets the longest run.
        _backlogs(bench, name, shape, RESULTS if shape is FILES else RESULTS / (5 if shape.extra_bytes else 2))


def many_partitions(bench: Bench) -> None:
    _backlogs(bench, "64 partitions", FILES, RESULTS / 2, partitions=64)


def packed(bench: Bench) -> None:
    for kind in FEATURE_KINDS:
        _backlogs(bench, f"packed, {kind}", replace(KINDS[kind], pack=100))


def forwarded(bench: Bench) -> None:
    for kind in FEATURE_KINDS:
        # librdkafka's default for keyed records: three in four land away from home.
        _backlogs(bench, f"forwarded, {kind}", KINDS[kind], RESULTS / 2, partitioner=consistent)


def tree(bench: Bench) -> None:
    _backlogs(bench, "tree", replace(KINDS["mixed"], children=100, fan_outs=(10, 10)), RESULTS / 2)


def flood(bench: Bench) -> None:
    _backlogs(bench, "flood", replace(KINDS["mixed"], children=100, bad_records=9), RESULTS / 40)


def _backlogs(
    bench: Bench,
    name: str,
    shape: Shape,
    results: float = RESULTS,
    *,
    partitions: int = PARTITIONS,
    partitioner=murmur2,
) -> None:
    indirect = partitioner is not murmur2 or bool(shape.fan_outs)
    with bench.runs() as new_run, bench.warm(partitions=partitions) as deployment:
        for size, share in SIZES.items():
            figures, workload = new_run(f"{name}, {size}"), bench.workload(shape, results * share)
            backlog = Backlog(workload.records(), partitions, partitioner)
            with bench.profiled(deployment, f"{name} {size}"):
                figures |= deployment.consume(backlog, workload.answers(), indirect=indirect)
            figures["children_rate"] = workload.results / figures["seconds"]


def one_result_a_commit(bench: Bench) -> None:
    """One parent that grows by a child in each commit. A witness's outcome forces the commit, and shows it."""
    with bench.runs() as new_run, bench.warm() as deployment, closing(follow_outcomes(deployment)) as outcomes:
        producer, topic = open_producer(deployment), deployment.topics["input"]
        for size, share in SIZES.items():
            figures, workload = new_run(f"commits, {size}"), bench.workload(SHAPES["huge"], COMMITS * share)
            witnesses = workload.witnesses(len(workload), PARTITIONS)
            with bench.profiled(deployment, f"commits {size}"), deployment.measuring(figures):
                for (key, value), witness in zip(workload.records(), witnesses, strict=True):
                    producer.produce(topic, value, key)
                    producer.produce(topic, b'{"child_id":"only","status":"success","expected":1}', witness)
                    producer.flush()
                    if not any(
                        message.key() == witness
                        for message in takewhile(lambda message: message is not None, map(outcomes.poll, repeat(30)))
                    ):
                        raise WrongRunError(f"no outcome for {witness.decode()}")
            passed = [Answer(witness.decode(), PASSED, succeeded=1, failed=0) for witness in witnesses]
            deployment.check(workload.answers() + Answers(passed, passed))
            figures |= {"records": len(workload), "rate": len(workload) / figures["seconds"]}


def deadlines(bench: Bench) -> None:
    """Parents that lack one of two children, timed from their common deadline until all their output is read."""
    with bench.runs() as new_run, bench.warm() as deployment:
        for size, share in SIZES.items():
            figures, parents = new_run(f"deadlines, {size}"), DEADLINES * share
            timeout = 1 + math.ceil(parents * bench.scale / 25_000)  # long enough to have read them all
            shape = replace(SHAPES["scattered"], children=2, failures=0, repeats=0, timeout_seconds=timeout)
            workload = bench.workload(replace(shape, id_length=KINDS["mixed"].id_length), 2 * parents)
            loaded = deployment.load(Backlog(workload.records(stop=workload.first_of(1)), PARTITIONS))
            deployment.await_offsets(loaded.ends)
            failed = [Answer(parent_id.decode(), FAILED, succeeded=1, failed=0) for parent_id in workload.parent_ids]
            deadline = loaded.timestamp + timeout
            time.sleep(max(deadline - time.time(), 0))
            with bench.profiled(deployment, f"deadlines {size}"), deployment.measuring(figures):
                deployment.check(Answers(failed, failed))
                seconds = time.time() - deadline
            figures |= {"parents": len(failed), "seconds": seconds}


def workers(bench: Bench) -> None:
    with bench.runs() as new_run, bench.warm() as deployment:
        if "idle" in bench.selection:
            figures = new_run("idle")
            with bench.profiled(deployment, "idle"), deployment.measuring(figures):
                time.sleep(IDLE_SECONDS * min(bench.scale, 1))
            figures["core_percent"] = 100 * figures["cpu_seconds"] / figures["seconds"]
        if "workers" in bench.selection:
            new_run("one worker").update(deployment.consume(*bench.backlog(FILES, RESULTS)))
            figures = new_run("two workers")
            deployment.start()
            deployment.await_that(lambda: deployment.members() == 2, "both workers hold partitions")
            deployment.consume(*bench.backlog(SHAPES["small"], 10_000))
            figures |= deployment.consume(*bench.backlog(FILES, RESULTS))
