"""The horizon on real shards, when the routing topic loses records. No broker."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from processor.kafka.cluster import Partition
from processor.worker import horizon, work
from tests.support.messages import homed, register, result, verdicts
from tests.unit.rig import NAMES, Kafka, until, worker

P = homed(0)
ROUTING = Partition(NAMES.routing_topic, 0)


@pytest.fixture
def kafka(monkeypatch):
    monkeypatch.setattr(work, "_LINGER_SECONDS", 0.005)
    monkeypatch.setattr(horizon, "_LONGEST_PAUSE_SECONDS", 0.01)
    return Kafka()


@asynccontextmanager
async def moving(kafka, shards):
    """A horizon that is on its way, and the list of the times that it has reached."""
    moved, reached = horizon.Horizon(NAMES, kafka, kafka, shards.group), []
    task = asyncio.create_task(moved.run(lambda _: not reached, reached.append))
    try:
        yield moved, reached
    finally:
        task.cancel()


async def test_it_does_not_wait_for_an_end_that_a_recreated_topic_no_longer_has(kafka, tmp_path):
    kafka.send(1, result(P, "a", expected=1))
    kafka.readable[ROUTING] = 0
    async with worker(kafka, tmp_path, {0, 1}) as shards:
        await until(lambda: kafka.logs[ROUTING])
        kafka.logs[ROUTING] += [None] * 100
        async with moving(kafka, shards) as (moved, reached):
            await until(lambda: moved.held_by.get(ROUTING))
            kafka.recreate(ROUTING.topic)
            kafka.readable.clear()
            await until(lambda: reached)
    assert verdicts(kafka.outcomes()) == [(P, "PASSED", "threshold_reached")]


async def test_it_waits_for_the_roll_ups_that_one_shard_has_lost_and_another_must_tell_again(kafka, tmp_path):
    other = Partition(ROUTING.topic, 1)
    kafka.send(0, register(P, 1))
    kafka.send(1, result(homed(1), "a", expected=1, reports_to=P))
    kafka.readable = {ROUTING: 0, other: 0}
    async with worker(kafka, tmp_path, {0, 1}) as shards, moving(kafka, shards) as (moved, reached):
        await until(lambda: moved.held_by.get(ROUTING))
        kafka.first[ROUTING] = len(kafka.logs[ROUTING])
        await until(lambda: shards[0].leader.committed.repeats_until)
        del kafka.readable[ROUTING]
        await until(lambda: reached or moved.held_by.get(other))
        assert not reached
        kafka.readable.clear()
        await until(lambda: reached)
        assert kafka.outcomes()[0]["parent_id"] == P
