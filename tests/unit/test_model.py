"""Any log, in any batches, with a restart or a restore between any two, gives what the naive model gives.

For a longer run: MODEL_SEEDS=5000 pytest tests/unit/test_model.py
"""

import os
from decimal import Decimal

import numpy as np

from processor.messages.encoding import encode_output
from processor.messages.records import Record
from processor.messages.refusals import Code
from processor.rules import Policy, Simulator, rolls
from processor.rules.parent import Roll
from processor.state import archive, formats, keys, sweeps
from processor.state.cache import ParentCache
from processor.state.index import HashIndex
from processor.state.memory import Memory
from tests.unit import model as naive
from tests.unit.logs import START_MS, TICK_MS, random_log, seeded
from tests.unit.shard import Shard, exact

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 100)))

EVERY_RULE = {
    *("result", *naive.FIELDS, *naive.FIELDS["register"], *Code),
    *(f"roll-up of {verdict}" for verdict in (naive.PASSED, naive.WITH_ERRORS, naive.FAILED)),
    *("refused roll-up", "reports_to after the outcome", "results refused in part", "extension", "duplicate"),
    *("result for forgotten children", "dropped parent", "complete", "cancelled"),
    *((naive.PASSED, reason) for reason in ("threshold_reached", "empty")),
    *((naive.WITH_ERRORS, reason) for reason in ("threshold_reached", "deadline")),
    *((naive.FAILED, reason) for reason in ("threshold_unreachable", "deadline", "cancelled")),
    *("a full failed_children", "a full missing_children"),
}
EVERY_PATH = {
    *("fold during a commit", "fold put off", "sweep before a seal", "restart", "restore"),
    *("ParentCache shrank", "HashIndex shrank"),
    *(f"page of roll {roll}" for roll in range(3)),
}


def colliding_hashes(pairs):
    return np.array([sum(child.encode()) % 3 << 62 for _, child in pairs], np.uint64)


def defaults(rng):
    """A policy, and the model's arguments for the same."""
    percentage, timeout_ms = rng.choice(["100", "100", "62.5"]), rng.choice([None, None, 12 * TICK_MS])
    return Policy(Decimal(percentage), timeout_ms and timeout_ms / 1000), (percentage, timeout_ms)


def as_records(log, first_offset):
    numbered = enumerate(log, first_offset)
    return [Record(key and key.encode(), value.encode(), at_ms, offset, 0) for offset, (key, value, at_ms) in numbered]


def tell(model, record):
    source = {"partition": 0, "offset": record.offset}
    model.send(record.key and record.key.decode(), record.value, record.timestamp, source)


def assert_same_rejects(rejects, model):
    """A record may be both too large and malformed, and then either code is right."""
    expected = [(source and source["offset"], code.replace("too_large", "malformed")) for source, code in model.rejects]
    assert [(offset, code.replace("too_large", "malformed")) for offset, code in rejects] == expected


def rules_reached(model):
    reached = model.reached | {code for _, code in model.rejects}
    reached |= {(outcome["outcome"], outcome["reason"]) for outcome in model.outcomes}
    for summary in model.summaries:
        reached.add(summary["closed_by"])
        reached |= {f"a full {name}" for name in summary if type(summary[name]) is list and len(summary[name]) == 100}
    return reached


def fold_in_any_batches(rng, shard, records, reached):
    folded = sealed = applied = 0
    largest = rng.choice([1, 3, 10, 40])
    while folded < len(records):
        batch = records[folded : folded + rng.randint(1, largest)]
        reached |= {"fold during a commit"} if shard.sealed else set()
        reached |= {"fold put off"} if shard.fold(batch) else set()
        folded += len(batch)
        if rng.random() < 0.6:
            shard.seal()
            sealed, applied = folded, sealed
        if rng.random() < 0.4:
            shard.apply()
            applied = sealed
        if maybe_restart(rng, shard, reached):
            folded = sealed = applied
    reached |= {f"page of roll {key[-5]}" for key in shard.changelog if key.startswith(b"s")}


def maybe_restart(rng, shard, reached):
    [how] = rng.choices([None, "restart", "restore"], [91, 7, 2])
    if how:
        shard.restart(wipe=how == "restore")
        reached.add(how)
    return how


def shrink_the_bounds(rng, monkeypatch):
    monkeypatch.setattr(archive, "INLINE_CHILDREN", rng.choice([0, 1, 3, 32]))
    monkeypatch.setattr(archive, "PAGE_CHILDREN", rng.choice([1, 2, 5, 128]))
    monkeypatch.setattr(archive, "PAGES_PER_STEP", rng.choice([2, 1024]))
    monkeypatch.setattr(archive, "INDEXED_PARENTS", rng.choice([1, 1000]))
    monkeypatch.setattr(sweeps, "PARENTS_PER_STEP", rng.choice([1, 4096]))
    monkeypatch.setattr(sweeps, "PAGES_PER_STEP", rng.choice([3, 8192]))
    monkeypatch.setattr(rolls, "DECLARED_PER_PASS", rng.choice([1, 3, 1000]))
    if rng.random() < 0.4:
        monkeypatch.setattr(archive, "child_hashes", colliding_hashes)
    memory = Memory(256)
    memory.derived_bytes = rng.choice([0, 9000, memory.derived_bytes])
    return memory


