"""Looks for a few keys among a topic's stored records, in the likeliest places first.

That is each key's own partition, from the newest record back. The other partitions follow, since a topic that has
grown put its earlier records elsewhere. A batch whose bytes hold none of the keys is never parsed.
"""

from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing

from aiokafka.record.util import encode_varint

from processor.client.cluster import Cluster, explained
from processor.kafka.cluster import Cluster as Fetcher
from processor.kafka.cluster import Partition
from processor.kafka.errors import OutOfRange
from processor.kafka.fetching import follow
from processor.kafka.tasks import persist
from processor.messages.partitioning import partitions_of
from processor.messages.records import Record

FIRST_STEP_RECORDS = 4096
_FETCH_BYTES = 2 << 20
_MOST_SCANNED_KEYS = 8  # Past that, parsing a batch is faster than scanning it for each key.


async def search(cluster: Cluster, topic: str, keys: Collection[bytes]) -> AsyncGenerator[list[Record], None]:
    """The committed records with these keys: a list for each fetch, so that the caller can stop at any time."""
    may_hold = _scanner(keys)
    async with cluster.fetcher() as fetcher:
        with explained(f"Cannot read {topic}"):
            stored = await persist(f"read {topic}", lambda: _stored(fetcher, topic))
        for number in dict.fromkeys([*partitions_of(list(keys), len(stored)), *range(len(stored))]):
            partition, unread, step = Partition(topic, number), stored[number], FIRST_STEP_RECORDS
            while unread:
                async with aclosing(_read(fetcher, partition, unread[-step:], keys, may_hold)) as fetches:
                    async for records in fetches:
                        yield records
                unread, step = unread[:-step], 2 * step


async def _stored(fetcher: Fetcher, topic: str) -> list[range]:
    await fetcher.describe([topic])
    return await fetcher.stored([Partition(topic, number) for number in range(fetcher.known_partitions(topic))])


async def _read(
    fetcher: Fetcher, partition: Partition, offsets: range, keys: Collection[bytes], may_hold: Callable[[bytes], bool]
) -> AsyncGenerator[list[Record], None]:
    offset = offsets.start
    with explained(f"Cannot read {partition.topic}"):
        while offset < offsets.stop:
            try:
                async with aclosing(follow(fetcher, partition, offset, lambda: _FETCH_BYTES)) as fetches:
                    async for fetched in fetches:
                        yield [
                            Record(each.key, each.value, each.timestamp, each.offset, partition.number)
                            for part in fetched.slices(may_hold)
                            for each in part.records
                            if each.key in keys
                        ]
                        if (offset := fetched.next_offset) >= min(offsets.stop, fetched.stable_end):
                            return
            except OutOfRange:  # Retention has moved the partition's start meanwhile.
                if (start := (await fetcher.starts([partition]))[partition]) <= offset:
                    return
                offset = start


def _scanner(keys: Collection[bytes]) -> Callable[[bytes], bool]:
    if len(keys) > _MOST_SCANNED_KEYS:
        return lambda _: True
    needles = list(map(_as_in_a_batch, keys))
    return lambda batch: any(needle in batch for needle in needles)


def _as_in_a_batch(key: bytes) -> bytes:
    length = bytearray()
    encode_varint(len(key), length.append)
    return bytes(length) + key
