"""A tree's verdicts depend on its records alone: not on IDs, on which shard is behind, or on workers being down.

For a longer run: MODEL_SEEDS=5000 pytest tests/unit/test_trees.py
"""

import json
import os
from collections import defaultdict
from contextlib import ExitStack

import pytest

from processor.messages.decoding import decode
from processor.messages.partitioning import partition_of
from processor.messages.records import Record
from processor.messages.times import from_ms
from processor.rules import Policy, Simulator, timing
from processor.state import sweeps
from tests.unit import model as naive
from tests.unit.logs import START_MS, seeded
from tests.unit.shard import Shard

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 100)) // 2)
HOMES = 3
CUT_OFF_MS = START_MS + 600
END_MS = START_MS + 10_000


def tree(rng):
    """Three levels, mostly with one cut-off. Each record is (time, message), and no two have the same time."""
    names = [f"{rng.choice('amz')}{number}" for number in rng.sample(range(100), 20)]
    times = iter(sorted(rng.sample(range(START_MS + 1, START_MS + 250), 40)))
    later = iter(rng.sample([at for at in range(START_MS + 251, START_MS + 900) if at % 50], 200))
    records, uses_setting = [], rng.random() < 0.3

    def grow(level, above):
        name, size = names.pop(), rng.randint(1, 3)
        terms = {"expected": size, "threshold_percentage": rng.choice([100, 50, 30]), "reports_to": above}
        terms["decide"] = rng.choice(["early", "when_complete"])
        if deadline := rng.choice(
            [None] * (12 if uses_setting else 1) + [CUT_OFF_MS + d for d in (0, 0, 0, -100, 100)]
        ):
            terms["deadline"] = naive.instant(deadline)
        records.append((next(times), {"type": "register", "parent_id": name, **terms}))
        for child in range(size):
            if level and rng.random() < 0.95:
                grow(level - 1, name)
            elif not level and rng.random() < 0.8:
                status = rng.choice(["success"] * 4 + ["failure"])
                records.append((next(later), {"parent_id": name, "child_id": child, "status": status}))
        if not level and rng.random() < 0.3:
            ending = rng.choice([{"type": "cancel"}, {"type": "resolve_remaining", "status": "failure"}])
            records.append((next(later), {"parent_id": name, **ending}))
        if rng.random() < 0.15:
            extension = {"type": "register", "deadline": naive.instant(CUT_OFF_MS + 200)}
            records.append((next(later), {"parent_id": name, **extension}))

    grow(2, None)
    return sorted(records, key=lambda record: record[0]), 400 if uses_setting else None


def verdicts(outcomes):
    return sorted((outcome["parent_id"], outcome["outcome"], outcome["reason"]) for outcome in outcomes)


def by_the_model(records, timeout_ms):
    model = naive.Model(timeout=timeout_ms)
    for at_ms, message in records:
        model.send(None, json.dumps(message), at_ms, None)
    model.advance(END_MS)
    return verdicts(model.outcomes)


def as_records(records, partition=0):
    return [Record(None, json.dumps(message).encode(), at_ms, 0, partition) for at_ms, message in records]


def by_the_simulator(records, policy, is_replay):
    simulator, log = Simulator(policy), as_records(records)
    simulator.catch_up(zip(log, *decode(log), strict=True)) if is_replay else simulator.feed(log)
    simulator.advance(from_ms(END_MS))
    return sorted((outcome.parent_id, outcome.outcome, outcome.reason) for outcome in simulator.outcomes)


def by_shards(rng, records, policy, directory):
    """Workers are down for a while, then read their partitions and each other's records in any order."""
    with ExitStack() as stack:
        shards = [
            stack.enter_context(Shard(directory / str(n), policy, partition=n, homes=HOMES)) for n in range(HOMES)
        ]
        streams = defaultdict(list)  # By sender and receiver. An input partition has no sender.

        def drain():
            while True:
                for sender, shard in enumerate(shards):
                    shard.commit()
                    for record in shard.take_routed():
                        streams[sender, partition_of(record.key, HOMES)].append(record)
                # As in a worker, a routed record waits for the shard's own earlier input.
                ready = [
                    (sender, home)
                    for (sender, home), unread in streams.items()
                    if unread and (sender is None or not streams.get((None, home)))
                ]
                if not ready:
                    return
                stream, size = rng.choice(ready), rng.randint(1, 6)
                shards[stream[1]].fold(streams[stream][:size])
                del streams[stream][:size]

        read_ms = 0
        for horizon_ms in [*sorted(rng.sample(range(START_MS, START_MS + 1500), rng.choice([0, 0, 1, 4]))), END_MS]:
            for at_ms, message in records:
                if read_ms <= at_ms < horizon_ms:
                    home = partition_of(message["parent_id"].encode(), HOMES)
                    streams[None, home] += as_records([(at_ms, message)], home)
            read_ms = horizon_ms
            for shard in shards:
                shard.clock_ms = horizon_ms
            drain()
            while due := [it for it in shards if sweeps.sweep(it.ledger, horizon_ms, it.retention)]:
                if rng.random() < 0.1:
                    rng.choice(due).restart()
                drain()
        return verdicts(outcome for shard in shards for outcome in shard.outcomes)


def check_trees(directory):
    reached = set()
    for seed in SEEDS:
        with seeded(seed) as rng:
            records, timeout_ms = tree(rng)
            policy, expected = (
                Policy(timeout_seconds=timeout_ms and timeout_ms / 1000),
                by_the_model(records, timeout_ms),
            )
            assert by_shards(rng, records, policy, directory) == expected
            assert by_the_simulator(records, policy, is_replay=False) == expected
            assert by_the_simulator(records, policy, is_replay=True) == expected
            reached |= {verdict[1:] for verdict in expected}
    return reached


def test_shards_the_simulator_and_replay_agree_with_the_model(tmp_path):
    assert len(check_trees(tmp_path)) == 6  # Each pair of outcome and reason, but for an empty parent's.


def test_the_model_fails_levels_that_fire_in_either_order(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_is_due_below", lambda *_: False)
    with pytest.raises(AssertionError):
        check_trees(tmp_path)
