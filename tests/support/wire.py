"""The worker's Kafka client, used in the test's own process."""

import asyncio
import uuid
from contextlib import asynccontextmanager

from processor.kafka.cluster import Cluster, Partition
from processor.kafka.fetching import follow
from processor.kafka.producer import Producer
from processor.kafka.tasks import persist
from processor.settings import load_settings
from tests.support.waiting import TIMEOUT_SECONDS


class Wire:
    """A connected `cluster`, with a `name` of its own for its client ID, transactional ID and topic."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.partition = Partition(name, 0)

    async def topic_id(self):
        return (await persist("find the topic", lambda: self.cluster.topic_ids([self.name])))[self.name]

    async def fence(self, own=None):
        return await persist("fence", lambda: Producer.fence(self.cluster, self.name, own))

    async def commit(self, producer, *values, partition=None):
        await producer.send({partition or self.partition: [(None, value, []) for value in values]})
        await producer.commit()

    def follow(self, offset=0, partition=None, **options):
        return follow(self.cluster, partition or self.partition, offset, lambda: 1 << 20, **options)


@asynccontextmanager
async def connected(brokers, **settings):
    name = f"test-{uuid.uuid4().hex[:8]}"
    cluster = Cluster(load_settings(brokers=brokers, app_id=name, **settings))
    try:
        async with asyncio.timeout(2 * TIMEOUT_SECONDS):
            await persist("reach Kafka", cluster.connect)
            yield Wire(cluster, name)
    finally:
        await cluster.close()


async def take(fetches, count):
    """The values of the next fetches, once there are at least that many."""
    values = []
    while len(values) < count:
        values += [record.value for part in (await anext(fetches)).slices() for record in part.records]
    return values


async def until(condition, timeout=TIMEOUT_SECONDS, interval=0.02):
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(interval)
    return value