def watch_shrinking(monkeypatch, kind, reached):
    def shrink(self, original=kind.shrink):
        before = self.size_bytes
        original(self)
        if self.size_bytes < before:
            reached.add(f"{kind.__name__} shrank")

    monkeypatch.setattr(kind, "shrink", shrink)


def assert_stores_no_more_than(model, store):
    parents = model.parents.values()
    stored = {key[1:].decode(): formats.decode_parent(value) for key, value in store.scan(keys.PARENT)}
    assert stored.keys() == model.parents.keys()
    inline = sum(len(parent.roll(roll)) for parent in stored.values() for roll in Roll)
    paged = sum(len(formats.decode_page(value)[0]) for _, value in store.scan(b"s"))
    assert inline + paged == sum(len(each.results) + len(each.declared) for each in parents if not each.forgotten)
    assert len([*store.scan(keys.BELOW)]) == sum("reports_to" in parent.terms for parent in parents)
    assert len([*store.scan(keys.OPEN)]) == store.position().open_parents == sum(not each.closed_by for each in parents)


def compare_ledger(rng, directory, memory, reached):
    policy, arguments = defaults(rng)
    retention = rng.choice([(2 * TICK_MS, 10 * TICK_MS), (8 * TICK_MS, 8 * TICK_MS), (naive.DAY, 2 * naive.DAY)])
    model, offset = naive.Model(*arguments, *retention), 0
    with Shard(directory, policy, sweeps.Retention(*retention), memory) as shard:

        def deliver_roll_ups():
            shard.commit()
            while roll_ups := shard.take_roll_ups():
                fold_in_any_batches(rng, shard, roll_ups, reached)
                shard.commit()
            while model.roll_ups:
                model.deliver(model.roll_ups.pop(0))

        def sweep():
            reached.update({"sweep before a seal"} if shard.ledger.parents else ())
            shard.advance(model.clock, between=lambda: maybe_restart(rng, shard, reached))
            model.advance(model.clock, [summary["parent_id"] for summary in shard.summaries[len(model.summaries) :]])

        rounds = [*random_log(rng), *(([], START_MS + days * naive.DAY) for days in range(3, 18, 3))]
        for log, now_ms in rounds:
            shard.clock_ms = model.clock = now_ms
            records = as_records(log, offset)
            offset += len(records)
            fold_in_any_batches(rng, shard, records, reached)
            for record in records:
                tell(model, record)
            if rng.random() < 0.6:
                deliver_roll_ups()
            sweep()
            assert_stores_no_more_than(model, shard.store)
        deliver_roll_ups()

        places = [dict(headers).get("threshold.reject.offset") for _, _, headers in shard.rejects]
        assert_same_rejects(zip([at and int(at) for at in places], shard.reject_codes(), strict=True), model)
        assert shard.outcomes == model.outcomes
        assert shard.summaries == model.summaries
    reached |= rules_reached(model)


def test_the_ledger_agrees_with_the_model(tmp_path, monkeypatch):
    reached = set()
    watch_shrinking(monkeypatch, ParentCache, reached)
    watch_shrinking(monkeypatch, HashIndex, reached)
    for seed in SEEDS:
        with seeded(seed) as rng, monkeypatch.context() as patch:
            compare_ledger(rng, tmp_path / "db", shrink_the_bounds(rng, patch), reached)
    assert (EVERY_RULE | EVERY_PATH) - reached == set()


def settle(model, now_ms):
    """As the simulator does: each roll-up arrives at once, and deadlines fire one by one."""
    while model.roll_ups or model.overdue(now_ms):
        if model.roll_ups:
            model.deliver(model.roll_ups.pop(0))
        else:
            model.expire(model.overdue(now_ms)[0])


def compare_simulator(rng):
    policy, arguments = defaults(rng)
    simulator, model, now_ms = Simulator(policy), naive.Model(*arguments), 0
    records = as_records([record for log, _ in random_log(rng) for record in log], 0)
    simulator.feed(records)
    for record in records:
        if record.timestamp > now_ms:
            settle(model, now_ms := record.timestamp)
        tell(model, record)
        settle(model, 0)
    assert_same_rejects([(record.offset, refusal.code) for record, refusal in simulator.rejects], model)
    assert exact(encode_output(simulator.outcomes)) == model.outcomes
    assert exact(encode_output(simulator.summaries)) == model.summaries


def test_the_simulator_agrees_with_the_model():
    for seed in SEEDS:
        with seeded(seed) as rng:
            compare_simulator(rng)
