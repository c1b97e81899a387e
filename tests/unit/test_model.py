"""Any log, in any batches, with a restart or a restore between any two, gives what the naive model gives.

Every field is compared, so with levels the shard keeps up record by record. test_trees.py lets it fall behind.

For a longer run: MODEL_SEEDS=5000 pytest tests/unit/test_model.py
"""

import os
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import starmap

import numpy as np
from msgspec.structs import replace

from processor.messages.encoding import encode_output
from processor.messages.records import Record, as_read
from processor.messages.refusals import Code
from processor.rules import Policy, Simulator
from processor.rules.parent import Roll
from processor.state import archive, formats, keys, missing, outbox, sweeps
from processor.state.cache import ParentCache
from processor.state.index import HashIndex
from processor.state.memory import Memory
from tests.unit import model as naive
from tests.unit.logs import START_MS, TICK_MS, random_log, seeded
from tests.unit.model_messages import AMENDABLE
from tests.unit.shard import Shard, exact

SEEDS = range(int(os.environ.get("MODEL_SEEDS", 100)))

EVERY_RULE = {
    *("result", *naive.FIELDS, *naive.FIELDS["register"], *Code),
    *(f"roll-up of {verdict}" for verdict in (naive.PASSED, naive.WITH_ERRORS, naive.FAILED)),
    *("refused roll-up", "reports_to after the outcome", "results refused in part", "extension", "duplicate"),
    *("result for forgotten children", "dropped parent", "default deadline waits", "complete", "cancelled"),
    *((naive.PASSED, reason) for reason in ("threshold_reached", "empty")),
    *((naive.WITH_ERRORS, reason) for reason in ("threshold_reached", "deadline")),
    *((naive.FAILED, reason) for reason in ("threshold_unreachable", "deadline", "cancelled")),
    *("a full failed_children", "a full missing_children"),
    *("correction", "correction after the summary", "correction of a resolved child", "lower revision"),
    *("summary released from below", "summary released as deadline", "summary released as cancelled"),
    *(f"leaves give {verdict}" for verdict in (naive.PASSED, naive.WITH_ERRORS, naive.FAILED)),
    *("cancel from above", "joined a cancelled parent", "roll-up to a cancelled parent"),
    *(f"amended {term}" for term in ("expected", "threshold_percentage", "min_successes")),
    *("amend repeated", "replaced expected repeated", "replaced deadline repeated"),
    *("deadline below moved later", "deadline below moved earlier"),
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


def with_any_clock(rng, record):
    """A worker that keeps up reads it at its true time, which then stands in for a wrong stamp."""
    stamp = rng.choice([record.timestamp] * 12 + [record.timestamp + naive.DAY, record.timestamp // 1000, -1])
    return as_read([replace(record, timestamp=stamp)], 0, record.timestamp)


def tell(model, record):
    source = {"partition": 0, "offset": record.offset}
    model.send(record.key and record.key.decode(), record.value, record.timestamp, source)


def assert_same_rejects(rejects, model, untimed=()):
    """A record may be both too large and malformed. A late stranger with no time is a stranger still."""

    def alike(at, code):
        is_stranger = at in untimed and code in ("unknown_child", "surplus_child")
        return at, "late" if is_stranger else code.replace("too_large", "malformed")

    expected = [(source and source["offset"], code) for source, code in model.rejects]
    assert Counter(starmap(alike, rejects)) == Counter(starmap(alike, expected))


def by_parent(outputs):
    return sorted(outputs, key=lambda output: output["parent_id"])


def assert_same_standings(look_up, model):
    """Of what repairs changed, an amend's terms are compared. The rest shows in the other fields."""
    for parent_id, expected in model.standings().items():
        standing = look_up(parent_id)
        for repair in standing["history"]:
            changes = repair["changes"] if repair["type"] == "amend" else {}
            repair["changes"] = {name: changes[name] for name in changes.keys() & AMENDABLE}
            if shares := changes.get("threshold_percentage"):
                shares[:] = [share and Fraction(share) for share in shares]
        assert {name: standing[name] for name in expected} == expected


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
    monkeypatch.setattr(missing, "DECLARED_PAGES_PER_STEP", rng.choice([1, 7]))
    monkeypatch.setattr(archive, "SEARCH_SECONDS_PER_STEP", rng.choice([-1, 10]))
    monkeypatch.setattr(archive, "LONG_DECLARED_PAGES", rng.choice([0, 64]))
    monkeypatch.setattr(archive, "FEW_PAGES", rng.choice([1, 8]))
    monkeypatch.setattr(archive, "INLINE_METADATA_BYTES", rng.choice([0, 128]))
    monkeypatch.setattr(outbox, "STEP_BYTES", rng.choice([1, 2 << 20]))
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
    kept = [each for each in parents if not each.forgotten]
    stored = {key[1:].decode(): formats.decode_parent(value) for key, value in store.scan(keys.PARENT)}
    awaited = {each.terms.get("reports_to") for each in parents if each.is_open} - {None}
    assert stored.keys() <= model.parents.keys() | awaited
    assert {name for name, parent in stored.items() if not parent.unborn} == model.parents.keys()
    assert len([*store.scan(keys.JOINED)]) <= sum(("reports_to" in each.terms) + len(each.departed) for each in parents)
    assert not [*store.scan(keys.HELD)]
    inline = sum(len(parent.roll(roll)) for parent in stored.values() for roll in Roll)
    paged = sum(len(formats.decode_page(value)[0]) for _, value in store.scan(b"s"))
    assert inline + paged == sum(len(each.given) + len(each.declared) for each in kept)
    assert len([*store.scan(keys.REVISED)]) == sum(
        final.revision > 0 for each in kept for final in each.results.values()
    )
    assert len([*store.scan(keys.HISTORY)]) == sum(len(each.history) for each in parents)
    assert len([*store.scan(keys.BELOW)]) == sum("reports_to" in parent.terms for parent in parents)
    assert len([*store.scan(keys.OPEN)]) == store.position().open_parents == sum(each.is_open for each in parents)


def compare_ledger(rng, directory, memory, reached):
    policy, arguments = defaults(rng)
    levels, short = rng.random() < 0.4, [(2 * TICK_MS, 10 * TICK_MS), (8 * TICK_MS, 8 * TICK_MS)]
    retention = rng.choice([(naive.DAY, 2 * naive.DAY), *([] if levels else short)])
    model, offset, untimed = naive.Model(*arguments, *retention), 0, set()
    with Shard(directory, policy, sweeps.Retention(*retention), memory) as shard:

        def fold(records):
            untimed.update(record.offset for record in records if record.untimed)
            fold_in_any_batches(rng, shard, records, reached)

        def advance(now_ms):
            reached.update({"sweep before a seal"} if shard.ledger.parents else ())
            while levels and (due_ms := min([now_ms, *sweeps.due_times_ms(shard.store, shard.retention)])) < now_ms:
                shard.advance(max(due_ms + 1, shard.clock_ms), fold=fold)
            shard.advance(now_ms, lambda: maybe_restart(rng, shard, reached), fold)
            model.advance(now_ms)

        ends = [naive.DAY // 24, *(days * naive.DAY for days in range(3, 18, 3))]
        for log, now_ms in [*random_log(rng, levels), *(([], START_MS + end_ms) for end_ms in ends)]:
            records = as_records(log, offset)
            offset += len(records)
            for some in [[record] for record in records] if levels else [records]:
                if not levels:
                    shard.clock_ms = model.clock = now_ms
                elif some[0].timestamp > model.clock:
                    advance(some[0].timestamp)
                fold(with_any_clock(rng, some[0]) if levels else some)
                for record in some:
                    tell(model, record)
                if levels:
                    shard.advance(model.clock, fold=fold)
            advance(now_ms)
            if model.has_raced:
                return
            assert_same_standings(shard.standing, model)
            assert_stores_no_more_than(model, shard.store)

        places = [dict(headers).get("threshold.reject.offset") for _, _, headers in shard.rejects]
        assert_same_rejects(zip([at and int(at) for at in places], shard.reject_codes(), strict=True), model, untimed)
        assert by_parent(shard.outcomes) == by_parent(model.outcomes)
        assert by_parent(shard.summaries) == by_parent(model.summaries)
    reached |= rules_reached(model)


def test_the_ledger_agrees_with_the_model(tmp_path, monkeypatch):
    reached = set()
    watch_shrinking(monkeypatch, ParentCache, reached)
    watch_shrinking(monkeypatch, HashIndex, reached)
    for seed in SEEDS:
        with seeded(seed) as rng, monkeypatch.context() as patch:
            compare_ledger(rng, tmp_path / "db", shrink_the_bounds(rng, patch), reached)
    assert (EVERY_RULE | EVERY_PATH) - reached == set()


def compare_simulator(rng):
    policy, arguments = defaults(rng)
    simulator, model = Simulator(policy), naive.Model(*arguments)
    records = as_records([record for log, _ in random_log(rng) for record in log], 0)
    simulator.feed(records)
    for record in records:
        tell(model, record)
    if model.has_raced:
        return
    assert_same_rejects([(record.offset, refusal.code) for record, refusal in simulator.rejects], model)
    assert by_parent(exact(encode_output(simulator.outcomes))) == by_parent(model.outcomes)
    assert by_parent(exact(encode_output(simulator.summaries))) == by_parent(model.summaries)
    assert_same_standings(lambda parent_id: exact(encode_output(simulator.standing(parent_id))), model)


def test_the_simulator_agrees_with_the_model():
    for seed in SEEDS:
        with seeded(seed) as rng:
            compare_simulator(rng)
