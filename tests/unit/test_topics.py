"""Topics whose configuration or permissions are unusual. No broker."""

import asyncio

import pytest

from processor.kafka import admin
from processor.kafka.errors import Fatal
from processor.worker.topics import Topics
from tests.unit.rig import NAMES, PARTITIONS, until


class Cluster:
    def __init__(self):
        self.counts = {}

    async def partition_counts(self, topics):
        return {topic: self.counts.get(topic, PARTITIONS) for topic in topics}

    async def describe(self, topics):
        pass


async def prepared(cluster, monkeypatch, changelog=()):
    async def topic_configs(_, topics, names):
        configs = {topic: {"cleanup.policy": "delete", "max.message.bytes": "1048588"} for topic in topics}
        configs[NAMES.changelog_topic].update(changelog, **{"cleanup.policy": "compact"})
        return configs

    monkeypatch.setattr(admin, "topic_configs", topic_configs)
    topics = Topics(NAMES, cluster)
    await topics.prepare()
    return topics


@pytest.mark.parametrize(
    ("config", "kept_ms"), [({}, None), ({"delete.retention.ms": "-1"}, None), ({"delete.retention.ms": "0"}, 0)]
)
async def test_deletions_are_kept_for_ever_unless_the_broker_gives_a_time(monkeypatch, config, kept_ms):
    assert (await prepared(Cluster(), monkeypatch, config)).tombstone_ms == kept_ms


async def test_a_partition_that_may_not_be_added_holds_up_no_other(monkeypatch, caplog):
    async def deny(*_):
        raise Fatal("it may not be grown")

    monkeypatch.setattr(admin, "grow_topic", deny)
    topics = await prepared(cluster := Cluster(), monkeypatch)
    cluster.counts[NAMES.input_topic] = PARTITIONS + 1
    waiting = asyncio.create_task(topics.reach(PARTITIONS))
    await until(lambda: "may not be grown" in caplog.text)
    await until(asyncio.create_task(topics.reach(0)).done)
    assert waiting.cancel()
