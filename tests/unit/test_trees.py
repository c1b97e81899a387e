"""A tree's verdicts and totals depend on its records alone: not on IDs, a shard that is behind, or an outage.

For a longer run: MODEL_SEEDS=5000 pytest tests/unit/test_trees.py
"""

import json
import os
from collections import defaultdict
from contextlib import ExitStack

import pytest

from processor.messages.decoding import decode
from processor.messages.encoding import encode_output
from processor.messages.partitioning import partition_of
from processor.messages.records import Record, as_read
from processor.messages.times import from_ms
from processor.rules import Policy, Simulator, timing
from processor.state import sweeps
from tests.unit import model as naive
from tests.unit.logs import START_MS, seeded
from tests.unit.shard import Shard, exact

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 100)) // 2)
HOMES = 3
CUT_OFF_MS = START_MS + 600
FIRST_DEADLINE_MS = CUT_OFF_MS - 100
END_MS = START_MS + 10_000
STANDING = ("succeeded", "failed", "totals", "current", "closed_by", "is_open")


def repair(rng):
    moved = {"type": "amend", "revision": 1, "deadline": naive.instant(CUT_OFF_MS + rng.choice([-150, 150]))}
    extended = {"type": "amend", "revision": 1, "extend_seconds": 0.15}
    lowered = {"type": "amend", "revision": 1, "threshold_percentage": 30}
    repairs = [{"type": "cancel"}, {"type": "resolve_remaining", "status": "failure"}, moved, extended, lowered]
    return rng.choice(repairs) | {"below": rng.random() < 0.8}


def overtakes(later, repair):
    """Whether a later record below may, after a backlog, act before the repair comes down, to another effect."""
    if not repair["below"] or later["parent_id"] == repair["parent_id"]:
        return False
    if "extend_seconds" in repair:
        return "deadline" in later
    return repair["type"] == "cancel" or "deadline" in repair


def tree(rng):
    """Three levels, mostly with one cut-off. Each record is (time, message), and no two have the same time."""
    names = [f"{rng.choice('amz')}{number}" for number in rng.sample(range(100), 20)]
    times = iter(sorted(rng.sample(range(START_MS + 1, START_MS + 250), 40)))
    later = iter(rng.sample([at for at in range(START_MS + 251, START_MS + 900) if at % 50], 200))
    records, uses_setting = [], rng.random() < 0.3

    def grow(level, above):
        name, size, first = names.pop(), rng.randint(1, 3), len(records)
        terms = {"expected": size, "threshold_percentage": rng.choice([100, 50, 30]), "reports_to": above}
        terms["decide"] = rng.choice(["early", "when_complete"])
        terms["count"] = rng.choice(["children", "leaves" if level else "children"])
        if deadline := rng.choice(
            [None] * (12 if uses_setting else 1) + [CUT_OFF_MS + d for d in (0, 0, 0, -100, 100)]
        ):
            terms["deadline"] = naive.instant(deadline)
        records.append((next(times), {"type": "register", "parent_id": name, **terms}))
        for child in range(size):
            if level and rng.random() < 0.95:
                grow(level - 1, name)
            elif not level and rng.random() < 0.8:
                for revision in rng.choice([[0]] * 8 + [[0, 1], [1, 1, 2]]):
                    status = "failure" if rng.random() < 0.2 else "success"
                    result = {"child_id": child, "status": status, "revision": revision}
                    records.append((next(later), {"parent_id": name, **result}))
        if rng.random() < 0.3:
            at_ms, message = next(later), {"parent_id": name, **repair(rng)}
            records[first:] = [each for each in records[first:] if each[0] < at_ms or not overtakes(each[1], message)]
            records.append((at_ms, message))
        if rng.random() < 0.15:
            extension = {"type": "register", "deadline": naive.instant(CUT_OFF_MS + 200)}
            records.append((next(later), {"parent_id": name, **extension}))

    grow(2, None)
    return sorted(records, key=lambda record: record[0]), 400 if uses_setting else None


