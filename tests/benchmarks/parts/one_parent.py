"""Ten million children in one parent: memory, rate, stored bytes, and restoring them onto an empty disk."""

import itertools
import struct
import time
from contextlib import ExitStack

from confluent_kafka import murmur2

from tests.benchmarks.audit import Answer, Answers
from tests.benchmarks.bench import Bench
from tests.benchmarks.contenders import STREAMS, WORKER
from tests.benchmarks.deployment import PARTITIONS, Deployment
from tests.benchmarks.loader import Backlog, load
from tests.benchmarks.workloads import PASSED, SHAPES, Workload

CHILDREN = 10_000_000
_REPEATS = 100
_STREAMS_BATCH_BYTES = 512 * 1024  # as Peer.java writes its changelog


def measure(bench: Bench) -> None:
    if "children" in bench.selection:
        with bench.run("one parent, small") as figures, bench.warm() as deployment:
            figures |= deployment.consume(*bench.backlog(SHAPES["huge"], CHILDREN / 10))
            figures["children"] = CHILDREN / 10 * bench.scale
    rounds = bench.rounds if "restore" in bench.selection else 0
    workload = bench.workload(SHAPES["huge"], CHILDREN)
    answers = workload.answers()
    # One child is held back for each restore, and the last of them closes the parent.
    cuts = [*(workload.first_of(workload.children - held) for held in range(rounds, 0, -1)), len(workload)]
    witnesses = workload.witnesses(rounds, PARTITIONS)
    first_halves = Backlog([_half_of(witness, b"first") for witness in witnesses], PARTITIONS)

    with bench.runs() as new_run, ExitStack() as stack:
        deployments = []
        if WORKER in bench.contenders:
            figures = new_run("one parent, large")
            deployments.append(worker := stack.enter_context(bench.warm()))
            with bench.profiled(worker, "one parent"):
                backlog = Backlog(workload.records(stop=cuts[0]), PARTITIONS)
                figures |= worker.consume(backlog, Answers(answers.outcomes) if rounds else answers)
            del backlog
            worker.await_offsets(worker.load(first_halves).ends)
            worker.stop()
            figures |= {"children": workload.children, **worker.stored_bytes()}
        if STREAMS in bench.contenders and rounds:
            deployments.append(peer := stack.enter_context(bench.warm(STREAMS, test="restore")))
            peer.await_offsets(peer.load(first_halves).ends)
            peer.stop()
            _write_streams_changelog(peer, workload, workload.children - rounds)

        places = range(1, cuts[0], max(cuts[0] // _REPEATS, 1))
        repeats = [record for place in places for record in workload.records(place, place + 1)]
        for witness, (start, stop) in zip(witnesses, itertools.pairwise(cuts), strict=True):
            further = Backlog([*repeats, *workload.records(start, stop), _half_of(witness, b"second")], PARTITIONS)
            answer = [Answer(witness.decode(), PASSED, succeeded=2, failed=0)]
            due = Answers(answer, answer + (answers.summaries if stop == len(workload) else []))
            for deployment in deployments:
                with bench.profiled(deployment, "restore"):
                    new_run("restore", deployment.contender).update(_restore(deployment, further, due))


def _restore(deployment: Deployment, further: Backlog, due: Answers) -> dict[str, float]:
    deployment.stop(wipe=True)
    ends = deployment.load(further).ends
    figures: dict[str, float] = {}
    start = time.monotonic()
    deployment.start()
    with deployment.measuring(figures):
        deployment.await_offsets(ends)
        deployment.check(due)
        seconds = time.monotonic() - start
    deployment.stop()
    return figures | {"seconds": seconds}


def _half_of(parent_id: bytes, child_id: bytes) -> tuple[bytes, bytes]:
    return parent_id, b'{"child_id":"%b","status":"success","expected":2}' % child_id


def _write_streams_changelog(peer: Deployment, workload: Workload, counted: int) -> None:
    """Writes the records that Peer.java would log for these children, which saves it minutes of counting them."""
    key = workload.parent_ids[0]
    child_ids, failed = workload.child_ids[0, :counted], workload.failed[0, :counted]
    statuses = map((b"success", b"failure").__getitem__, failed.tolist())
    required, failures = -(-workload.children * workload.shape.percentage // 100), int(failed.sum())
    passed_with_errors = 3
    parent = struct.pack(">iiiib", workload.children, required, counted - failures, failures, passed_with_errors)
    stores = {
        "children": zip(map((key + b"\0").__add__, child_ids.tolist()), statuses, strict=True),
        "parents": [(key, parent)],
    }
    home = murmur2(key, PARTITIONS)
    for store, records in stores.items():
        backlog = Backlog(records, PARTITIONS, lambda *_: home, _STREAMS_BATCH_BYTES)
        load(backlog, peer.kafka.bootstrap, f"{peer.app_id}-{store}-changelog")
