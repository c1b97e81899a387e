"""Sends records in order, a batch at a time, and stops at the first that Kafka does not take.

Records gather in one queue of batches for each partition. Each round sends the oldest batch of every queue
and waits for all of them, so a retry cannot reorder a parent's records, and nothing is sent past a gap.
"""

import asyncio
from collections import deque
from collections.abc import Sequence

from aiokafka.producer.message_accumulator import BatchBuilder

from processor.client.cluster import ClientError, Cluster, explained
from processor.messages.partitioning import partition_of, partitions_of

_PAUSE_EVERY_BYTES = 64 * 1024
_RECORDS_A_STEP = 4096
_MAX_QUEUED_BYTES = 8 * 2**20
_MAX_REMEMBERED_KEYS = 100_000


class Sender:
    def __init__(self, cluster: Cluster, topic: str, partitions: int) -> None:
        self._producer = cluster.producer
        self._topic = topic
        # The count stays when the topic grows: a parent that changed partition could be read out of order.
        self._queues: list[deque[BatchBuilder]] = [deque() for _ in range(partitions)]
        self._queue_of: dict[bytes, deque[BatchBuilder]] = {}
        self._bytes_since_pause = 0
        self._rounds_begun = self._rounds_done = 0
        self._has_work = asyncio.Event()
        self._progress = asyncio.Condition()
        self._error: Exception | None = None
        self._rounds = asyncio.create_task(self._run())

    def add(self, key: bytes, value: bytes) -> bool:
        """Queue a record. True asks the caller to await `pause`, which is cheaper than awaiting each record."""
        if self._error:
            raise self._error.with_traceback(None)
        queue = self._queue_of.get(key)
        if queue is None:
            if len(self._queue_of) == _MAX_REMEMBERED_KEYS:
                self._queue_of.clear()
            queue = self._queue_of[key] = self._queues[partition_of(key, len(self._queues))]
        if not queue or queue[-1].append(timestamp=None, key=key, value=value) is None:
            self._begin_batch(queue, key, value, None)
        self._bytes_since_pause += len(value)
        return self._bytes_since_pause > _PAUSE_EVERY_BYTES

    async def add_all(self, parents: Sequence[str], values: Sequence[bytes], times_ms: Sequence[int | None]) -> None:
        """Queue many records, with their keys hashed together."""
        for start in range(0, len(parents), _RECORDS_A_STEP):
            await self.pause()
            if self._error:
                raise self._error.with_traceback(None)
            step = slice(start, start + _RECORDS_A_STEP)
            distinct = set(parents[step])
            keys = list(map(str.encode, distinct))
            queues = map(self._queues.__getitem__, partitions_of(keys, len(self._queues)))
            routes = dict(zip(distinct, zip(keys, queues, strict=True), strict=True))
            for parent, value, at_ms in zip(parents[step], values[step], times_ms[step], strict=True):
                key, queue = routes[parent]
                if not queue or queue[-1].append(timestamp=at_ms, key=key, value=value) is None:
                    self._begin_batch(queue, key, value, at_ms)

    async def pause(self) -> None:
        """Let the batches go out, and wait if too many are queued."""
        self._bytes_since_pause = 0
        await asyncio.sleep(0)
        while sum(batch.size() for queue in self._queues for batch in queue) > _MAX_QUEUED_BYTES:
            await self._wait_for_round(self._rounds_done + 1)

    async def flush(self) -> None:
        """Wait until Kafka has acknowledged every record added so far."""
        await self._wait_for_round(self._rounds_begun + max(map(len, self._queues)))

    async def stop(self) -> None:
        self._rounds.cancel()
        await asyncio.wait([self._rounds])
        await self._fail(ClientError("The client is closed"))

    def _begin_batch(self, queue: deque[BatchBuilder], key: bytes, value: bytes, at_ms: int | None) -> None:
        queue.append(self._producer.create_batch())
        queue[-1].append(timestamp=at_ms, key=key, value=value)
        self._has_work.set()

    async def _wait_for_round(self, number: int) -> None:
        async with self._progress:
            await self._progress.wait_for(lambda: self._error or self._rounds_done >= number)
        if self._error and self._rounds_done < number:
            raise self._error.with_traceback(None)

    async def _run(self) -> None:
        try:
            with explained(f"Cannot send to {self._topic}"):
                while True:
                    await self._has_work.wait()
                    await self._round()
        except Exception as error:
            await self._fail(error)

    async def _round(self) -> None:
        self._rounds_begun += 1
        batches = {partition: queue.popleft() for partition, queue in enumerate(self._queues) if queue}
        if not any(self._queues):
            self._has_work.clear()
        sent = [await self._producer.send_batch(batch, self._topic, partition=p) for p, batch in batches.items()]
        await asyncio.gather(*sent)
        async with self._progress:
            self._rounds_done += 1
            self._progress.notify_all()

    async def _fail(self, error: Exception) -> None:
        async with self._progress:
            self._error = self._error or error
            self._progress.notify_all()
