"""Reads the committed records of a topic, in lists as Kafka delivers them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Literal

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from processor.client.cluster import Cluster, explained

Start = Literal["earliest", "latest"]
Batches = AsyncGenerator[list[ConsumerRecord], None]

_POLL_MS = 500


async def read_stored(cluster: Cluster, topic: str) -> Batches:
    """What the topic holds now, and perhaps a little that arrives meanwhile."""
    partitions = await _partitions(cluster, topic)
    async with cluster.consumer(auto_offset_reset="earliest") as consumer:
        with explained(f"Cannot read {topic}"):
            ends = await consumer.end_offsets(partitions)
            consumer.assign(partitions)
            positions: dict[TopicPartition, int] = {}
            while True:
                # Positions, unlike records, move past transaction markers and aborted records.
                async with asyncio.timeout(cluster.timeout_seconds):
                    before, positions = positions, await _positions(consumer)
                unread = [partition for partition in partitions if positions[partition] < ends[partition]]
                if not unread:
                    return
                if positions != before:
                    silent_polls = 0
                elif (silent_polls := silent_polls + 1) * _POLL_MS > cluster.timeout_seconds * 1000:
                    raise TimeoutError("the brokers stopped answering")
                for records in (await consumer.getmany(*unread, timeout_ms=_POLL_MS)).values():
                    yield records


async def stored_offsets(cluster: Cluster, topic: str) -> dict[int, range]:
    """For each partition, up to its first open transaction."""
    partitions = await _partitions(cluster, topic)
    async with cluster.consumer() as consumer:
        with explained(f"Cannot read {topic}"):
            starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
    return {each.partition: range(starts[each], ends[each]) for each in partitions}


async def follow(cluster: Cluster, topic: str, start: Start) -> Batches:
    """Records without end, from partitions that are added later too. An outage is waited out.

    The first list is empty, and tells that the starting place is fixed.
    """
    partitions = await _partitions(cluster, topic)
    async with cluster.consumer(auto_offset_reset="earliest") as consumer:
        with explained(f"Cannot read {topic}"):
            _assign(consumer, partitions, await consumer.end_offsets(partitions) if start == "latest" else {})
            yield []
            while True:
                for records in (await consumer.getmany(timeout_ms=_POLL_MS)).values():
                    yield records
                if await cluster.partition_count(topic) > len(partitions):
                    partitions = await _partitions(cluster, topic)
                    _assign(consumer, partitions, await _positions(consumer))


async def follow_in_group(cluster: Cluster, topic: str, start: Start, group: str) -> Batches:
    """This member's share of the records. A list counts as done once the next is asked for."""
    await cluster.partition_count(topic)
    async with cluster.consumer(auto_offset_reset=start, group_id=group) as consumer:
        with explained(f"Cannot read {topic} in group {group}"):
            consumer.subscribe([topic])
            while True:
                for partition, records in (await consumer.getmany(timeout_ms=_POLL_MS, max_records=500)).items():
                    yield records
                    # After a rebalance, the partition's new owner reads these records again.
                    with suppress(CommitFailedError, IllegalStateError):
                        await consumer.commit({partition: records[-1].offset + 1})


async def _partitions(cluster: Cluster, topic: str) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for number in range(await cluster.partition_count(topic))]


async def _positions(consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
    return {partition: await consumer.position(partition) for partition in consumer.assignment()}


def _assign(consumer: AIOKafkaConsumer, partitions: list[TopicPartition], offsets: dict[TopicPartition, int]) -> None:
    consumer.assign(partitions)
    for partition, offset in offsets.items():
        consumer.seek(partition, offset)
