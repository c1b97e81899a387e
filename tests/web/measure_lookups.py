"""CPU time of each look-up on one very large shard, with no broker: python -m tests.web.measure_lookups CASE"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from processor.messages.lookups import ChildrenQuery, ParentsQuery
from processor.state import lookups
from processor.state.memory import Memory
from tests.unit.shard import Shard

BATCH = 20_000


def report(name, ask, query, most_pages):
    times_ms = []
    while len(times_ms) < most_pages:
        started = time.thread_time()
        cursor = ask(query).next_cursor
        times_ms.append(1000 * (time.thread_time() - started))
        if cursor is None:
            break
        query = replace(query, cursor=cursor)
    p50, p99, most = np.percentile(times_ms, [50, 99, 100])
    print(
        f"{name}: {len(times_ms)} pages, {sum(times_ms) / 1000:.1f} s; p50 {p50:.1f}, p99 {p99:.1f}, max {most:.1f} ms"
    )


def parents(shard, size=1_000_000):
    def each(numbers, **message):
        for start in range(0, len(numbers), BATCH):
            shard.clock_ms += 1
            shard.send(*({"parent_id": f"p{number}", **message} for number in numbers[start : start + BATCH]))
            shard.changelog.clear()
            shard.outcomes.clear()
            shard.summaries.clear()

    def ask(query):
        return lookups.merge([lookups.parents([shard.store], query, 1 << 40, lookups.budget())], query.limit)

    each(range(size), type="register", expected=1, timeout_seconds=60)
    for filters in ({}, {"limit": 500}, {"overdue": True}, {"outcome": "THRESHOLD_FAILED"}):
        report(filters, ask, ParentsQuery(**filters), 200)
    each(range(1, size // 4), child_id="c", status="success", type="result")
    report("open, behind a quarter of a million closed just now", ask, ParentsQuery(), 200)
    report("closed", ask, ParentsQuery(state="closed"), 200)


def children(shard, order):
    """All but the last child have reported."""
    shard.send({"type": "register", "parent_id": "p", "expected": len(order) + 1, "numbered_from": 0})
    for start in range(0, len(order), 5 * BATCH):
        shard.send({"type": "results", "parent_id": "p", "succeeded": order[start : start + 5 * BATCH].tolist()})
        shard.changelog.clear()

    def ask(query):
        return lookups.children(shard.ledger, "p", lookups.load(shard.store, "p"), query, lookups.budget())

    shard.restart()
    report("missing, the first time", ask, ChildrenQuery("missing"), 5000)
    report("missing, again", ask, ChildrenQuery("missing"), 5000)
    started = time.thread_time()
    shard.send({"type": "cancel", "parent_id": "p"})
    print(f"cancel: {time.thread_time() - started:.1f} s, missing {shard.summaries[0]['missing_children']}")


CASES = {
    "parents": parents,
    "children": lambda shard: children(shard, np.random.default_rng(1).permutation(10_000_000)),
}

if __name__ == "__main__":
    gc.disable()  # As good as the worker does.
    with tempfile.TemporaryDirectory() as directory, Shard(Path(directory, "shard"), memory=Memory(768)) as shard:
        CASES[sys.argv[1]](shard)
