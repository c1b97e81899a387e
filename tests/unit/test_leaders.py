"""A leader commits once, steps down cleanly, and takes routed records in their turn. No broker."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from processor.clock import now_ms
from processor.kafka import tasks
from processor.kafka.batches import Slice
from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal
from processor.worker import delivery, work
from processor.worker.leader import Leader
from processor.worker.shard import Role
from tests.support.messages import homed, register, result, verdicts
from tests.unit.rig import NAMES, Kafka, drained, until, worker

P = homed(0)
INPUT, ROUTING = Partition(NAMES.input_topic, 0), Partition(NAMES.routing_topic, 0)
PASSED = [(P, "PASSED", "threshold_reached")]


@pytest.fixture
def kafka(monkeypatch):
    monkeypatch.setattr(work, "_LINGER_SECONDS", 0.005)
    return Kafka()


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_failed_commit_costs_the_leader_but_not_the_replica_or_an_outcome(kafka, tmp_path, when):
    async with worker(kafka, tmp_path, {0}) as shards:
        first = await until(lambda: shards[0].leader)
        store, kafka.fail_commit = first.ledger.store, when
        kafka.send(0, result(P, "a", expected=1))
        await drained(kafka, shards)
        assert shards[0].leader is not first
        assert shards[0].leader.ledger.store is store
        assert [stall.work for stall in tasks.stalls] == ["lead partition 0"]
    assert verdicts(kafka.outcomes()) == PASSED


@pytest.mark.parametrize(("how", "committed"), [("steps down", 1), ("is dismissed", 0)])
async def test_only_a_leader_that_steps_down_commits_what_it_has_folded(kafka, tmp_path, monkeypatch, how, committed):
    monkeypatch.setattr(work, "_LINGER_SECONDS", 60)
    async with worker(kafka, tmp_path, {0}) as shards:
        leader = await until(lambda: shards[0].leader)
        kafka.send(0, result(P, "a", expected=2))
        await until(lambda: leader.ledger.position.input_offset)
        await shards[0].step_down() if how == "steps down" else shards.assign(set(), {0})
        assert (shards[0].role, shards[0].leader) == (Role.STANDBY, None)
        assert shards[0].replica.open().position().input_offset == committed


async def test_a_fetch_that_outlasts_a_turn_goes_on_in_the_next(kafka, tmp_path, monkeypatch):
    def singly(_, fetched):
        return (Slice([record], 1, record.offset + 1) for part in fetched.slices() for record in part.records)

    turns = []
    monkeypatch.setattr(delivery.Reader, "slices", singly)
    clock = itertools.count(step=0.6 * delivery.TURN_SECONDS)  # A turn has time for one slice.
    monkeypatch.setattr(delivery, "time", SimpleNamespace(monotonic=clock.__next__))
    turn = delivery.Delivery.turn
    monkeypatch.setattr(delivery.Delivery, "turn", lambda self: turns.append(1) or turn(self))
    kafka.send(0, *(result(P, child, expected=3) for child in "abc"))
    async with worker(kafka, tmp_path, {0}) as shards:
        await drained(kafka, shards)
    assert (verdicts(kafka.outcomes()), len(turns)) == (PASSED, 3)


async def test_a_cancellation_that_leaks_into_a_leader_ends_the_worker(kafka, tmp_path, monkeypatch):
    async def leak(_):
        raise asyncio.CancelledError

    monkeypatch.setattr(Leader, "run", leak)
    async with worker(kafka, tmp_path, {1}) as shards:
        with pytest.raises(RuntimeError, match="leaked a cancellation into partition 1"):
            await shards.failure


async def test_a_forward_does_not_overtake_an_earlier_cancel(kafka, tmp_path):
    kafka.send(0, {"type": "cancel", "parent_id": P})
    kafka.send(1, result(P, "a", expected=1))
    kafka.readable[INPUT] = 0
    async with worker(kafka, tmp_path, {0, 1}) as shards:
        await until(lambda: shards[0].leader and shards[0].leader.lag()[ROUTING.topic])
        kafka.readable.clear()
        await drained(kafka, shards)
        shards[0].leader.sweep_until(now_ms() + 1)
        await until(kafka.outcomes)
    assert verdicts(kafka.outcomes()) == [(P, "FAILED", "cancelled")]


async def test_a_forward_does_not_wait_for_later_input(kafka, tmp_path):
    kafka.send(1, result(P, "a", expected=1))
    async with worker(kafka, tmp_path, {0}) as shards:
        await drained(kafka, shards)
        shards.assign({1}, {0})
        await until(lambda: kafka.logs[ROUTING])
        await until(lambda: now_ms() > kafka.logs[ROUTING][0].timestamp)
        kafka.send(0, *(register(homed(0, prefix="later"), 5) for _ in range(10)))
        kafka.readable[INPUT] = 5
        shards.assign({0, 1}, set())
        assert verdicts(await until(kafka.outcomes)) == PASSED


async def test_forwards_that_outlive_a_loss_are_not_taken_twice_and_deadlines_wait_for_the_rest(kafka, tmp_path):
    async with worker(kafka, tmp_path, {0}) as shards:
        await drained(kafka, shards)
        shards.assign({1}, {0})
        for child in "abc":
            kafka.send(1, result(P, child, expected=4), result(P, child, "no such status"))
            await drained(kafka, shards)
        kafka.first[ROUTING] = 2
        kafka.readable[Partition(INPUT.topic, 1)] = 0
        shards.assign({0, 1}, set())
        await until(lambda: shards[0].leader)
        await shards.group.flush()
        assert await shards.group.offsets([INPUT, ROUTING]) == {}

        kafka.readable.clear()
        kafka.send(1, result(P, "d"))
        await drained(kafka, shards)
        await shards.group.flush()
        assert list(await shards.group.offsets([INPUT, ROUTING])) == [INPUT, ROUTING]
        kafka.ids[ROUTING.topic] = "another"
        assert list(await shards.group.offsets([INPUT, ROUTING])) == [INPUT]
    assert verdicts(kafka.outcomes()) == PASSED
    assert len(kafka.values(NAMES.rejects_topic)) == 3


async def test_an_input_whose_tail_was_lost_and_refilled_is_read_from_where_the_logs_part(kafka, tmp_path):
    kafka.send(0, result(P, "a", expected=3), result(P, "b"))
    async with worker(kafka, tmp_path, {0}) as shards:
        await drained(kafka, shards)
    kafka.cut[INPUT] = 1
    del kafka.logs[INPUT][1:]
    kafka.send(0, result(P, "c"))
    async with worker(kafka, tmp_path, {0}) as shards:
        with pytest.raises(Fatal, match="cut short at offset 1"):
            await shards.failure
    async with worker(kafka, tmp_path, {0}, skip_expired_input=True):
        assert verdicts(await until(kafka.outcomes)) == PASSED


async def test_the_state_remembers_the_output_topics_when_the_group_does_not(kafka, tmp_path):
    async with worker(kafka, tmp_path, {0}) as shards:
        await drained(kafka, shards)
    kafka.offsets.clear()
    async with worker(kafka, tmp_path, {0}, rejects_topic="elsewhere") as shards:
        with pytest.raises(Fatal, match="rejects_topic is elsewhere"):
            await shards.failure


async def test_a_lost_forward_with_no_timestamp_is_read_again(kafka, tmp_path):
    kafka.send(1, result(P, "a", expected=1))
    source = kafka.logs[Partition(INPUT.topic, 1)]
    source[0] = replace(source[0], timestamp=None)  # As aiokafka gives -1.
    kafka.readable[ROUTING] = 0
    async with worker(kafka, tmp_path, {0, 1}) as shards:
        await until(lambda: kafka.logs[ROUTING])
        kafka.recreate(ROUTING.topic)
        kafka.readable.clear()
        await until(lambda: shards.failure.done() or kafka.outcomes())
        await drained(kafka, shards)
    assert verdicts(kafka.outcomes()) == PASSED


async def test_a_restore_that_is_given_too_early_an_end_repeats_no_outcome(kafka, tmp_path, monkeypatch):
    changelog, ends = Partition(NAMES.changelog_topic, 0), kafka.ends
    async with worker(kafka, tmp_path / "first", {0}) as shards:
        kafka.send(0, result(P, "a", expected=2))
        await drained(kafka, shards)
        stale = [len(kafka.logs[changelog])]
        kafka.send(0, result(P, "b"))
        await drained(kafka, shards)
    kafka.offsets.clear()  # The group has not heard of the last commit.
    kafka.readable[changelog] = stale[0]

    async def stale_once(partitions):
        if changelog not in partitions:
            return await ends(partitions)
        if stale:
            return {changelog: stale.pop()}
        kafka.readable.clear()
        return await ends(partitions)

    monkeypatch.setattr(kafka, "ends", stale_once)
    async with worker(kafka, tmp_path / "second", {0}) as shards:
        await drained(kafka, shards)
    assert verdicts(kafka.outcomes()) == PASSED
