"""Finds the record with a given key in a topic, for any number of waiters at once.

Two readers serve them all: one follows the topic from its end, and one goes through what came before.
The records seen last are kept, so the topic is read again only for a key that has been pushed out.
"""

import asyncio
from collections import OrderedDict
from contextlib import aclosing

from aiokafka import ConsumerRecord

from processor.client.cluster import Cluster
from processor.client.reading import follow, read_stored

KEPT_BYTES = 64 * 2**20
_ENTRY_BYTES = 170
_FILTER_BITS = 2**26


class Finder:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._waiters: dict[bytes, set[asyncio.Future[bytes]]] = {}
        self._kept: OrderedDict[bytes, bytes] = OrderedDict()
        self._kept_bytes = 0
        # A Bloom filter of the keys pushed out. A false hit costs a scan, never a wrong answer.
        self._dropped = bytearray()
        self._sought: set[bytes] = set()
        self._scan_wanted = asyncio.Event()
        self._readers: asyncio.Task[None] | None = None

    async def find(self, key: bytes) -> bytes:
        """The value under `key`, as soon as there is one."""
        if (value := self._kept.get(key)) is not None:
            return value
        if self._readers is None:
            self._readers = asyncio.create_task(self._read())
        if self._dropped and self._dropped[(bit := hash(key) % _FILTER_BITS) >> 3] & 1 << (bit & 7):
            self._sought.add(key)
            self._scan_wanted.set()
        waiter = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(key, set())
        waiters.add(waiter)
        try:
            found: bytes = await waiter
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
                readers.create_task(self._scan(following))
        except ExceptionGroup as errors:
            self._readers = None
            self._fail(errors.exceptions[0])

    async def _follow(self, following: asyncio.Event) -> None:
        async with aclosing(follow(self._cluster, self._topic, "latest")) as batches:
            async for records in batches:
                following.set()
                self._see(records)

    async def _scan(self, following: asyncio.Event) -> None:
        # In this order, the scan ends no earlier than the follower began, and no record falls between them.
        await following.wait()
        first = True
        while True:
            self._scan_wanted.clear()
            async with aclosing(read_stored(self._cluster, self._topic)) as batches:
                async for records in batches:
                    self._see(records)
                    if not first and not self._sought:
                        break
            first = False
            await self._scan_wanted.wait()

    def _see(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            key, value = record.key, record.value
            if key is None or value is None or key in self._kept:
                continue
            self._kept[key] = value
            self._kept_bytes += len(key) + len(value) + _ENTRY_BYTES
            if key in self._waiters:
                self._sought.discard(key)
                for waiter in self._waiters[key]:
                    if not waiter.done():
                        waiter.set_result(value)
        while self._kept_bytes > KEPT_BYTES:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        key, value = self._kept.popitem(last=False)
        self._kept_bytes -= len(key) + len(value) + _ENTRY_BYTES
        self._dropped = self._dropped or bytearray(_FILTER_BITS // 8)
        bit = hash(key) % _FILTER_BITS
        self._dropped[bit >> 3] |= 1 << (bit & 7)

    def _fail(self, error: Exception) -> None:
        for waiters in self._waiters.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(error)
