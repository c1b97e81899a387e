"""Finds the record with a given key in a topic, for any number of waiters at once.

One reader follows the topic from its end, and a search finds the keys that came before. A client that keeps asking
reads the whole topic once, and from then on searches only for a key that it has seen and no longer keeps.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import aclosing

from aiokafka import ConsumerRecord

from processor.client.cluster import Cluster
from processor.client.reading import follow, read_stored
from processor.client.searching import search
from processor.messages.records import Record

KEPT_BYTES = 64 * 2**20
SEARCHES_BEFORE_READING_ALL = 4
_ENTRY_BYTES = 400
_FILTER_BITS = 2**26


class Finder:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._waiters: dict[bytes, set[asyncio.Future[Record]]] = {}
        self._kept: OrderedDict[bytes, Record] = OrderedDict()
        self._kept_bytes = 0
        # A Bloom filter of the keys pushed out. A false hit costs a scan, never a wrong answer.
        self._dropped = bytearray()
        self._sought: set[bytes] = set()  # By the next search.
        self._search_wanted = asyncio.Event()
        self._has_read_all = False
        self._readers: asyncio.Task[None] | None = None

    async def find(self, key: bytes) -> Record:
        """The record under `key`, as soon as there is one."""
        if (record := self._kept.get(key)) is not None:
            return record
        if self._readers is None:
            self._readers = asyncio.create_task(self._read())
        if not self._has_read_all or self._may_be_dropped(key):
            self._sought.add(key)
            self._search_wanted.set()
        waiter = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(key, set())
        waiters.add(waiter)
        try:
            found: Record = await waiter
            return found
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[key]
                self._sought.discard(key)

    async def stop(self, error: Exception) -> None:
        """End the readers. Whoever still waits gets `error`."""
        if self._readers:
            self._readers.cancel()
            await asyncio.wait([self._readers])
        self._fail(error)

    async def _read(self) -> None:
        following = asyncio.Event()
        try:
            async with asyncio.TaskGroup() as readers:
                readers.create_task(self._follow(following))
                readers.create_task(self._search(following, readers))
        except ExceptionGroup as errors:
            self._readers, self._has_read_all = None, False
            self._fail(errors.exceptions[0])

    async def _follow(self, following: asyncio.Event) -> None:
        async with aclosing(follow(self._cluster, self._topic, "latest")) as batches:
            async for records in batches:
                following.set()
                self._see(records)

    async def _search(self, following: asyncio.Event, readers: asyncio.TaskGroup) -> None:
        # In this order, a search ends no earlier than the follower began, and no record falls between them.
        await following.wait()
        searches = 0
        while True:
            await self._search_wanted.wait()
            self._search_wanted.clear()
            keys, self._sought = self._sought, set()
            if not keys:
                continue
            if (searches := searches + 1) == SEARCHES_BEFORE_READING_ALL:
                readers.create_task(self._read_all())
            async with aclosing(search(self._cluster, self._topic, keys)) as batches:
                async for records in batches:
                    self._see(records)
                    if not any(map(self._waiters.get, keys)):
                        break

    async def _read_all(self) -> None:
        async with aclosing(read_stored(self._cluster, self._topic)) as batches:
            async for records in batches:
                self._see(records)
        self._has_read_all = True

    def _see(self, records: Sequence[ConsumerRecord | Record]) -> None:
        for seen in records:
            key, value = seen.key, seen.value
            if key is None or value is None or key in self._kept:
                continue
            self._kept[key] = record = Record(key, value, seen.timestamp, seen.offset, seen.partition)
            self._kept_bytes += len(key) + len(value) + _ENTRY_BYTES
            if key in self._waiters:
                self._sought.discard(key)
                for waiter in self._waiters[key]:
                    if not waiter.done():
                        waiter.set_result(record)
        while self._kept_bytes > KEPT_BYTES:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        key, record = self._kept.popitem(last=False)
        self._kept_bytes -= len(key) + len(record.value or b"") + _ENTRY_BYTES
        self._dropped = self._dropped or bytearray(_FILTER_BITS // 8)
        bit = hash(key) % _FILTER_BITS
        self._dropped[bit >> 3] |= 1 << (bit & 7)

    def _may_be_dropped(self, key: bytes) -> bool:
        bit = hash(key) % _FILTER_BITS
        return bool(self._dropped and self._dropped[bit >> 3] & 1 << (bit & 7))

    def _fail(self, error: Exception) -> None:
        for waiters in self._waiters.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(error)