def ending(outcomes, summaries, look_up):
    """For each parent that has an outcome: its verdict, its summary's totals, and how it stands in the end."""
    verdicts = {each["parent_id"]: (each["outcome"], each["reason"]) for each in outcomes}
    assert len(verdicts) == len(outcomes) == len({each["parent_id"] for each in outcomes + summaries})
    # Where no verdict can rest on them, they may hold a change below that came just after the last summary.
    judged = [each for each in summaries if each["reports_to"] or look_up(each["parent_id"])["count"] == "leaves"]
    totals = sorted((each["parent_id"], each["totals"]) for each in judged)
    standings = {name: [look_up(name)[field] for field in STANDING] for name in verdicts}
    return {"verdicts": verdicts, "totals": totals, "standings": standings}


def by_the_model(records, timeout_ms):
    model = naive.Model(timeout=timeout_ms)
    model.advance(START_MS)
    for at_ms, message in records:
        model.send(None, json.dumps(message), at_ms, None)
    model.advance(END_MS)
    return ending(model.outcomes, model.summaries, model.standings().get)


def as_records(records, partition=0):
    return [Record(None, json.dumps(message).encode(), at_ms, 0, partition) for at_ms, message in records]


def by_the_simulator(records, policy, is_replay):
    simulator, log = Simulator(policy), as_records(records)
    simulator.catch_up(zip(log, *decode(log), strict=True)) if is_replay else simulator.feed(log)
    simulator.advance(from_ms(END_MS))
    outputs = exact(encode_output([simulator.outcomes, simulator.summaries]))
    return ending(*outputs, lambda name: exact(encode_output(simulator.standing(name))))


def by_shards(rng, records, policy, directory, skewed=False):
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

        def sweep(horizon_ms):
            """As in a worker, a repair that has yet to come down holds the horizon back."""
            horizon_ms = min(horizon_ms, *(it.ledger.position.first_order_ms or horizon_ms for it in shards))
            return [it for it in shards if sweeps.sweep(it.ledger, horizon_ms, it.retention)]

        read_ms = 0
        for horizon_ms in [*sorted(rng.sample(range(START_MS, START_MS + 1500), rng.choice([0, 0, 1, 4]))), END_MS]:
            for at_ms, message in records:
                if read_ms <= at_ms < horizon_ms:
                    home = partition_of(message["parent_id"].encode(), HOMES)
                    # A fast clock looks like lateness once its record is read after a deadline.
                    stamps = [at_ms, -1, at_ms // 1000, *[at_ms + naive.DAY] * (horizon_ms <= FIRST_DEADLINE_MS)]
                    record = as_records([(rng.choice(stamps) if skewed else at_ms, message)], home)
                    streams[None, home] += as_read(record, home, horizon_ms)
            read_ms = horizon_ms
            for shard in shards:
                shard.clock_ms = horizon_ms
            drain()
            while due := sweep(horizon_ms):
                if rng.random() < 0.1:
                    rng.choice(due).restart()
                drain()
        return ending(
            [outcome for shard in shards for outcome in shard.outcomes],
            [summary for shard in shards for summary in shard.summaries],
            lambda name: shards[partition_of(name.encode(), HOMES)].standing(name),
        )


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
            reached |= set(expected["verdicts"].values())
    return reached


def test_shards_the_simulator_and_replay_agree_with_the_model(tmp_path):
    assert len(check_trees(tmp_path)) == 6  # Each pair of outcome and reason, but for an empty parent's.


def test_wrong_clocks_change_no_verdict_that_does_not_rest_on_order(tmp_path):
    for seed in SEEDS[::2]:
        with seeded(seed) as rng:
            records = [
                (at_ms, message | {"decide": "when_complete"})
                for at_ms, message in tree(rng)[0]
                if "expected" in message or (message.get("revision") == 0 and at_ms < FIRST_DEADLINE_MS)
            ]
            assert by_shards(rng, records, Policy(), tmp_path, skewed=True) == by_the_model(records, None)


def test_the_model_fails_levels_that_fire_in_either_order(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_is_due_below", lambda *_: False)
    with pytest.raises(AssertionError):
        check_trees(tmp_path)
