"""Real shards, agent and RocksDB on a Kafka that is a few lists."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager

from processor.clock import now_ms
from processor.kafka.admin import GroupOffset
from processor.kafka.batches import Slice
from processor.kafka.cluster import Cluster, Partition, TopicView
from processor.kafka.errors import LostTail, OutOfRange, Recreated, Setback
from processor.messages.records import Record
from processor.settings import Settings
from processor.state.memory import Memory
from processor.worker.agreement import terms_of
from processor.worker.app import create_app
from processor.worker.disk import Disk
from processor.worker.group import Group
from processor.worker.shards import Shards
from processor.worker.shared import Shared
from tests.support import wire

PARTITIONS = 2
FETCH_RECORDS = 4  # Few, so that a commit takes several fetches.
NAMES = Settings()


class Kafka:
    """Stands in for the cluster and the topics. A log holds committed records, and None for a commit's marker."""

    tombstone_ms = None

    def __init__(self):
        self.logs = defaultdict(list)
        self.first = defaultdict(int)
        self.ids = defaultdict(lambda: "first")
        self.readable = {}  # Fetches stop at these offsets, as before a broker that is away.
        self.cut = {}  # A new leader's log parts from the one that was read at these offsets.
        self.fetched_from = defaultdict(list)
        self.epochs = defaultdict(int)
        self.offsets = {}
        self.fail_commit = None  # "before" or "after" the next commit takes effect.

    def append(self, partition, key, value, headers=(), timestamp=None):
        log = self.logs[partition]
        log.append(Record(key, value, timestamp or now_ms(), len(log), partition.number, 0, list(headers)))

    def send(self, number, *messages, timestamp=None):
        for message in messages:
            key, value = message["parent_id"].encode(), json.dumps(message).encode()
            self.append(Partition(NAMES.input_topic, number), key, value, timestamp=timestamp)

    def values(self, topic):
        logs = (self.logs[Partition(topic, number)] for number in range(PARTITIONS))
        return [record.value for log in logs for record in log if record]

    def outcomes(self):
        return list(map(json.loads, self.values(NAMES.outcomes_topic)))

    def recreate(self, topic):
        self.ids[topic] += " again"
        for partition in (Partition(topic, number) for number in range(PARTITIONS)):
            self.logs[partition], self.first[partition] = [], 0
            self.offsets.pop(partition, None)

    async def starts(self, partitions):
        return {each: self.first[each] for each in partitions}

    async def ends(self, partitions):
        return {each: len(self.logs[each]) for each in partitions}

    stored = Cluster.stored

    async def topic_ids(self, topics):
        return {topic: self.ids[topic] for topic in topics}

    def topic(self, topic):
        return TopicView(0, self.ids[topic], {})

    def known_partitions(self, topic):
        return PARTITIONS

    async def partition_counts(self, topics):
        return dict.fromkeys(topics, PARTITIONS)

    async def input_partitions(self):
        return PARTITIONS

    async def reach(self, shard):
        pass

    def close_lane(self, lane):
        pass


class _Fetched:
    def __init__(self, records, offset, stable_end, epoch):
        self._epoch = epoch
        self._records = records
        self.next_offset = offset + len(records)
        self.stable_end = stable_end

    def slices(self):
        yield Slice(list(filter(None, self._records)), 100, self.next_offset)

    def epoch_before(self, offset):
        return self._epoch


class _Producer:
    def __init__(self, kafka, name):
        kafka.epochs[name] += 1
        self._kafka, self._name, self._epoch = kafka, name, kafka.epochs[name]

    async def send(self, records):
        await asyncio.sleep(0)
        self._records = {partition: list(each) for partition, each in records.items()}
        return {
            partition: len(self._kafka.logs[partition]) + len(each) - 1 for partition, each in self._records.items()
        }

    async def commit(self):
        kafka = self._kafka
        failure, kafka.fail_commit = kafka.fail_commit, None
        if failure == "before" or kafka.epochs[self._name] != self._epoch:
            raise Setback("the commit was refused")
        for partition, records in self._records.items():
            for record in records:
                kafka.append(partition, *record)
            kafka.logs[partition].append(None)
        if failure == "after":
            raise Setback("the commit got no answer")


class _Group(Group):
    async def _fetch(self, partitions):
        return {each: self._cluster.offsets[each] for each in partitions if each in self._cluster.offsets}

    async def _store(self, offsets: dict[Partition, GroupOffset]):
        self._cluster.offsets |= offsets


class _Shared(Shared):
    async def follow(self, partition, offset, topic_id, epoch=-1):
        kafka = self.cluster
        kafka.fetched_from[partition].append(offset)
        while True:
            await asyncio.sleep(0)
            log = kafka.logs[partition]
            if kafka.ids[partition.topic] != topic_id:
                raise Recreated(partition.topic)
            if (cut := kafka.cut.get(partition, offset)) < offset and epoch == 0:
                raise LostTail(partition, cut)
            if not kafka.first[partition] <= offset <= len(log):
                raise OutOfRange
            if records := log[offset : min(offset + FETCH_RECORDS, kafka.readable.get(partition, len(log)))]:
                yield _Fetched(records, offset, len(log), epoch=int(partition in kafka.cut))
                offset += len(records)
            else:
                await asyncio.sleep(0.001)

    async def fence(self, transactional_id, changelog, topic_id):
        return _Producer(self.cluster, transactional_id)


@asynccontextmanager
async def worker(kafka, directory, leaders=(), standbys=(), **settings):
    """A worker's shards. `shards.failure` is the task that raises what would end its process."""
    settings = Settings(data_dir=directory, **settings)
    memory, (app, table), channel = Memory(settings.memory_mib), create_app(settings), asyncio.Queue()

    async def deliveries():
        while True:
            yield await channel.get()

    group, disk = _Group(settings, kafka, terms_of(settings)), Disk(directory / settings.app_id, table, memory)
    shards = Shards(
        _Shared(settings, memory, kafka, kafka, group, disk, lambda _, it: channel.put(it), lambda *_: None)
    )
    shards.group, shards.failure = group, asyncio.create_task(shards.run())
    agent = app.agents["check_thresholds"].fun(deliveries())
    tasks = [shards.failure, asyncio.create_task(agent), asyncio.create_task(group.run())]
    await shards.open()
    shards.assign(set(leaders), set(standbys))
    try:
        yield shards
    finally:
        await shards.stop()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def until(condition):
    return await wire.until(condition, timeout=20, interval=0.001)


async def drained(kafka, shards):
    """Until every leader serves, and has committed all that it can read."""

    def is_drained(shard):
        return (leader := shard.leader) and (leader.committed.input_offset, leader.committed.routing_offset) == (
            len(kafka.logs[leader.input]),
            len(kafka.logs[leader.routing]),
        )

    await until(
        lambda: (shards.failure.done() and shards.failure.result()) or all(map(is_drained, shards.leading.values()))
    )
