"""Record batches that are built once and written many times, each time inside one transaction."""

import asyncio
import struct
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import uvloop
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from confluent_kafka import murmur2

BATCH_BYTES = 16 * 1024  # the default of Kafka's Java producer

# Places in the header of a version 2 record batch.
_CRC, _ATTRIBUTES, _TIMESTAMPS, _RECORD_COUNT = 17, 21, 27, 57


class Backlog:
    """Records cut into batches for each partition."""

    def __init__(
        self,
        records: Iterable[tuple[bytes, bytes]],
        partitions: int,
        partitioner: Callable[[bytes, int], int] = murmur2,
        batch_bytes: int = BATCH_BYTES,
    ) -> None:
        self.batches: list[list[bytearray]] = [[] for _ in range(partitions)]
        builders = [_builder(batch_bytes) for _ in range(partitions)]
        counts = [0] * partitions
        no_headers: list[tuple[str, bytes]] = []
        for key, value in records:
            partition = partitioner(key, partitions)
            while builders[partition].append(counts[partition], 0, key, value, no_headers) is None:
                self.batches[partition].append(builders[partition].build())
                builders[partition], counts[partition] = _builder(batch_bytes), 0
            counts[partition] += 1
        for batches, builder, count in zip(self.batches, builders, counts, strict=True):
            if count:
                batches.append(builder.build())
        self.records = sum(_record_count(batch) for batches in self.batches for batch in batches)


@dataclass
class Loaded:
    ends: dict[int, int]  # for each partition, the offset after its last record
    timestamp: float  # of every record, in seconds since the epoch


def load(backlog: Backlog, bootstrap: str, topic: str, before_commit: Callable[[], None] = lambda: None) -> Loaded:
    """Writes the backlog, which readers cannot see until the commit."""

    async def write(producer: AIOKafkaProducer, partition: int) -> None:
        sent = [
            await producer.send_batch(_Prebuilt(batch, timestamp_ms), topic, partition=partition)
            for batch in backlog.batches[partition]
        ]
        if sent:
            last = (await asyncio.gather(*sent))[-1]
            ends[partition] = last.offset + _record_count(backlog.batches[partition][-1])

    async def transact() -> None:
        producer = AIOKafkaProducer(
            bootstrap_servers=bootstrap, transactional_id="loader", transaction_timeout_ms=600_000
        )
        async with producer, producer.transaction():
            await asyncio.gather(*(write(producer, partition) for partition in range(len(backlog.batches))))
            before_commit()

    ends: dict[int, int] = {}
    timestamp_ms = int(time.time() * 1000)
    uvloop.run(transact())
    return Loaded(ends, timestamp_ms / 1000)


class _Prebuilt:
    """Stands in for aiokafka's BatchBuilder, which can be sent only once: it stamps the header and no more."""

    def __init__(self, batch: bytearray, timestamp_ms: int) -> None:
        self._batch = batch
        self._timestamp_ms = timestamp_ms

    def _set_producer_state(self, producer_id: int, epoch: int, sequence: int) -> None:
        struct.pack_into(">qqqhi", self._batch, _TIMESTAMPS, *[self._timestamp_ms] * 2, producer_id, epoch, sequence)
        struct.pack_into(">I", self._batch, _CRC, calc_crc32c(memoryview(self._batch)[_ATTRIBUTES:]))

    def _build(self) -> bytearray:
        return self._batch

    def record_count(self) -> int:
        return _record_count(self._batch)

    def closed(self) -> bool:
        return True


def _builder(batch_bytes: int) -> DefaultRecordBatchBuilder:
    return DefaultRecordBatchBuilder(
        2, 0, is_transactional=1, producer_id=-1, producer_epoch=-1, base_sequence=0, batch_size=batch_bytes
    )


def _record_count(batch: bytearray) -> int:
    return struct.unpack_from(">i", batch, _RECORD_COUNT)[0]
